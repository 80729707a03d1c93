//! Options that resolve what a file leaves ambiguous.

use jiff::tz::TimeZone;
use strum::{EnumString, VariantNames};

use super::column::ColumnMapping;

/// How to read a history. The defaults detect everything that a file determines.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Headers that replace the recognized ones. The last mapping of a column applies.
    pub columns: Vec<ColumnMapping>,
    /// The VCores of jobs without a size.
    pub default_cores: Option<u32>,
    /// The order of day and month in a date such as `01/02/2025`.
    pub date_order: Option<DateOrder>,
    /// The decimal mark of a number such as `1,200`.
    pub decimal_mark: Option<DecimalMark>,
    /// The unit of numeric submit, start and end times.
    pub time_unit: Option<TimeUnit>,
    /// The unit of numeric durations, and of the first field of a duration such as `45:00`.
    pub duration_unit: Option<DurationUnit>,
    /// The zone of times without an offset. UTC by default.
    pub time_zone: Option<TimeZone>,
    /// The capacity whose rows are read, if the files have several.
    pub capacity_id: Option<String>,
    /// Keep jobs whose submit time is far from all others.
    pub keep_outliers: bool,
    /// Skip recorded refusals instead of replaying them with an estimated duration.
    pub skip_refusals: bool,
    /// Keep each job's id for [`History::get_job_id`](crate::history::History::get_job_id).
    pub keep_ids: bool,
}

/// The order of day and month in a date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

/// The character before the fraction of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// The meaning of a numeric time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum TimeUnit {
    /// Seconds from any epoch.
    Seconds,
    /// Milliseconds from any epoch.
    Milliseconds,
    /// Microseconds from any epoch.
    Microseconds,
    /// Nanoseconds from any epoch.
    Nanoseconds,
    /// A spreadsheet's serial date: days since 1899-12-30.
    Days,
    /// A date without separators, such as `20250131`.
    Yyyymmdd,
}

/// The unit of a numeric duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[allow(missing_docs, reason = "the variants are the units' names")]
pub enum DurationUnit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

impl DurationUnit {
    /// Parses a unit's name or abbreviation, in any letter case.
    pub(super) fn parse_word(word: &str) -> Option<Self> {
        Some(match word.to_lowercase().as_str() {
            "ns" | "nanos" | "nanosecond" | "nanoseconds" => Self::Nanoseconds,
            "us" | "µs" | "μs" | "micros" | "microsecond" | "microseconds" => Self::Microseconds,
            "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => Self::Milliseconds,
            "s" | "sec" | "secs" | "second" | "seconds" => Self::Seconds,
            "m" | "min" | "mins" | "minute" | "minutes" => Self::Minutes,
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::Hours,
            "d" | "day" | "days" => Self::Days,
            _ => return None,
        })
    }

    /// Converts `value` from this unit to seconds.
    pub(super) fn convert_to_seconds(self, value: f64) -> f64 {
        match self {
            Self::Nanoseconds => value / 1e9,
            Self::Microseconds => value / 1e6,
            Self::Milliseconds => value / 1e3,
            Self::Seconds => value,
            Self::Minutes => value * 60.0,
            Self::Hours => value * 3600.0,
            // Spreadsheets export fractions of a day with about six digits.
            Self::Days => (value * 86_400.0).round(),
        }
    }
}
