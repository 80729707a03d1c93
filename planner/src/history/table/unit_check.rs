//! Checks whether the numeric durations of a file are in the unit that was assumed.

use crate::history::error::{ErrorKind, ReadError};
use crate::time::Micros;

/// The number of rows in which the duration is compared with `end - start`.
const MAX_COMPARED_ROWS: u32 = 1000;
/// A duration contradicts `end - start` if they differ by this factor and by `MIN_DIFFERENCE_S`.
const MIN_RATIO: f64 = 3.0;
/// Allows for times that are rounded to seconds.
const MIN_DIFFERENCE_S: f64 = 2.0;
/// Beside serial dates, durations below this that have fractions may be days.
const MAX_PLAUSIBLE_DAYS: f64 = 10.0;

#[derive(Default)]
pub struct DurationUnitCheck {
    compared_count: u32,
    contradiction_count: u32,
    first_contradiction: Option<ReadError>,
    /// The greatest duration that had no unit.
    max_number: f64,
    has_fractions: bool,
}

impl DurationUnitCheck {
    pub fn needs_comparisons(&self) -> bool {
        self.compared_count < MAX_COMPARED_ROWS
    }

    pub fn record_unitless_number(&mut self, number: f64) {
        self.max_number = self.max_number.max(number);
        self.has_fractions |= number.fract() != 0.0;
    }

    pub fn compare_duration(&mut self, duration: Micros, elapsed: Micros, line: u64) {
        let (duration_s, elapsed_s) = (duration.as_secs_f64(), elapsed.as_secs_f64());
        let (shorter, longer) = (duration_s.min(elapsed_s), duration_s.max(elapsed_s));
        // Times that are rounded to minutes or days can be equal for any duration.
        if shorter == 0.0 {
            return;
        }
        self.compared_count += 1;
        if longer > shorter * MIN_RATIO && longer - shorter > MIN_DIFFERENCE_S {
            self.contradiction_count += 1;
            let kind = ErrorKind::ContradictoryDuration {
                duration_s,
                elapsed_s,
            };
            self.first_contradiction.get_or_insert(kind.at_line(line));
        }
    }

    pub fn finish_check(self, is_dated: bool, has_serial_dates: bool) -> Result<(), ReadError> {
        if let Some(error) = self.first_contradiction
            && self.contradiction_count * 2 > self.compared_count
        {
            return Err(error);
        }
        let max_days = if has_serial_dates {
            MAX_PLAUSIBLE_DAYS
        } else {
            1.0
        };
        let may_be_days = is_dated && self.has_fractions && self.max_number < max_days;
        if may_be_days && self.compared_count == 0 {
            return Err(ErrorKind::AmbiguousDurationUnit.into());
        }
        Ok(())
    }
}
