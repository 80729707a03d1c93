//! Scripts: the operations that each thread runs.

pub mod catalog;
mod random;

use std::fmt;
use std::time::Duration;

use crate::config::{Config, JobOptions};
use crate::history::format_config;
use crate::limiter::Capabilities;
use crate::model::JobId;

pub(crate) use random::Shape;

/// One operation of a script. It is skipped if its job is in the wrong state or in use by another
/// thread. Two threads must not create jobs with the same ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Calls `try_acquire` for a new job with this many cores.
    TryAcquire(JobId, u32),
    /// Calls `submit` for a new job, with no waker.
    Submit(JobId, u32),
    /// Calls `submit` for a new job, with no waker and with these options.
    SubmitWith(JobId, u32, JobOptions),
    /// Calls `submit` for a new job, with a waker.
    Await(JobId, u32),
    /// Drops the job's permit or ticket.
    Drop(JobId),
    /// Cancels the job as a third party.
    Cancel(JobId),
    /// Polls the job's ticket with a new waker.
    Poll(JobId),
    /// Polls the job's ticket, and keeps its waker.
    TryWait(JobId),
    /// Calls `try_grow`.
    Grow(JobId, u32),
    /// Calls `shrink`.
    Shrink(JobId, u32),
    /// Calls `set_ceiling`.
    SetCeiling(u32),
    /// Calls `set_share`.
    SetShare(u32),
    /// Calls `set_queue_limit`.
    SetQueueLimit(u32),
    /// Calls `close`.
    Close,
    /// Advances the clock by this many seconds.
    AdvanceClock(u64),
    /// Calls `read_snapshot`.
    Snapshot,
    /// Sends [`ThreadEvent::Restart`](crate::ThreadEvent::Restart).
    RestartThread,
}

impl Operation {
    /// Returns the job whose permit or ticket this operation needs exclusively.
    pub(crate) fn get_borrowed_job(self) -> Option<JobId> {
        match self {
            Self::Drop(job) | Self::Poll(job) | Self::TryWait(job) => Some(job),
            Self::Grow(job, _) | Self::Shrink(job, _) => Some(job),
            _ => None,
        }
    }

    /// Returns the job that this operation creates.
    pub(crate) fn get_created_job(self) -> Option<JobId> {
        match self {
            Self::TryAcquire(job, _) | Self::Submit(job, _) | Self::Await(job, _) => Some(job),
            Self::SubmitWith(job, ..) => Some(job),
            _ => None,
        }
    }

    /// Returns this operation as a limiter with `capabilities` can run it.
    pub(crate) fn restrict_to(mut self, capabilities: Capabilities) -> Option<Self> {
        if let Self::SubmitWith(job, cores, _) = self
            && !capabilities.contains(Capabilities::JOB_OPTIONS)
        {
            self = Self::Submit(job, cores);
        }
        if let Self::TryAcquire(_, cores)
        | Self::Submit(_, cores)
        | Self::SubmitWith(_, cores, _)
        | Self::Await(_, cores) = &mut self
            && !capabilities.contains(Capabilities::WEIGHTS)
        {
            *cores = 1;
        }
        let required = match self {
            Self::TryAcquire(..) | Self::Drop(_) | Self::RestartThread => Capabilities::empty(),
            Self::Submit(..) | Self::SubmitWith(..) | Self::Await(..) => Capabilities::QUEUE,
            Self::Poll(_) | Self::TryWait(_) => Capabilities::QUEUE,
            Self::Cancel(_) => Capabilities::CANCEL,
            Self::Grow(..) => Capabilities::GROW,
            Self::Shrink(..) => Capabilities::SHRINK,
            Self::SetCeiling(_) => Capabilities::SET_CEILING,
            Self::SetShare(_) => Capabilities::SET_SHARE,
            Self::SetQueueLimit(_) => Capabilities::SET_QUEUE_LIMIT,
            Self::Close => Capabilities::CLOSE,
            Self::AdvanceClock(_) => Capabilities::EXPIRY,
            Self::Snapshot => Capabilities::SNAPSHOT,
        };
        capabilities.contains(required).then_some(self)
    }
}

/// A limiter's settings, a sequential setup, and the operations that then run concurrently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    /// The limiter's settings.
    pub config: Config,
    /// The operations that thread 0 runs before the other threads start.
    pub setup: Vec<Operation>,
    /// The operations of each thread.
    pub threads: Vec<Vec<Operation>>,
}

impl Script {
    /// Creates an empty script for [`Config::new`].
    pub fn new(ceiling: u32, queue_limit: u32) -> Self {
        Self {
            config: Config::new(ceiling, queue_limit),
            setup: Vec::new(),
            threads: Vec::new(),
        }
    }

    /// Appends `operations` to the setup.
    #[must_use]
    pub fn add_setup(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.setup.extend(operations);
        self
    }

    /// Adds a thread that runs `operations`.
    #[must_use]
    pub fn add_thread(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.threads.push(operations.into_iter().collect());
        self
    }

    /// Removes the operations and limits that a limiter with `capabilities` lacks.
    pub(crate) fn restrict_to(mut self, capabilities: Capabilities) -> Self {
        for operations in self.threads.iter_mut().chain([&mut self.setup]) {
            let supported = operations
                .iter()
                .filter_map(|it| it.restrict_to(capabilities));
            *operations = supported.collect();
        }
        if !capabilities.contains(Capabilities::QUEUE_LIMIT) {
            self.config.queue_limit = u32::MAX;
        }
        if !capabilities.contains(Capabilities::EXPIRY) {
            self.config.expiry = Duration::MAX;
        }
        self
    }

    /// Returns every script that has one operation fewer, or a concurrent one moved to the setup.
    pub(crate) fn list_reductions(&self) -> Vec<Self> {
        let mut reductions = Vec::new();
        let mut add_reduction = |change: &dyn Fn(&mut Self)| {
            let mut script = self.clone();
            change(&mut script);
            script.threads.retain(|operations| !operations.is_empty());
            reductions.push(script);
        };
        for (thread, operations) in self.threads.iter().enumerate() {
            for index in (0..operations.len()).rev() {
                add_reduction(&|script| _ = script.threads[thread].remove(index));
            }
        }
        for index in (0..self.setup.len()).rev() {
            add_reduction(&|script| _ = script.setup.remove(index));
        }
        for thread in (0..self.threads.len()).filter(|&it| !self.threads[it].is_empty()) {
            add_reduction(&|script| script.setup.push(script.threads[thread].remove(0)));
        }
        reductions
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n  setup:    {:?}",
            format_config(&self.config),
            self.setup
        )?;
        let mut threads = self.threads.iter().enumerate();
        threads.try_for_each(|(index, operations)| write!(f, "\n  thread {index}: {operations:?}"))
    }
}
