//! What a fleet needs in order to run a capacity as one of its replicas.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::changes::RunningJobs;
use super::control::Share;
use super::handle::Capacity;
use super::workspace::Workspace;
use crate::fabric::error::SetupError;
use crate::fabric::job::running::OwnedJob;
use crate::fabric::job::submit::adopt_job;
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::expiry::Expiry;
use crate::fabric::settings::limits::Settings;
use crate::fabric::trigger::Trigger;
use crate::fabric::workspace::rules::WorkspaceCores;
use crate::sync::fence;
use crate::time::Nanos;

impl Capacity {
    /// Limits this replica to `share`, or with `None` to the whole capacity. The share outlasts
    /// changes of the settings. Jobs above a smaller share drain.
    pub(crate) fn set_share(&self, share: Option<Share>) {
        self.run_locked(|current| {
            *current = share.unwrap_or(Share::UNLIMITED);
            self.apply_settings(*current, self.settings(), RunningJobs::Drain);
        });
    }

    /// From `end` on its clock, submissions, scale-ups and the outcomes of queued jobs are
    /// `LeaseLost`. With `None` no lease is needed.
    ///
    /// Jobs read the coarse clock, so the caller leaves a margin of one tick.
    pub(crate) fn set_lease_end(&self, end: Option<Duration>) {
        self.get_state()
            .store_lease_end(end.map_or(Nanos::NEVER, Nanos::from));
    }

    /// Checks that this capacity can take the queue limit of `settings`.
    pub(crate) fn check_queue_limit(&self, settings: Settings) -> Result<(), SetupError> {
        self.0.control.check_queue_limit(settings)
    }

    pub(crate) fn get_expiry(&self) -> Expiry {
        match self.get_state().queue_rules.expiry {
            Nanos::NEVER => Expiry::Never,
            expiry => Expiry::After(expiry.into()),
        }
    }

    #[inline]
    pub(crate) fn owns(&self, workspace: &Workspace) -> bool {
        std::ptr::eq(self.get_state(), &*workspace.capacity)
    }

    /// From now on each limit of each workspace is lowered to its share, which starts at zero.
    pub(crate) fn enable_workspace_shares(&self) {
        self.get_state()
            .has_workspace_shares
            .store(true, Ordering::SeqCst);
    }
}

impl Workspace {
    /// Sets this replica's part of each limit. Jobs above a smaller share drain. A later
    /// [`get_load`](Self::get_load) includes every job that was admitted under the previous share.
    pub(crate) fn set_share(&self, share: WorkspaceCores) {
        self.get_state()
            .get_or_create_overrides()
            .share
            .store(share);
        // Pairs with the fence in `CapacityState::is_share_stale`.
        fence(Ordering::SeqCst);
        self.capacity.promote_deferred_jobs(self.index);
    }

    /// Starts a job that another replica admitted and that is still running, whatever the limits.
    /// It fails only if the gate cannot count `cores`.
    pub(crate) fn adopt_job(&self, trigger: Trigger, cores: u32) -> Result<OwnedJob, Refusal> {
        adopt_job(&self.capacity, self.index, trigger, cores)
    }

    /// Returns the cores that count against each limit.
    pub(crate) fn get_load(&self) -> WorkspaceCores {
        self.get_state().get_load()
    }

    /// Returns the limits that the rules set, with [`WorkspaceCores::NO_LIMIT`] for none.
    pub(crate) fn get_limits(&self) -> WorkspaceCores {
        self.capacity.get_rule_limits(self.get_state())
    }
}

#[cfg(all(test, feature = "etcd"))]
mod tests;
