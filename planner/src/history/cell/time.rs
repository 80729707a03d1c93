//! Submit, start and end times: dates in a time zone, or numbers in a unit.

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::date::DateParser;
use super::number::NumberParser;
use super::range::{MAX_TIME_SECONDS, validate_time};
use crate::history::error::{ErrorKind, ValueError};
use crate::history::options::{DurationUnit, ReadOptions, TimeUnit};
use crate::time::Micros;

/// The serial dates of the years 2000 to 2049.
const SERIAL_DATE_RANGE: Range<f64> = 36_526.0..54_789.0;
const SERIAL_DATE_OF_EPOCH: f64 = 25_569.0;
const COMPACT_DATE_YEARS: Range<i16> = 1990..2100;
/// A spreadsheet's General format keeps this many digits in scientific notation.
const MAX_TRUNCATED_DIGITS: usize = 6;
/// Scientific notation is an error from this time on, in any unit.
const MIN_TRUNCATED_TIME: f64 = 1e8;

/// What a time's column and row determine about it.
#[derive(Clone, Copy)]
pub struct TimeContext {
    /// The unit in the column's header.
    pub unit: Option<DurationUnit>,
    /// Whether the header or the format states that the time is in UTC.
    pub is_utc: bool,
    /// The job's preceding time, which resolves a time in a repeated hour.
    pub lower_bound: Option<Micros>,
}

/// Parses the times of one file.
#[derive(Clone)]
pub struct TimeParser {
    pub dates: DateParser,
    unit: Option<TimeUnit>,
    zone: Option<TimeZone>,
    /// Whether the times are dates. `None` before the first time.
    is_dated: Option<bool>,
    may_be_serial_dates: bool,
    may_be_compact_dates: bool,
    pub has_assumed_utc: bool,
    pub repeated_hour_count: u64,
}

impl TimeParser {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            dates: DateParser {
                detected_order: options.date_order,
            },
            unit: options.time_unit,
            zone: options.time_zone.clone(),
            is_dated: None,
            may_be_serial_dates: true,
            may_be_compact_dates: true,
            has_assumed_utc: false,
            repeated_hour_count: 0,
        }
    }

    pub fn is_dated(&self) -> bool {
        self.is_dated == Some(true)
    }

    /// Fails if all times of the file are numbers that could be dates.
    pub fn check_unit(&self) -> Result<(), ErrorKind> {
        match (self.unit, self.is_dated) {
            (None, Some(false)) if self.may_be_serial_dates => {
                Err(ErrorKind::AmbiguousTimeUnit("days"))
            }
            (None, Some(false)) if self.may_be_compact_dates => {
                Err(ErrorKind::AmbiguousTimeUnit("yyyymmdd"))
            }
            _ => Ok(()),
        }
    }

    pub fn parse_time(
        &mut self,
        text: &str,
        context: TimeContext,
        numbers: &mut NumberParser,
    ) -> Result<Micros, ValueError> {
        let number = (!text.contains(':')).then(|| numbers.parse_number(text));
        let (time, is_date) = match number {
            None | Some(Err(ValueError::NotNumber)) => match self.dates.parse_date_time(text)? {
                (civil, Some(offset)) => (convert_to_unix_time(civil, offset)?, true),
                (civil, None) => (self.resolve_local_time(civil, context)?, true),
            },
            Some(number) => self.convert_number(number?, text, context)?,
        };
        if *self.is_dated.get_or_insert(is_date) != is_date {
            return Err(ValueError::MixedTimeFormats);
        }
        Ok(time)
    }

    /// Returns the time, and whether the number is a date.
    fn convert_number(
        &mut self,
        number: f64,
        text: &str,
        context: TimeContext,
    ) -> Result<(Micros, bool), ValueError> {
        if number >= MIN_TRUNCATED_TIME && has_lost_digits(text) {
            return Err(ValueError::LostDigits);
        }
        let unit = match self.unit {
            Some(TimeUnit::Days) => {
                let civil = convert_serial_date(number)?;
                return Ok((self.resolve_local_time(civil, context)?, true));
            }
            Some(TimeUnit::Yyyymmdd) => {
                let civil = parse_compact_date(text).ok_or(ValueError::NotDate)?;
                return Ok((self.resolve_local_time(civil, context)?, true));
            }
            Some(TimeUnit::Seconds) => DurationUnit::Seconds,
            Some(TimeUnit::Milliseconds) => DurationUnit::Milliseconds,
            Some(TimeUnit::Microseconds) => DurationUnit::Microseconds,
            Some(TimeUnit::Nanoseconds) => DurationUnit::Nanoseconds,
            None if context.unit.is_none() && number > MAX_TIME_SECONDS => {
                let civil = parse_compact_date(text).ok_or(suggest_time_unit(number))?;
                return Ok((self.resolve_local_time(civil, context)?, true));
            }
            None => context.unit.unwrap_or(DurationUnit::Seconds),
        };
        self.may_be_serial_dates &= matches!(context.unit, None | Some(DurationUnit::Days))
            && SERIAL_DATE_RANGE.contains(&number);
        self.may_be_compact_dates = self.may_be_compact_dates && parse_compact_date(text).is_some();
        Ok((validate_time(unit.convert_to_seconds(number))?, false))
    }

    fn resolve_local_time(
        &mut self,
        civil: DateTime,
        context: TimeContext,
    ) -> Result<Micros, ValueError> {
        let Some(zone) = self.zone.as_ref().filter(|_| !context.is_utc) else {
            self.has_assumed_utc |= !context.is_utc;
            return convert_to_unix_time(civil, Offset::UTC);
        };
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => convert_to_unix_time(civil, offset),
            AmbiguousOffset::Gap { .. } => Err(ValueError::NonexistentTime),
            AmbiguousOffset::Fold { before, after } => {
                self.repeated_hour_count += 1;
                match convert_to_unix_time(civil, before)? {
                    first if Some(first) >= context.lower_bound => Ok(first),
                    _ => convert_to_unix_time(civil, after),
                }
            }
        }
    }
}

