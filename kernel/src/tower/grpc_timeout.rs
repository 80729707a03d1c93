//! The `grpc-timeout` header, in which a gRPC client states its deadline.
//!
//! Its value is up to eight digits and a unit: `H`, `M`, `S`, `m`, `u` or `n`.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

const HEADER: HeaderName = HeaderName::from_static("grpc-timeout");
const MAX_DIGITS: usize = 8;

/// Each unit with its length, shortest first.
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_mins(1)),
    ('H', Duration::from_hours(1)),
];

/// Returns the timeout, or `None` if the header is absent or malformed.
#[inline]
pub fn parse(headers: &HeaderMap) -> Option<Duration> {
    parse_value(headers.get(HEADER)?)
}

/// Subtracts `wait_time` from the timeout, down to zero. An absent or malformed header is unchanged.
pub fn reduce(headers: &mut HeaderMap, wait_time: Duration) {
    if !wait_time.is_zero()
        && let Some(timeout) = parse(headers)
    {
        headers.insert(HEADER, format_value(timeout.saturating_sub(wait_time)));
    }
}

fn parse_value(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let (digits, unit) = UNITS
        .iter()
        .find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    if digits.len() > MAX_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(unit * digits.parse().ok()?)
}

/// Uses the shortest unit that fits, and rounds down so that the deadline is never extended.
fn format_value(timeout: Duration) -> HeaderValue {
    let (count, suffix) = UNITS
        .iter()
        .map(|(suffix, unit)| (timeout.as_nanos() / unit.as_nanos(), suffix))
        .find(|(count, _)| *count < 10_u128.pow(MAX_DIGITS as u32))
        .expect("the timeout is at most one that was parsed");
    HeaderValue::try_from(format!("{count}{suffix}")).expect("digits and a letter are valid")
}
