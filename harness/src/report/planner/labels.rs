//! Phrases that the reports of `replay` and `plan` share.

use vcore::fabric::Cause;
use vcore_planner::replay::ThrottledHours;

use crate::report::format::format_decimal;

/// Formats an amount without a currency symbol, because the price may be in any currency.
pub fn format_cost(amount: f64) -> String {
    format_decimal(amount, 2)
}

/// `16.00 to 80.00`, or one number if the bounds are equal when rounded.
pub fn format_range(min: f64, max: f64) -> String {
    let (min, max) = (format_decimal(min, 2), format_decimal(max, 2));
    if min == max {
        min
    } else {
        format!("{min} to {max}")
    }
}

/// Returns the phrase that follows a number of lost jobs.
pub fn describe_cause(cause: Cause) -> &'static str {
    match cause {
        Cause::NoFreeCores => "refused, no free cores",
        Cause::QueueFull => "refused, queue full",
        Cause::Overdrawn => "refused, smoothing debt",
        Cause::SurgeProtection => "refused, surge protection",
        Cause::WorkspaceFull => "refused, workspace at its ceiling",
        Cause::TooLarge => "too large ever to fit",
        Cause::Expired => "expired in the queue",
        Cause::Evicted => "evicted from the queue",
        other => other.name(),
    }
}

/// `12.5 h`. Only zero is formatted as `0 h`.
pub fn format_hours(hours: f64) -> String {
    match hours {
        0.0 => "0 h".to_owned(),
        ..0.1 => "<0.1 h".to_owned(),
        _ => format!("{} h", format_decimal(hours, 1)),
    }
}

/// Returns one sentence on the throttling of other workloads. `unit` follows the hours.
pub fn describe_throttling(capacity: &str, hours: ThrottledHours, unit: &str) -> String {
    let subject = format!("Power BI and other interactive work on {capacity}");
    if hours.delayed_or_rejected == 0.0 {
        return format!("{subject} would not be throttled.");
    }
    let [throttled, rejected] = [hours.delayed_or_rejected, hours.rejected].map(format_hours);
    format!(
        "{subject} would be throttled for {throttled}{unit}, and rejected for {rejected} of them."
    )
}
