//! The service level that an option must reach.

use std::str::FromStr;

use crate::history::History;
use crate::time::Micros;

/// The 95th percentile allows one late job in this many.
const JOBS_PER_LATE_JOB: u64 = 20;

/// The limits on waiting and on lost jobs.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// The maximum 95th percentile of the waits of the jobs that can be queued.
    pub max_wait_p95: Micros,
    /// The maximum number of jobs that never run.
    pub max_lost: MaxLost,
}

impl Default for Goal {
    fn default() -> Self {
        Self {
            max_wait_p95: Micros::from_secs(600),
            max_lost: MaxLost::Jobs(0),
        }
    }
}

/// A limit on lost jobs. Parses from `5`, `0.5%` or `0.005`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxLost {
    /// A number of jobs.
    Jobs(u64),
    /// A percentage of all jobs.
    Percent(f64),
}

/// The text is not a count or a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a count such as 5, or a fraction such as 0.5% or 0.005")]
pub struct ParseMaxLostError;

impl FromStr for MaxLost {
    type Err = ParseMaxLostError;

    fn from_str(text: &str) -> Result<Self, ParseMaxLostError> {
        if let Ok(job_count) = text.parse() {
            return Ok(Self::Jobs(job_count));
        }
        // 1.0 is ambiguous: one job, or all of them.
        let fraction = text.parse().ok().filter(|fraction: &f64| *fraction < 1.0);
        let percent = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok(),
            None => fraction.map(|fraction| fraction * 100.0),
        };
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(Self::Percent).ok_or(ParseMaxLostError)
    }
}

/// A goal in numbers of jobs, for one history.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A job that waits longer is late.
    pub max_wait: Micros,
    pub max_lost: u64,
    /// The number of jobs that any billing model can queue.
    queueable_count: u64,
}

impl Budget {
    pub fn new(goal: Goal, history: &History) -> Self {
        let jobs = history.jobs();
        Self {
            max_wait: goal.max_wait_p95,
            max_lost: match goal.max_lost {
                MaxLost::Jobs(job_count) => job_count,
                // Without the epsilon, 29% of 100 rounds down to 28.
                MaxLost::Percent(percent) => (percent * jobs.len() as f64 / 100.0 + 1e-6) as u64,
            },
            queueable_count: jobs.iter().filter(|job| !job.is_interactive()).count() as u64,
        }
    }

    /// Returns `false` if a replay with these partial counts can no longer meet the goal.
    pub fn is_reachable(self, lost_count: u64, late_count: u64) -> bool {
        lost_count <= self.max_lost && meets_wait_limit(late_count, self.queueable_count)
    }
}

/// Compares the exact 95th percentile of `wait_count` waits with the limit.
pub fn meets_wait_limit(late_count: u64, wait_count: u64) -> bool {
    late_count <= wait_count / JOBS_PER_LATE_JOB
}
