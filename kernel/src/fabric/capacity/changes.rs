//! Changes of a capacity's settings while it runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::control::Share;
use super::handle::Capacity;
use crate::fabric::billing::Billing;
use crate::fabric::error::SetupError;
use crate::fabric::settings::change::Change;
use crate::fabric::settings::limits::{Limits, Settings};
use crate::fabric::settings::packed::PackedSettings;
use crate::fabric::sku::Sku;
use crate::fabric::state::CapacityState;
use crate::fabric::table::slot::JobRow;
use crate::fabric::table::state::Phase;
use crate::sync::fence;

/// What happens to running jobs when the billing model is switched, or a max CU or custom ceiling
/// is lowered. No other change affects them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum RunningJobs {
    /// Cancel them all, as Fabric does.
    Cancel,
    /// Let them finish.
    Drain,
}

fn affects_running_jobs(old: Limits, new: Limits) -> bool {
    let is_lowered = new.ceiling() < old.ceiling() && !matches!(new, Limits::Sku(_));
    is_lowered || old.billing() != new.billing()
}

impl Capacity {
    /// The largest queue limit that a change can set. See
    /// [`CapacityBuilder::max_queue_limit`](crate::fabric::CapacityBuilder::max_queue_limit).
    pub fn max_queue_limit(&self) -> u32 {
        self.0.control.max_queue_limit
    }

    /// Changes the SKU. Running jobs keep their cores, and queued jobs that can no longer ever fit
    /// are refused. Under autoscale billing only the underlying SKU changes.
    ///
    /// # Errors
    /// The SKU does not support the billing model, or its queue limit exceeds
    /// [`max_queue_limit`](Self::max_queue_limit).
    pub fn set_sku(&self, sku: Sku) -> Result<(), SetupError> {
        let change = Change {
            sku: Some(sku),
            ..Change::default()
        };
        self.change(&change, RunningJobs::Drain).map(drop)
    }

    /// Switches job-level bursting, for later admissions and scale-ups. Queued jobs above the new
    /// cap are refused.
    pub fn set_bursting(&self, bursting: bool) {
        self.run_locked(|share| {
            let settings = Settings {
                bursting,
                ..self.settings()
            };
            self.apply_settings(*share, settings, RunningJobs::Drain);
        });
    }

    /// Sets or removes the quota.
    ///
    /// # Errors
    /// It is below the current max CU.
    pub fn set_quota(&self, quota_cu: Option<u32>) -> Result<(), SetupError> {
        let modify = |old| Ok(Settings { quota_cu, ..old });
        self.update_settings(RunningJobs::Drain, None, modify)
            .map(drop)
    }

    /// Turns autoscale billing on, or changes its max CU.
    ///
    /// # Errors
    /// The SKU is not an F SKU, or `max_cu` exceeds the quota or
    /// [`max_queue_limit`](Self::max_queue_limit).
    pub fn set_autoscale(&self, max_cu: u32, running: RunningJobs) -> Result<(), SetupError> {
        let change = Change {
            max_cu: Some(max_cu),
            ..Change::default()
        };
        self.change(&change, running).map(drop)
    }

    /// Turns autoscale billing off, and returns to the underlying SKU.
    ///
    /// # Errors
    /// The limits are custom, or the SKU is F0.
    pub fn set_capacity_billing(&self, running: RunningJobs) -> Result<(), SetupError> {
        let change = Change {
            billing: Some(Billing::Capacity),
            ..Change::default()
        };
        self.change(&change, running).map(drop)
    }

    /// Replaces all the settings.
    ///
    /// # Errors
    /// The settings are invalid, or their queue limit exceeds
    /// [`max_queue_limit`](Self::max_queue_limit).
    pub fn set_settings(&self, settings: Settings, running: RunningJobs) -> Result<(), SetupError> {
        self.update_settings(running, None, |_| Ok(settings))
            .map(drop)
    }

    /// Changes several keys at once, or none on an error, and returns the new settings.
    ///
    /// Wakers run inside any change, and must not start another on the same thread.
    ///
    /// # Errors
    /// Those of [`Change::applied_to`] and of [`set_settings`](Self::set_settings).
    pub fn change(&self, change: &Change, running: RunningJobs) -> Result<Settings, SetupError> {
        self.update_settings(running, change.smoothing, |old| {
            change.applied_to(Some(old))
        })
    }

    /// Turns [smoothing](crate::fabric::CapacityBuilder::smoothing) on or off. Turning it off
    /// discards the debt, and turning it on starts from none.
    pub fn set_smoothing(&self, is_enabled: bool) {
        self.run_locked(|_| self.configure_smoothing(is_enabled));
    }

    /// Admits jobs only up to `cores`, or with `None` up to the ceiling. This is the input of an
    /// adaptive ceiling, and it never blocks.
    ///
    /// A job's size is still checked against the ceiling, so a job larger than `cores` waits and is
    /// not refused. The value outlasts changes of the settings. In a fleet, the lower of it and the
    /// replica's share applies.
    pub fn set_usable_cores(&self, cores: Option<u32>) {
        self.0
            .control
            .set_usable_cores(&self.get_state().gate, cores.unwrap_or(u32::MAX));
    }

