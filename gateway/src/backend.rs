//! What a gateway admits against: its own capacity, or its share of a fleet's.

use std::collections::BTreeMap;
use std::time::Duration;

use vcore::admission::Admit;
use vcore::fabric::{Capacity, Change, OwnedJob, RunningJobs, Settings, Usage, WorkspaceRules};

/// Why a request to the admin port failed.
#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    /// Status 400.
    #[error("{0}")]
    Invalid(String),
    /// Status 503: the same request can succeed later.
    #[error("{0}")]
    Unavailable(String),
}

/// Runs work that grows with the number of jobs or workspaces off the control thread, which also
/// accepts connections.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, AdminError> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| AdminError::Unavailable(error.to_string()))
}

/// Admission, and the operations of the admin port.
pub trait Backend: Admit<Permit = OwnedJob> {
    /// Returns the capacity that holds this process's jobs.
    fn get_capacity(&self) -> &Capacity;

    /// Returns the reason if `/healthz` must fail.
    fn check_health(&self) -> Result<(), String> {
        Ok(())
    }

    /// Returns the reason if `/readyz` must fail.
    fn check_readiness(&self) -> Result<(), String> {
        self.check_health()
    }

    /// Returns the `fleet` field of `GET /limits`.
    fn get_fleet_status(&self) -> Option<serde_json::Value> {
        None
    }

    /// Sets the backend's own gauges before each scrape.
    fn publish_metrics(&self) {}

    /// Returns the usage of each workspace.
    fn get_usage(&self)
    -> impl Future<Output = Result<BTreeMap<String, Usage>, AdminError>> + Send;

    /// Applies `change`, and returns the new settings.
    fn change_limits(
        &self,
        change: Change,
        running: RunningJobs,
    ) -> impl Future<Output = Result<Settings, AdminError>> + Send;

    /// Replaces the default rules if `default_rules` is set, and the rules of each workspace in
    /// `workspaces`, where `None` returns it to the default rules.
    fn change_workspace_rules(
        &self,
        default_rules: Option<WorkspaceRules>,
        workspaces: BTreeMap<String, Option<WorkspaceRules>>,
    ) -> impl Future<Output = Result<(), AdminError>> + Send {
        let result = set_workspace_rules(self.get_capacity(), default_rules, &workspaces);
        std::future::ready(result.map_err(|error| AdminError::Invalid(error.to_string())))
    }

    /// Called once, after the capacity is closed, and before any job that outlasted the drain is
    /// cancelled. If there are such jobs, the upstream can go on running them for `abandon_timeout`.
    /// An error makes the exit status nonzero.
    fn shut_down(
        &self,
        abandon_timeout: Option<Duration>,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// [`Backend::change_workspace_rules`] for `capacity` alone.
pub fn set_workspace_rules(
    capacity: &Capacity,
    default_rules: Option<WorkspaceRules>,
    workspaces: &BTreeMap<String, Option<WorkspaceRules>>,
) -> anyhow::Result<()> {
    if let Some(rules) = default_rules {
        capacity.set_default_workspace_rules(rules)?;
    }
    for (name, rules) in workspaces {
        capacity.set_workspace_rules(name, *rules)?;
    }
    Ok(())
}

impl Backend for Capacity {
    fn get_capacity(&self) -> &Capacity {
        self
    }

    async fn get_usage(&self) -> Result<BTreeMap<String, Usage>, AdminError> {
        let capacity = self.clone();
        run_blocking(move || capacity.get_usage_by_workspace()).await
    }

    async fn change_limits(
        &self,
        change: Change,
        running: RunningJobs,
    ) -> Result<Settings, AdminError> {
        self.change(&change, running)
            .map_err(|error| AdminError::Invalid(error.to_string()))
    }

    async fn shut_down(&self, _: Option<Duration>) -> anyhow::Result<()> {
        Ok(())
    }
}
