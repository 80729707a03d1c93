//! The goodput controller: it limits waiting to less than the callers' timeout, which it infers.
//!
//! Under sustained overload a FIFO queue grows until each job starts just before its caller leaves.
//! Two detectors watch for that: one counts callers that leave a running job, and one those that
//! leave the queue near its head. Either sets the wait limit to half of those callers' wait. The
//! limit then rises with the cube of the elapsed time, until it is cut again or removed.
//!
//! Every field is an independent statistic, so `Relaxed` suffices and a race costs one sample.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use atomic_waker::AtomicWaker;

use super::waiters::Waiters;
use crate::time::Nanos;

/// The least wait limit.
const MIN_WAIT_LIMIT: Nanos = Nanos::from_millis(1);
/// A wait below the run time divided by this did not cause an abandonment, and is always allowed.
const NEGLIGIBLE_WAIT_DIVISOR: u64 = 8;
/// The detector of abandoned runs rises while there is more than one to this many completions.
const COMPLETIONS_PER_ABANDONED_RUN: u64 = 12;
/// The detector of departures rises while there is more than one to this many queued jobs.
const ARRIVALS_PER_DEPARTURE: u64 = 4;
/// The excess abandoned runs that cause a cut.
const ABANDONED_RUN_THRESHOLD: u64 = 8;
/// The excess departures that cause a cut, in addition to a quarter of the queue's length.
const DEPARTURE_THRESHOLD: u64 = 16;
/// The limit doubles in this many times the time that the last cut took to detect. Each cycle loses
/// about one detection time, so this bounds the loss near 3%.
const DOUBLING_TIME_PER_DETECTION_TIME: u64 = 32;
/// The doubling time is within these multiples of the callers' timeout.
const DOUBLING_TIME_PER_TIMEOUT: (u64, u64) = (3, 40);
/// The limit is removed after this many doubling times, when it is 513 times its lowest value.
const DOUBLING_TIMES_UNTIL_REMOVAL: f64 = 8.0;

/// The wait limit of one priority level.
#[derive(Debug, Default)]
pub(super) struct GoodputController {
    /// The limit that the last cut set, or 0 if there is no limit.
    base_limit: AtomicU64,
    cut_time: AtomicU64,
    doubling_time: AtomicU64,
    /// A running estimate over the jobs that waited and completed.
    median_run_time: AtomicU64,
    /// A decaying maximum of the waits that ended in a grant or an expiry.
    head_wait_time: AtomicU64,
    queue_length: AtomicU64,
    waiters: Waiters,
    abandoned_runs: Detector<COMPLETIONS_PER_ABANDONED_RUN>,
    departures: Detector<ARRIVALS_PER_DEPARTURE>,
}

impl GoodputController {
    /// Calls `read_clock` only while there is a limit.
    #[inline]
    pub fn get_wait_limit(&self, read_clock: impl FnOnce() -> Nanos) -> Option<Nanos> {
        // Acquire: pairs with `cut_limit`, so that a new limit is never read with an old `cut_time`.
        match self.base_limit.load(Ordering::Acquire) {
            0 => None,
            base_limit => self.compute_wait_limit(base_limit, read_clock()),
        }
    }

    fn compute_wait_limit(&self, base_limit: u64, now: Nanos) -> Option<Nanos> {
        let elapsed = now.0.saturating_sub(load(&self.cut_time));
        let progress = elapsed as f64 / load(&self.doubling_time) as f64;
        if progress < DOUBLING_TIMES_UNTIL_REMOVAL {
            return Some(Nanos((base_limit as f64 * (1.0 + progress.powi(3))) as u64));
        }
        // It fails only if another thread has removed or cut the limit.
        let _ =
            (self.base_limit).compare_exchange(base_limit, 0, Ordering::Relaxed, Ordering::Relaxed);
        None
    }

    /// Whether a job that was queued at `queue_time`, under an earlier limit, exceeds the current one.
    pub fn is_overdue(&self, queue_time: Nanos, read_clock: impl FnOnce() -> Nanos) -> bool {
        queue_time.0 < load(&self.cut_time) && {
            let now = read_clock();
            self.exceeds_limit(now.saturating_sub(queue_time), now)
        }
    }

    fn exceeds_limit(&self, wait_time: Nanos, now: Nanos) -> bool {
        self.get_wait_limit(|| now)
            .is_some_and(|limit| wait_time > limit)
    }

    /// Returns a waker that is woken if the job becomes overdue.
    pub fn record_enqueue(&self, now: Nanos) -> Arc<AtomicWaker> {
        let queue_length = self.queue_length.fetch_add(1, Ordering::Relaxed);
        self.departures.record_normal_event();
        let waker = Arc::default();
        self.waiters
            .register_waker(now, &waker, queue_length as usize);
        self.wake_overdue_jobs(now);
        waker
    }

    fn wake_overdue_jobs(&self, now: Nanos) {
        if let Some(limit) = self.get_wait_limit(|| now) {
            let cut_time = Nanos(load(&self.cut_time));
            self.waiters
                .wake_before(now.saturating_sub(limit).min(cut_time));
        }
    }

    /// A job was granted or refused after `wait_time`.
    pub fn record_dequeue(&self, wait_time: Nanos) {
        self.queue_length.fetch_sub(1, Ordering::Relaxed);
        let previous = load(&self.head_wait_time);
        store(
            &self.head_wait_time,
            wait_time.0.max(previous - previous / 8),
        );
    }

