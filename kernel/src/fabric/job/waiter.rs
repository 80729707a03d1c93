//! The accounting of a job that has a ticket.
//!
//! A granted job holds cores and a rejected one holds nothing, whether or not its owner polls. So
//! the thread that completes the ticket records the outcome, and then wakes the owner. The owner
//! may see the outcome first and record it too. The job's slot lets only one of them act.

use std::sync::atomic::Ordering;

use atomic_waker::AtomicWaker;

use super::request::{ValidJob, compute_initial_cores};
use crate::fabric::state::CapacityRef;
use crate::fabric::table::id::JobId;
use crate::fabric::table::state::{Phase, SlotState};
use crate::fabric::workspace::deferred::DeferredKey;
use crate::fabric::workspace::quota::Reservation;
use crate::sync::CompletionCallback;
use crate::sync::{AtomicU32, AtomicU64};

// The values of `Waiter::rejection_action`.
const UNDECIDED: u32 = 0;
const REMOVE: u32 = 1;
const KEEP: u32 = 2;

/// Which ticket a job holds.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// One of the deferred queue.
    Deferred(DeferredKey),
    /// One of the capacity's gate.
    Queued,
    /// One that the gate granted before the job was in the table. A change of the settings may have
    /// missed the job, so it starts under the settings of its submission.
    GrantedEarly,
}

pub(super) struct Waiter {
    pub(super) capacity: CapacityRef<'static>,
    pub(super) id: JobId,
    pub(super) job: ValidJob,
    pub(super) stage: Stage,
    pub(super) owner: AtomicWaker,
    /// The marks that the slot had when it was removed.
    last_state: AtomicU64,
    /// Decided once, so that a late callback cannot remove a job that its owner has requeued.
    rejection_action: AtomicU32,
}

impl Waiter {
    pub(super) fn new(
        capacity: CapacityRef<'static>,
        id: JobId,
        job: ValidJob,
        stage: Stage,
    ) -> Self {
        Self {
            capacity,
            id,
            job,
            stage,
            owner: AtomicWaker::new(),
            last_state: AtomicU64::new(0),
            rejection_action: AtomicU32::new(UNDECIDED),
        }
    }

    /// Starts the job, which from then on owns the ticket's cores.
    pub(super) fn record_grant(&self) {
        let (capacity, record) = (&*self.capacity, self.job.record);
        // Read first, so that the job cannot end before it starts.
        let now = capacity.read_clock();
        let settings = match self.stage {
            Stage::GrantedEarly => self.job.settings,
            _ => capacity.load_settings(),
        };
        let Some(state) = capacity.table.try_grant(self.id, settings) else {
            return;
        };
        let workspace = &capacity.workspaces[record.workspace_index];
        let account = record.to_account(state.get_billing());
        capacity.debt.catch_up(now);
        capacity.record_core_delta(workspace, account, record.cores.cast_signed(), now);
        if record.is_counted {
            workspace.quota.release_queued(record.cores);
        }
        if state.has_cancellation_mark() {
            capacity.release_uncollected_job(self.id, record);
        }
    }

    /// Removes the job, unless its owner may be able to submit it to the gate again.
    pub(super) fn record_rejection(&self) {
        match self.stage {
            Stage::Deferred(_) => {
                _ = self.try_remove_in(|state| state.get_phase() == Phase::Deferred)
            }
            _ if self.should_keep_for_resize() => {}
            _ => _ = self.try_remove(),
        }
    }

    /// Returns `true` if the job reserves its maximum, and lower limits have reduced that maximum.
    fn should_keep_for_resize(&self) -> bool {
        if self.job.record.cores == self.job.size.start_cores {
            return false;
        }
        let action = match self.compute_current_cores() < self.job.record.cores {
            true => KEEP,
            false => REMOVE,
        };
        let decision = &self.rejection_action;
        let result =
            decision.compare_exchange(UNDECIDED, action, Ordering::Relaxed, Ordering::Relaxed);
        result.err().unwrap_or(action) == KEEP
    }

    /// Returns the cores on which the job would be admitted under the current settings and rules.
    pub(super) fn compute_current_cores(&self) -> u32 {
        let capacity = &*self.capacity;
        let workspace = &capacity.workspaces[self.job.record.workspace_index];
        let rules = workspace.select_rules(&capacity.default_rules);
        compute_initial_cores(self.job.size, capacity.load_settings(), rules)
    }

    /// Removes the job if it is still waiting, and releases its quota.
    pub(super) fn try_remove(&self) -> bool {
        self.try_remove_in(SlotState::is_waiting)
    }

    fn try_remove_in(&self, is_removable: fn(SlotState) -> bool) -> bool {
        let (capacity, record) = (&*self.capacity, self.job.record);
        let should_remove = |state: SlotState| {
            // Marks are only ever added. The removal that follows publishes this copy.
            if is_removable(state) && state.has_any_mark() {
                self.last_state.fetch_or(state.0, Ordering::Relaxed);
            }
            is_removable(state)
        };
        let Some(state) = capacity.table.try_remove(self.id, should_remove) else {
            return false;
        };
        if let Stage::Deferred(key) = self.stage {
            capacity.deferred.remove(key);
        }
        if record.is_counted {
            let reservation = match state.get_phase() {
                Phase::Deferred => Reservation::Deferred,
                _ => Reservation::Admitted,
            };
            capacity.workspaces[record.workspace_index]
                .quota
                .release_queued(record.cores);
            capacity.release_quota(record.workspace_index, reservation, record.cores);
        }
        true
    }

    /// Returns the marks of a job that has been removed.
    pub(super) fn get_last_state(&self) -> SlotState {
        SlotState(self.last_state.load(Ordering::Relaxed))
    }
}

impl CompletionCallback for Waiter {
    fn on_complete(&self, is_granted: bool) {
        match is_granted {
            true => self.record_grant(),
            false => self.record_rejection(),
        }
        self.owner.wake();
    }
}
