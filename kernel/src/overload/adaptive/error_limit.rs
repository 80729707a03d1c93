//! The limit that the backend's failures allow.
//!
//! Failures above the background rate lower the limit multiplicatively. It then returns quickly to
//! just below the concurrency that failed, and passes it slowly. Failures that persist at half the
//! concurrency do not depend on load, and become the background rate.

use super::window::{Bounds, Window};

/// The failure rate above the background rate that is ignored.
const TOLERATED_FAILURE_RATE: f64 = 0.05;
const MIN_SAMPLE_COUNT_WITH_FAILURES: f64 = 64.0;
/// A higher rate is an outage, during which the limit stays low.
const MAX_BACKGROUND_RATE: f64 = 0.5;
/// A window with this failure rate ends early.
const SEVERE_FAILURE_RATE: f64 = 0.7;
/// The limit as a fraction of the concurrency that failed: at first, and while failures continue.
const FIRST_DECREASE_FACTOR: f64 = 0.9;
const REPEATED_DECREASE_FACTOR: f64 = 0.65;
/// The growth of the limit for each window, near the concurrency that failed.
const SLOW_GROWTH_FACTOR: f64 = 1.05;
/// Growth is no longer slowed once the limit is this multiple of the concurrency that failed.
const RECOVERY_FACTOR: f64 = 1.25;

/// The first of consecutive windows with excess failures.
#[derive(Clone, Copy)]
struct Onset {
    limit: f64,
    concurrency: f64,
    failure_rate: f64,
}

#[derive(Default)]
pub(super) struct ErrorLimit {
    background_rate: f64,
    /// Bounds `background_rate`, which would otherwise drift upwards with the load.
    max_background_rate: f64,
    onset: Option<Onset>,
    failed_concurrency: Option<f64>,
}

impl ErrorLimit {
    fn is_exceeded(&self, window: &Window) -> bool {
        let tolerated_rate = self.background_rate + TOLERATED_FAILURE_RATE;
        window.get_failure_rate()
            > tolerated_rate + 3.0 * compute_rate_error(tolerated_rate, window)
    }

    /// Whether `window` needs no more samples to justify a decrease.
    pub fn is_severe(&self, window: &Window) -> bool {
        self.is_exceeded(window) && window.get_failure_rate() > SEVERE_FAILURE_RATE
    }

    /// Whether `window` can tell failures that depend on load from those that do not.
    pub fn is_precise(&self, window: &Window) -> bool {
        window.failure_count == 0.0 || window.sample_count >= MIN_SAMPLE_COUNT_WITH_FAILURES
    }

    /// Returns `limit`, or a lower one if the backend fails or recently did.
    pub fn adjust_limit(&mut self, limit: f64, window: &Window, bounds: Bounds) -> f64 {
        if self.is_exceeded(window) {
            return self.decrease_limit(limit, window, bounds);
        }
        self.onset = None;
        let blended_rate = 0.9 * self.background_rate + 0.1 * window.get_failure_rate();
        self.background_rate = blended_rate.min(self.max_background_rate);
        self.failed_concurrency
            .take_if(|failed| bounds.current > *failed * RECOVERY_FACTOR);
        let Some(failed_concurrency) = self.failed_concurrency else {
            return limit;
        };
        let slow_limit =
            (bounds.current * SLOW_GROWTH_FACTOR).max(bounds.current + window.get_mean_job_cores());
        limit.min(slow_limit.max(failed_concurrency * FIRST_DECREASE_FACTOR))
    }

    fn decrease_limit(&mut self, limit: f64, window: &Window, bounds: Bounds) -> f64 {
        let (concurrency, failure_rate) =
            (window.get_failure_concurrency(), window.get_failure_rate());
        self.failed_concurrency = Some(concurrency);
        let Some(onset) = &mut self.onset else {
            self.onset = Some(Onset {
                limit: bounds.current,
                concurrency,
                failure_rate,
            });
            return limit.min(concurrency * FIRST_DECREASE_FACTOR);
        };
        let is_halved = concurrency <= (onset.concurrency / 2.0).max(bounds.min);
        if is_halved && (onset.failure_rate / 2.0..MAX_BACKGROUND_RATE).contains(&failure_rate) {
            self.background_rate = failure_rate;
            self.max_background_rate =
                failure_rate + 2.0 * compute_rate_error(failure_rate, window);
            let limit = onset.limit;
            (self.onset, self.failed_concurrency) = (None, None);
            return limit;
        }
        if is_halved {
            // The rate has changed, so later windows are compared with this one.
            (onset.concurrency, onset.failure_rate) = (concurrency, failure_rate);
        }
        limit.min(concurrency * REPEATED_DECREASE_FACTOR)
    }
}

/// The standard error of a window's failure rate, if the true rate is `rate`.
fn compute_rate_error(rate: f64, window: &Window) -> f64 {
    (rate * (1.0 - rate) / window.sample_count).sqrt()
}
