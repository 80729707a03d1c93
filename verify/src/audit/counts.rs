//! Counters of job outcomes.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::Rejection;

/// The outcomes of one worker's jobs, or the sum over all workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobCounts {
    /// Jobs submitted.
    pub submitted: u64,
    /// Jobs that entered the queue, whatever their outcome.
    pub queued: u64,
    /// Jobs that started without waiting.
    pub admitted_immediately: u64,
    /// Jobs that started after waiting.
    pub admitted_from_queue: u64,
    /// Jobs that never started, by cause. A dropped ticket counts as cancelled.
    pub rejections: BTreeMap<Rejection, u64>,
    /// Successful requests of a running job for more cores.
    pub grown: u64,
    /// Rejected requests of a running job for more cores.
    pub growth_denied: u64,
    /// Partial releases by a running job.
    pub shrunk: u64,
    /// Changes of the limits under load.
    pub resizes: u64,
}

impl JobCounts {
    /// Returns the number of jobs that started.
    pub fn count_admitted(&self) -> u64 {
        self.admitted_immediately + self.admitted_from_queue
    }

    /// Returns the number of jobs that ended with `rejection`.
    pub fn count_rejections(&self, rejection: Rejection) -> u64 {
        self.rejections.get(&rejection).copied().unwrap_or(0)
    }

    #[inline]
    pub(super) fn add_rejections(&mut self, rejection: Rejection, job_count: u64) {
        *self.rejections.entry(rejection).or_default() += job_count;
    }
}

impl AddAssign<&Self> for JobCounts {
    fn add_assign(&mut self, other: &Self) {
        self.submitted += other.submitted;
        self.queued += other.queued;
        self.admitted_immediately += other.admitted_immediately;
        self.admitted_from_queue += other.admitted_from_queue;
        self.grown += other.grown;
        self.growth_denied += other.growth_denied;
        self.shrunk += other.shrunk;
        self.resizes += other.resizes;
        for (&rejection, &job_count) in &other.rejections {
            self.add_rejections(rejection, job_count);
        }
    }
}
