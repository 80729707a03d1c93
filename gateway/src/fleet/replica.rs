//! The gateway's backend as one replica of a fleet.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use vcore::fabric::{Capacity, Change, CoreTime, RunningJobs, Settings, Usage, WorkspaceRules};
use vcore::fleet::{Fleet, FleetError};

use super::config::FleetConfig;
use crate::backend::{AdminError, Backend};

const PASSWORD_VARIABLE: &str = "VCORE_ETCD_PASSWORD";

pub async fn join(
    name: &str,
    config: &FleetConfig,
    capacity: Capacity,
    state_directory: Option<&Path>,
    adopts_jobs: bool,
) -> anyhow::Result<Fleet> {
    let lease = config.lease.unwrap_or(Fleet::DEFAULT_LEASE);
    let mut builder = Fleet::builder(name, &config.etcd)
        .lease(lease)
        .adopt_jobs(adopts_jobs);
    if let Some(directory) = state_directory {
        builder = builder.state_directory(directory);
    }
    if let Some(bytes) = config.etcd_quota {
        builder = builder.etcd_quota(bytes);
    }
    if let Some(user) = &config.etcd_user {
        builder = builder.user(user, read_password(config)?);
    }
    if let Some(path) = &config.etcd_ca {
        builder = builder.authority(read_pem::<CertificateDer>(path, "certificate")?);
    }
    if let (Some(certificate), Some(key)) = (&config.etcd_cert, &config.etcd_key) {
        let certificate = read_pem::<CertificateDer>(certificate, "certificate")?;
        builder = builder.identity(certificate, read_pem::<PrivateKeyDer>(key, "private key")?);
    }
    // The message has the root cause, so printing its sources would repeat it.
    let result = builder.join(capacity).await;
    result.map_err(|error| anyhow!("cannot join fleet {name:?}: {error}"))
}

fn read_password(config: &FleetConfig) -> anyhow::Result<String> {
    match &config.etcd_password_file {
        Some(path) => Ok(read_file(path)?.trim_end_matches(['\r', '\n']).to_owned()),
        None => std::env::var(PASSWORD_VARIABLE).ok().with_context(|| {
            format!("--etcd-user needs --etcd-password-file or {PASSWORD_VARIABLE}")
        }),
    }
}

/// The contents are validated here, where the error can name the file.
fn read_pem<Item: PemObject>(path: &Path, item_name: &str) -> anyhow::Result<String> {
    let text = read_file(path)?;
    let is_valid = Item::from_pem_slice(text.as_bytes()).is_ok();
    ensure!(is_valid, "{} contains no PEM {item_name}", path.display());
    Ok(text)
}

fn read_file(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

impl From<FleetError> for AdminError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Limits(_) | FleetError::Invalid(_) => Self::Invalid(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl Backend for Fleet {
    fn get_capacity(&self) -> &Capacity {
        self.capacity()
    }

    fn check_health(&self) -> Result<(), String> {
        self.status().problem.map_or(Ok(()), Err)
    }

    fn check_readiness(&self) -> Result<(), String> {
        self.status().unready_reason.map_or(Ok(()), Err)
    }

    fn get_fleet_status(&self) -> Option<serde_json::Value> {
        Some(serde_json::json!(self.status()))
    }

    fn publish_metrics(&self) {
        let status = self.status();
        let set_gauge = |name: &'static str, description: &'static str, value: f64| {
            describe_gauge!(name, description);
            gauge!(name).set(value);
        };
        set_gauge(
            "vcore_fleet_share_cores",
            "Cores that this replica may use.",
            status.share.into(),
        );
        set_gauge(
            "vcore_fleet_share_queue_slots",
            "Jobs that this replica may queue.",
            status.queue_share.into(),
        );
        set_gauge(
            "vcore_fleet_replicas",
            "Replicas in the fleet.",
            status.replicas.into(),
        );
        set_gauge(
            "vcore_fleet_lease_held",
            "1 if this replica has a lease.",
            status.lease.is_some().into(),
        );
        set_gauge(
            "vcore_fleet_lease_remaining_seconds",
            "Time until admission stops without a renewal.",
            status.lease_remaining.as_secs_f64(),
        );
        set_gauge(
            "vcore_fleet_transfer_waiters",
            "Jobs that wait for a share transfer.",
            status.awaiting_transfer as f64,
        );
        set_gauge(
            "vcore_fleet_etcd_writable",
            "1 if the last write to etcd succeeded.",
            status.write_error.is_none().into(),
        );
        describe_counter!(
            "vcore_fleet_lease_losses_total",
            "Leases that this replica has lost."
        );
        counter!("vcore_fleet_lease_losses_total").absolute(status.lease_loss_count);
    }

    async fn get_usage(&self) -> Result<BTreeMap<String, Usage>, AdminError> {
        Ok(Fleet::usage(self).await?)
    }

    async fn change_limits(
        &self,
        change: Change,
        running: RunningJobs,
    ) -> Result<Settings, AdminError> {
        Ok(self.change(&change, running).await?)
    }

    async fn change_workspace_rules(
        &self,
        default_rules: Option<WorkspaceRules>,
        workspaces: BTreeMap<String, Option<WorkspaceRules>>,
    ) -> Result<(), AdminError> {
        Ok(Fleet::change_workspace_rules(self, default_rules, workspaces).await?)
    }

    async fn shut_down(&self, abandon_timeout: Option<Duration>) -> anyhow::Result<()> {
        match abandon_timeout {
            Some(duration) => self.leave_with_running_work(duration).await,
            None => self.leave().await,
        }
        let lost_usage = self.get_lost_usage();
        ensure!(
            lost_usage == CoreTime::ZERO,
            "{} CU-hours of usage were stored in neither etcd nor the state directory",
            lost_usage.cu_hours()
        );
        Ok(())
    }
}
