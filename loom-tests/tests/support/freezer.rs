//! Suspends an operation before each of its atomic accesses in turn, and runs other work meanwhile.

use std::cell::{Cell, RefCell};
use std::panic;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::sys;

/// Far more atomic accesses than a run needs, unless it spins.
const MAX_ACCESSES: usize = 200_000;

thread_local! {
    /// Counts the atomic accesses of a watched thread.
    static PROGRESS: RefCell<Arc<AtomicUsize>> = RefCell::default();
}

/// For k = 0, 1, ...: creates a state, suspends `frozen` before its k-th atomic access, runs
/// `concurrent` to completion as another thread, resumes `frozen`, and calls `check`. Returns the
/// number of accesses that `frozen` makes.
///
/// Panics if `concurrent` spins. A [`WatchedThread`] detects one that blocks.
pub(crate) fn freeze_at_each_access<S: 'static>(
    create_state: impl Fn() -> S,
    frozen: impl Fn(&S),
    concurrent: impl Fn(&S) + Clone + 'static,
    check: impl Fn(&S),
) -> usize {
    let freeze_at = |frozen_index: usize| {
        sys::reset();
        let state = Rc::new(create_state());
        let access_count = Rc::new(Cell::new(0));
        let (counter, weak_state) = (access_count.clone(), Rc::downgrade(&state));
        let (concurrent, progress) = (concurrent.clone(), PROGRESS.with_borrow(Arc::clone));
        sys::set_access_hook(move || {
            progress.fetch_add(1, Ordering::Relaxed);
            let index = counter.replace(counter.get() + 1);
            assert!(
                index != MAX_ACCESSES,
                "a thread spins while another is frozen"
            );
            if let Some(state) = weak_state.upgrade().filter(|_| index == frozen_index) {
                sys::run_as_other_thread(|| concurrent(&state));
            }
        });
        frozen(&state);
        sys::set_access_hook(|| {});
        let was_frozen = access_count.get() > frozen_index;
        was_frozen.then(|| check(&state)).is_some()
    };
    (0..).take_while(|&index| freeze_at(index)).count()
}

/// A thread made no atomic access for a whole timeout.
#[derive(Debug, PartialEq)]
pub(crate) struct ThreadBlocked;

/// A thread that runs [`freeze_at_each_access`], and whose progress is visible.
pub(crate) struct WatchedThread<R> {
    handle: JoinHandle<R>,
    progress: Arc<AtomicUsize>,
    /// Disconnects when the thread ends.
    exit_receiver: Receiver<()>,
}

impl<R: Send + 'static> WatchedThread<R> {
    pub(crate) fn spawn(test: impl FnOnce() -> R + Send + 'static) -> Self {
        let (exit_sender, exit_receiver) = mpsc::channel();
        let progress = Arc::<AtomicUsize>::default();
        let thread_progress = Arc::clone(&progress);
        let handle = thread::spawn(move || {
            let _exit_sender = exit_sender;
            PROGRESS.set(thread_progress);
            test()
        });
        Self {
            handle,
            progress,
            exit_receiver,
        }
    }

    /// Waits for the thread for as long as it makes progress, and resumes its panic.
    pub(crate) fn join(self, stall_timeout: Duration) -> Result<R, ThreadBlocked> {
        loop {
            let progress = self.progress.load(Ordering::Relaxed);
            if self.exit_receiver.recv_timeout(stall_timeout) != Err(RecvTimeoutError::Timeout) {
                let result = self.handle.join();
                return Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            if self.progress.load(Ordering::Relaxed) == progress {
                return Err(ThreadBlocked);
            }
        }
    }
}

/// Runs `test` on a [`WatchedThread`], and panics if it blocks.
pub(crate) fn run_with_watchdog<R: Send + 'static>(test: impl FnOnce() -> R + Send + 'static) -> R {
    let result = WatchedThread::spawn(test).join(vcore_test_support::TEST_TIMEOUT);
    result.expect("a thread blocks while another is frozen")
}
