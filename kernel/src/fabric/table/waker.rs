//! The waker of the task that awaits a job's cancellation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::task::Waker;

/// Unlike an `AtomicWaker`, it runs no waker code while it is locked. A waker that panics therefore
/// cannot disable it for the slot's later jobs. The lock is only ever tried, so no call blocks.
#[derive(Default)]
pub(super) struct WakerCell(Mutex<Option<Waker>>);

impl WakerCell {
    /// Stores `waker`, or wakes it if a canceller holds the lock.
    pub(super) fn register(&self, waker: &Waker) {
        let new_waker = waker.clone();
        let Ok(mut cell) = self.0.try_lock() else {
            return new_waker.wake();
        };
        let previous_waker = cell.replace(new_waker);
        drop(cell);
        drop(previous_waker);
    }

    /// Passes the waker to `consume`. If the cell is locked, then its holder either takes the waker
    /// or is registering one, and checks for cancellation afterwards.
    pub(super) fn take_with(&self, consume: fn(Waker)) {
        if let Some(waker) = self.0.try_lock().ok().and_then(|mut cell| cell.take()) {
            // The panic hook has reported it. Unwinding would leak cores, or skip other wake-ups.
            drop(catch_unwind(AssertUnwindSafe(|| consume(waker))));
        }
    }
}
