//! One worker's jobs. Every call to the limiter goes through a [`Client`], which records its result.

mod queue;

use std::collections::VecDeque;
use std::sync::Arc;

use super::class::MAX_CLASS_COUNT;
use super::queued_job::{JobRecord, QueuedJob, read_nanos};
use super::state::AuditState;
use crate::audit::counts::JobCounts;
use crate::audit::latency::{LatencySampler, TimedOperation};
use crate::{JobOptions, Limiter, Rejection, Submission};

/// The immediate result of a submission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Started,
    Queued,
    Rejected(Rejection),
}

impl Arrival {
    /// Returns `true` if the same job might be accepted after others have ended.
    pub fn is_capacity_error(self) -> bool {
        matches!(self, Self::Rejected(rejection) if rejection != Rejection::TooLarge)
    }
}

pub struct Client<L: Limiter> {
    /// Permits and their cores, oldest first.
    running: VecDeque<(L::Permit, u32)>,
    /// One queue for each class, oldest first.
    pub(super) queues: Vec<VecDeque<QueuedJob<L>>>,
    pub limiter: Arc<L>,
    pub counts: JobCounts,
    pub sampler: LatencySampler,
    state: Arc<AuditState>,
    /// The cores of all running and queued jobs.
    demand: u64,
    /// Cores in use that are not yet in the shared count.
    unpublished_cores: u64,
    /// Near the ceiling each grant is published immediately, and otherwise once for each burst.
    is_near_ceiling: bool,
    /// Copies of the shared sequence number, the watermarks and the clock. A stale copy makes a
    /// check less strict, never wrong.
    next_sequence_number: u64,
    watermarks: [u64; MAX_CLASS_COUNT],
    now: u64,
    /// While a checkpoint observes them, the jobs that left the queue and their rejections.
    pub(super) outcome_log: Option<Vec<(JobRecord, Option<Rejection>)>>,
}

impl<L: Limiter> Client<L> {
    pub fn new(limiter: Arc<L>, state: Arc<AuditState>, sampler: LatencySampler) -> Self {
        // The unused capacity keeps the workers' queues on separate cache lines.
        let mut queues = Vec::with_capacity(MAX_CLASS_COUNT + 4);
        queues.resize_with(state.classes.count_classes(), VecDeque::new);
        Self {
            running: VecDeque::new(),
            queues,
            limiter,
            counts: JobCounts::default(),
            sampler,
            state,
            demand: 0,
            unpublished_cores: 0,
            is_near_ceiling: false,
            next_sequence_number: 0,
            watermarks: [0; MAX_CLASS_COUNT],
            now: 0,
            outcome_log: None,
        }
    }

    pub fn count_running(&self) -> usize {
        self.running.len()
    }

    /// Refreshes the copies of shared state before a burst of submissions.
    #[inline]
    pub fn start_burst(&mut self) {
        if self.state.is_enabled {
            self.next_sequence_number = self.state.get_next_sequence_number();
            self.now = read_nanos(&*self.limiter);
        }
    }

    /// Submits a job that does not wait.
    #[inline]
    pub fn try_acquire(&mut self, cores: u32) -> Arrival {
        self.counts.submitted += 1;
        let start = self.sampler.start_arrival_sample();
        match self.limiter.try_acquire(cores) {
            Ok(permit) => {
                self.sampler.finish_sample(TimedOperation::Admit, start);
                self.record_queue_bypass();
                self.add_started_job(permit, cores)
            }
            Err(rejection) => {
                self.sampler.finish_sample(TimedOperation::Refuse, start);
                self.add_rejected_job(rejection)
            }
        }
    }

    /// Submits a job that may wait.
    #[inline]
    pub fn submit_job(&mut self, cores: u32, options: JobOptions) -> Arrival {
        self.counts.submitted += 1;
        let start = self.sampler.start_arrival_sample();
        match self.limiter.submit(cores, options, None) {
            Submission::Running(permit) => {
                self.sampler.finish_sample(TimedOperation::Admit, start);
                self.raise_watermarks(
                    self.state.classes.classify_job(&options),
                    self.next_sequence_number,
                );
                self.add_started_job(permit, cores)
            }
            Submission::Queued(ticket) => {
                self.sampler.finish_sample(TimedOperation::Queue, start);
                self.add_queued_job(ticket, cores, &options);
                Arrival::Queued
            }
            Submission::Rejected(rejection) => {
                self.sampler.finish_sample(TimedOperation::Refuse, start);
                self.add_rejected_job(rejection)
            }
        }
    }

