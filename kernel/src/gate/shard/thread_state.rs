//! What one thread keeps for one gate: its cache, and the statistics that choose its shard.

use std::sync::atomic::{AtomicU32, Ordering};

use super::cache::Cache;
use super::ring::Shard;
use crate::sync::IS_MODEL;

/// Operations on a shard between two reviews.
const REVIEW_INTERVAL: u32 = if IS_MODEL { 1 } else { 256 };
/// Reviews in a row without a shortage or another user, before a shard is cached. A revocation
/// costs microseconds, and this limits it to one call in 32,768.
const MIN_UNCONTENDED_REVIEWS: u32 = if IS_MODEL { 2 } else { 128 };
/// With more refusals than this between two reviews, one word is cheaper to read than all shards.
const MAX_REFUSALS: u32 = if IS_MODEL { 2 } else { 4 * REVIEW_INTERVAL };

/// A value that only the owning thread accesses. It is atomic only so that its holder is `Sync`.
#[derive(Default)]
struct Local(AtomicU32);

impl Local {
    #[inline]
    fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    fn set(&self, value: u32) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    fn increment(&self) -> u32 {
        let value = self.get().wrapping_add(1);
        self.set(value);
        value
    }
}

/// The result of [`ThreadState::review_shard`].
pub(super) enum Review {
    Keep,
    /// Another running thread uses the same shard.
    MoveToNextShard,
    ActivateCache,
}

pub(super) struct ThreadState {
    pub(super) cache: Cache,
    pub(super) thread_index: usize,
    /// It changes only while that shard is not in this thread's cache.
    shard_index: Local,
    operations_until_review: Local,
    refusal_count: Local,
    uncontended_reviews: Local,
    shared_reviews: Local,
    last_transfer_counters: Local,
}

impl ThreadState {
    pub(super) fn new(thread_index: usize, shard_count: usize) -> Self {
        Self {
            cache: Cache::new(),
            thread_index,
            shard_index: Local(AtomicU32::new((thread_index % shard_count) as u32)),
            operations_until_review: Local(AtomicU32::new(REVIEW_INTERVAL)),
            refusal_count: Local::default(),
            uncontended_reviews: Local::default(),
            shared_reviews: Local::default(),
            last_transfer_counters: Local::default(),
        }
    }

    #[inline]
    pub(super) fn get_shard_index(&self) -> usize {
        self.shard_index.get() as usize
    }

    pub(super) fn set_shard_index(&self, index: usize) {
        self.shard_index.set(index as u32);
        self.uncontended_reviews.set(0);
        self.shared_reviews.set(0);
    }

    /// Returns `true` if the caller must now call [`Self::review_shard`].
    #[inline]
    pub(super) fn record_operation(&self) -> bool {
        let remaining = self.operations_until_review.get() - 1;
        self.operations_until_review.set(remaining);
        remaining == 0
    }

    /// Returns `true` if refusals so outnumber other operations that the shards should be merged.
    #[inline]
    pub(super) fn record_refusal(&self) -> bool {
        self.uncontended_reviews.set(0);
        self.refusal_count.increment() > MAX_REFUSALS
    }

    pub(super) fn review_shard(&self, shard: &Shard) -> Review {
        self.operations_until_review.set(REVIEW_INTERVAL);
        self.refusal_count.set(0);
        let is_shared = shard.last_thread.load(Ordering::Relaxed) != self.thread_index;
        if !is_shared {
            self.shared_reviews.set(0);
        } else if self.shared_reviews.increment() > 1 {
            // One mismatch may be a thread that has since been descheduled. Two are not.
            return Review::MoveToNextShard;
        }
        shard
            .last_thread
            .store(self.thread_index, Ordering::Relaxed);
        let transfer_counters = shard.load().get_transfer_counters();
        let is_uncontended = !is_shared && transfer_counters == self.last_transfer_counters.get();
        self.last_transfer_counters.set(transfer_counters);
        if is_uncontended && self.uncontended_reviews.increment() < MIN_UNCONTENDED_REVIEWS {
            return Review::Keep;
        }
        self.uncontended_reviews.set(0);
        if is_uncontended {
            Review::ActivateCache
        } else {
            Review::Keep
        }
    }
}
