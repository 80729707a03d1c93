//! Counts every error, and logs a limited number of each cause.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use metrics::{Counter, counter, describe_counter};
use strum::{EnumCount, IntoStaticStr, VariantArray};

const ERRORS_BY_STATUS: &str = "vcore_gateway_errors_total";
const ERRORS_BY_CAUSE: &str = "vcore_gateway_failures_total";

const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(10);
const MAX_LINES_PER_WINDOW: u32 = 10;

/// The `cause` label of an error of the gateway itself. Refusals are not errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCause {
    BadRequest,
    RequestBodyIncomplete,
    Unsupported,
    UpstreamFailed,
    TooManyConnections,
    UpstreamTimeout,
    LoopDetected,
    /// The response failed after its head was sent.
    ResponseTruncated,
    InterimResponseDropped,
    ClientTlsFailed,
    NameResolutionFailed,
    AcceptFailed,
    AdminAccessDenied,
    StateWriteFailed,
    LivyPollFailed,
}

impl ErrorCause {
    /// Returns the status that a client of the proxy receives, if it receives one.
    fn get_status(self) -> Option<&'static str> {
        Some(match self {
            Self::BadRequest => "400",
            Self::RequestBodyIncomplete => "408",
            Self::Unsupported => "501",
            Self::UpstreamFailed => "502",
            Self::TooManyConnections => "503",
            Self::UpstreamTimeout => "504",
            Self::LoopDetected => "508",
            _ => return None,
        })
    }

    fn get_counters(self) -> impl Iterator<Item = Counter> {
        let by_cause = counter!(ERRORS_BY_CAUSE, "cause" => <&str>::from(self));
        let by_status =
            (self.get_status()).map(|code| counter!(ERRORS_BY_STATUS, "status" => code));
        by_status.into_iter().chain([by_cause])
    }
}

/// Creates every series at 0, so that `rate()` sees the first error.
pub(super) fn register_metrics() {
    describe_counter!(ERRORS_BY_STATUS, "Error responses, other than refusals");
    describe_counter!(ERRORS_BY_CAUSE, "Errors, with or without a response");
    for cause in ErrorCause::VARIANTS {
        cause.get_counters().for_each(|counter| counter.absolute(0));
    }
}

/// Counts an error, and logs it unless `cause` is over its rate limit. The next line of that cause
/// has the number of lines that were suppressed.
pub fn report_error(cause: ErrorCause, error: &dyn Display) {
    // Process-wide, like the log that they protect.
    static LIMITERS: [Mutex<RateLimiter>; ErrorCause::COUNT] =
        [const { Mutex::new(RateLimiter::new()) }; ErrorCause::COUNT];

    cause
        .get_counters()
        .for_each(|counter| counter.increment(1));
    let suppressed_count = (LIMITERS[cause as usize].lock())
        .unwrap_or_else(PoisonError::into_inner)
        .try_acquire(Instant::now());
    if let Some(suppressed_count) = suppressed_count {
        // A string field is escaped in both log formats. `error` can contain a client's text.
        tracing::warn!(
            cause = <&str>::from(cause),
            error = error.to_string(),
            suppressed = (suppressed_count > 0).then_some(suppressed_count),
        );
    }
}

/// A fixed-window rate limiter.
struct RateLimiter {
    window_end: Option<Instant>,
    line_count: u32,
    suppressed_count: u64,
}

impl RateLimiter {
    const fn new() -> Self {
        Self {
            window_end: None,
            line_count: 0,
            suppressed_count: 0,
        }
    }

    /// Returns the number of calls that returned `None` since the last one that did not.
    fn try_acquire(&mut self, now: Instant) -> Option<u64> {
        if self.window_end.is_none_or(|end| now >= end) {
            self.window_end = Some(now + RATE_LIMIT_WINDOW);
            self.line_count = 0;
        }
        if self.line_count == MAX_LINES_PER_WINDOW {
            self.suppressed_count += 1;
            return None;
        }
        self.line_count += 1;
        Some(std::mem::take(&mut self.suppressed_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limiter_over_limit_reports_suppressed_count_in_next_window() {
        let (mut limiter, start) = (RateLimiter::new(), Instant::now());
        let logged_count = (0..25).filter_map(|_| limiter.try_acquire(start)).count();
        assert_eq!(logged_count, 10);
        assert_eq!(limiter.try_acquire(start + RATE_LIMIT_WINDOW), Some(15));
        assert_eq!(limiter.try_acquire(start + RATE_LIMIT_WINDOW), Some(0));
    }
}
