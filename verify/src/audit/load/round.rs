//! The submissions between two checkpoints, which workers claim in batches.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

const MAX_BATCH_SIZE: u64 = 512;

pub struct Round {
    unclaimed_count: AtomicU64,
    end_position: u64,
    /// The batch size of a closed-loop worker.
    pub batch_size: u64,
    /// When the round ends even if submissions remain.
    pub deadline: Option<Instant>,
}

impl Round {
    /// Creates a round of the submissions at `positions` in the run.
    pub fn new(positions: Range<u64>, worker_count: usize, deadline: Option<Instant>) -> Self {
        let size = positions.end - positions.start;
        Self {
            unclaimed_count: AtomicU64::new(size),
            end_position: positions.end,
            batch_size: (size / worker_count as u64 / 4).clamp(1, MAX_BATCH_SIZE),
            deadline,
        }
    }

    /// Returns `true` if no submission remains or the deadline has passed.
    pub fn is_finished(&self) -> bool {
        self.unclaimed_count.load(Ordering::Relaxed) == 0
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Returns the positions of up to `max_size` submissions, or `None` if none remains.
    pub fn claim_batch(&self, max_size: u64) -> Option<Range<u64>> {
        let subtract_batch = |count: u64| (count > 0).then(|| count.saturating_sub(max_size));
        let count =
            self.unclaimed_count
                .try_update(Ordering::Relaxed, Ordering::Relaxed, subtract_batch);
        let start = self.end_position - count.ok()?;
        Some(start..self.end_position.min(start + max_size))
    }

    /// Returns `size` claimed submissions to the round. Fails if the round is ending.
    pub fn try_return_batch(&self, size: u64) -> bool {
        let add_batch = |count: u64| (count > 0).then_some(count + size);
        self.unclaimed_count
            .try_update(Ordering::Relaxed, Ordering::Relaxed, add_batch)
            .is_ok()
    }
}
