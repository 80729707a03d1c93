//! What is notified when a oneshot channel completes.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::Waker;

/// The message that [`CompletionCallback`] reports as a grant.
pub(crate) const GRANTED: u32 = 0;

/// Receives a job's outcome on the thread that decides it, whether or not its ticket is polled.
/// A layer above the gate uses it to keep its own counters.
pub(crate) trait CompletionCallback: Send + Sync {
    /// Called at most once. The ticket may observe the outcome, or be dropped, before the call.
    fn on_complete(&self, is_granted: bool);
}

pub(crate) enum Listener {
    Waker(Waker),
    Callback(Arc<dyn CompletionCallback>),
}

impl Listener {
    #[inline]
    pub(super) fn notify(self, message: u32) {
        contain_panic(|| match self {
            Self::Waker(waker) => waker.wake(),
            Self::Callback(callback) => callback.on_complete(message == GRANTED),
        });
    }
}

/// Drops a waker or a listener, whose destructor may panic.
#[inline]
pub(super) fn drop_listener<T>(listener: Option<T>) {
    if let Some(listener) = listener {
        contain_panic(|| drop(listener));
    }
}

/// A waker that panics must not cost other jobs their cores or their wake-ups. The panic hook has
/// already reported it.
#[inline]
fn contain_panic(use_waker: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(use_waker)) {
        // The payload's destructor can panic too.
        let second_panic = panic::catch_unwind(AssertUnwindSafe(|| drop(payload)));
        mem::forget(second_panic);
    }
}
