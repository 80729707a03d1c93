//! Remembers that a timer entry is pending, so that most deadlines need no entry of their own.

use std::sync::Weak;
use std::sync::atomic::Ordering;

use super::nanos::Nanos;
use crate::sync::{AtomicU64, IS_MODEL};
use crate::sys::time as system;
use crate::sys::timer::{self, TimerCallback};

/// A deadline within this duration is scheduled exactly.
const MAX_EXACT_DELAY: Nanos = Nanos::from_millis(1000);

/// One callback's registration with the timer thread. An entry is known to be pending while
/// `scheduled_time > last_run_time`. Each value is stored only after the fact that it records, so a
/// suspended thread never makes another rely on an entry that does not exist.
pub(crate) struct TimerRegistration {
    scheduled_time: AtomicU64,
    last_run_time: AtomicU64,
    /// A child process does not inherit the timer thread, nor therefore its entries.
    fork_count: AtomicU64,
}

impl TimerRegistration {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            scheduled_time: AtomicU64::new(0),
            last_run_time: AtomicU64::new(0),
            fork_count: AtomicU64::new(0),
        }
    }

    /// Returns a time at which the callback will start a run, after this call.
    #[inline]
    pub(crate) fn get_scheduled_time(&self) -> Option<Nanos> {
        // Not model-checked: no model forks.
        if self.fork_count.load(Ordering::Acquire) != u64::from(timer::get_fork_count()) {
            return None;
        }
        let time = self.scheduled_time.load(Ordering::Relaxed);
        // `SeqCst`: either this sees that the entry has run, or that run sees the caller's job.
        (time > self.last_run_time.load(Ordering::SeqCst)).then_some(Nanos(time))
    }

    #[inline]
    pub(crate) fn is_scheduled_by(&self, deadline: Nanos) -> bool {
        self.get_scheduled_time()
            .is_some_and(|time| time <= deadline)
    }

    /// Requests a run by `deadline`. If the timer thread cannot start, nothing is recorded, so the
    /// next caller tries again.
    #[cold]
    pub(crate) fn schedule(&self, deadline: Nanos, callback: Weak<dyn TimerCallback>) {
        let time = compute_run_time(deadline);
        if timer::schedule(time, callback) {
            self.scheduled_time.store(time, Ordering::Relaxed);
            // Publishes the time above in place of one that was inherited from the parent process.
            // Not model-checked: no model forks.
            (self.fork_count).store(timer::get_fork_count().into(), Ordering::Release);
        }
    }

    /// Runs `work`, which takes the current time and returns the next deadline, on the timer
    /// thread. Returns the result for [`TimerCallback::on_deadline`].
    pub(crate) fn run_callback(&self, work: impl FnOnce(Nanos) -> Option<Nanos>) -> Option<u64> {
        let now = system::now();
        self.last_run_time.store(now, Ordering::SeqCst);
        let deadline = work(Nanos(now)).filter(|&deadline| !self.is_scheduled_by(deadline))?;
        let time = compute_run_time(deadline);
        self.scheduled_time.store(time, Ordering::Relaxed);
        Some(time)
    }
}

impl Drop for TimerRegistration {
    #[inline]
    fn drop(&mut self) {
        // A model may drop a gate after its execution has ended, when no atomic can be read.
        if !IS_MODEL && self.scheduled_time.load(Ordering::Relaxed) != 0 {
            timer::notify_callback_dropped();
        }
    }
}

/// Rounds a distant deadline down, by less than half of the delay. Repeated requests then fall on
/// the same few instants, and the timer merges them.
fn compute_run_time(deadline: Nanos) -> u64 {
    let delay = deadline.saturating_sub(Nanos(system::now()));
    if delay <= MAX_EXACT_DELAY {
        return deadline.0;
    }
    let granularity = 1 << (delay.0.ilog2() - 1);
    deadline.0 - deadline.0 % granularity
}
