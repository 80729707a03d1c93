//! Each thread's histogram handles. Every job records a run time, and looking a handle up in the
//! recorder, or sharing one between threads, costs more than the sample.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::Histogram;

use crate::gate::Priority;

/// Keys are consecutive, so this holds every priority of 64 series without a conflict.
const ENTRY_COUNT: usize = 256;

thread_local! {
    /// A direct-mapped cache, which is allocated on first use.
    static ENTRIES: RefCell<Vec<Option<(u64, Histogram)>>> = const { RefCell::new(Vec::new()) };
}

/// Returns the first of one unused key for each priority.
fn allocate_keys() -> u64 {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    NEXT_KEY.fetch_add(Priority::ALL.len() as u64, Ordering::Relaxed)
}

/// One histogram for each priority.
pub(super) struct CachedHistograms {
    first_key: AtomicU64,
}

impl CachedHistograms {
    pub fn new() -> Self {
        let first_key = AtomicU64::new(allocate_keys());
        Self { first_key }
    }

    /// Invalidates the handles of every thread. A handle is stale if the recorder was
    /// installed after it, or has evicted its metric.
    pub fn invalidate_handles(&self) {
        self.first_key.store(allocate_keys(), Ordering::Relaxed);
    }

    /// Calls `get_handle` if this thread has no current handle for `priority`.
    #[inline]
    pub fn record_sample(
        &self,
        priority: Priority,
        value: f64,
        get_handle: impl Fn() -> Histogram,
    ) {
        let key = self.first_key.load(Ordering::Relaxed) + priority as u64;
        let record_cached = |entries: &RefCell<Vec<_>>| {
            let mut entries = entries.try_borrow_mut().ok()?;
            if entries.is_empty() {
                entries.resize(ENTRY_COUNT, None);
            }
            match &mut entries[key as usize % ENTRY_COUNT] {
                Some((cached_key, histogram)) if *cached_key == key => {
                    Histogram::record(histogram, value)
                }
                entry => entry.insert((key, get_handle())).1.record(value),
            }
            Some(())
        };
        // The cache is unavailable while the thread exits, and inside a call of the recorder.
        if ENTRIES.try_with(record_cached) != Ok(Some(())) {
            get_handle().record(value);
        }
    }
}
