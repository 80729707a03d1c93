//! The public handle to a replica.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::FleetError;
use super::membership::{LeaveRequest, Membership};
use super::records::{RulesChange, StoredLimits};
use super::replica::{JobRequest, Pending, ReplicaState, RunningWork, Status, is_share_refusal};
use crate::admission::{Admit, Demand, Denial};
use crate::fabric::{
    Capacity, Change, CoreTime, Job, OwnedJob, Refusal, RunningJobs, Settings, Size, Submission,
    Trigger, Usage, Workspace, WorkspaceRules,
};
use crate::{Admission, Clock, Priority, Snapshot};

/// A cheap handle to one replica of a fleet. Dropping the last one [leaves](Self::leave) in the
/// background.
#[derive(Clone)]
pub struct Fleet {
    state: Arc<ReplicaState>,
    pub(super) membership: Arc<Membership>,
}

type SubmitResult<'a> = Result<Admission<Job<'a>, Pending<'a>>, Refusal>;

impl Fleet {
    pub(super) fn new(membership: Membership) -> Self {
        let state = membership.context.state.clone();
        Self {
            state,
            membership: Arc::new(membership),
        }
    }

    /// This replica's capacity: its workspaces, jobs and debt. A job submitted directly to it stays
    /// within the shares, but does not wait for a transfer. Settings and rules that are set on it apply
    /// to this replica only: use [`change`](Self::change) and
    /// [`change_workspace_rules`](Self::change_workspace_rules).
    pub fn capacity(&self) -> &Capacity {
        &self.state.capacity
    }

    /// Runs, queues or refuses a job, as [`Workspace::submit`] does.
    ///
    /// Within the share this is lock-free and local. A job of any trigger that fits the fleet but not
    /// the share waits up to two seconds for a transfer. For a priority or an expiry, use
    /// [`Admit::request`].
    ///
    /// # Errors
    ///
    /// As for [`Workspace::submit`], and also [`Refusal::ShareShort`], [`Refusal::LeaseLost`], and
    /// [`Refusal::ForeignWorkspace`] if `workspace` is not one of [`capacity`](Self::capacity)'s.
    #[inline]
    pub fn submit<'a>(
        &self,
        workspace: &'a Workspace,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> SubmitResult<'a> {
        let size = size.into();
        self.submit_job(workspace, trigger, size, || workspace.submit(trigger, size))
    }

    /// [`submit`](Self::submit), for a job that borrows nothing.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    #[inline]
    pub fn submit_owned(
        &self,
        workspace: &Workspace,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> SubmitResult<'static> {
        let size = size.into();
        self.submit_job(workspace, trigger, size, || {
            workspace.submit_owned(trigger, size)
        })
    }

