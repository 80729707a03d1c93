//! The valid ranges of times, durations and counts.

use crate::history::error::ValueError;
use crate::time::Micros;

/// As a Unix time, this is in the year 2286.
pub const MAX_TIME_SECONDS: f64 = 1e10;
/// About 31 years.
const MAX_DURATION_SECONDS: f64 = 1e9;

pub fn validate_time(seconds: f64) -> Result<Micros, ValueError> {
    check_range(seconds, MAX_TIME_SECONDS, ValueError::TimeTooLarge).map(Micros::from_secs_f64)
}

pub fn validate_duration(seconds: f64) -> Result<Micros, ValueError> {
    check_range(seconds, MAX_DURATION_SECONDS, ValueError::DurationTooLarge)
        .map(Micros::from_secs_f64)
}

pub fn compute_elapsed(start: Micros, end: Micros) -> Result<Micros, ValueError> {
    if end < start {
        return Err(ValueError::BeforeStart);
    }
    validate_duration((end - start).as_secs_f64())
}

/// Validates a non-negative amount that may have a fraction.
pub fn validate_amount(number: f64) -> Result<f64, ValueError> {
    check_range(number, u32::MAX.into(), ValueError::CountTooLarge)
}

/// Validates a count of cores or executors.
pub fn validate_count(number: f64) -> Result<u32, ValueError> {
    let count = validate_amount(number)? as u32;
    if f64::from(count) != number {
        return Err(ValueError::NotInteger);
    }
    Ok(count)
}

fn check_range(number: f64, max: f64, too_large: ValueError) -> Result<f64, ValueError> {
    match number {
        _ if number.is_nan() => Err(ValueError::NotNumber),
        _ if number < 0.0 => Err(ValueError::Negative),
        _ if number > max => Err(too_large),
        _ => Ok(number),
    }
}
