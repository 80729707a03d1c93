//! Outcome counts and wait times of a set of jobs.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;
use vcore::fabric::Cause;

use super::observer::JobOutcome;
use crate::history::Job;
use crate::time::Micros;

const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct OutcomeCounts {
    pub completed: u64,
    slowed: u64,
    pub lost: u64,
    lost_by_cause: [u64; Cause::ALL.len()],
}

impl OutcomeCounts {
    pub fn record_outcome(&mut self, job: &Job, outcome: JobOutcome) {
        match outcome {
            JobOutcome::Completed { run_time, .. } => {
                self.completed += 1;
                self.slowed += u64::from(run_time > job.duration);
            }
            JobOutcome::Rejected(cause) => {
                self.lost += 1;
                self.lost_by_cause[cause as usize] += 1;
            }
        }
    }

    pub fn get_lost_count(&self, cause: Cause) -> u64 {
        self.lost_by_cause[cause as usize]
    }

    pub fn to_outcomes(self) -> Outcomes {
        let too_large = self.get_lost_count(Cause::TooLarge);
        let expired = self.get_lost_count(Cause::Expired);
        let causes = Cause::ALL
            .iter()
            .map(|&cause| (cause.name(), self.get_lost_count(cause)));
        Outcomes {
            jobs: self.completed + self.lost,
            completed: self.completed,
            rejected: self.lost - too_large - expired,
            too_large,
            expired,
            lost: self.lost,
            lost_by_cause: causes.filter(|&(_, count)| count > 0).collect(),
            slowed: self.slowed,
        }
    }
}

#[derive(Clone, Debug)]
pub struct JobStats {
    pub counts: OutcomeCounts,
    total_wait: u128,
    max_wait: Micros,
    waits: Histogram<u64>,
}

impl Default for JobStats {
    fn default() -> Self {
        Self {
            counts: OutcomeCounts::default(),
            total_wait: 0,
            max_wait: Micros(0),
            waits: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"),
        }
    }
}

impl JobStats {
    pub fn record_wait(&mut self, wait: Micros) {
        self.total_wait += u128::from(wait.0);
        self.max_wait = self.max_wait.max(wait);
        self.waits.record(wait.0).expect("the histogram resizes");
    }

    pub fn count_waits(&self) -> u64 {
        self.waits.len()
    }

    pub fn merge_stats(&mut self, other: &Self) {
        let (counts, other_counts) = (&mut self.counts, other.counts);
        counts.completed += other_counts.completed;
        counts.slowed += other_counts.slowed;
        counts.lost += other_counts.lost;
        for (count, other_count) in counts
            .lost_by_cause
            .iter_mut()
            .zip(other_counts.lost_by_cause)
        {
            *count += other_count;
        }
        self.total_wait += other.total_wait;
        self.max_wait = self.max_wait.max(other.max_wait);
        self.waits.add(&other.waits).expect("the histogram resizes");
    }

    pub fn to_service_level(&self) -> ServiceLevel {
        let get_percentile = |quantile| {
            let wait = Micros(self.waits.value_at_quantile(quantile));
            wait.min(self.max_wait).as_secs_f64()
        };
        ServiceLevel {
            outcomes: self.counts.to_outcomes(),
            wait_mean_s: self.total_wait as f64 / self.count_waits().max(1) as f64 / 1e6,
            wait_p50_s: get_percentile(0.5),
            wait_p90_s: get_percentile(0.9),
            wait_p95_s: get_percentile(0.95),
            wait_p99_s: get_percentile(0.99),
            wait_max_s: self.max_wait.as_secs_f64(),
        }
    }
}

/// The number of jobs with each outcome.
#[derive(Clone, Debug, Serialize)]
pub struct Outcomes {
    /// `completed + lost`.
    pub jobs: u64,
    /// Jobs that ran.
    pub completed: u64,
    /// Lost jobs that are neither `too_large` nor `expired`.
    pub rejected: u64,
    /// Jobs that can never fit.
    pub too_large: u64,
    /// Jobs that reached their deadline in the queue.
    pub expired: u64,
    /// `rejected + too_large + expired`.
    pub lost: u64,
    /// The lost jobs by the name of each cause that occurred.
    pub lost_by_cause: BTreeMap<&'static str, u64>,
    /// Completed jobs that ran longer because they had fewer cores than they requested.
    pub slowed: u64,
}

/// Outcomes and wait times in seconds. Percentiles are up to 0.1% high.
#[derive(Clone, Debug, Serialize)]
pub struct ServiceLevel {
    /// The counts.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// The exact mean.
    pub wait_mean_s: f64,
    /// The median.
    pub wait_p50_s: f64,
    /// The 90th percentile.
    pub wait_p90_s: f64,
    /// The 95th percentile.
    pub wait_p95_s: f64,
    /// The 99th percentile.
    pub wait_p99_s: f64,
    /// The exact maximum.
    pub wait_max_s: f64,
}
