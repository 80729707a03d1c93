//! A client's queued jobs: collecting their outcomes, checking their order and cancelling them.

use std::collections::VecDeque;
use std::task::Waker;

use super::{Client, drop_timed};
use crate::audit::auditor::queued_job::{JobRecord, Outcome, PollResult, QueuedJob, read_nanos};
use crate::audit::latency::TimedOperation;
use crate::audit::report::Check;
use crate::{Capabilities, JobOptions, Limiter, Rejection};

/// How many pending tickets a routine poll passes, to detect a later one that was granted.
const LOOK_AHEAD: usize = 2;
/// The same from the newest ticket under LIFO. It exceeds the largest burst, whose tickets can lie
/// on top of a granted one.
const LIFO_LOOK_BEHIND: usize = 40;

impl<L: Limiter> Client<L> {
    #[inline]
    pub fn count_queued(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    pub fn count_queued_in_class(&self, class: usize) -> usize {
        self.queues[class].len()
    }

    /// Cancels a queued job as a third party, or by dropping its ticket if the limiter has no
    /// cancellation.
    pub fn cancel_job(&mut self, class: usize, index: usize) {
        if !L::CAPABILITIES.contains(Capabilities::CANCEL) {
            return self.drop_ticket(class, index);
        }
        let job = &mut self.queues[class][index];
        if job.cancel_result.is_none() {
            let start = self.sampler.start_sample();
            job.cancel_result = Some(self.limiter.cancel(&job.ticket));
            self.sampler.finish_sample(TimedOperation::Cancel, start);
        }
        if let PollResult::Ready(outcome) = job.poll_ticket(&self.limiter, &self.state, false) {
            self.record_outcome(class, index, outcome);
        }
    }

    /// Cancels a queued job by dropping its ticket, even if it has been granted.
    pub fn drop_ticket(&mut self, class: usize, index: usize) {
        if let Some(job) = self.queues[class].remove(index) {
            self.demand -= u64::from(job.record.cores);
            self.counts.add_rejections(Rejection::Cancelled, 1);
            drop_timed(job, TimedOperation::Cancel, &mut self.sampler);
        }
    }

    pub fn drop_all_tickets(&mut self) {
        for class in 0..self.queues.len() {
            while let Some(index) = self.queues[class].len().checked_sub(1) {
                self.drop_ticket(class, index);
            }
        }
    }

    /// Registers `waker` with the first job of each class. Returns `false` if one has completed.
    pub fn register_waker(&mut self, waker: &Waker) -> bool {
        (0..self.queues.len()).all(|class| self.register_job_waker(class, 0, waker))
    }

    /// Registers a waker with every job, so that none is polled before it has been woken.
    pub fn register_all_wakers(&mut self) {
        for class in 0..self.queues.len() {
            for index in (0..self.queues[class].len()).rev() {
                self.register_job_waker(class, index, Waker::noop());
            }
        }
    }

    /// Collects the outcomes at the ends of the queues. Up to `other_thread_count` threads may be
    /// inside the limiter.
    #[inline]
    pub fn collect_outcomes(&mut self, other_thread_count: usize) {
        for class in 0..self.queues.len() {
            self.watermarks[class] = self.state.merge_watermark(class, self.watermarks[class]);
            if !self.queues[class].is_empty() {
                self.poll_oldest_jobs(class, LOOK_AHEAD, other_thread_count);
                if self.state.classes.is_lifo {
                    self.poll_newest_jobs(class, other_thread_count);
                }
            }
        }
        let has_limit = L::CAPABILITIES.contains(Capabilities::QUEUE_LIMIT);
        if has_limit && self.count_queued() > self.state.get_max_queued() + other_thread_count {
            let pending_count = self.poll_all_jobs(other_thread_count);
            self.state
                .check_queue_length(pending_count.saturating_sub(other_thread_count), has_limit);
        }
    }

    /// Collects every outcome. Returns the number of pending tickets.
    pub fn poll_all_jobs(&mut self, other_thread_count: usize) -> usize {
        let classes = 0..self.queues.len();
        classes
            .map(|class| self.poll_oldest_jobs(class, usize::MAX, other_thread_count))
            .sum()
    }

    /// Collects outcomes until it has passed `depth` tickets that have none, and checks their order.
    /// Returns the number of pending tickets.
    fn poll_oldest_jobs(&mut self, class: usize, depth: usize, other_thread_count: usize) -> usize {
        // A pass is repeated only if it removed a job, so the loop ends.
        loop {
            let watermark = self.watermarks[class];
            let (mut index, mut pending_count, mut overtaken_count) = (0, 0, 0);
            let mut has_removed_behind_pending = false;
            while let Some(job) = self.queues[class].get_mut(index) {
                let is_overtaken = job.record.sequence_number < watermark;
                if index >= depth && !is_overtaken {
                    break;
                }
                match job.poll_ticket(&self.limiter, &self.state, other_thread_count == 0) {
                    PollResult::Ready(outcome) => {
                        self.record_outcome(class, index, outcome);
                        has_removed_behind_pending |= pending_count > 0;
                        continue;
                    }
                    PollResult::Pending => {
                        pending_count += 1;
                        overtaken_count += usize::from(is_overtaken);
                    }
                    PollResult::NotPolled => {}
                }
                index += 1;
            }
            if overtaken_count > other_thread_count {
                let message = format_args!(
                    "a job started before {overtaken_count} queued jobs that were ahead of it"
                );
                self.state.record_violation(Check::Order, message);
            }
            if !has_removed_behind_pending {
                return pending_count;
            }
        }
    }

    fn poll_newest_jobs(&mut self, class: usize, other_thread_count: usize) {
        let mut passed_count = 0;
        while passed_count < LIFO_LOOK_BEHIND.min(self.queues[class].len()) {
            let index = self.queues[class].len() - 1 - passed_count;
            let job = &mut self.queues[class][index];
            match job.poll_ticket(&self.limiter, &self.state, other_thread_count == 0) {
                PollResult::Ready(outcome) => self.record_outcome(class, index, outcome),
                PollResult::Pending | PollResult::NotPolled => passed_count += 1,
            }
        }
    }

    /// Returns `false` if the job has completed.
    fn register_job_waker(&mut self, class: usize, index: usize, waker: &Waker) -> bool {
        let job = self.queues[class].get_mut(index);
        let outcome = job.and_then(|job| job.register_waker(&self.limiter, waker, None));
        outcome
            .map(|outcome| self.record_outcome(class, index, outcome))
            .is_none()
    }

    pub(super) fn add_queued_job(&mut self, ticket: L::Ticket, cores: u32, options: &JobOptions) {
        let (state, class) = (&self.state, self.state.classes.classify_job(options));
        let expiry = options.expiry.unwrap_or(state.config.expiry).as_nanos();
        let record = JobRecord {
            cores,
            class: class as u8,
            sequence_number: state.take_sequence_number(),
            predecessor_count: self.next_sequence_number,
            earliest_submit_time: self.now,
            latest_submit_time: if state.is_enabled {
                read_nanos(&*self.limiter)
            } else {
                0
            },
            expiry: expiry.try_into().unwrap_or(u64::MAX),
        };
        self.next_sequence_number = record.sequence_number + 1;
        self.counts.queued += 1;
        self.demand += u64::from(cores);
        let mut job = QueuedJob {
            ticket,
            record,
            cancel_result: None,
            waker: None,
        };
        // A job whose wait is timed also tests its waker.
        let wait_start = self.sampler.start_arrival_sample();
        let outcome =
            wait_start.and_then(|_| job.register_waker(&*self.limiter, Waker::noop(), wait_start));
        self.queues[class].push_back(job);
        if let Some(outcome) = outcome {
            self.record_outcome(class, self.queues[class].len() - 1, outcome);
        }
    }

    fn record_outcome(&mut self, class: usize, index: usize, outcome: Outcome<L>) {
        let job = self.queues[class]
            .remove(index)
            .expect("the job was just polled");
        let (record, rejection) = (job.record, outcome.as_ref().err().copied());
        job.check_outcome(&self.limiter, &self.state, rejection);
        if let Some(log) = &mut self.outcome_log {
            log.push((record, rejection));
        }
        match outcome {
            Ok(permit) => {
                self.sampler
                    .finish_sample(TimedOperation::Wait, job.get_wait_start());
                self.counts.admitted_from_queue += 1;
                self.raise_watermarks(class, record.predecessor_count);
                self.running.push_back((permit, record.cores));
                self.record_grant(record.cores);
            }
            Err(rejection) => {
                self.counts.add_rejections(rejection, 1);
                self.demand -= u64::from(record.cores);
            }
        }
    }
}