    /// Cancels every running job. Queued jobs stay, and start as cores are released.
    pub fn cancel_running(&self) {
        self.run_locked(|share| self.apply_settings(*share, self.settings(), RunningJobs::Cancel));
    }

    fn update_settings(
        &self,
        running: RunningJobs,
        smoothing: Option<bool>,
        modify: impl FnOnce(Settings) -> Result<Settings, SetupError>,
    ) -> Result<Settings, SetupError> {
        self.run_locked(|share| {
            let old = self.settings();
            let new = modify(old)?.validate()?;
            self.0.control.check_queue_limit(new)?;
            let running = match affects_running_jobs(old.limits, new.limits) {
                true => running,
                false => RunningJobs::Drain,
            };
            self.apply_settings(*share, new, running);
            if let Some(is_enabled) = smoothing {
                self.configure_smoothing(is_enabled);
            }
            Ok(new)
        })
    }

    /// The caller holds the lock.
    fn configure_smoothing(&self, is_enabled: bool) {
        let state = self.get_state();
        state
            .debt
            .configure(state.read_clock(), self.settings().limits, is_enabled);
    }

    /// Applies valid settings. The caller holds the lock.
    ///
    /// Decreases come before the new settings are published, and increases after. So a job that a
    /// cancellation misses fits the new ceiling, and a queued job that an increase starts is billed
    /// under the new settings.
    pub(super) fn apply_settings(&self, share: Share, new: Settings, running: RunningJobs) {
        const VALIDATED: &str = "the settings were validated";
        let (state, control, old) = (self.get_state(), &self.0.control, self.settings());
        let (gate, old_ceiling, new_ceiling) =
            (&state.gate, old.limits.ceiling(), new.limits.ceiling());
        control.set_gate_share(gate, share.cores.min(old_ceiling).min(new_ceiling));
        // During the change, the gate accepts the size of any job that either settings allow.
        gate.set_ceiling(old_ceiling.max(new_ceiling))
            .expect(VALIDATED);

        let mut epoch = state.load_settings().get_epoch();
        if running == RunningJobs::Cancel {
            mark_unrecorded_grants(state);
            epoch = epoch.get_next();
        }
        let packed = PackedSettings::new(new).with_epoch(epoch);
        state.store_settings(packed);
        control.settings.swap(Arc::new(new));
        if old.limits != new.limits {
            self.configure_smoothing(state.debt.is_enabled());
        }
        // Pairs with the fences in `Job::poll_cancelled` and `recheck_queued_job`.
        fence(Ordering::SeqCst);
        if new.get_job_cap().is_some() && new.get_job_cap() != old.get_job_cap() {
            reject_queued_jobs_over_cap(state, packed);
        }

        let queue_limit = new.limits.queue_limit();
        state
            .deferred
            .gate
            .set_queue_limit(queue_limit)
            .expect(VALIDATED);
        gate.set_queue_limit(queue_limit.min(share.queue_limit))
            .expect(VALIDATED);
        gate.set_ceiling(new_ceiling).expect(VALIDATED);
        control.set_gate_share(gate, share.cores);

        if running == RunningJobs::Cancel {
            for row in state
                .table
                .iter_rows()
                .filter(|row| row.state.is_cancelled(epoch))
            {
                state.cancel_job(row.id);
            }
        }
    }
}

fn iter_queued_rows(state: &CapacityState) -> impl Iterator<Item = JobRow> {
    state
        .table
        .iter_rows()
        .filter(|row| row.state.get_phase() == Phase::Queued)
}

/// Marks as cancelled the jobs that the gate has granted, but that the table still shows as queued.
fn mark_unrecorded_grants(state: &CapacityState) {
    // Pairs with the fence in `recheck_queued_job`.
    fence(Ordering::SeqCst);
    for row in iter_queued_rows(state) {
        if !state.gate.raw().is_waiting(row.ticket_number) {
            state.table.mark_cancelled(row.id);
        }
    }
}

/// The gate has no cap on one job, so these tickets are cancelled and their slots record the cause.
fn reject_queued_jobs_over_cap(state: &CapacityState, settings: PackedSettings) {
    let mut ticket_numbers = Vec::new();
    for row in iter_queued_rows(state) {
        if settings
            .find_exceeded_cap(row.record.cores, row.record.node_cores)
            .is_some()
        {
            state
                .table
                .mark_over_cap(row.id, settings.get_max_job_cores());
            ticket_numbers.push(row.ticket_number);
        }
    }
    if ticket_numbers.is_empty() {
        return;
    }
    // With a share of zero, cancelling one job cannot grant the next oversized one. The caller
    // restores the share.
    state.gate.set_share(0);
    for ticket_number in ticket_numbers {
        state.gate.raw().cancel(ticket_number);
    }
}
