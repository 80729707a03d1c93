//! The state transitions of jobs. Where threads race for one, exactly one of them succeeds.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::allocator::SlotAllocator;
use super::id::JobId;
use super::slot::{JobRecord, JobRow, Slot};
use super::state::{Phase, SlotState};
use crate::fabric::settings::packed::PackedSettings;
use crate::sync::fence;

pub(crate) struct JobTable {
    allocator: SlotAllocator,
}

impl JobTable {
    pub(crate) fn new() -> Self {
        Self {
            allocator: SlotAllocator::new(),
        }
    }

    #[inline(always)]
    fn get_slot(&self, id: JobId) -> &Slot {
        &self.allocator.slots[id.get_slot_index()]
    }

    #[inline(always)]
    pub(crate) fn insert_running(&self, record: JobRecord, settings: PackedSettings) -> JobId {
        self.insert(record, |_, state| {
            state.with_phase(Phase::Running).with_settings(settings)
        })
    }

    /// `phase` is `Deferred` or `Queued`.
    pub(crate) fn insert_waiting(
        &self,
        record: JobRecord,
        phase: Phase,
        ticket_number: u64,
    ) -> JobId {
        self.insert(record, |slot, state| {
            slot.ticket_number.store(ticket_number, Ordering::Relaxed);
            state.with_phase(phase)
        })
    }

    #[inline(always)]
    fn insert(
        &self,
        record: JobRecord,
        initialize: impl FnOnce(&Slot, SlotState) -> SlotState,
    ) -> JobId {
        let id = self.allocator.allocate();
        let slot = self.get_slot(id);
        slot.write_record(record);
        let state = initialize(slot, SlotState::new_free(id.get_generation()));
        // Publishes the fields to readers.
        slot.state.store(state.0, Ordering::Release);
        id
    }

    /// Moves a job from `Deferred` to `Promoted`. Returns `false` if it was in another phase.
    pub(crate) fn try_promote(&self, id: JobId) -> bool {
        let promote = |state: SlotState| {
            (state.get_phase() == Phase::Deferred).then(|| state.with_phase(Phase::Promoted))
        };
        self.get_slot(id).try_transition(id, promote).is_some()
    }

    /// Gives the caller's own waiting job, whose ticket is complete, a new size and a new ticket.
    pub(crate) fn requeue(&self, id: JobId, cores: u32, ticket_number: u64) {
        let slot = self.get_slot(id);
        // A reader that sees the new ticket also sees that the job is no longer `Deferred`.
        fence(Ordering::Release);
        slot.cores.store(cores, Ordering::Relaxed);
        slot.ticket_number.store(ticket_number, Ordering::Relaxed);
        slot.try_transition(id, |state| {
            Some(state.with_phase(Phase::Queued).with_exceeded_cap(0))
        });
    }

    /// Moves a waiting job to `Granted`, and returns its new state.
    pub(crate) fn try_grant(&self, id: JobId, settings: PackedSettings) -> Option<SlotState> {
        let grant = |state: SlotState| {
            state
                .is_waiting()
                .then(|| state.with_phase(Phase::Granted).with_settings(settings))
        };
        Some(self.get_slot(id).try_transition(id, grant)?.1)
    }

    /// Moves a job from `Granted` to `Running`, and returns its new state. Returns `None` if it
    /// was cancelled by then.
    pub(crate) fn try_collect(&self, id: JobId) -> Option<SlotState> {
        let collect = |state: SlotState| {
            let is_collectable =
                state.get_phase() == Phase::Granted && !state.has_cancellation_mark();
            is_collectable.then(|| state.with_phase(Phase::Running))
        };
        Some(self.get_slot(id).try_transition(id, collect)?.1)
    }

    /// Removes the job if `should_remove` accepts its state, and returns that state.
    pub(crate) fn try_remove(
        &self,
        id: JobId,
        should_remove: impl Fn(SlotState) -> bool,
    ) -> Option<SlotState> {
        let free_state = SlotState::new_free(id.get_generation() + 1);
        let remove = |state| should_remove(state).then_some(free_state);
        let (last_state, _) = self.get_slot(id).try_transition(id, remove)?;
        self.allocator.free(id);
        Some(last_state)
    }

    /// Removes the caller's own running job.
    #[inline(always)]
    pub(crate) fn remove_running(&self, id: JobId) {
        let slot = self.get_slot(id);
        slot.clear_waker();
        // The store can overwrite only a cancellation mark, which no longer matters.
        let free_state = SlotState::new_free(id.get_generation() + 1);
        slot.state.store(free_state.0, Ordering::Release);
        self.allocator.free(id);
    }

    /// Sets the cores of the caller's own running job.
    #[inline]
    pub(crate) fn set_cores(&self, id: JobId, cores: u32) {
        self.get_slot(id).cores.store(cores, Ordering::Relaxed);
    }

    /// Marks the job as cancelled and wakes its owner. Returns `false` if there is no such job.
    /// Accepts any id.
    pub(crate) fn mark_cancelled(&self, id: JobId) -> bool {
        let mark = |state: SlotState| Some(state.with_cancellation_mark());
        let slot = self.allocator.slots.get(id.get_slot_index());
        let Some(slot) = slot.filter(|slot| slot.try_transition(id, mark).is_some()) else {
            return false;
        };
        // Pairs with the fence in `Job::poll_cancelled`.
        fence(Ordering::SeqCst);
        slot.waker.take_with(Waker::wake);
        true
    }

    /// Records that a queued job is about to be rejected for exceeding `cap`, unless a cap is
    /// already recorded.
    pub(crate) fn mark_over_cap(&self, id: JobId, cap: u32) {
        self.get_slot(id).try_transition(id, |state| {
            let is_unmarked = state.is_waiting() && state.get_exceeded_cap().is_none();
            is_unmarked.then(|| state.with_exceeded_cap(cap))
        });
    }

    /// Returns the state of the caller's own running job.
    #[inline]
    pub(crate) fn get_state(&self, id: JobId) -> SlotState {
        self.get_slot(id).load_state()
    }

    /// Has `waker` woken when the caller's own running job is cancelled.
    pub(crate) fn register_waker(&self, id: JobId, waker: &Waker) {
        self.get_slot(id).register_waker(waker);
    }

    /// Accepts any id.
    pub(crate) fn find_row(&self, id: JobId) -> Option<JobRow> {
        let slot_index = id.get_slot_index();
        let row = self.allocator.slots.get(slot_index)?.read_row(slot_index);
        row.filter(|row| row.id == id)
    }

    pub(crate) fn iter_rows(&self) -> impl Iterator<Item = JobRow> {
        let slots = self.allocator.slots.iter();
        slots.filter_map(|(index, slot)| slot.read_row(index))
    }
}
