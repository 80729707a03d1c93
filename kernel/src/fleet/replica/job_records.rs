//! Job records, which keep a long-running job's cores reserved after its replica has stopped.
//!
//! A record has no lease. Once its owner's lease has ended, the leader withholds its cores from all
//! shares, then in one transaction assigns it to a live replica and adds the cores to that share.

use std::sync::atomic::{AtomicBool, Ordering};

use etcd_client::TxnOp;
use tokio::time::sleep;

use super::context::ReplicaContext;
use super::workspace_share::LimitKind;
use crate::Gate;
use crate::fabric::{OwnedJob, Refusal, Trigger, Workspace};
use crate::fleet::allocation::ReplicaId;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{Entry, Key, Keys, RETRY_DELAY, RecordId, is_unacknowledged};
use crate::fleet::lock::lock;
use crate::fleet::records::{JobDetails, StoredJob};

/// A long-running job's record in etcd, from [`Fleet::record_job`](crate::fleet::Fleet::record_job).
///
/// Dropping it leaves the record in etcd, to be adopted when this replica stops.
#[derive(Clone, Debug)]
#[must_use = "the record stays in etcd until it is passed to `remove_job_record`"]
pub struct JobRecord {
    id: RecordId,
    owner: ReplicaId,
    cores: u32,
    details: JobDetails,
    /// Whether an attempt to create the record got no answer, and may reach etcd after the removal.
    needs_tombstone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    Create,
    Update,
    Remove,
}

/// A job that this replica has taken over from one that crashed, stopped or lost its lease.
#[derive(Debug)]
#[non_exhaustive]
pub struct AdoptedJob {
    /// The record, which this replica now owns.
    pub record: JobRecord,
    /// Holds the job's cores on this replica. It is listed and metered like any job.
    pub job: OwnedJob,
}

impl JobRecord {
    /// The maximum length of a payload, in bytes.
    pub const MAX_PAYLOAD_BYTES: usize = 4096;

    /// The id in the record's etcd key. It does not change on adoption.
    pub fn get_id(&self) -> String {
        self.id.to_string()
    }

    /// The name of the job's workspace.
    pub fn get_workspace(&self) -> &str {
        &self.details.workspace
    }

    /// The application's data.
    pub fn get_payload(&self) -> &str {
        &self.details.payload
    }

    pub(in crate::fleet) fn new(
        context: &ReplicaContext,
        workspace: &Workspace,
        trigger: Trigger,
        cores: u32,
        payload: String,
    ) -> Result<Self, FleetError> {
        if !(1..=Gate::MAX_CEILING).contains(&cores) {
            return Err(FleetError::Invalid(format!(
                "invalid job record of {cores} cores: expected 1 to {}",
                Gate::MAX_CEILING
            )));
        }
        let details = JobDetails {
            workspace: workspace.name().to_owned(),
            trigger: trigger.name().to_owned(),
            payload: String::new(),
            is_adopted: false,
        };
        let owner = (context.state.get_replica_id())
            .ok_or_else(|| FleetError::LeaseLost("this replica has no lease".to_owned()))?;
        Self {
            id: RecordId::generate_random(),
            owner,
            cores,
            details,
            needs_tombstone: false,
        }
        .with_payload(payload)
    }

    pub(in crate::fleet) fn with_payload(&self, payload: String) -> Result<Self, FleetError> {
        if payload.len() > Self::MAX_PAYLOAD_BYTES {
            return Err(FleetError::Invalid(format!(
                "job payload of {} bytes exceeds the maximum of {}",
                payload.len(),
                Self::MAX_PAYLOAD_BYTES
            )));
        }
        let details = JobDetails {
            payload,
            ..self.details.clone()
        };
        Ok(Self { details, ..*self })
    }

    pub(in crate::fleet) fn is_owned_by(&self, context: &ReplicaContext) -> bool {
        context.state.get_replica_id() == Some(self.owner)
    }

    /// Stores the record, and a copy without details under each limit that its workspace can have.
    /// A limit that is set later then also counts the job while it has no owner.
    pub(in crate::fleet) async fn create(
        &mut self,
        context: &ReplicaContext,
    ) -> Result<(), FleetError> {
        let reservation = StoredJob {
            owner: self.owner,
            cores: self.cores,
            details: None,
        };
        let mut operations = vec![self.build_put(context)];
        for keys in self.list_copy_keys(context) {
            operations.push(keys.put(Key::Job(self.id), &reservation));
        }
        let needs_tombstone = AtomicBool::new(false);
        let attempt = || async {
            let result = self
                .commit_as_owner(context, operations.clone(), Write::Create)
                .await;
            needs_tombstone.fetch_or(
                result.as_ref().is_err_and(is_unacknowledged),
                Ordering::Relaxed,
            );
            result
        };
        let result = context.client.retry_request(attempt).await;
        self.needs_tombstone = needs_tombstone.into_inner();
        result
    }

    pub(in crate::fleet) async fn update(
        &self,
        context: &ReplicaContext,
    ) -> Result<(), FleetError> {
        let attempt =
            || self.commit_as_owner(context, vec![self.build_put(context)], Write::Update);
        context.client.retry_request(attempt).await
    }

