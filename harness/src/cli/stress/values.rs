//! Parsers of the flags' values.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use strum::{EnumMessage, VariantArray};

use crate::report::format::format_count;
use crate::stress::{LimiterKind, Scenario, count_processors};

const MAX_THREADS: u64 = 1_024;
const MAX_TASKS: u64 = 10_000;
pub const MAX_SUBMISSIONS: u64 = 1_000_000_000_000;
const MAX_REPEATS: u64 = 1_000;
const MAX_RATE: u64 = 10_000_000_000;
const MAX_DURATION: Duration = Duration::from_hours(24 * 365);

type ParseResult<T> = Result<T, String>;

/// One item of a list, which a keyword can expand to several values.
#[derive(Clone)]
pub struct ListItem<T>(pub Vec<T>);

fn list_possible_values<T: Copy + VariantArray + EnumMessage + Into<&'static str>>()
-> impl Iterator<Item = PossibleValue> {
    T::VARIANTS.iter().map(|&variant| {
        PossibleValue::new(variant.into()).help(variant.get_documentation().unwrap_or_default())
    })
}

impl clap::ValueEnum for Scenario {
    fn value_variants<'a>() -> &'a [Self] {
        Self::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        list_possible_values::<Self>().nth(*self as usize)
    }
}

pub fn create_limiter_parser() -> impl TypedValueParser<Value = ListItem<LimiterKind>> {
    let values = list_possible_values::<LimiterKind>()
        .chain([PossibleValue::new("all").help("Each of these")]);
    PossibleValuesParser::new(values).map(|name| {
        let name = name.to_ascii_lowercase();
        let is_selected = |kind: &LimiterKind| name == "all" || name == kind.to_string();
        ListItem(
            LimiterKind::VARIANTS
                .iter()
                .copied()
                .filter(is_selected)
                .collect(),
        )
    })
}

/// Parses a thread count, or `sweep`: the powers of two below the processor count, and that count.
pub fn parse_threads(text: &str) -> ParseResult<ListItem<usize>> {
    if text.trim() == "sweep" {
        return Ok(ListItem(list_sweep_counts(count_processors())));
    }
    let thread_count =
        parse_count(text, 1..=MAX_THREADS).map_err(|error| format!("{error}, or sweep"))?;
    Ok(ListItem(vec![thread_count as usize]))
}

fn list_sweep_counts(processor_count: usize) -> Vec<usize> {
    let powers = (0..)
        .map(|exponent| 1 << exponent)
        .take_while(|&count| count < processor_count);
    powers.chain([processor_count]).collect()
}

pub fn parse_tasks(text: &str) -> ParseResult<usize> {
    parse_count(text, 1..=MAX_TASKS).map(|count| count as usize)
}

pub fn parse_repeats(text: &str) -> ParseResult<usize> {
    parse_count(text, 1..=MAX_REPEATS).map(|count| count as usize)
}

pub fn parse_submissions(text: &str) -> ParseResult<u64> {
    parse_count(text, 1..=MAX_SUBMISSIONS)
}

pub fn parse_rate(text: &str) -> ParseResult<f64> {
    parse_count(text.strip_suffix("/s").unwrap_or(text), 1..=MAX_RATE).map(|rate| rate as f64)
}

pub fn parse_duration(text: &str) -> ParseResult<Duration> {
    let duration = humantime::parse_duration(text).ok();
    let duration =
        duration.filter(|duration| (Duration::from_millis(1)..=MAX_DURATION).contains(duration));
    duration.ok_or_else(|| "expected a time from 1ms to 365d, with a unit, such as 10s".to_owned())
}

pub fn parse_load(text: &str) -> ParseResult<f64> {
    parse_fraction(text, 0.001..=10.0)
}

pub fn parse_tolerance(text: &str) -> ParseResult<f64> {
    parse_fraction(text, 0.0..=0.99)
}

/// Parses an integer such as `1000000`, `1_000_000`, `1M`, `1.5k` or `1e6`.
fn parse_count(text: &str, range: RangeInclusive<u64>) -> ParseResult<u64> {
    const SUFFIXES: [(&[char], &str); 4] = [
        (&['k', 'K'], "e3"),
        (&['M'], "e6"),
        (&['G', 'B'], "e9"),
        (&['T'], "e12"),
    ];
    let digits = text.trim().replace('_', "");
    // As an exponent, a suffix causes no rounding error.
    let with_exponent = SUFFIXES
        .iter()
        .find_map(|(suffix, exponent)| Some(digits.strip_suffix(*suffix)?.to_owned() + exponent));
    let value = with_exponent
        .unwrap_or(digits)
        .parse::<f64>()
        .ok()
        .filter(|value| value.fract() == 0.0);
    let count = value
        .map(|value| value as u64)
        .filter(|count| range.contains(count));
    let (min, max) = (range.start(), format_count(*range.end()));
    count.ok_or_else(|| {
        format!("expected an integer from {min} to {max}, written like 500, 1k or 1e3")
    })
}

/// Parses `90%` or `0.9`. A number above 1 needs the percent sign.
fn parse_fraction(text: &str, range: RangeInclusive<f64>) -> ParseResult<f64> {
    let fraction = match text.trim().strip_suffix('%') {
        Some(percent) => format!("{}e-2", percent.trim()).parse().ok(),
        None => text.trim().parse().ok().filter(|&fraction| fraction <= 1.0),
    };
    let (min, max) = (range.start() * 100.0, range.end() * 100.0);
    fraction
        .filter(|fraction| range.contains(fraction))
        .ok_or_else(|| format!("expected a percentage from {min}% to {max}%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_count_suffix_or_exponent_returns_exact_value() {
        for (text, expected) in [
            ("1M", 1_000_000),
            ("1e6", 1_000_000),
            ("1_000", 1_000),
            ("200k", 200_000),
            ("4.35M", 4_350_000),
            ("1B", 1_000_000_000),
        ] {
            assert_eq!(parse_submissions(text), Ok(expected), "{text}");
        }
        for text in [
            "", "0", "-1", "1.5", "1m", "2T", "inf", "NaN", "1e400", "k", "1e3k",
        ] {
            assert!(parse_submissions(text).is_err(), "{text}");
        }
    }

    #[test]
    fn parse_load_above_one_without_percent_sign_returns_error() {
        assert_eq!(
            ["90%", "0.9", "110%"].map(parse_load),
            [Ok(0.9), Ok(0.9), Ok(1.1)]
        );
        assert!(
            ["90", "0%", "1001%", "NaN", "%"]
                .map(parse_load)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn sweep_any_processor_count_ends_at_that_count() {
        assert_eq!(
            [1, 4, 6].map(list_sweep_counts),
            [vec![1], vec![1, 2, 4], vec![1, 2, 4, 6]]
        );
    }
}