    /// A caller left the queue after `wait_time`.
    pub fn record_departure(&self, wait_time: Nanos, now: Nanos) {
        let queue_length = self.queue_length.fetch_sub(1, Ordering::Relaxed);
        let is_early =
            wait_time.0 < (load(&self.head_wait_time) / 2).max(load(&self.median_run_time));
        if is_early || self.exceeds_limit(wait_time, now) {
            return;
        }
        let threshold = DEPARTURE_THRESHOLD + queue_length / 4;
        if let Some(alarm) = self.departures.record_loss(wait_time, now, threshold) {
            self.cut_limit(alarm, wait_time, now);
        }
    }

    /// A job that had waited delivered its response after `run_time`.
    pub fn record_completion(&self, run_time: Nanos) {
        self.update_median_run_time(run_time);
        self.abandoned_runs.record_normal_event();
    }

    /// The caller of a job that had waited for `wait_time` left after it had run for `run_time`.
    pub fn record_abandoned_run(&self, wait_time: Nanos, run_time: Nanos, now: Nanos) {
        let timeout = wait_time.saturating_add(run_time);
        if timeout.0 < load(&self.median_run_time) {
            // The caller would have left without any wait. If all callers do, the median is stale.
            return self.update_median_run_time(timeout);
        }
        if wait_time.0 < run_time.0 / NEGLIGIBLE_WAIT_DIVISOR || self.exceeds_limit(wait_time, now)
        {
            return;
        }
        let alarm = (self.abandoned_runs).record_loss(wait_time, now, ABANDONED_RUN_THRESHOLD);
        if let Some(alarm) = alarm {
            self.cut_limit(alarm, timeout, now);
        }
    }

    /// Steps towards `run_time` by a fixed ratio, so that an outlier has no more weight than any sample.
    fn update_median_run_time(&self, run_time: Nanos) {
        let median = load(&self.median_run_time);
        let step = median / 16 + 1;
        let updated = match median {
            0 => run_time.0,
            _ => run_time.0.clamp(median - step, median.saturating_add(step)),
        };
        store(&self.median_run_time, updated);
    }

    #[cold]
    fn cut_limit(&self, alarm: Alarm, timeout: Nanos, now: Nanos) {
        let run_time = load(&self.median_run_time);
        let limit = (alarm.mean_wait_time.0 / 2)
            .max(run_time / NEGLIGIBLE_WAIT_DIVISOR)
            .max(MIN_WAIT_LIMIT.0);
        let timeout = timeout.0.max(limit);
        let (min_factor, max_factor) = DOUBLING_TIME_PER_TIMEOUT;
        let doubling_time = (run_time.saturating_add(alarm.duration.0))
            .saturating_mul(DOUBLING_TIME_PER_DETECTION_TIME)
            .clamp(
                timeout.saturating_mul(min_factor),
                timeout.saturating_mul(max_factor),
            );
        self.abandoned_runs.reset();
        self.departures.reset();
        store(&self.doubling_time, doubling_time);
        store(&self.cut_time, now.0);
        // Release: publishes the two stores above to `get_wait_limit`.
        self.base_limit.store(limit, Ordering::Release);
        self.wake_overdue_jobs(now);
    }
}

/// A cumulative sum (CUSUM) detector. A loss adds `WEIGHT` to the score, and a normal event
/// subtracts 1, so the score stays near zero unless losses exceed one in `WEIGHT`.
#[derive(Debug, Default)]
struct Detector<const WEIGHT: u64> {
    score: AtomicU64,
    /// When `score` last left zero.
    start_time: AtomicU64,
    /// A moving average of the waits of the losses since `start_time`.
    mean_wait_time: AtomicU64,
}

/// The losses that took a [`Detector`] to its threshold.
struct Alarm {
    mean_wait_time: Nanos,
    duration: Nanos,
}

impl<const WEIGHT: u64> Detector<WEIGHT> {
    fn record_normal_event(&self) {
        // It retries only when another thread has changed the score, and fails at zero.
        let _ = (self.score).try_update(Ordering::Relaxed, Ordering::Relaxed, |score| {
            score.checked_sub(1)
        });
    }

    /// Returns an alarm if the losses exceed the tolerated rate by `threshold`.
    fn record_loss(&self, wait_time: Nanos, now: Nanos, threshold: u64) -> Option<Alarm> {
        let previous_score = self.score.fetch_add(WEIGHT, Ordering::Relaxed);
        let mut mean = wait_time.0;
        if previous_score == 0 {
            store(&self.start_time, now.0);
        } else {
            mean = load(&self.mean_wait_time) / 4 * 3 + mean / 4;
        }
        store(&self.mean_wait_time, mean);
        (previous_score + WEIGHT >= threshold * WEIGHT).then(|| Alarm {
            mean_wait_time: Nanos(mean),
            duration: now.saturating_sub(Nanos(load(&self.start_time))),
        })
    }

    fn reset(&self) {
        store(&self.score, 0);
    }
}

fn load(statistic: &AtomicU64) -> u64 {
    statistic.load(Ordering::Relaxed)
}

fn store(statistic: &AtomicU64, value: u64) {
    statistic.store(value, Ordering::Relaxed);
}