    /// [`submit_owned`](Self::submit_owned), then waits until the job runs.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit), or if the job is refused while it waits.
    pub async fn admit(
        &self,
        workspace: &Workspace,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<OwnedJob, Refusal> {
        match self.submit_owned(workspace, trigger, size)? {
            Admission::Running(job) => Ok(job),
            Admission::Queued(pending) => pending.await,
        }
    }

    #[inline]
    fn submit_job<'a>(
        &self,
        workspace: &Workspace,
        trigger: Trigger,
        size: Size,
        submit_locally: impl FnOnce() -> Result<Submission<'a>, Refusal>,
    ) -> SubmitResult<'a> {
        if !self.capacity().owns(workspace) {
            return Err(Refusal::ForeignWorkspace);
        }
        let refusal = match (!self.state.must_wait_for_transfer(trigger)).then(submit_locally) {
            Some(Ok(Admission::Running(job))) => return Ok(Admission::Running(job)),
            Some(Ok(Admission::Queued(job))) => {
                self.state
                    .record_queued_job(workspace, workspace.cores_needed(size));
                return Ok(Admission::Queued(Pending::from_queued_job(job)));
            }
            Some(Err(refusal)) if !is_share_refusal(&refusal) => return Err(refusal),
            result => result.and_then(Result::err),
        };
        let cores = workspace.cores_needed(size);
        let job = JobRequest {
            trigger,
            size,
            cores,
            priority: Priority::default(),
            expiry: None,
        };
        self.state
            .request_transfer(workspace.name(), || Ok(workspace), job, refusal)
            .map(Admission::Queued)
    }

    /// The lease, the share and the fleet's totals. It sends no request to etcd.
    pub fn status(&self) -> Status {
        self.state
            .build_status(self.membership.context.client.get_write_error())
    }

    /// Changes the limits of the entire fleet, and returns the new settings.
    ///
    /// # Errors
    ///
    /// [`FleetError::Limits`] if the result is invalid. After [`FleetError::Etcd`] the change may or
    /// may not have been made, and is safe to repeat.
    pub async fn change(
        &self,
        change: &Change,
        running: RunningJobs,
    ) -> Result<Settings, FleetError> {
        let change = *change;
        let task = self.membership.run_task(async move |context| {
            let (client, capacity) = (&context.client, &context.state.capacity);
            let attempt = || StoredLimits::commit_change(client, capacity, change, running);
            let (limits, revision) = client.retry_request(attempt).await?;
            context.apply_limits(limits, revision)?;
            Ok(limits.settings)
        });
        task.await
    }

    /// Changes the workspace rules of the entire fleet: the default rules if `default_rules` is set,
    /// and those of each of `workspaces`. `None` returns a workspace to the default rules.
    ///
    /// # Errors
    ///
    /// [`FleetError::Limits`] if a name or weight is invalid, and [`FleetError::Invalid`] if all rules
    /// would exceed 1 MiB of JSON. Otherwise as for [`change`](Self::change).
    pub async fn change_workspace_rules(
        &self,
        default_rules: Option<WorkspaceRules>,
        workspaces: BTreeMap<String, Option<WorkspaceRules>>,
    ) -> Result<(), FleetError> {
        let change = RulesChange {
            default_rules,
            workspaces,
        };
        let task = self.membership.run_task(async move |context| {
            let attempt = || context.change_rules(&change);
            context.client.retry_request(attempt).await
        });
        task.await
    }

    /// The usage of each workspace, summed over all past and present replicas. Another replica's
    /// usage is as of its last record, at most about ten seconds ago. A damaged record is logged and
    /// skipped.
    ///
    /// # Errors
    ///
    /// If etcd is unavailable, or the replica has left.
    pub async fn usage(&self) -> Result<BTreeMap<String, Usage>, FleetError> {
        let task = self.membership.run_task(async |context| {
            let attempt = || context.usage_writer.read_fleet_usage(&context.client);
            context.client.retry_request(attempt).await
        });
        task.await
    }

    /// Stops admitting, cancels all jobs, records the usage and returns the share. If a job has not
    /// been dropped within a second, the share returns when the lease ends.
    ///
    /// Usage that etcd does not accept is saved in the
    /// [state directory](super::FleetBuilder::state_directory), or else
    /// [lost](Self::get_lost_usage).
    pub async fn leave(&self) {
        self.membership.request_leave(LeaveRequest::default());
        self.membership.wait_until_left().await;
    }

    /// [`leave`](Self::leave), for jobs whose work continues elsewhere after they are dropped. The
    /// cores in use at this call stay reserved for `duration`, and at least until the lease ends.
    pub fn leave_with_running_work(
        &self,
        duration: Duration,
    ) -> impl Future<Output = ()> + Send + use<'_> {
        let running_work = RunningWork::from_capacity(self.capacity(), duration);
        self.membership.request_leave(LeaveRequest { running_work });
        self.membership.wait_until_left()
    }

    /// The usage that neither etcd nor the state directory had accepted when this replica left. It
    /// is zero until then.
    pub fn get_lost_usage(&self) -> CoreTime {
        self.membership.context.usage_writer.get_lost_usage()
    }
}

impl Admit for Fleet {
    type Permit = OwnedJob;
    type Waiting = Pending<'static>;
    type Refusal = Refusal;

    #[inline(always)]
    fn try_start(&self, demand: &Demand<'_>) -> Option<OwnedJob> {
        match self.state.must_wait_for_transfer(demand.trigger) {
            true => None,
            false => self.capacity().try_start(demand),
        }
    }

    #[inline]
    fn request(&self, demand: &Demand<'_>) -> Result<Admission<OwnedJob, Self::Waiting>, Denial> {
        let capacity = self.capacity();
        let may_submit = !self.state.must_wait_for_transfer(demand.trigger);
        let refusal = match may_submit.then(|| capacity.request(demand)) {
            Some(Ok(Admission::Running(job))) => return Ok(Admission::Running(job)),
            Some(Ok(Admission::Queued(job))) => {
                self.state
                    .record_queued_job(demand.workspace_of(capacity)?, demand.cores);
                return Ok(Admission::Queued(Pending::from_queued_job(job)));
            }
            Some(Err(Denial::Refused(refusal))) if is_share_refusal(&refusal) => Some(refusal),
            Some(Err(denial)) => return Err(denial),
            None => None,
        };
        let job = JobRequest {
            trigger: demand.trigger,
            size: demand.cores.into(),
            cores: demand.cores,
            priority: demand.priority,
            expiry: demand.expiry,
        };
        let name = demand
            .workspace
            .as_deref()
            .unwrap_or(Capacity::DEFAULT_WORKSPACE);
        self.state
            .request_transfer(name, || demand.workspace_of(capacity), job, refusal)
            .map(Admission::Queued)
    }

    fn snapshot(&self) -> Snapshot {
        self.capacity().snapshot()
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.capacity().usage())
    }

    fn get_clock(&self) -> Clock {
        self.capacity().get_clock()
    }

    fn set_usable_cores(&self, cores: u32) {
        Admit::set_usable_cores(self.capacity(), cores);
        self.state.set_usable_cores(cores);
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fleet").field(&self.status()).finish()
    }
}
