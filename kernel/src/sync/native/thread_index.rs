//! Assigns each live thread the lowest index that is free.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many live threads can have an index. It is a perfect square.
pub(crate) const MAX_THREAD_INDEXES: usize = 1 << 14;

/// The thread has not requested an index yet.
const UNASSIGNED: usize = usize::MAX;
/// No index was free, or the thread is exiting.
const UNAVAILABLE: usize = MAX_THREAD_INDEXES;
const WORD_BITS: usize = u64::BITS as usize;
const WORD_COUNT: usize = MAX_THREAD_INDEXES / WORD_BITS;

static ASSIGNED_BITMAP: [AtomicU64; WORD_COUNT] = [const { AtomicU64::new(0) }; WORD_COUNT];

thread_local! {
    // Separate from the guard, since a value with a destructor costs a check on every read.
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static GUARD: IndexGuard = const { IndexGuard };
}

/// Releases the thread's index when the thread exits.
struct IndexGuard;

impl Drop for IndexGuard {
    fn drop(&mut self) {
        let index = INDEX.replace(UNAVAILABLE);
        if let Some(word) = ASSIGNED_BITMAP.get(index / WORD_BITS) {
            // Publishes this thread's per-thread values to the next holder of the index.
            word.fetch_and(!(1 << (index % WORD_BITS)), Ordering::Release);
        }
    }
}

/// Returns an index below [`MAX_THREAD_INDEXES`] that no other live thread has.
#[inline(always)]
pub(crate) fn get_thread_index() -> Option<usize> {
    match INDEX.get() {
        index @ ..MAX_THREAD_INDEXES => Some(index),
        _ => assign_index(),
    }
}

/// Returns the thread's index without assigning one. If it has none, the value is not an index.
#[inline(always)]
pub(crate) fn peek_thread_index() -> usize {
    INDEX.get()
}

#[cold]
fn assign_index() -> Option<usize> {
    if INDEX.get() == UNAVAILABLE {
        return None;
    }
    let index = GUARD.try_with(|_| claim_lowest_index()).ok().flatten();
    INDEX.set(index.unwrap_or(UNAVAILABLE));
    index
}

fn claim_lowest_index() -> Option<usize> {
    ASSIGNED_BITMAP
        .iter()
        .enumerate()
        .find_map(|(word_index, word)| {
            let set_lowest_zero = |bits: u64| Some(bits | bits.checked_add(1)?);
            // A retry means that another thread claimed or released an index.
            let previous = word.try_update(Ordering::Acquire, Ordering::Relaxed, set_lowest_zero);
            Some(word_index * WORD_BITS + previous.ok()?.trailing_ones() as usize)
        })
}
