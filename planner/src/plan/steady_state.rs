//! Repeats a history on a SKU until its smoothing debt is steady or causes refusals.
//!
//! If the usage per period is at most what the SKU pays, the debt is periodic after a warm-up of
//! one period and at least 24 hours. Otherwise it grows by the difference in every period. The
//! periods before the first refusal are then skipped by charging their debt at once.

use vcore::fabric::{Billing, Capacity};

use super::goal::Budget;
use super::score::{Score, ScoreObserver};
use super::setup::JobFilter;
use crate::history::History;
use crate::replay::{MAX_VIRTUAL_TIME, ReplayError, Simulator, ThrottledHours, VirtualCapacity};
use crate::time::Micros;

/// The maximum number of periods after the warm-up.
const MAX_MEASURED_PERIODS: u64 = 8;
/// Growth below this fraction of the SKU's CU-hours is rounding error.
const GROWTH_TOLERANCE: f64 = 1e-6;

/// The cumulative totals of a capacity.
struct Totals {
    used_cu_hours: f64,
    overage_cu_hours: f64,
    throttled_hours: ThrottledHours,
}

impl Totals {
    fn read_capacity(capacity: &Capacity, other_cu_hours: f64) -> Self {
        Self {
            used_cu_hours: capacity.usage().total().cu_hours() + other_cu_hours,
            overage_cu_hours: capacity.get_throttling().overage.cu_hours(),
            throttled_hours: ThrottledHours::read_capacity(capacity),
        }
    }
}

/// Returns the score of the last period.
pub fn run_to_steady_state(
    target: &VirtualCapacity,
    history: &History,
    filter: JobFilter,
    period: Micros,
    budget: Budget,
) -> Result<Score, ReplayError> {
    let capacity = &target.capacity;
    let cu = f64::from(capacity.settings().limits.sku().map_or(0, |sku| sku.cu()));
    let paid_cu_hours = cu * period.as_hours();
    let warmup_count = Micros::DAY.0.div_ceil(period.0);
    let max_period_count = (warmup_count + MAX_MEASURED_PERIODS).min(MAX_VIRTUAL_TIME.0 / period.0);
    let observer = ScoreObserver {
        score: Score::default(),
        max_wait: budget.max_wait,
        billing: Billing::Capacity,
        peak_load: None,
    };
    let mut simulator = Simulator::new(target, history, observer);
    let (mut skipped_time, mut first_debt_refusal) = (Micros(0), None);
    for period_count in 1..=max_period_count {
        simulator.observer.score = Score::default();
        let before = Totals::read_capacity(capacity, simulator.other_cu_hours);
        simulator.begin_period(period);
        filter
            .iter_jobs(history)
            .for_each(|job| simulator.submit_job(job));
        simulator.finish_period();
        let after = Totals::read_capacity(capacity, simulator.other_cu_hours);

        let score = &mut simulator.observer.score;
        first_debt_refusal =
            first_debt_refusal.or(score.first_debt_refusal.map(|time| time + skipped_time));
        score.usage.overage_cu_hours = after.overage_cu_hours - before.overage_cu_hours;
        score.throttled_hours = ThrottledHours {
            delayed_or_rejected: after.throttled_hours.delayed_or_rejected
                - before.throttled_hours.delayed_or_rejected,
            rejected: after.throttled_hours.rejected - before.throttled_hours.rejected,
        };
        let growth_cu_hours = after.used_cu_hours - before.used_cu_hours - paid_cu_hours;
        // Overage bills the whole carry-forward at least once a day, so that cannot accumulate.
        let is_growing =
            growth_cu_hours > paid_cu_hours * GROWTH_TOLERANCE && after.overage_cu_hours == 0.0;
        let has_refusals = score.has_debt_refusals();
        score.has_unbounded_debt = is_growing && !has_refusals;
        let exceeds_budget = has_refusals && score.stats.counts.lost > budget.max_lost;
        if period_count > warmup_count && (!is_growing || exceeds_budget) {
            break;
        }
        let previous_peak = simulator.observer.peak_load;
        simulator.observer.peak_load = (is_growing && !has_refusals).then_some(0.0);
        if let Some(peak_load) =
            previous_peak.filter(|_| period_count > warmup_count && !has_refusals)
        {
            let headroom_cu_hours = (1.0 - peak_load).max(0.0) * cu * Micros::DAY.as_hours();
            let skipped_count = (headroom_cu_hours / growth_cu_hours).floor();
            simulator.charge_cu_hours(skipped_count * growth_cu_hours);
            skipped_time = skipped_time + Micros(skipped_count as u64 * period.0);
        }
    }
    simulator.drain_jobs()?;
    Ok(Score {
        first_debt_refusal,
        ..simulator.observer.score
    })
}
