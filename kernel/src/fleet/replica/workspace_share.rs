//! This replica's share of one limit of one workspace.

use std::time::Duration;

use tokio::sync::watch;

use super::waiter::{Reply, Waiter, build_refusal};
use crate::fabric::{Refusal, Workspace, WorkspaceCores};
use crate::fleet::allocation::{
    Allocation, FreeCapacity, PerResource, Rejection, Reporter, ResourceDemand, Totals,
    TransferQueue, TransferRequest,
};

/// The three core limits that a workspace's rules can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LimitKind {
    /// Running and queued cores together.
    Total,
    Running,
    Queued,
}

impl LimitKind {
    pub const ALL: [Self; 3] = [Self::Total, Self::Running, Self::Queued];
    /// The limits that a running job counts against.
    pub const FOR_RUNNING_JOBS: [Self; 2] = [Self::Total, Self::Running];

    pub(super) fn select(self, cores: WorkspaceCores) -> u32 {
        match self {
            Self::Total => cores.total,
            Self::Running => cores.running,
            Self::Queued => cores.queued,
        }
    }

    /// The fleet-wide limit, if the workspace's rules set one.
    pub fn get_limit(self, workspace: &Workspace) -> Option<u32> {
        Some(self.select(workspace.get_limits())).filter(|limit| *limit != u32::MAX)
    }
}

pub struct WorkspaceShare {
    pub workspace: Workspace,
    pub kind: LimitKind,
    pub allocation: Allocation,
    /// The sum of the other replicas' reports.
    pub others: Totals,
    pub transfer_queue: TransferQueue<Waiter>,
    /// The largest job queued in the workspace since its queue was last empty.
    pub largest_queued_job: u32,
    reporter: Reporter,
    /// Read by the share's `WorkspaceAllocator`.
    pub report_sender: watch::Sender<ResourceDemand>,
}

impl WorkspaceShare {
    pub fn new(workspace: Workspace, kind: LimitKind) -> Self {
        Self {
            workspace,
            kind,
            allocation: Allocation::default(),
            others: Totals::default(),
            transfer_queue: TransferQueue::default(),
            largest_queued_job: 0,
            reporter: Reporter::default(),
            report_sender: watch::Sender::default(),
        }
    }

    fn get_total(&self) -> PerResource<u32> {
        PerResource::new(self.kind.select(self.workspace.get_limits()), 0)
    }

    fn get_used(&self) -> PerResource<u32> {
        PerResource::new(self.kind.select(self.workspace.get_load()), 0)
    }

    pub fn estimate_free_capacity(&self) -> FreeCapacity {
        FreeCapacity::new(self.get_total(), self.get_used(), self.others)
    }

    /// Whether the reports leave `cores` of the limit unused.
    pub fn has_free_cores(&self, cores: u32) -> bool {
        let used = self.get_used().saturating_add(self.others.used);
        cores <= self.get_total().saturating_sub(used).cores
    }

    pub fn build_refusal(&self, request: &TransferRequest, rejection: Rejection) -> Refusal {
        let Rejection::FleetFull(free) = rejection else {
            return build_refusal(request, rejection, self.get_total(), self.allocation.limit);
        };
        let (needed, limit) = (request.cores, self.get_total().cores);
        let used = limit.saturating_sub(free.cores);
        match self.kind {
            LimitKind::Total => Refusal::WorkspaceFull {
                needed,
                held: used,
                ceiling: limit,
            },
            LimitKind::Running => Refusal::WorkspaceRunningFull {
                needed,
                running: used,
                limit,
            },
            LimitKind::Queued => Refusal::WorkspaceQueueFull {
                needed,
                queued: used,
                limit,
            },
        }
    }

    /// Refuses the jobs that may wait no longer, samples the load, and sends a report if one is due.
    pub fn take_sample(&mut self, now: Duration, replies: &mut Vec<Reply>) {
        let free = self.estimate_free_capacity();
        for (waiter, request, rejection) in self.transfer_queue.evict_waiters(free, now) {
            replies.push(waiter.into_reply(Err(self.build_refusal(&request, rejection))));
        }
        let (used, queued_cores) = (self.get_used(), self.workspace.get_load().queued);
        let mut load = self.transfer_queue.take_load(used, 0);
        if self.kind == LimitKind::Running && queued_cores > 0 {
            load.cores.queued = queued_cores;
            let job_size = self.largest_queued_job.clamp(1, queued_cores);
            load.cores.largest_blocked_job = load.cores.largest_blocked_job.max(job_size);
        } else {
            self.largest_queued_job = 0;
        }
        let grant = PerResource::new(self.allocation, Allocation::default());
        let (totals, limit) = (self.others, self.get_total().cores);
        if let Some(report) = self.reporter.record_sample(load, grant, totals, limit, now) {
            self.report_sender.send_replace(report.cores);
        }
    }
}
