//! Reserves and releases a workspace's quota, and promotes the jobs that wait for it.

use std::sync::atomic::Ordering;

use crate::fabric::refusal::Refusal;
use crate::fabric::state::CapacityState;
use crate::fabric::table::state::Phase;
use crate::fabric::workspace::quota::{QuotaMode, Reservation};
use crate::fabric::workspace::rules::WorkspaceCores;
use crate::sync::fence;

impl CapacityState {
    /// Returns the mode of a job that cannot wait, and of a scale-up.
    #[inline]
    pub(super) fn get_immediate_quota_mode(&self) -> QuotaMode {
        match self.queue_rules.allows_overtaking {
            true => QuotaMode::Overtake,
            false => QuotaMode::Reject,
        }
    }

    #[inline]
    pub(super) fn reserve_quota(
        &self,
        workspace_index: u32,
        cores: u32,
        mode: QuotaMode,
    ) -> Result<Reservation, Refusal> {
        let workspace = &self.workspaces[workspace_index];
        // A retry means that another thread changed the workspace's share.
        loop {
            let limits = self.get_local_limits(workspace);
            let uncounted = workspace.meter.count_uncounted_cores();
            let reservation = workspace.quota.reserve(cores, limits, uncounted, mode)?;
            if !self.is_share_stale(workspace, limits) {
                return Ok(reservation);
            }
            self.release_quota(workspace_index, reservation, cores);
        }
    }

    pub(super) fn reserve_queued_quota(
        &self,
        workspace_index: u32,
        cores: u32,
    ) -> Result<(), Refusal> {
        let workspace = &self.workspaces[workspace_index];
        // A retry means that another thread changed the workspace's share.
        loop {
            let limits = self.get_local_limits(workspace);
            workspace.quota.reserve_queued(cores, limits.queued)?;
            if !self.is_share_stale(workspace, limits) {
                return Ok(());
            }
            workspace.quota.release_queued(cores);
        }
    }

    #[inline]
    pub(super) fn release_quota(&self, workspace_index: u32, reservation: Reservation, cores: u32) {
        if self.workspaces[workspace_index]
            .quota
            .release(reservation, cores)
        {
            self.promote_deferred_jobs(workspace_index);
        }
    }

    /// Admits the workspace's deferred jobs in order while they fit, and wakes their owners.
    #[cold]
    pub(crate) fn promote_deferred_jobs(&self, workspace_index: u32) {
        let workspace = &self.workspaces[workspace_index];
        // Of a thread that defers a job and one that frees cores for it, at least one sees both.
        fence(Ordering::SeqCst);
        // Each iteration removes a job, unless another thread changed the workspace's share.
        while let Some((key, job)) = self.deferred.find_head(workspace_index) {
            let row = self.table.find_row(job.id);
            if row.is_none_or(|row| row.state.get_phase() != Phase::Deferred) {
                self.deferred.remove(key);
                continue;
            }
            let limits = self.get_local_limits(workspace);
            // A job that a change of the rules made too large passes, for its owner to reject.
            let limit = match job.cores > self.get_rule_limits(workspace).running {
                true => WorkspaceCores::NO_LIMIT,
                false => limits.running,
            };
            let uncounted = workspace.meter.count_uncounted_cores();
            if !workspace.quota.try_admit(job.cores, limit, uncounted) {
                return;
            }
            if !self.is_share_stale(workspace, limits) && self.table.try_promote(job.id) {
                workspace.quota.release(Reservation::Deferred, job.cores);
                self.deferred.gate.raw().cancel(job.ticket_number);
            } else {
                workspace.quota.release(Reservation::Admitted, job.cores);
                // The next iteration sees any job that did not fit because of that reservation.
                fence(Ordering::SeqCst);
            }
        }
    }
}
