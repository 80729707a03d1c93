//! Turns a meter's cells into usage that is accurate and never decreases.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::core_time::Usage;
use super::meter::{Meter, MeterReading};
use crate::Clock;
use crate::time::Nanos;

/// The attempts to read a meter within one clock tick. After the last, the fastest is used.
const MAX_READ_ATTEMPTS: usize = 4;

/// Identifies a meter of one capacity.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum MeterKey {
    Capacity,
    Workspace(u32),
}

#[derive(Default)]
pub(crate) struct UsageReader {
    /// The highest usage returned for each meter whose next reading could be lower. That happens if
    /// a job reads the clock for its end, and records the end only after a later reading.
    ///
    /// Only readers take this lock.
    high_water_marks: Mutex<HashMap<MeterKey, Usage>>,
}

impl UsageReader {
    pub(crate) fn read_usage(&self, key: MeterKey, meter: &Meter, clock: &Clock) -> Usage {
        let (reading, time) = read_within_tick(meter, clock);
        let measured = Usage {
            capacity: reading.capacity.evaluate_at(time),
            autoscale: reading.autoscale.evaluate_at(time),
        };
        let running_cores = (reading.capacity + reading.autoscale).get_running_cores();
        let is_final = reading.is_atomic && running_cores == 0;

        let marks = self.high_water_marks.lock();
        let mut marks = marks.unwrap_or_else(PoisonError::into_inner);
        let mark = marks.remove(&key).unwrap_or_default();
        let usage = Usage {
            capacity: measured.capacity.max(mark.capacity),
            autoscale: measured.autoscale.max(mark.autoscale),
        };
        if !is_final || usage != measured {
            marks.insert(key, usage);
        } else if marks.len() < marks.capacity() / 8 {
            marks.shrink_to_fit();
        }
        usage
    }
}

/// Returns a reading and its time.
///
/// A reader can see a job's end in one cell and miss its start in another. The error is zero if the
/// clock did not advance during the reading, and otherwise proportional to the advance.
fn read_within_tick(meter: &Meter, clock: &Clock) -> (MeterReading, Nanos) {
    let mut best = (MeterReading::default(), Nanos(0));
    let mut best_duration = Nanos::NEVER;
    for _ in 0..MAX_READ_ATTEMPTS {
        let (start, reading, end) = (clock.read_coarse(), meter.read(), clock.read_coarse());
        let duration = end.saturating_sub(start);
        if duration < best_duration {
            (best, best_duration) = ((reading, end), duration);
        }
        if duration == Nanos(0) {
            break;
        }
    }
    best
}
