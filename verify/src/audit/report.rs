//! The results of a run.

use std::time::Duration;
use std::{fmt, io};

use super::counts::JobCounts;
use super::latency::LatencySample;

/// A property that the auditor checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Check {
    /// No grant takes the cores in use above the ceiling.
    Ceiling,
    /// No job is queued beyond the queue limit.
    QueueLimit,
    /// Jobs start in the order of their priorities and the queue policy.
    Order,
    /// Each job has one outcome, which agrees with the result of its cancellation.
    OneOutcome,
    /// Jobs expire neither early nor late.
    Expiry,
    /// The next job never waits while it fits, and a completed ticket's waker is woken.
    WakeUp,
    /// At a checkpoint the limiter's counters equal the auditor's, and at the end all cores are free.
    StateAtRest,
    /// A full queue evicts when it must, and evicts the right job.
    Eviction,
    /// Backlogged tenants receive cores in proportion to their weights.
    FairShare,
}

impl Check {
    /// Returns the name in snake case.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Ceiling => "ceiling",
            Self::QueueLimit => "queue_limit",
            Self::Order => "order",
            Self::OneOutcome => "one_outcome",
            Self::Expiry => "expiry",
            Self::WakeUp => "wake_up",
            Self::StateAtRest => "state_at_rest",
            Self::Eviction => "eviction",
            Self::FairShare => "fair_share",
        }
    }
}

/// The violations of one check.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The check that failed.
    pub check: Check,
    /// How many times it failed.
    pub count: u64,
    /// A description of the first failure.
    pub first: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.check.get_name(), self.first)
    }
}

/// The conclusion of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Jobs ran, and no check failed.
    Passed,
    /// A check failed.
    Failed,
    /// No job was admitted, so the checks could not fail.
    Inconclusive,
    /// [`check_outcomes`](super::AuditOptions::check_outcomes) was off.
    Skipped,
}

/// The load at one instant of a run.
#[derive(Clone, Copy, Debug)]
pub struct LoadSample {
    /// The time since the start.
    pub time: Duration,
    /// The cores in use.
    pub cores: u32,
    /// The queued jobs, if the limiter reports them.
    pub queued: Option<u32>,
}

/// What an observer receives after each round.
#[derive(Debug)]
#[non_exhaustive]
pub struct RoundReport<'a> {
    /// The completed fraction of the run, from 0 to 1.
    pub progress: f64,
    /// The round's latency samples.
    pub latencies: &'a [LatencySample],
}

/// The results of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditReport {
    /// The conclusion.
    pub verdict: Verdict,
    /// One entry for each check that failed.
    pub violations: Vec<Violation>,
    /// The outcomes of the jobs.
    pub counts: JobCounts,
    /// The wall time, including the checkpoints and excluding the observer.
    pub elapsed: Duration,
    /// The number of checkpoints.
    pub checkpoint_count: u64,
    /// The most cores that the auditor knows were in use at once.
    pub peak_cores: u64,
    /// The most jobs that the auditor knows were queued at once.
    pub peak_queue: u64,
    /// About 400 samples of the load: the limiter's snapshot if it has one, and otherwise the
    /// auditor's count. It is empty if there is neither.
    pub timeline: Vec<LoadSample>,
}

/// Why an audit did not pass.
///
/// `Debug` prints the same text as `Display`, so `unwrap` and `?` in a test show the violation.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// The limiter violated its contract.
    #[error("audit failed with seed {seed}: {}", report.violations[0])]
    Failed {
        /// The run's seed.
        seed: u64,
        /// The results, with at least one violation.
        report: Box<AuditReport>,
    },
    /// No job was admitted.
    #[error("audit inconclusive: no job was admitted")]
    Inconclusive,
    /// An option is out of range.
    #[error("invalid audit options: {0}")]
    InvalidOptions(&'static str),
    /// The operating system could not start a thread.
    #[error("cannot start a worker thread")]
    Spawn(#[from] io::Error),
}

impl fmt::Debug for AuditError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spawn(source) => write!(formatter, "{self}: {source}"),
            _ => write!(formatter, "{self}"),
        }
    }
}
