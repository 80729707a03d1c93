//! Finds the smallest autoscale limit that serves.
//!
//! Serving is not monotonic in the limit: more cores can admit a large job that then delays many
//! small ones. Bisection therefore finds only some limit that serves. The lower limits are then
//! replayed too, down to the one at which too many jobs can never fit.

use std::cmp::Reverse;

use rayon::prelude::*;
use vcore::fabric::{Limits, VCORES_PER_CU};

use super::evaluator::Evaluator;
use super::options::MAX_AUTOSCALE_CU;
use super::score::Score;
use super::setup::JobFilter;
use crate::memory::try_push;
use crate::replay::ReplayError;

/// The scan of the lower limits stops after replaying about this many jobs.
const MAX_SCAN_JOBS: u64 = 30_000_000;
/// The cost of setting up one replay, in jobs.
const SETUP_COST_JOBS: u64 = 2_000;
/// The maximum number of limits per parallel batch. The result does not depend on the threads.
const MAX_BATCH_SIZE: u64 = 64;
const HEADROOM_PERCENT: u32 = 25;

#[derive(Clone, Copy, Debug)]
pub struct SearchResult {
    /// The smallest limit that serves, or the highest limit if none does.
    pub max_cu: u32,
    /// A limit with headroom that also serves.
    pub recommended_max_cu: Option<u32>,
    /// The lowest limit replayed, if the scan stopped at `MAX_SCAN_JOBS`.
    pub checked_down_to_cu: Option<u32>,
}

pub struct LimitSearch<'a> {
    evaluator: &'a Evaluator<'a>,
    filter: JobFilter,
    quota_cu: u32,
    /// Below this limit, more jobs are too large than may be lost.
    min_cu: u32,
    /// At this limit every job starts at once, unless it is the quota.
    peak_cu: u32,
}

impl<'a> LimitSearch<'a> {
    pub fn new(evaluator: &'a Evaluator<'a>, filter: JobFilter) -> Result<Self, ReplayError> {
        let quota_cu = evaluator
            .options
            .quota_cu
            .unwrap_or(MAX_AUTOSCALE_CU)
            .clamp(1, MAX_AUTOSCALE_CU);
        let min_cu = find_required_cores(evaluator, filter)?
            .div_ceil(VCORES_PER_CU)
            .clamp(1, quota_cu);
        let peak_cu = evaluator.compute_peak_cu(filter, quota_cu * VCORES_PER_CU, |job| job.cores);
        Ok(Self {
            evaluator,
            filter,
            quota_cu,
            min_cu,
            peak_cu: peak_cu.clamp(min_cu.into(), quota_cu.into()) as u32,
        })
    }

    /// Searches for the limit at which the filtered jobs and those of `base_score` meet the goal,
    /// and returns their combined score at that limit.
    pub fn find_smallest_limit(
        &self,
        base_score: &Score,
    ) -> Result<(SearchResult, Score), ReplayError> {
        let budget = self.evaluator.budget;
        let mut result = SearchResult {
            max_cu: self.peak_cu,
            recommended_max_cu: None,
            checked_down_to_cu: None,
        };
        if base_score.meets_goal(budget) {
            let upper_cu = self.bisect_limits(base_score)?;
            (result.max_cu, result.checked_down_to_cu) =
                self.scan_lower_limits(upper_cu, base_score)?;
        }
        let limits = Limits::autoscale(result.max_cu);
        let score = self
            .evaluator
            .evaluate_once(limits, self.filter, base_score)?;
        if score.meets_goal(budget) {
            result.recommended_max_cu = Some(self.add_headroom(result.max_cu, base_score)?);
        }
        Ok((result, score))
    }

    fn bisect_limits(&self, base_score: &Score) -> Result<u32, ReplayError> {
        let (mut low, mut high) = (self.min_cu, self.peak_cu);
        while low < high {
            let middle = low.midpoint(high);
            if self.probe_limit(middle, base_score)?.serves {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(high)
    }

    fn scan_lower_limits(
        &self,
        upper_cu: u32,
        base_score: &Score,
    ) -> Result<(u32, Option<u32>), ReplayError> {
        let job_count = self.evaluator.history.jobs().len() as u64;
        let (mut best_cu, mut lowest_cu) = (upper_cu, upper_cu);
        let mut remaining_jobs = MAX_SCAN_JOBS;
        while lowest_cu > self.min_cu && remaining_jobs > 0 {
            let batch_size = (remaining_jobs / job_count).clamp(2, MAX_BATCH_SIZE) as u32;
            let batch = lowest_cu.saturating_sub(batch_size).max(self.min_cu)..lowest_cu;
            lowest_cu = batch.start;
            let probes = batch
                .into_par_iter()
                .map(|max_cu| self.probe_limit(max_cu, base_score));
            for (probe, max_cu) in probes
                .collect::<Result<Vec<_>, _>>()?
                .iter()
                .zip(lowest_cu..)
            {
                remaining_jobs = remaining_jobs.saturating_sub(probe.cost_jobs);
                if probe.serves {
                    best_cu = best_cu.min(max_cu);
                }
            }
        }
        Ok((best_cu, (lowest_cu > self.min_cu).then_some(lowest_cu)))
    }

    /// Adds headroom to `max_cu`, or to the peak if that fails, within the quota. If jobs can
    /// scale, it starts from the peak at their maximum size, because a lower limit slows them.
    fn add_headroom(&self, max_cu: u32, base_score: &Score) -> Result<u32, ReplayError> {
        let mut jobs = self.filter.iter_jobs(self.evaluator.history);
        let scaled_peak_cu = jobs.any(|job| job.min_cores < job.max_cores).then(|| {
            let ceiling = self.quota_cu * VCORES_PER_CU;
            let cu = self
                .evaluator
                .compute_peak_cu(self.filter, ceiling, |job| job.max_cores);
            cu.clamp(max_cu.into(), self.quota_cu.into()) as u32
        });
        for cu in scaled_peak_cu.into_iter().chain([max_cu, self.peak_cu]) {
            let padded_cu = (cu * (100 + HEADROOM_PERCENT))
                .div_ceil(100)
                .min(self.quota_cu);
            if self.probe_limit(padded_cu, base_score)?.serves {
                return Ok(padded_cu);
            }
        }
        Ok(max_cu)
    }

    fn probe_limit(&self, max_cu: u32, base_score: &Score) -> Result<Probe, ReplayError> {
        let score =
            self.evaluator
                .probe_limits(Limits::autoscale(max_cu), self.filter, base_score)?;
        Ok(Probe {
            serves: score.meets_goal(self.evaluator.budget),
            cost_jobs: SETUP_COST_JOBS + score.count_jobs() - base_score.count_jobs(),
        })
    }
}

struct Probe {
    serves: bool,
    cost_jobs: u64,
}

/// Returns the largest `min_cores` after removing as many jobs as may be lost.
fn find_required_cores(evaluator: &Evaluator, filter: JobFilter) -> Result<u32, ReplayError> {
    let mut sizes = Vec::new();
    for job in filter.iter_jobs(evaluator.history) {
        try_push(&mut sizes, job.min_cores)?;
    }
    Ok(match usize::try_from(evaluator.budget.max_lost) {
        Ok(index) if index < sizes.len() => {
            *sizes
                .select_nth_unstable_by_key(index, |&cores| Reverse(cores))
                .1
        }
        _ => 0,
    })
}
