//! Dates and times in ISO, US and European formats.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::history::error::ValueError;
use crate::history::options::DateOrder;

/// Parses the dates of one file, and detects the order of day and month from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DateParser {
    /// The order that an option or an unambiguous date has determined.
    pub detected_order: Option<DateOrder>,
}

impl DateParser {
    /// Returns the civil time, and its offset if `text` has one.
    pub fn parse_date_time(
        &mut self,
        text: &str,
    ) -> Result<(DateTime, Option<Offset>), ValueError> {
        if text.as_bytes().get(4) == Some(&b'-')
            && let Ok(iso) = Pieces::parse(text)
        {
            if iso.offset().is_none() && iso.time_zone_annotation().is_some() {
                return Err(ValueError::MissingOffset);
            }
            let time = iso.date().to_datetime(iso.time().unwrap_or_default());
            return Ok((time, iso.to_numeric_offset()));
        }
        let (date, clock) = split_at_hour(strip_weekday(text));
        let (time, offset) = parse_clock(clock).ok_or(ValueError::NotDate)?;
        Ok((self.parse_date(date)?.to_datetime(time), offset))
    }

    fn parse_date(&mut self, text: &str) -> Result<Date, ValueError> {
        let mut words = split_words(text);
        let mut next = || words.next();
        let (Some(first), Some(second), Some(third), None) = (next(), next(), next(), next())
        else {
            return Err(ValueError::NotDate);
        };
        if first.len() == 4 && first.parse::<u16>().is_ok() {
            return build_date(first, second, third).ok_or(ValueError::NotDate);
        }
        let is_named = |word: &str| word.starts_with(char::is_alphabetic);
        let (order, date) = match (
            build_date(third, second, first),
            build_date(third, first, second),
        ) {
            (None, None) => return Err(ValueError::NotDate),
            (Some(date), None) | (None, Some(date)) if is_named(first) || is_named(second) => {
                return Ok(date);
            }
            (Some(date), None) => (DateOrder::Dmy, date),
            (None, Some(date)) => (DateOrder::Mdy, date),
            (Some(day_first), Some(month_first)) => {
                return self.select_date(day_first, month_first);
            }
        };
        if *self.detected_order.get_or_insert(order) != order {
            return Err(ValueError::MixedDateOrders);
        }
        Ok(date)
    }

    fn select_date(self, day_first: Date, month_first: Date) -> Result<Date, ValueError> {
        match self.detected_order {
            Some(DateOrder::Dmy) => Ok(day_first),
            Some(DateOrder::Mdy) => Ok(month_first),
            None if day_first == month_first => Ok(day_first),
            None => Err(ValueError::AmbiguousDateOrder),
        }
    }
}

fn split_words(date: &str) -> impl Iterator<Item = &str> {
    let parts = date.split(['/', '.', '-', ',', ' ']);
    parts.filter(|word| !word.is_empty())
}

fn build_date(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = match year.len() {
        2 => strtime::parse("%y", year).ok()?.year()?,
        4 => year.parse().ok()?,
        _ => return None,
    };
    let parse_month_name = |format| strtime::parse(format, month).ok()?.month();
    let month = month.parse().ok().or_else(|| parse_month_name("%b"));
    Date::new(
        year,
        month.or_else(|| parse_month_name("%B"))?,
        day.parse().ok()?,
    )
    .ok()
}

fn strip_weekday(text: &str) -> &str {
    match text.split_once(", ") {
        Some((weekday, rest)) if weekday.chars().all(char::is_alphabetic) => rest,
        _ => text,
    }
}

/// Splits a date from the time of day that follows it, which may be empty.
fn split_at_hour(text: &str) -> (&str, &str) {
    let Some((before, _)) = text.split_once(':') else {
        // Finland writes the time with points, as in 31.1.2025 15.30.
        let is_dotted_time =
            |(date, clock): &(&str, &str)| split_words(date).count() == 3 && clock.contains('.');
        return text
            .rsplit_once(' ')
            .filter(is_dotted_time)
            .unwrap_or((text, ""));
    };
    let date = before.trim_end_matches(|c: char| c.is_ascii_digit());
    (date.trim_end_matches('T'), &text[date.len()..])
}

fn parse_clock(text: &str) -> Option<(Time, Option<Offset>)> {
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    let text = match text.contains(':') {
        true => text.to_uppercase(),
        false => text.replacen('.', ":", 2),
    };
    let text = text.replace(',', ".");
    let text = text.replace('\u{202f}', " ");
    let has_seconds = text.split(['+', '-']).next()?.matches(':').count() > 1;
    let format = match (has_seconds, text.contains("AM") || text.contains("PM")) {
        (true, true) => "%I:%M:%S%.f %p",
        (true, false) => "%H:%M:%S%.f",
        (false, true) => "%I:%M %p",
        (false, false) => "%H:%M",
    };
    let (clock, length) = BrokenDownTime::parse_prefix(format, &text).ok()?;
    let offset = match text[length..].trim() {
        "" => return Some((clock.to_time().ok()?, None)),
        "Z" | "UTC" | "GMT" => Offset::UTC,
        zone if zone.contains(':') => strtime::parse("%:z", zone).ok()?.offset()?,
        zone => strtime::parse("%z", zone).ok()?.offset()?,
    };
    Some((clock.to_time().ok()?, Some(offset)))
}
