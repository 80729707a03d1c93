//! The result of replaying one period on the capacities of an option.

use vcore::fabric::{Billing, Capacity, Cause, VCORES_PER_CU};

use super::goal::{Budget, meets_wait_limit};
use crate::history::Job;
use crate::replay::{BilledUsage, JobOutcome, JobStats, Observer, ThrottledHours};
use crate::time::Micros;

#[derive(Clone, Debug, Default)]
pub struct Score {
    /// Has the waits of only the jobs that can be queued.
    pub stats: JobStats,
    pub late_count: u64,
    pub usage: BilledUsage,
    pub throttled_hours: ThrottledHours,
    /// When the first job is refused for debt, if the history repeats from an idle capacity.
    pub first_debt_refusal: Option<Micros>,
    /// Whether the debt grows in every period, although no job has been refused for it.
    pub has_unbounded_debt: bool,
}

impl Score {
    pub fn meets_wait_limit(&self) -> bool {
        meets_wait_limit(self.late_count, self.stats.count_waits())
    }

    pub fn meets_goal(&self, budget: Budget) -> bool {
        self.stats.counts.lost <= budget.max_lost
            && self.meets_wait_limit()
            && !self.has_unbounded_debt
    }

    pub fn count_jobs(&self) -> u64 {
        self.stats.counts.completed + self.stats.counts.lost
    }

    pub fn has_debt_refusals(&self) -> bool {
        let mut causes = Cause::ALL.iter().filter(|&&cause| is_debt_cause(cause));
        causes.any(|&cause| self.stats.counts.get_lost_count(cause) > 0)
    }
}

pub fn is_debt_cause(cause: Cause) -> bool {
    matches!(cause, Cause::Overdrawn | Cause::SurgeProtection)
}

pub struct ScoreObserver {
    pub score: Score,
    pub max_wait: Micros,
    pub billing: Billing,
    /// If set, tracks the highest 24-hour load at a submission, where 1.0 is the limit.
    pub peak_load: Option<f64>,
}

impl Observer for ScoreObserver {
    fn on_submit(&mut self, capacity: &Capacity) {
        if let Some(peak_load) = &mut self.peak_load {
            *peak_load = peak_load.max(capacity.get_throttling().load_24_hours);
        }
    }

    fn on_outcome(&mut self, now: Micros, job: &Job, outcome: JobOutcome) {
        let score = &mut self.score;
        score.stats.counts.record_outcome(job, outcome);
        match outcome {
            JobOutcome::Completed { wait, .. } => {
                if job.trigger.queues(self.billing) {
                    score.stats.record_wait(wait);
                    score.late_count += u64::from(wait > self.max_wait);
                }
                if self.billing == Billing::Autoscale {
                    score.usage.extra_cu_hours +=
                        job.compute_extra_vcore_hours() / f64::from(VCORES_PER_CU);
                }
            }
            JobOutcome::Rejected(cause) if is_debt_cause(cause) => {
                score.first_debt_refusal.get_or_insert(now);
            }
            JobOutcome::Rejected(_) => {}
        }
    }
}
