//! The part of a replica that submitting threads use: its capacity, lease and transfer queues.

#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::pending::Pending;
use super::status::Status;
use super::transfers::{ShareKey, Transfers};
use super::waiter::{JobRequest, Reply, Waiter};
use super::workspace_share::LimitKind;
use crate::fabric::{Capacity, Expiry, Refusal, Share, Trigger, Workspace, WorkspaceCores};
use crate::fleet::allocation::{Grant, ReplicaId, Report, SAMPLE_PERIOD, TransferRequest};
use crate::fleet::lock::lock;
use crate::sync::AtomicBool;

pub struct ReplicaState {
    pub fleet_name: String,
    pub capacity: Capacity,
    /// Requests a sample before the next one is due.
    pub sample_request: Notify,
    /// A copy of `TransferQueue::has_queueable_waiter`. `Relaxed` suffices, because a job that races
    /// with the store has no order to keep.
    has_queueable_waiter: AtomicBool,
    /// A job that starts within the share does not lock this. Nothing that can run a waker, such as
    /// a submission, is called under it, because a waker may call into the fleet.
    transfers: Mutex<Transfers>,
    /// Locked after `transfers` where both are needed.
    lease: Mutex<LeaseState>,
    /// The last result of `read_head_cores`, and its time.
    queue_head: Mutex<Option<(u32, Duration)>>,
    start_time: Instant,
}

struct LeaseState {
    /// The lease's id, or why there is none.
    id: Result<ReplicaId, String>,
    deadline: Instant,
    loss_count: u64,
}

impl ReplicaState {
    pub fn new(fleet_name: String, capacity: Capacity) -> Self {
        let start_time = Instant::now();
        Self {
            fleet_name,
            transfers: Mutex::new(Transfers::new(capacity.clone())),
            capacity,
            sample_request: Notify::new(),
            has_queueable_waiter: AtomicBool::new(false),
            lease: Mutex::new(LeaseState {
                id: Err("the replica has not joined yet".to_owned()),
                deadline: start_time,
                loss_count: 0,
            }),
            queue_head: Mutex::default(),
            start_time,
        }
    }

