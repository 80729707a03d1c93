//! Records a started job's cores in the meters, and releases them.

use crate::fabric::state::CapacityState;
use crate::fabric::table::slot::JobAccount;
use crate::fabric::workspace::quota::Reservation;
use crate::fabric::workspace::state::WorkspaceState;
use crate::time::Nanos;

impl CapacityState {
    /// Records that `core_delta` more cores of `workspace` run from `now` on.
    #[inline(always)]
    pub(super) fn record_core_delta(
        &self,
        workspace: &WorkspaceState,
        account: JobAccount,
        core_delta: i32,
        now: Nanos,
    ) {
        let (billing, budget) = (account.billing, &self.sharding_budget);
        let uncounted_core_delta = if account.is_counted { 0 } else { core_delta };
        (self.debt.meter).record_cores(billing, core_delta, 0, now, budget);
        (workspace.meter).record_cores(billing, core_delta, uncounted_core_delta, now, budget);
    }

    /// Stops metering `cores` of a started job at `now`, and releases them.
    #[inline(always)]
    pub(super) fn release_cores(&self, account: JobAccount, cores: u32, now: Nanos) {
        let workspace = &self.workspaces[account.workspace_index];
        self.debt.catch_up(now);
        self.record_core_delta(workspace, account, -cores.cast_signed(), now);
        // The workspace first, so that a job which the gate wakes finds free cores in both.
        if account.is_counted {
            self.release_quota(account.workspace_index, Reservation::Admitted, cores);
        } else if workspace.select_rules(&self.default_rules).1.has_limits() {
            self.promote_deferred_jobs(account.workspace_index);
        }
        self.gate.raw().release(cores);
    }
}
