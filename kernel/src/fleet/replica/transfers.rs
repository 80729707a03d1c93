//! The transfer queues of one lease: one for the capacity, and one for each workspace limit in use.

use std::collections::HashMap;
use std::time::Duration;

use super::pending::TransferResult;
use super::waiter::{Reply, Waiter, build_refusal, is_share_refusal};
use super::workspace_share::{LimitKind, WorkspaceShare};
use crate::Admission;
use crate::fabric::{Capacity, Refusal, Workspace, WorkspaceCores};
use crate::fleet::allocation::{
    FreeCapacity, Grant, PerResource, Rejection, Report, Reporter, SAMPLE_PERIOD, Totals,
    TransferQueue, TransferRequest,
};

/// Each share of a workspace limit costs a task and an etcd watch.
const MAX_WORKSPACE_SHARES: usize = 10_000;

/// How long a job that was refused for lack of a transfer shows that the share is too small.
const UNSERVED_JOB_TTL: Duration = Duration::from_secs(10);

/// A workspace's name, and one of its limits.
pub type ShareKey = (String, LimitKind);

pub struct Transfers {
    capacity: Capacity,
    pub grant: Grant,
    pub totals: Totals,
    pub reporter: Reporter,
    pub capacity_queue: TransferQueue<Waiter>,
    /// The size of the last job that was refused for lack of a transfer, and when.
    last_unserved_job: Option<(u32, Duration)>,
    pub workspace_shares: HashMap<ShareKey, WorkspaceShare>,
    /// The keys in `workspace_shares` that have no allocator task yet.
    pub new_share_keys: Vec<ShareKey>,
    next_full_sample_time: Duration,
}