    /// Requests `extra_cores` for the running job at `index`.
    pub fn grow_job(&mut self, index: usize, extra_cores: u32) {
        let (permit, cores) = &mut self.running[index];
        if self.limiter.try_grow(permit, extra_cores).is_ok() {
            *cores += extra_cores;
            self.counts.grown += 1;
            self.demand += u64::from(extra_cores);
            self.record_queue_bypass();
            self.record_grant(extra_cores);
        } else {
            self.counts.growth_denied += 1;
        }
    }

    /// Releases half the cores of the running job at `index`.
    pub fn shrink_job(&mut self, index: usize) {
        let released_cores = self.running[index].1 / 2;
        if released_cores > 0 {
            self.publish_cores(released_cores.into());
            let (permit, cores) = &mut self.running[index];
            self.limiter.shrink(permit, released_cores);
            *cores -= released_cores;
            self.counts.shrunk += 1;
        }
    }

    /// Ends the running job at `index`.
    #[inline]
    pub fn release_job(&mut self, index: usize) {
        if let Some((permit, cores)) = self.running.swap_remove_back(index) {
            self.publish_cores(cores.into());
            drop_timed(permit, TimedOperation::Release, &mut self.sampler);
        }
    }

    /// Ends the oldest running jobs: at least `min_job_count`, and until the running and queued jobs
    /// have at most `max_demand` cores.
    pub fn release_oldest_jobs(&mut self, min_job_count: usize, max_demand: u64) {
        let (mut job_count, mut released_cores) = (0, 0);
        for &(_, cores) in &self.running {
            if job_count >= min_job_count && self.demand - released_cores <= max_demand {
                break;
            }
            job_count += 1;
            released_cores += u64::from(cores);
        }
        if released_cores + self.unpublished_cores > 0 {
            self.publish_cores(released_cores);
        }
        for (permit, _) in self.running.drain(..job_count) {
            drop_timed(permit, TimedOperation::Release, &mut self.sampler);
        }
    }

    /// Publishes the unpublished cores, and subtracts `releasing` cores that are about to be released.
    #[inline]
    pub(super) fn publish_cores(&mut self, releasing: u64) {
        let total = self.state.publish_cores(self.unpublished_cores, releasing);
        self.is_near_ceiling = total > self.state.get_max_cores() / 4 * 3;
        self.unpublished_cores = 0;
        self.demand -= releasing;
    }

    #[inline]
    fn add_started_job(&mut self, permit: L::Permit, cores: u32) -> Arrival {
        self.counts.admitted_immediately += 1;
        self.demand += u64::from(cores);
        self.running.push_back((permit, cores));
        self.record_grant(cores);
        Arrival::Started
    }

    #[inline]
    fn add_rejected_job(&mut self, rejection: Rejection) -> Arrival {
        self.counts.add_rejections(rejection, 1);
        Arrival::Rejected(rejection)
    }

    #[inline]
    fn record_grant(&mut self, cores: u32) {
        self.unpublished_cores += u64::from(cores);
        if self.is_near_ceiling {
            self.publish_cores(0);
        }
    }

    /// Records a successful `try_acquire` or `try_grow`. Without overtaking, the queue was empty.
    #[inline]
    fn record_queue_bypass(&mut self) {
        if !self.state.config.overtaking {
            for watermark in &mut self.watermarks[..self.queues.len()] {
                *watermark = self.next_sequence_number.max(*watermark);
            }
        }
    }

    /// Records the start of a job of `class` that was submitted after `predecessor_count` others
    /// had queued.
    #[inline]
    fn raise_watermarks(&mut self, class: usize, predecessor_count: u64) {
        let classes = self.state.classes;
        let higher_priority_classes = 0..classes.get_classes(classes.get_level(class)).start;
        for class in higher_priority_classes.chain((!classes.is_lifo).then_some(class)) {
            self.watermarks[class] = self.watermarks[class].max(predecessor_count);
        }
    }
}

#[inline]
fn drop_timed<T>(value: T, operation: TimedOperation, sampler: &mut LatencySampler) {
    let start = sampler.start_sample();
    drop(value);
    sampler.finish_sample(operation, start);
}
