//! Keeps the capacity's workspace rules equal to the fleet's.

use super::context::{AppliedRules, ReplicaContext};
use crate::fabric::{Capacity, Sku};
use crate::fleet::error::FleetError;
use crate::fleet::lock::lock;
use crate::fleet::records::{RulesChange, StoredRules};

/// The most workspace names in one log line.
const MAX_LOGGED_NAMES: usize = 10;

impl ReplicaContext {
    /// Stores the configured rules that the fleet lacks, and takes the fleet's where they differ.
    pub async fn merge_configured_rules(&self) -> Result<(), FleetError> {
        let configured = StoredRules::from_capacity(&self.state.capacity);
        let edit = |rules: &mut StoredRules| rules.add_missing_rules(&configured);
        let (stored, revision) = StoredRules::commit_edit(&self.client, &configured, edit).await?;
        let difference = configured.compute_change(&stored);
        if difference != RulesChange::default() {
            let workspaces: Vec<_> = difference
                .workspaces
                .iter()
                .take(MAX_LOGGED_NAMES)
                .collect();
            tracing::warn!(
                default_rules = ?difference.default_rules,
                workspace_count = difference.workspaces.len(),
                ?workspaces,
                "using the fleet's stored workspace rules, which differ from the configured ones"
            );
        }
        self.apply_rules(stored, revision);
        Ok(())
    }

    /// Reads the rules before a new lease. If etcd has lost them, it stores the last ones.
    pub async fn reload_rules(&self) -> Result<(), FleetError> {
        // A restored or replaced etcd can have lower revisions.
        lock(&self.applied_rules).revision = 0;
        self.change_rules(&RulesChange::default()).await
    }

    pub async fn change_rules(&self, change: &RulesChange) -> Result<(), FleetError> {
        // A dry run, so that an invalid name or weight is never stored.
        change.apply_to(&Capacity::new(Sku::F2)?)?;
        let current = lock(&self.applied_rules).rules.clone();
        let edit = |rules: &mut StoredRules| rules.apply_change(change);
        let (stored, revision) = StoredRules::commit_edit(&self.client, &current, edit).await?;
        self.apply_rules(stored, revision);
        Ok(())
    }

    /// Applies `rules`, unless a later revision has been applied.
    pub(super) fn apply_rules(&self, rules: StoredRules, revision: i64) {
        let (capacity, mut applied) = (&self.state.capacity, lock(&self.applied_rules));
        if revision <= applied.revision {
            return;
        }
        let change = applied.rules.compute_change(&rules);
        *applied = AppliedRules { rules, revision };
        drop(applied);
        if let Err(error) = change.apply_to(capacity) {
            tracing::error!(%error, "cannot apply a stored workspace rule");
        }
        // The other replicas must count the jobs that started before their workspace had a limit.
        for job in capacity.jobs() {
            if let Some(workspace) = capacity.find_workspace(&job.workspace) {
                self.state.add_workspace_shares(workspace);
            }
        }
    }
}