    pub(super) fn lock_transfers(&self) -> MutexGuard<'_, Transfers> {
        lock(&self.transfers)
    }

    pub fn get_replica_id(&self) -> Option<ReplicaId> {
        lock(&self.lease).id.as_ref().ok().copied()
    }

    pub fn get_replica_count(&self) -> u32 {
        self.lock_transfers().totals.replica_count
    }

    /// Whether a job must enter the transfer queue, behind one that waits for a queue slot.
    #[inline]
    pub fn must_wait_for_transfer(&self, trigger: Trigger) -> bool {
        self.has_queueable_waiter.load(Ordering::Relaxed) && self.can_queue(trigger)
    }

    fn can_queue(&self, trigger: Trigger) -> bool {
        trigger.queues(self.capacity.settings().limits.billing())
    }

    /// Lets a job wait for a larger share, if the fleet may have capacity for it. `refusal` is the
    /// local result, if the job was submitted. A job that the capacity refuses creates no workspace.
    #[cold]
    pub fn request_transfer<'a, 'w, E: From<Refusal>>(
        &self,
        workspace_name: &str,
        get_workspace: impl Fn() -> Result<&'w Workspace, E>,
        job: JobRequest,
        refusal: Option<Refusal>,
    ) -> Result<Pending<'a>, E> {
        let now = self.start_time.elapsed();
        let rules = (self.capacity.find_workspace(workspace_name)).map_or_else(
            || self.capacity.get_default_workspace_rules(),
            Workspace::rules,
        );
        let can_queue = self.can_queue(job.trigger);
        let request = TransferRequest {
            expiry: match self.capacity.get_expiry() {
                Expiry::After(max) if can_queue => Some(job.expiry.map_or(max, |own| own.min(max))),
                _ => job.expiry,
            },
            priority: job.priority,
            tenant: BuildHasherDefault::<DefaultHasher>::new().hash_one(workspace_name),
            weight: rules.weight,
            ..TransferRequest::new(job.cores, can_queue, now)
        };
        let mut transfers = self.lock_transfers();
        if self.get_replica_id().is_none() {
            return Err(Refusal::LeaseLost.into());
        }
        let mut receiver = None;
        let make_waiter = || {
            let (sender, new_receiver) = oneshot::channel();
            receiver = Some(new_receiver);
            Ok::<_, E>(Waiter {
                workspace: get_workspace()?.clone(),
                job,
                sender,
            })
        };
        let kind = match refusal {
            None | Some(Refusal::Gate(_)) => None,
            Some(refusal) => transfers.find_limit_kind(get_workspace()?, job.cores, &refusal),
        };
        match kind {
            None => transfers.push_capacity_waiter(request, now, make_waiter)?,
            Some(kind) => transfers.push_workspace_waiter(
                get_workspace()?,
                kind,
                request,
                now,
                make_waiter,
            )?,
        }
        self.publish_waiter_flag(&transfers);
        self.sample_request.notify_one();
        Ok(Pending::from_transfer(
            receiver.expect("the waiter was created"),
        ))
    }

    /// A job that misses only the share of its workspace's running limit is queued, not refused.
    pub fn record_queued_job(&self, workspace: &Workspace, cores: u32) {
        if LimitKind::Running.get_limit(workspace).is_some() {
            self.lock_transfers().record_queued_job(workspace, cores);
            self.sample_request.notify_one();
        }
    }

    /// Claims a share of each limit of `workspace`, for jobs that started without one.
    pub(super) fn add_workspace_shares(&self, workspace: &Workspace) {
        let mut transfers = self.lock_transfers();
        for kind in LimitKind::ALL {
            transfers.get_or_add_share(workspace, kind);
        }
    }

    fn publish_waiter_flag(&self, transfers: &Transfers) {
        let has_waiter = transfers.capacity_queue.has_queueable_waiter();
        self.has_queueable_waiter
            .store(has_waiter, Ordering::Relaxed);
    }

    /// Submits or refuses the waiting jobs, then samples the load. Returns a report if one is due.
    pub(super) fn take_sample(&self) -> Option<Report> {
        let (now, mut replies) = (self.start_time.elapsed(), Vec::new());
        let share_keys = self.lock_transfers().list_shares_with_waiters();
        for key in share_keys.iter().map(Some).chain([None]) {
            self.serve_waiters(key, now, &mut replies);
        }
        let head_cores = self.read_head_cores(now);
        let mut transfers = self.lock_transfers();
        transfers.sample_workspaces(now, &mut replies);
        let report = transfers.sample_capacity(head_cores, now, &mut replies);
        self.publish_waiter_flag(&transfers);
        drop(transfers);
        replies.into_iter().for_each(Reply::send_result);
        report
    }

    /// The size of the first job in the capacity's queue. Finding it reads every job, so the result is
    /// reused for `SAMPLE_PERIOD`.
    fn read_head_cores(&self, now: Duration) -> u32 {
        let mut head = lock(&self.queue_head);
        if self.capacity.snapshot().queued == 0 {
            *head = None;
        } else if head.is_none_or(|(_, time)| now >= time + SAMPLE_PERIOD) {
            *head = self.capacity.head_cores().map(|cores| (cores, now));
        }
        head.map_or(1, |(cores, _)| cores)
    }

    /// Submits each job that waits for the workspace share `key`, or for the capacity's if `None`.
    fn serve_waiters(&self, key: Option<&ShareKey>, now: Duration, replies: &mut Vec<Reply>) {
        let mut transfers = self.lock_transfers();
        let is_cancelled = |waiter: &Waiter| waiter.sender.is_closed();
        for _ in 0..transfers.get_queue(key).start_pass(is_cancelled) {
            let Some((waiter, request)) = transfers.get_queue(key).start_attempt() else {
                break;
            };
            let (workspace, job) = (waiter.workspace.clone(), waiter.job);
            drop(transfers);
            let result = job.submit_to(&workspace, &request, now);
            transfers = self.lock_transfers();
            replies.extend(transfers.finish_attempt(key, &workspace, request, result, now));
        }
    }

    /// Applies a committed grant.
    pub(super) fn apply_grant(&self, grant: Grant) {
        let share = Share::new(grant.cores.limit, grant.queue_slots.limit);
        self.capacity.set_share(Some(share));
        self.lock_transfers().grant = grant;
        self.sample_request.notify_one();
    }

    /// Stops requesting a share above `cores`.
    pub fn set_usable_cores(&self, cores: u32) {
        self.lock_transfers().reporter.max_cores = Some(cores);
    }

    /// Starts admission under a new lease, with no share yet.
    pub(super) fn start_admission(&self, id: ReplicaId, deadline: Instant) {
        self.reset_transfers();
        lock(&self.lease).id = Ok(id);
        self.set_lease_deadline(deadline);
    }

    /// Allows admission until `deadline`. Each job checks it, so it holds even if no task runs.
    pub(super) fn set_lease_deadline(&self, deadline: Instant) {
        // In this order, a pause between the two clock readings can only make the deadline earlier.
        let now = self.capacity.clock().now();
        let remaining = deadline.saturating_duration_since(Instant::now());
        self.capacity.set_lease_end(Some(now + remaining));
        lock(&self.lease).deadline = deadline;
    }

    /// Refuses all new and waiting jobs, and cancels all running ones.
    pub fn stop_admission(&self, reason: String) {
        self.capacity.set_lease_end(Some(Duration::ZERO));
        self.capacity.enable_workspace_shares();
        self.apply_grant(Grant::default());
        let mut lease = lock(&self.lease);
        lease.loss_count += u64::from(lease.id.is_ok());
        (lease.id, lease.deadline) = (Err(reason), self.start_time);
        drop(lease);
        self.reset_transfers();
        for job in self.capacity.jobs() {
            self.capacity.cancel(job.id);
        }
        self.capacity.cancel_running();
    }

    /// Empties the workspace shares, and refuses the waiting jobs by dropping them.
    fn reset_transfers(&self) {
        let mut transfers = self.lock_transfers();
        let old = std::mem::replace(&mut *transfers, Transfers::new(self.capacity.clone()));
        transfers.reporter.max_cores = old.reporter.max_cores;
        self.publish_waiter_flag(&transfers);
        drop(transfers);
        for share in old.workspace_shares.values() {
            share.workspace.set_share(WorkspaceCores::default());
        }
    }

    pub fn build_status(&self, write_error: Option<String>) -> Status {
        let transfers = self.lock_transfers();
        let lease = lock(&self.lease);
        let (problem, share) = (lease.id.clone().err(), transfers.grant.cores.limit);
        let share_error = (write_error.as_ref())
            .filter(|_| transfers.is_share_too_small(self.start_time.elapsed()))
            .map(|error| format!("the share of {share} cores cannot grow: {error}"));
        Status {
            name: self.fleet_name.clone(),
            lease: lease.id.as_ref().ok().map(ReplicaId::to_string),
            unready_reason: problem.clone().or(share_error),
            problem,
            share,
            queue_share: transfers.grant.queue_slots.limit,
            awaiting_transfer: transfers.count_waiters(),
            replicas: transfers.totals.replica_count,
            fleet_in_use: transfers.totals.used.cores,
            fleet_queued: transfers.totals.used.queue_slots,
            lease_remaining: lease.deadline.saturating_duration_since(Instant::now()),
            lease_loss_count: lease.loss_count,
            write_error,
        }
    }
}
