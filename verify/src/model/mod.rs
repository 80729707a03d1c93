//! The contract as a sequential program. It shares no code with any limiter.

mod queue;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::config::{Config, JobOptions};
use crate::limiter::Rejection;
use queue::Queue;
pub(crate) use queue::Waiter;

/// Identifies a job. The caller chooses it.
pub type JobId = usize;

/// The state of a job, or the result of a request for cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The job received its cores.
    Granted,
    /// The job is in the queue.
    Queued,
    /// The job was rejected, at submission or in the queue.
    Rejected(Rejection),
}

impl Outcome {
    /// Converts the result of a call that acquires cores.
    pub fn from_result<T>(result: &Result<T, Rejection>) -> Self {
        match result {
            Ok(_) => Self::Granted,
            Err(rejection) => Self::Rejected(*rejection),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejection) => write!(f, "{rejection:?}"),
            outcome => write!(f, "{outcome:?}"),
        }
    }
}

/// A limiter on which every call is atomic. Each method is named for the
/// [`Limiter`](crate::Limiter) method that it specifies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Model {
    pub(crate) config: Config,
    pub(crate) share: u32,
    pub(crate) now: Duration,
    pub(crate) is_closed: bool,
    pub(crate) in_use: u32,
    pub(crate) queue: Queue,
    /// The outcome of each job that has left the queue.
    pub(crate) outcomes: BTreeMap<JobId, Outcome>,
}

