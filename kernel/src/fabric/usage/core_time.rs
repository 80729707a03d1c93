//! Amounts of usage and their cost.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::time::Duration;

use crate::fabric::sku::VCORES_PER_CU;

/// The documented price of a CU-hour in US West 2, in dollars. It varies by region.
pub const DEFAULT_PRICE: f64 = 0.18;

/// The price of capacity overage, as a multiple of the list price.
pub const OVERAGE_PRICE_MULTIPLIER: f64 = 3.0;

/// The fraction by which a reservation is cheaper than the list price. Third parties quote $938 for
/// a CU-year, against [`DEFAULT_PRICE`].
pub const RESERVATION_DISCOUNT: f64 = 0.405;

const NANOS_PER_HOUR: f64 = 3600e9;

/// VCores multiplied by time, as a whole number of VCore-nanoseconds.
///
/// ```
/// # use {std::time::Duration, vcore::fabric::CoreTime};
/// assert_eq!(CoreTime::of(16, Duration::from_mins(30)).cu_hours(), 4.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CoreTime(u128);

impl CoreTime {
    /// No usage.
    pub const ZERO: Self = Self(0);

    /// The usage of `cores` over `time`.
    pub const fn of(cores: u32, time: Duration) -> Self {
        Self(cores as u128 * time.as_nanos())
    }

    /// From VCore-nanoseconds.
    pub const fn from_nanos(nanos: u128) -> Self {
        Self(nanos)
    }

    /// In VCore-nanoseconds, exactly.
    pub const fn as_nanos(self) -> u128 {
        self.0
    }

    /// In VCore-hours.
    pub fn vcore_hours(self) -> f64 {
        self.0 as f64 / NANOS_PER_HOUR
    }

    /// In CU-hours: half a CU-hour for each VCore-hour.
    pub fn cu_hours(self) -> f64 {
        self.vcore_hours() / f64::from(VCORES_PER_CU)
    }

    /// The cost at `price` for each CU-hour.
    pub fn cost(self, price: f64) -> f64 {
        self.cu_hours() * price
    }

    /// The difference, or zero if `other` is larger.
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for CoreTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = f.precision().unwrap_or(3);
        write!(f, "{:.precision$} VCore-hours", self.vcore_hours())
    }
}

impl Add for CoreTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for CoreTime {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for CoreTime {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// What jobs have used so far. Each job is billed under the model that was current at its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Usage {
    /// Taken from the capacity's CU.
    pub capacity: CoreTime,
    /// Billed separately, by autoscale billing.
    pub autoscale: CoreTime,
}

impl Usage {
    /// Both kinds together.
    pub fn total(self) -> CoreTime {
        self.capacity + self.autoscale
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            capacity: self.capacity + other.capacity,
            autoscale: self.autoscale + other.autoscale,
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
