//! The interval at which a history repeats in the steady state.

use crate::history::History;
use crate::replay::{MAX_VIRTUAL_TIME, ReplayError};
use crate::time::Micros;

/// Validates `requested_period`, or derives the period from the history.
///
/// The default is the span rounded up to whole days, so that the last night is idle like the
/// others. The padding never exceeds the history's longest idle gap, so that it cannot dilute a
/// continuous load. A history shorter than a day repeats daily.
pub fn resolve_period(
    history: &History,
    requested_period: Option<Micros>,
) -> Result<Micros, ReplayError> {
    let jobs = history.jobs();
    if let Some(period) = requested_period {
        let min_period = Micros::HOUR.max(jobs[jobs.len() - 1].submit - history.start());
        let min_hours = min_period.0.div_ceil(Micros::HOUR.0);
        return match period {
            _ if period < min_period => Err(ReplayError::PeriodTooShort { min_hours }),
            _ if period > MAX_VIRTUAL_TIME => Err(ReplayError::TimeLimit),
            _ => Ok(period),
        };
    }
    let (mut last_end, mut max_gap) = (history.start(), Micros(0));
    for job in jobs {
        max_gap = max_gap.max(job.submit.saturating_sub(last_end));
        last_end = last_end.max(job.submit + job.duration);
    }
    let span = last_end - history.start();
    let whole_days = Micros(span.0.next_multiple_of(Micros::DAY.0));
    Ok(whole_days.min(span + max_gap).max(Micros::DAY))
}
