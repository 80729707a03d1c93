//! One slot of the job table.
//!
//! The thread that allocates a slot fills it and then publishes its state. A reader copies the
//! fields between two loads of the state, and retries if the state changed. Neither waits.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::id::JobId;
use super::state::SlotState;
use super::waker::WakerCell;
use crate::Priority;
use crate::fabric::billing::Billing;
use crate::fabric::trigger::Trigger;
use crate::sync::{AtomicU32, AtomicU64, fence};
use crate::time::Nanos;

// The layout of `Slot::metadata`.
const TRIGGER_MASK: u64 = 0b1111;
const PRIORITY_SHIFT: u32 = 4;
const COUNTED: u64 = 1 << 6;
const HAS_WAKER: u64 = 1 << 7;
const NODE_CORES_SHIFT: u32 = 8;
const WORKSPACE_SHIFT: u32 = 32;

/// What the table stores about a job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRecord {
    pub(crate) workspace_index: u32,
    /// Whether its workspace had a limit at its submission, and so counts its cores.
    pub(crate) is_counted: bool,
    pub(crate) trigger: Trigger,
    pub(crate) priority: Priority,
    /// The lower bound of the cap on this job.
    pub(crate) node_cores: u32,
    pub(crate) cores: u32,
    pub(crate) submit_time: Nanos,
}

/// What a change of a started job's cores is recorded under.
#[derive(Clone, Copy)]
pub(crate) struct JobAccount {
    pub(crate) workspace_index: u32,
    pub(crate) is_counted: bool,
    pub(crate) billing: Billing,
}

impl JobRecord {
    #[inline(always)]
    pub(crate) fn to_account(self, billing: Billing) -> JobAccount {
        JobAccount {
            workspace_index: self.workspace_index,
            is_counted: self.is_counted,
            billing,
        }
    }
}

/// A copy of an occupied slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRow {
    pub(crate) id: JobId,
    pub(crate) state: SlotState,
    pub(crate) record: JobRecord,
    /// The job's ticket, while its phase is `Deferred` or `Queued`.
    pub(crate) ticket_number: u64,
}

/// One cache line, so that the jobs of two threads share none.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Slot {
    pub(super) state: AtomicU64,
    metadata: AtomicU64,
    submit_time: AtomicU64,
    pub(super) ticket_number: AtomicU64,
    pub(super) cores: AtomicU32,
    /// The link to the next free slot, while this one is free.
    pub(super) next_free: AtomicU32,
    pub(super) waker: WakerCell,
}

impl Slot {
    #[inline]
    pub(super) fn load_state(&self) -> SlotState {
        SlotState(self.state.load(Ordering::Acquire))
    }

    /// Fills a free slot that the caller has allocated.
    #[inline(always)]
    pub(super) fn write_record(&self, record: JobRecord) {
        let metadata = u64::from(record.workspace_index) << WORKSPACE_SHIFT
            | u64::from(record.node_cores << NODE_CORES_SHIFT)
            | (u64::from(record.is_counted) * COUNTED)
            | (record.priority as u64) << PRIORITY_SHIFT
            | record.trigger as u64;
        // A reader of the previous job that sees any store below also sees that job's removal.
        fence(Ordering::Release);
        self.metadata.store(metadata, Ordering::Relaxed);
        self.submit_time
            .store(record.submit_time.0, Ordering::Relaxed);
        self.cores.store(record.cores, Ordering::Relaxed);
    }

    /// Only for the owner of the running job, which is the only writer of the metadata.
    pub(super) fn register_waker(&self, waker: &Waker) {
        let metadata = self.metadata.load(Ordering::Relaxed);
        self.metadata.store(metadata | HAS_WAKER, Ordering::Relaxed);
        self.waker.register(waker);
    }

    /// Drops the owner's waker, so that the slot does not keep its task alive.
    #[inline(always)]
    pub(super) fn clear_waker(&self) {
        if self.metadata.load(Ordering::Relaxed) & HAS_WAKER != 0 {
            self.waker.take_with(drop);
        }
    }

    /// Returns the job in this slot, whose index is `slot_index`.
    pub(super) fn read_row(&self, slot_index: u32) -> Option<JobRow> {
        let mut state = self.load_state();
        let id = JobId::new(slot_index, state.get_generation());
        // A retry means that another thread advanced the job.
        while state.holds_job(id) {
            let metadata = self.metadata.load(Ordering::Relaxed);
            let record = JobRecord {
                workspace_index: (metadata >> WORKSPACE_SHIFT) as u32,
                is_counted: metadata & COUNTED != 0,
                trigger: Trigger::ALL[(metadata & TRIGGER_MASK) as usize],
                priority: Priority::ALL
                    [(metadata >> PRIORITY_SHIFT) as usize % Priority::ALL.len()],
                node_cores: metadata as u32 >> NODE_CORES_SHIFT,
                cores: self.cores.load(Ordering::Relaxed),
                submit_time: Nanos(self.submit_time.load(Ordering::Relaxed)),
            };
            let ticket_number = match state.is_waiting() {
                true => self.ticket_number.load(Ordering::Relaxed),
                false => 0,
            };
            fence(Ordering::Acquire);
            let latest_state = self.load_state();
            if latest_state == state {
                return Some(JobRow {
                    id,
                    state,
                    record,
                    ticket_number,
                });
            }
            state = latest_state;
        }
        None
    }

    /// Replaces the state of job `id` by the result of `transition`, and returns the previous and
    /// the new state. Returns `None` if the job was removed, or `transition` returns `None`.
    pub(super) fn try_transition(
        &self,
        id: JobId,
        transition: impl Fn(SlotState) -> Option<SlotState>,
    ) -> Option<(SlotState, SlotState)> {
        let mut state = self.load_state();
        // A retry means that another thread advanced the job.
        loop {
            let next = state.holds_job(id).then(|| transition(state))??;
            match self
                .state
                .compare_exchange(state.0, next.0, Ordering::AcqRel, Ordering::Acquire)
            {
                Ok(_) => return Some((state, next)),
                Err(actual) => state = SlotState(actual),
            }
        }
    }
}
