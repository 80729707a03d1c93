//! The queue's length and limit, with the settings that last until it is next empty.
//!
//! ```text
//!  63           57 56        51       50       49        46 45    23 22     0
//! | limit_version | generation | needs_policy | ring_index |  limit  | length |
//! ```

use std::sync::atomic::Ordering;

use super::ring::get_ring_capacity;
use super::waiter::RING_INDEX_BITS;
use crate::sync::AtomicU64;

const LENGTH_BITS: u32 = 23;
/// The largest length and limit.
pub(in crate::gate) const MAX_LENGTH: u32 = (1 << LENGTH_BITS) - 1;

const LIMIT_MASK: u64 = (MAX_LENGTH as u64) << LENGTH_BITS;
const RING_INDEX_SHIFT: u32 = 2 * LENGTH_BITS;
const NEEDS_POLICY: u64 = 1 << (RING_INDEX_SHIFT + RING_INDEX_BITS);
const ONE_GENERATION: u64 = NEEDS_POLICY << 1;
const ONE_LIMIT_VERSION: u64 = ONE_GENERATION << 6;
const GENERATION_MASK: u64 = ONE_LIMIT_VERSION - ONE_GENERATION;
/// The fields that are cleared when the queue is empty.
const TRANSIENT_MASK: u64 = ONE_GENERATION - (1 << RING_INDEX_SHIFT);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::gate) struct QueueCounter(u64);

impl QueueCounter {
    /// Returns the slots that are reserved, by queued jobs and by submissions in flight.
    #[inline]
    pub(in crate::gate) fn get_length(self) -> u32 {
        self.0 as u32 & MAX_LENGTH
    }

    #[inline]
    pub(in crate::gate) fn get_limit(self) -> u32 {
        (self.0 >> LENGTH_BITS) as u32 & MAX_LENGTH
    }

    #[inline]
    pub(in crate::gate) fn is_empty(self) -> bool {
        self.get_length() == 0
    }

    #[inline]
    pub(in crate::gate) fn is_full(self) -> bool {
        self.get_length() >= self.get_limit()
    }

    /// Returns `true` if the limit has not been set since `earlier` was loaded.
    #[inline]
    pub(in crate::gate) fn has_same_limit(self, earlier: Self) -> bool {
        (self.0 ^ earlier.0) & (LIMIT_MASK | ONE_LIMIT_VERSION.wrapping_neg()) == 0
    }

    /// Returns `true` if jobs may have to be granted or expired out of their order of arrival.
    #[inline]
    pub(in crate::gate) fn needs_policy(self) -> bool {
        self.0 & NEEDS_POLICY != 0
    }

    /// Returns the ring that new jobs go to. No later ring holds a job.
    #[inline]
    pub(super) fn get_ring_index(self) -> usize {
        (self.0 >> RING_INDEX_SHIFT) as usize % (1 << RING_INDEX_BITS)
    }

    /// Returns a number that changes whenever the overflow rings are abandoned.
    #[inline]
    pub(super) fn get_generation(self) -> u64 {
        self.0 & GENERATION_MASK
    }

    #[inline]
    fn with_policy(self, needs_policy: bool) -> Self {
        Self(self.0 | (u64::from(needs_policy) * NEEDS_POLICY))
    }

    #[inline]
    fn increment_length(self) -> Self {
        let is_ring_full = self.get_length() >= get_ring_capacity(self.get_ring_index());
        Self(self.0 + 1 + (u64::from(is_ring_full) << RING_INDEX_SHIFT))
    }

    fn to_reset(self) -> Self {
        let has_overflow = self.get_ring_index() > 0;
        let generation = self.get_generation() + u64::from(has_overflow) * ONE_GENERATION;
        Self(self.0 & !(TRANSIENT_MASK | GENERATION_MASK) | generation & GENERATION_MASK)
    }
}

/// Every access is `SeqCst`: a thread that releases cores and then reads a length of zero precedes
/// the next job's read of the state word.
pub(super) struct AtomicQueueCounter(AtomicU64);

impl AtomicQueueCounter {
    #[inline]
    pub(super) fn new(limit: u32) -> Self {
        Self(AtomicU64::new(u64::from(limit) << LENGTH_BITS))
    }

    #[inline]
    pub(super) fn load(&self) -> QueueCounter {
        QueueCounter(self.0.load(Ordering::SeqCst))
    }

    /// Reserves a slot and returns the new value, or returns `None` if the queue is full.
    #[inline]
    pub(super) fn try_reserve_slot(&self, needs_policy: bool) -> Option<QueueCounter> {
        self.try_update(|counter| {
            (!counter.is_full()).then(|| counter.increment_length().with_policy(needs_policy))
        })
    }

    /// For a caller that has taken over the slot of an evicted job. Returns the new value.
    pub(super) fn enable_policy(&self) -> QueueCounter {
        // Not model-checked: `AcqRel` would do, as issuing the job's ticket publishes the flag.
        QueueCounter(self.0.fetch_or(NEEDS_POLICY, Ordering::SeqCst) | NEEDS_POLICY)
    }

    /// Releases a slot. Returns `true` if the overflow rings may no longer be needed.
    #[inline(always)]
    pub(super) fn release_slot(&self) -> bool {
        let counter = QueueCounter(self.0.fetch_sub(1, Ordering::SeqCst) - 1);
        if !counter.is_empty() || counter.0 & TRANSIENT_MASK == 0 {
            return false;
        }
        self.try_update(|counter| counter.is_empty().then(|| counter.to_reset()));
        counter.get_ring_index() > 0
    }

    pub(super) fn set_limit(&self, limit: u32) {
        let limit = u64::from(limit) << LENGTH_BITS;
        self.try_update(|counter| {
            Some(QueueCounter(
                counter.0.wrapping_add(ONE_LIMIT_VERSION) & !LIMIT_MASK | limit,
            ))
        });
    }

    /// Returns the new value.
    #[inline]
    fn try_update(
        &self,
        change: impl Fn(QueueCounter) -> Option<QueueCounter>,
    ) -> Option<QueueCounter> {
        let mut current = self.load();
        // A retry means that another thread reserved or released a slot, or changed the limit.
        loop {
            let new = change(current)?;
            match (self.0).compare_exchange(current.0, new.0, Ordering::SeqCst, Ordering::SeqCst) {
                Ok(_) => return Some(new),
                Err(bits) => current = QueueCounter(bits),
            }
        }
    }
}