impl Model {
    /// Creates an idle model at time zero.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            share: u32::MAX,
            now: Duration::ZERO,
            is_closed: false,
            in_use: 0,
            queue: Queue::new(config.queue_policy),
            outcomes: BTreeMap::new(),
        }
    }

    /// Returns the current settings.
    pub fn get_config(&self) -> &Config {
        &self.config
    }

    /// Returns the part of the ceiling that may be used.
    pub fn get_usable_cores(&self) -> u32 {
        self.config.ceiling.min(self.share)
    }

    /// Returns the cores in use.
    pub fn get_used_cores(&self) -> u32 {
        self.in_use
    }

    /// Returns the usable cores that are not in use.
    pub fn get_free_cores(&self) -> u32 {
        self.get_usable_cores().saturating_sub(self.in_use)
    }

    /// Returns the number of queued jobs.
    pub fn get_queue_length(&self) -> u32 {
        self.queue.get_waiters().len() as u32
    }

    /// Returns the earliest deadline of a queued job.
    pub fn get_next_deadline(&self) -> Option<Duration> {
        self.queue
            .get_waiters()
            .iter()
            .map(Waiter::get_latest_deadline)
            .min()
    }

    /// Returns whether [`close`](Self::close) was called.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Returns the state of a job that was queued.
    pub fn get_outcome(&self, job: JobId) -> Outcome {
        self.outcomes.get(&job).copied().unwrap_or(Outcome::Queued)
    }

    /// Acquires `cores` for a job that already holds `held_cores`, which is 0 for a new job.
    pub fn try_acquire(&mut self, cores: u32, held_cores: u32) -> Outcome {
        let result = self.check_request(cores, held_cores, self.config.overtaking);
        if result.is_ok() {
            self.in_use += cores;
        }
        Outcome::from_result(&result)
    }

    /// Acquires `cores`, or queues `job`.
    pub fn submit(&mut self, job: JobId, cores: u32, options: JobOptions) -> Outcome {
        match self.check_request(cores, 0, false) {
            Ok(()) => {
                self.in_use += cores;
                Outcome::Granted
            }
            Err(Rejection::NoFreeCores) => {
                if self.is_queue_full(0) {
                    let Some(victim) = self.find_victim(options) else {
                        return Outcome::Rejected(Rejection::QueueFull);
                    };
                    self.reject_job(victim, Rejection::Evicted);
                }
                self.queue
                    .push_waiter(self.create_waiter(job, cores, options));
                self.dispatch();
                self.get_outcome(job)
            }
            Err(rejection) => Outcome::Rejected(rejection),
        }
    }

    /// Releases `cores`.
    ///
    /// # Panics
    /// If fewer than `cores` are in use.
    pub fn release(&mut self, cores: u32) {
        self.in_use = self.in_use.strict_sub(cores);
        self.dispatch();
    }

    /// Cancels `job`. Returns `false` if it was not queued.
    pub fn cancel(&mut self, job: JobId) -> bool {
        let was_queued = self.reject_job(job, Rejection::Cancelled);
        self.dispatch();
        was_queued
    }

    /// Drops the ticket of `job`, which requested `cores`, before its outcome was read.
    pub fn drop_ticket(&mut self, job: JobId, cores: u32) {
        if !self.cancel(job) && self.get_outcome(job) == Outcome::Granted {
            self.release(cores);
        }
    }

    /// Changes the ceiling, and rejects the queued jobs above it.
    pub fn set_ceiling(&mut self, ceiling: u32) {
        self.config.ceiling = ceiling;
        self.dispatch();
    }

    /// Changes the share.
    pub fn set_share(&mut self, share: u32) {
        self.share = share;
        self.dispatch();
    }

    /// Changes the queue limit.
    pub fn set_queue_limit(&mut self, queue_limit: u32) {
        self.config.queue_limit = queue_limit;
    }

    /// Rejects every queued and later job.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.dispatch();
    }

    /// Advances the clock.
    pub fn advance_clock(&mut self, duration: Duration) {
        self.now += duration;
        self.dispatch();
    }

    /// Returns the result of a request that does not wait, without changing the state.
    pub(crate) fn check_request(
        &self,
        cores: u32,
        held_cores: u32,
        may_overtake: bool,
    ) -> Result<(), Rejection> {
        if self.is_closed {
            Err(Rejection::Closed)
        } else if cores == 0 {
            Err(Rejection::ZeroCores)
        } else if held_cores.saturating_add(cores) > self.config.ceiling {
            Err(Rejection::TooLarge)
        } else if cores > self.get_free_cores() || !(may_overtake || self.get_queue_length() == 0) {
            Err(Rejection::NoFreeCores)
        } else {
            Ok(())
        }
    }

    pub(crate) fn is_queue_full(&self, extra_jobs: u32) -> bool {
        self.get_queue_length() + extra_jobs >= self.config.queue_limit
    }

    /// A queue that is longer than its limit, after a decrease, accepts no job by eviction.
    pub(crate) fn find_victim(&self, options: JobOptions) -> Option<JobId> {
        let victim = self.queue.find_victim(options);
        victim.filter(|_| self.get_queue_length() <= self.config.queue_limit)
    }

    pub(crate) fn create_waiter(&self, job: JobId, cores: u32, options: JobOptions) -> Waiter {
        Waiter {
            job,
            cores,
            options,
            earliest_submission: self.now,
            latest_submission: self.now,
            expiry: self
                .config
                .expiry
                .min(options.expiry.unwrap_or(Duration::MAX)),
        }
    }

    /// Returns why `waiter` may no longer stay in the queue.
    pub(crate) fn find_rejection(&self, waiter: &Waiter) -> Option<Rejection> {
        if self.is_closed {
            Some(Rejection::Closed)
        } else if waiter.cores > self.config.ceiling {
            Some(Rejection::TooLarge)
        } else {
            (waiter.get_latest_deadline() <= self.now).then_some(Rejection::Expired)
        }
    }

    pub(crate) fn is_grantable(&self, waiter: &Waiter) -> bool {
        waiter.cores <= self.get_free_cores() && self.find_rejection(waiter).is_none()
    }

    pub(crate) fn grant_waiter(&mut self, waiter: &Waiter) {
        self.queue.remove_granted(waiter);
        self.in_use += waiter.cores;
        self.outcomes.insert(waiter.job, Outcome::Granted);
    }

    /// Removes `job` from the queue. Returns `false` if it was not queued.
    pub(crate) fn reject_job(&mut self, job: JobId, rejection: Rejection) -> bool {
        let was_queued = self.queue.remove_job(job).is_some();
        if was_queued {
            self.outcomes.insert(job, Outcome::Rejected(rejection));
        }
        was_queued
    }

    /// Returns whether no queued job is due to be rejected or granted.
    pub(crate) fn is_quiescent(&self) -> bool {
        self.find_due_rejection().is_none() && self.find_due_grant().is_none()
    }

    /// Returns the next job, unless a job that may be next does not fit.
    fn find_due_grant(&self) -> Option<Waiter> {
        let candidates = self.queue.list_next(self.now);
        let all_fit = candidates.iter().all(|waiter| self.is_grantable(waiter));
        candidates.first().copied().filter(|_| all_fit)
    }

    fn find_due_rejection(&self) -> Option<(JobId, Rejection)> {
        let mut waiters = self.queue.get_waiters().iter();
        waiters.find_map(|waiter| Some((waiter.job, self.find_rejection(waiter)?)))
    }

    fn dispatch(&mut self) {
        while let Some((job, rejection)) = self.find_due_rejection() {
            self.reject_job(job, rejection);
        }
        while let Some(waiter) = self.find_due_grant() {
            self.grant_waiter(&waiter);
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let jobs: Vec<JobId> = self
            .queue
            .get_waiters()
            .iter()
            .map(|waiter| waiter.job)
            .collect();
        let (in_use, usable_cores) = (self.in_use, self.get_usable_cores());
        write!(
            f,
            "{in_use} of {usable_cores} cores in use, queued jobs {jobs:?}"
        )?;
        if self.is_closed {
            write!(f, ", closed")?;
        }
        Ok(())
    }
}