fn has_lost_digits(text: &str) -> bool {
    text.split_once(['e', 'E']).is_some_and(|(mantissa, _)| {
        mantissa.bytes().filter(u8::is_ascii_digit).count() <= MAX_TRUNCATED_DIGITS
    })
}

/// Names the unit in which `number` is a Unix time from 2001 on.
fn suggest_time_unit(number: f64) -> ValueError {
    match number {
        1e12..1e13 => ValueError::TimeInSmallerUnit("milliseconds"),
        1e15..1e16 => ValueError::TimeInSmallerUnit("microseconds"),
        1e18..1e19 => ValueError::TimeInSmallerUnit("nanoseconds"),
        _ => ValueError::TimeTooLarge,
    }
}

/// Parses `20250131`, `202501311530` or `20250131153000`.
fn parse_compact_date(text: &str) -> Option<DateTime> {
    let digits = matches!(text.len(), 8 | 12 | 14).then(|| format!("{text:0<14}"))?;
    let civil = strtime::parse("%Y%m%d%H%M%S", digits)
        .ok()?
        .to_datetime()
        .ok()?;
    COMPACT_DATE_YEARS.contains(&civil.year()).then_some(civil)
}

fn convert_serial_date(days: f64) -> Result<DateTime, ValueError> {
    if days < SERIAL_DATE_OF_EPOCH {
        return Err(ValueError::BeforeEpoch);
    }
    let time = validate_time(DurationUnit::Days.convert_to_seconds(days - SERIAL_DATE_OF_EPOCH))?;
    Ok(Offset::UTC.to_datetime(time.to_timestamp()))
}

fn convert_to_unix_time(civil: DateTime, offset: Offset) -> Result<Micros, ValueError> {
    let timestamp = offset
        .to_timestamp(civil)
        .map_err(|_| ValueError::NotDate)?;
    let micros = u64::try_from(timestamp.as_microsecond()).map_err(|_| ValueError::BeforeEpoch)?;
    if Micros(micros) > Micros::from_secs(MAX_TIME_SECONDS as u64) {
        return Err(ValueError::TimeTooLarge);
    }
    Ok(Micros(micros))
}
