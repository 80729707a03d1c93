//! The state that the tasks of a replica's thread share. It lasts from one lease to the next.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::remote_usage::RemoteUsage;
use super::state::ReplicaState;
use super::usage_writer::UsageWriter;
use super::workspace_share::LimitKind;
use crate::fabric::{Capacity, OwnedJob};
use crate::fleet::allocation::ReplicaId;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, Keys, RecordId};
use crate::fleet::lock::lock;
use crate::fleet::records::{JobDetails, SavedLedger, StoredLimits, StoredRules};

/// The settings of a `FleetBuilder`, other than the connection's.
#[derive(Debug)]
pub struct ReplicaOptions {
    pub fleet_name: String,
    pub lease_ttl: Duration,
    pub state_directory: Option<PathBuf>,
    pub etcd_quota_bytes: Option<u64>,
    pub adopts_jobs: bool,
}

pub struct ReplicaContext {
    pub options: ReplicaOptions,
    pub state: Arc<ReplicaState>,
    pub client: Arc<EtcdClient>,
    pub usage_writer: UsageWriter,
    /// Whether `Key::Leader` is absent.
    pub has_no_leader: watch::Sender<bool>,
    /// The revision of the limits that the capacity has.
    pub limits_revision: Mutex<i64>,
    pub(super) applied_rules: Mutex<AppliedRules>,
    pub(super) remote_usage: Mutex<RemoteUsage>,
    pub(super) adoptions: Mutex<Adoptions>,
    pub(super) adoption_notify: Notify,
}

/// The stored workspace rules that the capacity has.
#[derive(Default)]
pub(super) struct AppliedRules {
    pub rules: StoredRules,
    pub revision: i64,
}

/// The jobs adopted under the current lease.
#[derive(Default)]
pub(super) struct Adoptions {
    pub ids: BTreeSet<RecordId>,
    /// Jobs that the application has not received yet, each with its record.
    pub undelivered: VecDeque<(RecordId, ReplicaId, JobDetails, OwnedJob)>,
}

impl ReplicaContext {
    pub fn new(
        options: ReplicaOptions,
        capacity: Capacity,
        client: EtcdClient,
    ) -> Result<Self, FleetError> {
        let directory = options.state_directory.as_deref();
        Ok(Self {
            usage_writer: UsageWriter::new(capacity.clone(), directory, &options.fleet_name)?,
            state: Arc::new(ReplicaState::new(options.fleet_name.clone(), capacity)),
            options,
            client: Arc::new(client),
            has_no_leader: watch::Sender::new(false),
            limits_revision: Mutex::default(),
            applied_rules: Mutex::default(),
            remote_usage: Mutex::default(),
            adoptions: Mutex::default(),
            adoption_notify: Notify::new(),
        })
    }

    /// Applies `limits`, unless a later revision has been applied.
    pub fn apply_limits(&self, limits: StoredLimits, revision: i64) -> Result<(), FleetError> {
        let mut current_revision = lock(&self.limits_revision);
        if revision > *current_revision {
            limits.apply_to(&self.state.capacity)?;
            *current_revision = revision;
        }
        Ok(())
    }

    /// Stops admission, and releases the adopted jobs that the application has not received.
    pub fn stop_admission(&self, reason: String) {
        self.state.stop_admission(reason);
        let adoptions = std::mem::take(&mut *lock(&self.adoptions));
        drop(adoptions);
    }

    /// The keys of each limit that a running job of the workspace `name` counts against.
    pub(super) fn list_limit_keys(&self, name: &str) -> impl Iterator<Item = Keys> {
        let workspace = self.state.capacity.find_workspace(name);
        (LimitKind::FOR_RUNNING_JOBS.into_iter())
            .filter(move |kind| {
                workspace.is_some_and(|workspace| kind.get_limit(workspace).is_some())
            })
            .map(move |kind| self.client.keys.for_workspace_limit(kind.into(), name))
    }

    pub(super) fn has_adopted_job(&self, id: RecordId) -> bool {
        lock(&self.adoptions).ids.contains(&id)
    }

    pub fn build_saved_ledger(&self) -> SavedLedger {
        let own_usage = self.usage_writer.read_own_usage();
        lock(&self.remote_usage).build_saved_ledger(&self.state.capacity, own_usage)
    }
}
