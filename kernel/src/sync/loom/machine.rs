//! The simulated system of one execution of a model: thread indexes, the clock and the timer.
//!
//! Every model checker's backend shares this file, `cells.rs` and `typed.rs`.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{AtomicU32, AtomicU64, block_on, memory, with_machine, with_thread_context};

pub(crate) const IS_MODEL: bool = true;
pub(crate) const MAX_THREAD_INDEXES: usize = 4;
/// A thread opens a gate's shards on every second admission.
const SAMPLE_INTERVAL: u32 = 2;

pub(super) struct Machine {
    /// One bit for each thread index that is assigned.
    assigned_indexes: AtomicU32,
    now: AtomicU64,
    timer: Mutex<TimerState>,
    /// Stands for the real timer's inbox, which orders its users.
    timer_accesses: AtomicU32,
}

#[derive(Default)]
struct TimerState {
    entries: Vec<(u64, Weak<dyn timer::TimerCallback>)>,
    /// There is one timer thread, so callbacks never overlap.
    is_running: bool,
}

impl Machine {
    pub(super) fn new() -> Self {
        Self {
            assigned_indexes: AtomicU32::new(0),
            now: AtomicU64::new(0),
            timer: Mutex::default(),
            timer_accesses: AtomicU32::new(0),
        }
    }
}

/// Locks the checker's own state. No thread is suspended while it holds such a lock.
pub(super) fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The thread-local state of a simulated thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadContext {
    has_requested_index: bool,
    index: Option<usize>,
    usage_count: u32,
}

impl ThreadContext {
    /// The context of a thread that can no longer get an index.
    pub(crate) const EXITING: Self = Self {
        has_requested_index: true,
        index: None,
        usage_count: 0,
    };
}

/// Replaces the caller's context, so that one of a checker's threads can act as another.
pub(crate) fn swap_thread_context(context: ThreadContext) -> ThreadContext {
    with_thread_context(|current| current.replace(context))
}

/// Releases the caller's index, as a thread does when it exits, and continues as a new thread.
pub(crate) fn restart_thread() {
    if let Some(index) = swap_thread_context(ThreadContext::default()).index {
        with_machine(|machine| {
            machine
                .assigned_indexes
                .fetch_sub(1 << index, Ordering::Release)
        });
    }
}

/// Returns the lowest index that was free when the caller first asked for one.
pub(crate) fn get_thread_index() -> Option<usize> {
    let mut context = with_thread_context(|context| context.get());
    if !std::mem::replace(&mut context.has_requested_index, true) {
        context.index = with_machine(|machine| {
            let try_claim =
                |bit: u32| machine.assigned_indexes.fetch_or(bit, Ordering::Acquire) & bit == 0;
            (0..MAX_THREAD_INDEXES).find(|index| try_claim(1 << index))
        });
        swap_thread_context(context);
    }
    context.index
}

pub(crate) fn peek_thread_index() -> usize {
    with_thread_context(|context| context.get().index.unwrap_or(usize::MAX))
}

pub(crate) fn get_cpu_count() -> usize {
    3
}

pub(crate) fn sample_usage(_address: usize) -> bool {
    let mut context = with_thread_context(|context| context.get());
    context.usage_count += 1;
    swap_thread_context(context);
    context.usage_count.is_multiple_of(SAMPLE_INTERVAL)
}

/// A model has no real time, so any finite timeout elapses as soon as the future is pending.
pub(crate) fn block_on_with_timeout<F: Future>(future: F, timeout: Duration) -> Option<F::Output> {
    if timeout == Duration::MAX {
        return Some(block_on(future));
    }
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

pub(crate) fn poll_cooperatively<T>(
    context: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    poll(context)
}

/// Each fence orders a store before a later load, and neither acquires or releases anything.
pub(crate) mod fences {
    pub(crate) use super::memory::{
        run_store_load_fence as run_heavy_fence, run_store_load_fence as run_light_fence,
    };

    pub(crate) fn is_available() -> bool {
        true
    }
}

pub(crate) mod prefetch {
    pub(crate) fn prefetch_range(_address: usize, _length: usize) {}

    pub(crate) fn prefetch_for_write<T>(_value: &T) {}
}

pub(crate) mod timer {
    use super::{Ordering, TimerState, Weak, lock_mutex, time, with_machine};

    pub(crate) trait TimerCallback: Send + Sync {
        fn on_deadline(&self) -> Option<u64>;
    }

    pub(crate) fn schedule(deadline: u64, callback: Weak<dyn TimerCallback>) -> bool {
        with_timer(|timer| timer.entries.push((deadline, callback)));
        true
    }

    pub(crate) fn get_fork_count() -> u32 {
        0
    }

    pub(crate) fn notify_callback_dropped() {}

    pub(crate) fn count_entries() -> usize {
        with_timer(|timer| timer.entries.len())
    }

    /// Does the timer thread's work on the calling thread, unless another thread is doing it.
    pub(super) fn run_due_callbacks() {
        if with_timer(|timer| std::mem::replace(&mut timer.is_running, true)) {
            return;
        }
        while let Some(callback) = take_due_callback(time::now()) {
            if let Some(deadline) = callback.upgrade().and_then(|strong| strong.on_deadline()) {
                schedule(deadline, callback);
            }
        }
    }

    fn take_due_callback(now: u64) -> Option<Weak<dyn TimerCallback>> {
        with_timer(|timer| {
            let index = timer.entries.iter().position(|entry| entry.0 <= now);
            timer.is_running = index.is_some();
            Some(timer.entries.remove(index?).1)
        })
    }

    fn with_timer<R>(access: impl FnOnce(&mut TimerState) -> R) -> R {
        with_machine(|machine| {
            machine.timer_accesses.fetch_add(1, Ordering::AcqRel);
            access(&mut lock_mutex(&machine.timer))
        })
    }
}

/// The real clock of a model. It stays at zero until the model advances it.
pub(crate) mod time {
    pub(crate) use self::now as coarse_now;
    use super::{Ordering, timer, with_machine};

    /// Returns the newest time, without ordering anything else.
    pub(crate) fn now() -> u64 {
        with_machine(|machine| machine.now.fetch_add(0, Ordering::Relaxed))
    }

    /// Advances the clock, and runs the timer.
    pub(crate) fn advance(nanos: u64) {
        with_machine(|machine| machine.now.fetch_add(nanos, Ordering::Relaxed));
        timer::run_due_callbacks();
    }
}
