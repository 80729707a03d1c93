//! Replays a history on one capacity and scores the result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use vcore::fabric::{Capacity, CapacityBuilder, Limits, Overage, Sku, VCORES_PER_CU};

use super::goal::Budget;
use super::options::PlanOptions;
use super::score::{Score, ScoreObserver};
use super::setup::{JobFilter, Variant};
use super::steady_state::run_to_steady_state;
use crate::history::{History, Job};
use crate::replay::{ReplayError, Simulator, Timeline, VirtualCapacity};
use crate::time::Micros;

pub struct Evaluator<'a> {
    pub history: &'a History,
    pub options: &'a PlanOptions,
    pub period: Micros,
    pub budget: Budget,
    /// Called after each replay.
    pub on_replay: &'a (dyn Fn() + Sync),
}

impl Evaluator<'_> {
    /// Scores `sku` in the steady state.
    pub fn evaluate_sku(
        &self,
        sku: Sku,
        variant: Variant,
        filter: JobFilter,
    ) -> Result<Score, ReplayError> {
        let target = create_capacity(self.history, self.options, sku.into(), variant)?;
        let score = run_to_steady_state(&target, self.history, filter, self.period, self.budget);
        (self.on_replay)();
        score
    }

    /// Replays one period without smoothing, and adds the result to `base_score`.
    pub fn evaluate_once(
        &self,
        limits: Limits,
        filter: JobFilter,
        base_score: &Score,
    ) -> Result<Score, ReplayError> {
        self.run_jobs(limits, filter, base_score, false)
    }

    /// Like [`Self::evaluate_once`], but stops when the goal is no longer reachable.
    pub fn probe_limits(
        &self,
        limits: Limits,
        filter: JobFilter,
        base_score: &Score,
    ) -> Result<Score, ReplayError> {
        self.run_jobs(limits, filter, base_score, true)
    }

    fn run_jobs(
        &self,
        limits: Limits,
        filter: JobFilter,
        base_score: &Score,
        stop_early: bool,
    ) -> Result<Score, ReplayError> {
        let target = VirtualCapacity::new(Capacity::builder(limits).smoothing(false))?;
        let observer = ScoreObserver {
            score: base_score.clone(),
            max_wait: self.budget.max_wait,
            billing: limits.billing(),
            peak_load: None,
        };
        (self.on_replay)();
        let mut simulator = Simulator::new(&target, self.history, observer);
        for job in filter.iter_jobs(self.history) {
            simulator.submit_job(job);
            let score = &simulator.observer.score;
            if stop_early
                && !self
                    .budget
                    .is_reachable(score.stats.counts.lost, score.late_count)
            {
                return Ok(simulator.observer.score);
            }
        }
        simulator.drain_jobs()?;
        let mut score = simulator.observer.score;
        score.usage.usage_cu_hours += target.capacity.usage().autoscale.cu_hours();
        Ok(score)
    }

    /// Returns the CU at which no job that fits in `ceiling` waits or is refused.
    pub fn compute_peak_cu(
        &self,
        filter: JobFilter,
        ceiling: u32,
        get_cores: fn(&Job) -> u32,
    ) -> u64 {
        let mut running: BinaryHeap<Reverse<(Micros, u32)>> = BinaryHeap::new();
        let (mut used_cores, mut peak_cores) = (0, 0);
        for job in filter
            .iter_jobs(self.history)
            .filter(|job| job.min_cores <= ceiling)
        {
            while let Some(&Reverse((end, cores))) = running.peek()
                && end <= job.submit
            {
                running.pop();
                used_cores -= u64::from(cores);
            }
            running.push(Reverse((job.submit + job.duration, get_cores(job))));
            used_cores += u64::from(get_cores(job));
            peak_cores = peak_cores.max(used_cores);
        }
        peak_cores.div_ceil(VCORES_PER_CU.into())
    }
}

pub fn create_capacity(
    history: &History,
    options: &PlanOptions,
    limits: Limits,
    variant: Variant,
) -> Result<VirtualCapacity, ReplayError> {
    let rules = options.rules.clone().filter(|_| variant == Variant::Rules);
    let builder: CapacityBuilder = match rules {
        Some(rules) => rules.limits(limits),
        None if variant == Variant::Overage => {
            Capacity::builder(limits).overage(Overage::default())
        }
        None => Capacity::builder(limits),
    };
    let mut target = VirtualCapacity::new(builder)?;
    if variant == Variant::Rules {
        target.bind_workspaces(history.workspaces())?;
    }
    Ok(target)
}

/// Replays the first period on one capacity of an option, from an idle state.
///
/// # Errors
///
/// Returns an error if the settings are invalid, or the replay exceeds 500 years.
pub fn record_timeline(
    history: &History,
    options: &PlanOptions,
    (limits, filter): (Limits, JobFilter),
    variant: Variant,
) -> Result<Timeline, ReplayError> {
    let target = create_capacity(history, options, limits, variant)?;
    let mut simulator = Simulator::new(&target, history, Timeline::new(history));
    filter
        .iter_jobs(history)
        .for_each(|job| simulator.submit_job(job));
    simulator.drain_jobs()?;
    Ok(simulator.observer)
}
