//! Durations as Slurm, pandas, Python, .NET, ISO 8601 and spreadsheets write them.

use jiff::{Span, SpanRelativeTo};

use super::number::NumberParser;
use crate::history::error::ValueError;
use crate::history::options::DurationUnit;

/// A duration cell, before a unit is applied to it.
pub enum ParsedDuration {
    /// A number without a unit.
    Number(f64),
    /// Text that includes its unit, converted to seconds.
    Seconds(f64),
}

/// Parses a duration. `clock_unit` is the unit of the first field of a value such as `45:00`.
pub fn parse_duration(
    text: &str,
    clock_unit: Option<DurationUnit>,
    numbers: &mut NumberParser,
) -> Result<ParsedDuration, ValueError> {
    if text.contains(':') {
        return parse_clock(text, clock_unit).map(ParsedDuration::Seconds);
    }
    match numbers.parse_number(text) {
        Err(ValueError::NotNumber) => parse_with_units(text, numbers).map(ParsedDuration::Seconds),
        result => result.map(ParsedDuration::Number),
    }
}

/// Parses `1.5 days`, `1h 30m` or `PT90M`.
fn parse_with_units(text: &str, numbers: &mut NumberParser) -> Result<f64, ValueError> {
    let number = text.trim_end_matches(char::is_alphabetic);
    if let Some(unit) = DurationUnit::parse_word(&text[number.len()..]) {
        match numbers.parse_number(number.trim_end()) {
            Err(ValueError::NotNumber) => {}
            result => return result.map(|value| unit.convert_to_seconds(value)),
        }
    }
    let span = text.parse::<Span>();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    Ok(duration.map_err(|_| ValueError::NotDuration)?.as_secs_f64())
}

/// Parses `1:30:00` or `45:00`, after optional days: `1-`, `1.`, `1 days `, `1 day, ` or `1:`.
fn parse_clock(text: &str, clock_unit: Option<DurationUnit>) -> Result<f64, ValueError> {
    if text.starts_with('-') {
        return Err(ValueError::Negative);
    }
    let (days, clock) = split_days(text).ok_or(ValueError::NotDuration)?;
    let fields: Option<Vec<f64>> = clock.split(':').map(parse_clock_field).collect();
    let fields = fields.ok_or(ValueError::NotDuration)?;
    let (days, hours, minutes, seconds) = match (days, &fields[..]) {
        (None, &[days, hours, minutes, seconds]) => (days, hours, minutes, seconds),
        (days, &[hours, minutes, seconds]) => (days.unwrap_or(0.0), hours, minutes, seconds),
        (Some(days), &[hours, minutes]) => (days, hours, minutes, 0.0),
        (None, &[first, second]) => match clock_unit {
            _ if clock.contains(['.', ',']) => (0.0, 0.0, first, second),
            Some(DurationUnit::Minutes) => (0.0, 0.0, first, second),
            Some(DurationUnit::Hours) => (0.0, first, second, 0.0),
            _ => return Err(ValueError::AmbiguousClock),
        },
        _ => return Err(ValueError::NotDuration),
    };
    if fields[1..].iter().any(|field| *field >= 60.0) {
        return Err(ValueError::NotDuration);
    }
    Ok(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

fn split_days(text: &str) -> Option<(Option<f64>, &str)> {
    let is_digit = |c: char| c.is_ascii_digit();
    let prefix = text.split_once(':')?.0.trim_end_matches(is_digit);
    if prefix.is_empty() {
        return Some((None, text));
    }
    let (days, separator) = prefix.split_at(prefix.find(|c| !is_digit(c))?);
    let unit = DurationUnit::parse_word(separator.trim_matches([' ', ',']));
    let is_valid = matches!(separator, "-" | ".") || unit == Some(DurationUnit::Days);
    is_valid.then_some((Some(days.parse().ok()?), &text[prefix.len()..]))
}

fn parse_clock_field(field: &str) -> Option<f64> {
    let is_numeric = field
        .bytes()
        .all(|c| matches!(c, b'0'..=b'9' | b'.' | b','));
    is_numeric.then(|| field.replace(',', ".").parse().ok())?
}
