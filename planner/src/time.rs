//! The unit of all times in a history.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;

/// A duration, or the time since a history's epoch, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Micros(pub u64);

impl Micros {
    const PER_SECOND: u64 = 1_000_000;

    /// One hour.
    pub const HOUR: Self = Self::from_secs(3600);

    /// 24 hours.
    pub const DAY: Self = Self::from_secs(86_400);

    /// Converts from seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * Self::PER_SECOND)
    }

    /// Converts from seconds, rounding to the nearest microsecond.
    pub fn from_secs_f64(seconds: f64) -> Self {
        Self((seconds * Self::PER_SECOND as f64).round() as u64)
    }

    /// Converts to seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / Self::PER_SECOND as f64
    }

    /// Converts to hours.
    pub fn as_hours(self) -> f64 {
        self.as_secs_f64() / 3600.0
    }

    /// Interprets this as a Unix time, saturating in the year 9999.
    pub fn to_timestamp(self) -> Timestamp {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
    }

    /// Returns `self - other`, or zero if `other` is greater.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl From<Micros> for Duration {
    fn from(time: Micros) -> Self {
        Self::from_micros(time.0)
    }
}

impl From<Duration> for Micros {
    fn from(time: Duration) -> Self {
        Self(time.as_micros().try_into().unwrap_or(u64::MAX))
    }
}
