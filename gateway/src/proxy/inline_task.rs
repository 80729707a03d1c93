//! A task that its creator polls, and that moves to the runtime if it is dropped unfinished.
//!
//! Most requests finish inside their connection's task, without the cost of a spawn. Yet a request is never
//! cancelled by its client: it must go on to hold its cores while the upstream works.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use tokio::runtime::Handle;

/// The number of times that one `poll` repeats for a future that wakes itself, before it yields.
const MAX_POLLS: u32 = 4;

/// Polls a future in the caller's task until it is dropped.
pub(super) struct InlineTask(Option<Task>);

impl InlineTask {
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        let state = Arc::new(WakeState::default());
        Self(Some(Task {
            future: Box::pin(future),
            waker: Arc::clone(&state).into(),
            state,
        }))
    }

    /// Advances the future, unless it has finished.
    pub fn drive(&mut self, cx: &mut Context<'_>) {
        // A future that panics is dropped here, and not spawned.
        if let Some(mut task) = self.0.take()
            && Pin::new(&mut task).poll(cx).is_pending()
        {
            self.0 = Some(task);
        }
    }
}

impl Drop for InlineTask {
    fn drop(&mut self) {
        if let Some(task) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(task);
        }
    }
}

/// A future with a waker of its own. A request polls both ends of hyper's channels, so it often
/// wakes itself. Such a wake-up repeats the poll, and does not go through the scheduler.
struct Task {
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
    waker: Waker,
    state: Arc<WakeState>,
}

#[derive(Default)]
struct WakeState {
    is_woken: AtomicBool,
    /// Empty during a poll, and after the future has finished.
    outer_waker: AtomicWaker,
}

impl Wake for WakeState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Release pairs with the swap before each poll.
        if !self.is_woken.swap(true, Ordering::AcqRel) {
            self.outer_waker.wake();
        }
    }
}

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self {
            future,
            waker,
            state,
        } = &mut *self;
        state.outer_waker.take();
        for _ in 0..MAX_POLLS {
            state.is_woken.swap(false, Ordering::AcqRel);
            if future
                .as_mut()
                .poll(&mut Context::from_waker(waker))
                .is_ready()
            {
                return Poll::Ready(());
            }
            if !state.is_woken.load(Ordering::Relaxed) {
                break;
            }
        }
        // Either a concurrent wake-up finds this waker, or the load sees its flag.
        state.outer_waker.register(cx.waker());
        if state.is_woken.load(Ordering::Acquire) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