    /// Retries until the record is deleted, or this replica no longer owns it.
    pub(in crate::fleet) async fn remove(
        &self,
        context: &ReplicaContext,
    ) -> Result<(), FleetError> {
        let (keys, key) = (&context.client.keys, Key::Job(self.id));
        let mut operations = vec![keys.delete(key)];
        operations.extend(self.list_copy_keys(context).map(|keys| keys.delete(key)));
        if self.needs_tombstone {
            operations.push(keys.put_with_lease(self.owner.0, Key::RemovedJob(self.id), &()));
        }
        loop {
            match self
                .commit_as_owner(context, operations.clone(), Write::Remove)
                .await
            {
                Err(FleetError::Etcd(error)) => {
                    tracing::debug!(%error, "retrying the removal of a job record")
                }
                result => return result,
            }
            sleep(RETRY_DELAY).await;
        }
    }

    fn list_copy_keys(&self, context: &ReplicaContext) -> [Keys; 2] {
        let (keys, workspace) = (&context.client.keys, &self.details.workspace);
        LimitKind::FOR_RUNNING_JOBS.map(|kind| keys.for_workspace_limit(kind.into(), workspace))
    }

    fn build_put(&self, context: &ReplicaContext) -> TxnOp {
        let job = StoredJob {
            owner: self.owner,
            cores: self.cores,
            details: Some(self.details.clone()),
        };
        context.client.keys.put(Key::Job(self.id), &job)
    }

    /// Commits `operations` if the owner's lease exists. A write that etcd receives late fails on the
    /// record's revision, or, if it is a creation after the removal, on the tombstone.
    async fn commit_as_owner(
        &self,
        context: &ReplicaContext,
        operations: Vec<TxnOp>,
        write: Write,
    ) -> Result<(), FleetError> {
        let (client, key) = (&context.client, Key::Job(self.id));
        // A retry means that an earlier write was committed late, or that the lease has just ended.
        while self.is_owned_by(context) {
            let revision = client.read_revision(key).await?;
            if revision == 0 && write == Write::Update {
                return Err(FleetError::Invalid(format!(
                    "job record {} has been removed",
                    self.id
                )));
            }
            let mut conditions = vec![
                client.keys.compare_lease(self.owner),
                client.keys.compare_revision(key, revision),
            ];
            if write == Write::Create {
                conditions.push(client.keys.compare_revision(Key::RemovedJob(self.id), 0));
            }
            if client
                .commit(conditions, operations.clone())
                .await?
                .is_some()
            {
                return Ok(());
            }
            sleep(RETRY_DELAY).await;
        }
        let (id, owner) = (self.id, self.owner);
        Err(FleetError::LeaseLost(format!(
            "lease {owner}, which owned job record {id}, has ended"
        )))
    }
}

impl AdoptedJob {
    /// Waits for the next adopted job. Cancel safe.
    pub(in crate::fleet) async fn receive(context: &ReplicaContext) -> Self {
        loop {
            let notified = context.adoption_notify.notified();
            let next = lock(&context.adoptions).undelivered.pop_front();
            match next {
                Some((id, owner, details, job)) => {
                    let record = JobRecord {
                        id,
                        owner,
                        cores: job.cores(),
                        details,
                        needs_tombstone: false,
                    };
                    return Self { record, job };
                }
                None => notified.await,
            }
        }
    }
}

/// Starts a local job for each record that the leader assigned to `replica_id` at `min_revision` or
/// later.
pub(super) async fn adopt_jobs(
    context: &ReplicaContext,
    replica_id: ReplicaId,
    min_revision: i64,
) -> Result<(), FleetError> {
    let client = &context.client;
    let adopt_job = |entry: Entry| {
        if let Key::Job(id) = entry.key
            && let Some(StoredJob {
                owner,
                cores,
                details: Some(details),
            }) = entry.parse_or_log()
            && owner == replica_id
            && details.is_adopted
            && !context.has_adopted_job(id)
        {
            let job = match start_adopted_job(context, &details, cores) {
                Ok(job) => job,
                Err(error) => return tracing::error!(record = %id, %error, "cannot adopt a job"),
            };
            tracing::info!(record = %id, cores, workspace = ?details.workspace, "adopted a job");
            let mut adoptions = lock(&context.adoptions);
            adoptions.ids.insert(id);
            adoptions.undelivered.push_back((id, owner, details, job));
            context.adoption_notify.notify_waiters();
        }
    };
    client
        .scan_range(&client.keys.get_job_range(), min_revision, adopt_job)
        .await
        .map(drop)
}

fn start_adopted_job(
    context: &ReplicaContext,
    details: &JobDetails,
    cores: u32,
) -> Result<OwnedJob, Refusal> {
    let capacity = &context.state.capacity;
    let workspace = capacity
        .workspace(&details.workspace)
        .unwrap_or_else(|error| {
            tracing::error!(%error, "billing an adopted job to the default workspace");
            capacity.default_workspace()
        });
    let trigger = details.trigger.parse().unwrap_or_else(|error| {
        tracing::error!(%error, "listing an adopted job as a background job");
        Trigger::BACKGROUND
    });
    context.state.add_workspace_shares(workspace);
    workspace.adopt_job(trigger, cores)
}
