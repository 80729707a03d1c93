//! The queue's shared state.

use std::sync::atomic::Ordering;

use super::counter::{AtomicQueueCounter, QueueCounter};
use super::ring::{OverflowRings, Page};
use super::waiter::{RING_INDEX_BITS, TicketNumber};
use crate::gate::state_word::STAMP_BITS;
use crate::sync::{AtomicArc, AtomicU64, Lazy};

/// Sequence numbers start just short of the stamp's wrap, so that tests cross it.
const FIRST_SEQUENCE: u64 = (1 << (STAMP_BITS - RING_INDEX_BITS)) - 2;

/// The memory that a queue allocates for its first job.
pub(super) struct QueueStorage {
    pub(super) queue_id: u64,
    pub(super) overflow: AtomicArc<OverflowRings>,
    pub(super) first_ring: Page,
}

impl QueueStorage {
    pub(super) fn new() -> Self {
        static NEXT_QUEUE_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        Self {
            queue_id: NEXT_QUEUE_ID.fetch_add(1, Ordering::Relaxed),
            overflow: AtomicArc::new(),
            first_ring: Page::new(),
        }
    }
}

/// Identifies the jobs in one queue. If two versions are equal, no job was queued between them,
/// and any job that left has given its slot to a submission in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::gate) struct QueueVersion {
    pub(super) queue_id: u64,
    pub(super) tail: u64,
    pub(super) counter: QueueCounter,
}

#[repr(C)]
pub(in crate::gate) struct WaiterQueue {
    pub(super) counter: AtomicQueueCounter,
    /// The lowest sequence number that can still be issued.
    tail: AtomicU64,
    /// A ticket whose sequence number is a lower bound on those of waiting jobs, and whose ring is
    /// the one to look in first. Racing stores may lower it.
    head: AtomicU64,
    pub(super) storage: Lazy<QueueStorage>,
}

impl WaiterQueue {
    #[inline]
    pub(in crate::gate) fn new(limit: u32) -> Self {
        Self {
            counter: AtomicQueueCounter::new(limit),
            tail: AtomicU64::new(FIRST_SEQUENCE),
            head: AtomicU64::new(TicketNumber::new(FIRST_SEQUENCE, 0).0),
            storage: Lazy::new(),
        }
    }

    /// Returns a number that no other queue has, or 0 if no job has been queued yet.
    #[inline]
    pub(in crate::gate) fn get_id(&self) -> u64 {
        self.storage.get().map_or(0, |storage| storage.queue_id)
    }

    #[inline]
    pub(in crate::gate) fn load_counter(&self) -> QueueCounter {
        self.counter.load()
    }

    /// The caller has just loaded `counter`.
    #[inline]
    pub(in crate::gate) fn load_version(&self, counter: QueueCounter) -> QueueVersion {
        QueueVersion {
            queue_id: self.get_id(),
            tail: self.load_tail(),
            counter,
        }
    }

    pub(in crate::gate) fn set_limit(&self, limit: u32) {
        self.counter.set_limit(limit);
    }

    /// Reserves a slot for [`QueueView::push`](super::QueueView::push), unless the queue is full.
    #[inline]
    pub(in crate::gate) fn try_reserve_slot(&self, needs_policy: bool) -> Option<QueueCounter> {
        self.counter.try_reserve_slot(needs_policy)
    }

    /// Returns a sequence number that is issued to no job, for use as a unique version.
    pub(in crate::gate) fn skip_sequence(&self) -> u64 {
        // Not model-checked: `AcqRel` would do, as a stale tail hides no job here.
        self.tail.fetch_add(1, Ordering::SeqCst)
    }

    #[inline]
    pub(super) fn load_tail(&self) -> u64 {
        self.tail.load(Ordering::SeqCst)
    }

    /// Issues `sequence`, and so publishes its cell. Returns `false` if the tail had passed it.
    #[inline]
    pub(super) fn try_issue(&self, sequence: u64) -> bool {
        self.tail.fetch_max(sequence + 1, Ordering::SeqCst) <= sequence
    }

    /// `Acquire`: the caller's later loads see the removals of the jobs before the head.
    #[inline]
    pub(super) fn load_head(&self) -> TicketNumber {
        TicketNumber(self.head.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn store_head(&self, head: TicketNumber) {
        self.head.store(head.0, Ordering::Release);
    }

    #[inline]
    pub(super) fn release_slot(&self) {
        if self.counter.release_slot() {
            self.free_overflow_rings();
        }
    }

    /// Frees the rings of a past generation, once their last reader has finished.
    #[cold]
    fn free_overflow_rings(&self) {
        let overflow = &self.storage.get_or_init(QueueStorage::new).overflow;
        let current = overflow.load();
        if (current.as_ref())
            .is_some_and(|rings| rings.generation != self.counter.load().get_generation())
        {
            overflow.replace_if_current(&current, None);
        }
    }
}
