//! Usage as a linear function of time.

use std::ops::{Add, AddAssign};

use super::core_time::CoreTime;
use crate::time::Nanos;

const CORE_BITS: u32 = 32;

/// The function `offset + cores * time`, with `offset` in the high 96 bits and `cores` in the rest.
///
/// Each start, scale or release of a job contributes one such term. Terms add in any order, so a job
/// may start on one thread and end on another. One thread's sum can grow without bound, so addition
/// wraps. The sum of all terms is the true usage, which is far inside the range.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LinearUsage(i128);

impl LinearUsage {
    /// The highest value for [`from_offset`](Self::from_offset). A million cores use 2^84
    /// VCore-nanoseconds in the clock's whole range.
    pub(crate) const MAX_OFFSET: CoreTime = CoreTime::from_nanos(1 << 90);

    /// Returns the term for `core_delta` more running cores from `time` on.
    #[inline(always)]
    pub(crate) fn from_core_delta(core_delta: i32, time: Nanos) -> Self {
        let core_delta = i128::from(core_delta);
        Self(core_delta - ((core_delta * i128::from(time.0)) << CORE_BITS))
    }

    pub(crate) fn from_offset(usage: CoreTime) -> Self {
        Self((usage.as_nanos() as i128) << CORE_BITS)
    }

    #[inline]
    pub(super) fn from_words([low, high]: [u64; 2]) -> Self {
        Self(i128::from(high) << 64 | i128::from(low))
    }

    #[inline]
    pub(super) fn to_words(self) -> [u64; 2] {
        [self.0 as u64, (self.0 >> 64) as u64]
    }

    /// Returns the usage at `time`, or zero if a reader saw a job's end without its start.
    pub(crate) fn evaluate_at(self, time: Nanos) -> CoreTime {
        let cores = i128::from(self.0 as i32);
        let offset = self.0.wrapping_sub(cores) >> CORE_BITS;
        CoreTime::from_nanos((offset + cores * i128::from(time.0)).max(0) as u128)
    }

    pub(crate) fn get_running_cores(self) -> u32 {
        (self.0 as i32).max(0) as u32
    }
}

impl Add for LinearUsage {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl AddAssign for LinearUsage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