impl Transfers {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            grant: Grant::default(),
            totals: Totals::default(),
            reporter: Reporter::default(),
            capacity_queue: TransferQueue::default(),
            last_unserved_job: None,
            workspace_shares: HashMap::new(),
            new_share_keys: Vec::new(),
            next_full_sample_time: Duration::ZERO,
        }
    }

    pub fn count_waiters(&self) -> usize {
        let shares = self.workspace_shares.values();
        let workspace_waiters: usize = shares
            .map(|share| share.transfer_queue.get_waiter_count())
            .sum();
        self.capacity_queue.get_waiter_count() + workspace_waiters
    }

    /// Whether the share is empty, or too small for a job that was recently refused for that reason.
    pub fn is_share_too_small(&self, now: Duration) -> bool {
        let share = self.grant.cores.limit;
        let is_unserved = |(cores, time)| share < cores && now < time + UNSERVED_JOB_TTL;
        share == 0 || self.last_unserved_job.is_some_and(is_unserved)
    }

    fn get_total(&self) -> PerResource<u32> {
        let limits = self.capacity.settings().limits;
        PerResource::new(limits.ceiling(), limits.queue_limit())
    }

    fn read_local_usage(&self) -> PerResource<u32> {
        let snapshot = self.capacity.snapshot();
        PerResource::new(snapshot.in_use, snapshot.queued)
    }

    fn estimate_free_capacity(&self, used: PerResource<u32>) -> FreeCapacity {
        let others = self.reporter.subtract_own_load(self.totals);
        let max_cores = self.reporter.max_cores.unwrap_or(u32::MAX);
        FreeCapacity::new(self.get_total(), used, others)
            .limit_cores(max_cores.saturating_sub(used.cores))
    }

    fn build_capacity_refusal(
        &mut self,
        request: &TransferRequest,
        rejection: Rejection,
        now: Duration,
    ) -> Refusal {
        if rejection == Rejection::ShareShort {
            self.last_unserved_job = Some((request.cores, now));
        }
        build_refusal(request, rejection, self.get_total(), self.grant.cores.limit)
    }

    /// Lets a job wait for a larger share of the capacity. `make_waiter` is called only if it may.
    pub fn push_capacity_waiter<E: From<Refusal>>(
        &mut self,
        request: TransferRequest,
        now: Duration,
        make_waiter: impl FnOnce() -> Result<Waiter, E>,
    ) -> Result<(), E> {
        let free = self.estimate_free_capacity(self.read_local_usage());
        let policy = self.capacity.get_queue_policy();
        let position = self
            .capacity_queue
            .check_request(&request, policy, free, now)
            .map_err(|rejection| self.build_capacity_refusal(&request, rejection, now))?;
        self.capacity_queue
            .push_waiter(make_waiter()?, request, position);
        Ok(())
    }

    /// Lets a job wait for a larger share of a limit of `workspace`.
    pub fn push_workspace_waiter<E: From<Refusal>>(
        &mut self,
        workspace: &Workspace,
        kind: LimitKind,
        request: TransferRequest,
        now: Duration,
        make_waiter: impl FnOnce() -> Result<Waiter, E>,
    ) -> Result<(), E> {
        let policy = self.capacity.get_queue_policy();
        let request = TransferRequest {
            can_queue: false,
            ..request
        };
        let Some(share) = self.get_or_add_share(workspace, kind) else {
            let total = PerResource::new(kind.select(workspace.get_limits()), 0);
            return Err(build_refusal(&request, Rejection::ShareShort, total, 0).into());
        };
        let free = share.estimate_free_capacity();
        let position = share
            .transfer_queue
            .check_request(&request, policy, free, now)
            .map_err(|rejection| share.build_refusal(&request, rejection))?;
        share
            .transfer_queue
            .push_waiter(make_waiter()?, request, position);
        Ok(())
    }

    /// Returns `None` if the workspace has no such limit, or `MAX_WORKSPACE_SHARES` are in use.
    pub fn get_or_add_share(
        &mut self,
        workspace: &Workspace,
        kind: LimitKind,
    ) -> Option<&mut WorkspaceShare> {
        kind.get_limit(workspace)?;
        let key = (workspace.name().to_owned(), kind);
        if !self.workspace_shares.contains_key(&key)
            && self.workspace_shares.len() < MAX_WORKSPACE_SHARES
        {
            self.new_share_keys.push(key.clone());
            (self.workspace_shares)
                .insert(key.clone(), WorkspaceShare::new(workspace.clone(), kind));
        }
        self.workspace_shares.get_mut(&key)
    }

    fn find_share(&self, workspace: &Workspace, kind: LimitKind) -> Option<&WorkspaceShare> {
        self.workspace_shares
            .get(&(workspace.name().to_owned(), kind))
    }

    pub fn get_workspace_shares(&self, workspace: &Workspace) -> WorkspaceCores {
        let [total, running, queued] = LimitKind::ALL.map(|kind| {
            self.find_share(workspace, kind)
                .map_or(0, |share| share.allocation.limit)
        });
        WorkspaceCores {
            total,
            running,
            queued,
        }
    }

    /// The workspace limit whose share caused `refusal`, or `None` for the capacity's share.
    pub fn find_limit_kind(
        &self,
        workspace: &Workspace,
        cores: u32,
        refusal: &Refusal,
    ) -> Option<LimitKind> {
        // A job that cannot be queued needs no queue share if it can run.
        let may_run = || {
            let share = self.find_share(workspace, LimitKind::Running);
            let has_share = share.is_some_and(|share| {
                workspace.get_load().running.saturating_add(cores) <= share.allocation.limit
            });
            LimitKind::Running.get_limit(workspace).is_some()
                && !has_share
                && share.is_none_or(|share| share.has_free_cores(cores))
        };
        match refusal {
            Refusal::WorkspaceFull { .. } => Some(LimitKind::Total),
            Refusal::WorkspaceRunningFull { .. } => Some(LimitKind::Running),
            Refusal::WorkspaceQueueFull { .. } if may_run() => Some(LimitKind::Running),
            Refusal::WorkspaceQueueFull { .. } => Some(LimitKind::Queued),
            _ => None,
        }
    }

    /// Records that a job was queued, which may be for lack of a share of the running limit.
    pub fn record_queued_job(&mut self, workspace: &Workspace, cores: u32) {
        if let Some(share) = self.get_or_add_share(workspace, LimitKind::Running) {
            share.largest_queued_job = share.largest_queued_job.max(cores);
        }
    }

    pub fn list_shares_with_waiters(&self) -> Vec<ShareKey> {
        (self.workspace_shares.iter())
            .filter(|(_, share)| share.transfer_queue.get_waiter_count() > 0)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// The queue of a workspace share, or of the capacity if `key` is `None`.
    pub fn get_queue(&mut self, key: Option<&ShareKey>) -> &mut TransferQueue<Waiter> {
        let Some(key) = key else {
            return &mut self.capacity_queue;
        };
        let share = self.workspace_shares.get_mut(key);
        &mut share.expect("sampling removes no share").transfer_queue
    }

    /// Ends the current attempt of the queue `key`. A job that now lacks another share moves to that
    /// share's queue.
    pub fn finish_attempt(
        &mut self,
        key: Option<&ShareKey>,
        workspace: &Workspace,
        request: TransferRequest,
        result: TransferResult,
        now: Duration,
    ) -> Option<Reply> {
        match &result {
            Err(refusal) if is_share_refusal(refusal) => {
                let kind = self.find_limit_kind(workspace, request.cores, refusal);
                if kind == key.map(|key| key.1) {
                    self.get_queue(key).keep_waiter();
                    return None;
                }
                let waiter = self.get_queue(key).remove_waiter();
                return self.move_waiter(waiter, kind, request, now);
            }
            Ok(Admission::Queued(_)) => self.record_queued_job(workspace, request.cores),
            _ => {}
        }
        Some(self.get_queue(key).remove_waiter().into_reply(result))
    }

    /// Returns a refusal if the job may not wait in the queue of `kind`.
    fn move_waiter(
        &mut self,
        waiter: Waiter,
        kind: Option<LimitKind>,
        mut request: TransferRequest,
        now: Duration,
    ) -> Option<Reply> {
        let billing = self.capacity.settings().limits.billing();
        request.can_queue = waiter.job.trigger.queues(billing);
        let (workspace, mut unmoved_waiter) = (waiter.workspace.clone(), Some(waiter));
        let take_waiter = || Ok::<_, Refusal>(unmoved_waiter.take().expect("it is called once"));
        let result = match kind {
            None => self.push_capacity_waiter(request, now, take_waiter),
            Some(kind) => self.push_workspace_waiter(&workspace, kind, request, now, take_waiter),
        };
        let refusal = result.err()?;
        Some(unmoved_waiter?.into_reply(Err(refusal)))
    }

    /// Refuses the jobs that may wait no longer, then samples the load. Returns a report if one is
    /// due. `head_cores` is the size of the first job in the capacity's queue.
    pub fn sample_capacity(
        &mut self,
        head_cores: u32,
        now: Duration,
        replies: &mut Vec<Reply>,
    ) -> Option<Report> {
        let used = self.read_local_usage();
        let free = self.estimate_free_capacity(used);
        for (waiter, request, rejection) in self.capacity_queue.evict_waiters(free, now) {
            let refusal = self.build_capacity_refusal(&request, rejection, now);
            replies.push(waiter.into_reply(Err(refusal)));
        }
        let load = self.capacity_queue.take_load(used, head_cores);
        let ceiling = self.get_total().cores;
        self.reporter
            .record_sample(load, self.grant, self.totals, ceiling, now)
    }

    /// Samples the shares that have waiters, and all others once in each `SAMPLE_PERIOD`.
    pub fn sample_workspaces(&mut self, now: Duration, replies: &mut Vec<Reply>) {
        let is_full_sample = now >= self.next_full_sample_time;
        if is_full_sample {
            self.next_full_sample_time = now + SAMPLE_PERIOD;
        }
        for share in self.workspace_shares.values_mut() {
            if is_full_sample || share.transfer_queue.get_waiter_count() > 0 {
                share.take_sample(now, replies);
            }
        }
    }
}
