//! Polling futures: on a blocked thread, and within tokio's cooperative budget.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    block_on_with_timeout(future, Duration::MAX).expect("`Duration::MAX` never elapses")
}

/// Returns `None` if `timeout` elapses first.
pub(crate) fn block_on_with_timeout<F: Future>(future: F, timeout: Duration) -> Option<F::Output> {
    // A blocked task cannot yield, so its budget must not apply.
    #[cfg(feature = "coop")]
    let future = tokio::task::coop::unconstrained(future);
    let mut future = pin!(future);
    let deadline = Instant::now().checked_add(timeout);
    let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => {
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
            }
            None => thread::park(),
        }
    }
}

/// Calls `poll`, unless the tokio task has used up its budget and must yield first. Without this,
/// a loop whose futures are always ready would starve the other tasks of its thread.
#[inline(always)]
pub(crate) fn poll_cooperatively<T>(
    context: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    #[cfg(feature = "coop")]
    let budget = std::task::ready!(tokio::task::coop::poll_proceed(context));
    let output = std::task::ready!(poll(context));
    #[cfg(feature = "coop")]
    budget.made_progress();
    Poll::Ready(output)
}
