//! The indexes of one gate, one for each dispatcher that has run at the same time as the others.

use std::sync::atomic::{AtomicBool, Ordering};

use super::index::PolicyIndex;
use crate::gate::options::QueuePolicy;
use crate::sync::Pool;

/// An index that has held more jobs than this is freed when the queue empties.
const MAX_RETAINED_JOB_COUNT: usize = 16;

pub(in crate::gate) struct IndexPool {
    indexes: Pool<PolicyIndex>,
    /// Only memory use depends on it, so model checkers need not see it.
    has_large_index: AtomicBool,
}

impl IndexPool {
    pub(in crate::gate) fn new() -> Self {
        Self {
            indexes: Pool::new(),
            has_large_index: AtomicBool::new(false),
        }
    }

    pub(in crate::gate) fn take(&self, policy: QueuePolicy) -> Box<PolicyIndex> {
        (self.indexes.take()).unwrap_or_else(|| Box::new(PolicyIndex::new(policy)))
    }

    #[inline(never)]
    pub(in crate::gate) fn put(&self, index: Box<PolicyIndex>) {
        let is_large = index.peak_job_count > MAX_RETAINED_JOB_COUNT;
        self.indexes.put(index);
        if is_large {
            self.has_large_index.store(true, Ordering::Relaxed);
        }
    }

    /// Frees the memory that a long queue has left behind. The caller has found the queue empty.
    #[inline]
    pub(in crate::gate) fn shrink(&self) {
        if self.has_large_index.load(Ordering::Relaxed) {
            self.has_large_index.store(false, Ordering::Relaxed);
            while self.indexes.take().is_some() {}
        }
    }
}
