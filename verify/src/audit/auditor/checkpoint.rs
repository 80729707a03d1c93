//! The exact checks, made while no worker is running.

use std::thread;
use std::time::{Duration, Instant};

use super::client::Client;
use super::queued_job::{JobRecord, QueuedJob, read_nanos};
use super::state::{AuditState, Limits};
use crate::audit::report::Check;
use crate::{Capabilities, Limiter, Snapshot};

/// On a real clock, a checkpoint waits for the queued jobs to expire if the expiry is at most this.
const MAX_EXPIRY_WAIT: Duration = Duration::from_millis(100);

/// Exclusive access to every worker's jobs.
pub struct Checkpoint<'a, L: Limiter> {
    pub limiter: &'a L,
    pub state: &'a AuditState,
    pub clients: Vec<&'a mut Client<L>>,
    /// The limiter's current limits.
    pub limits: Limits,
}

impl<L: Limiter> Checkpoint<'_, L> {
    /// Collects every outcome, and checks the remaining jobs against the limits and the limiter's
    /// counters. Returns the cores in use and the number of queued jobs.
    pub fn check_state(&mut self) -> Limits {
        let usage = self.collect_all_outcomes();
        let has_limit = L::CAPABILITIES.contains(Capabilities::QUEUE_LIMIT);
        self.state
            .check_queue_length(usage.queued as usize, has_limit);
        if let Some((actual, expected)) = self.find_snapshot_mismatch(usage) {
            let message = format_args!("the limiter reports {actual:?}, expected {expected:?}");
            self.state.record_violation(Check::StateAtRest, message);
        }
        if self.list_jobs().any(|job| job.cancel_result.is_some()) {
            self.state.record_violation(
                Check::OneOutcome,
                "a job is still queued after its cancellation",
            );
        }
        if let Some(job) = self
            .list_records()
            .find(|job| job.cores > self.limits.cores)
        {
            let message = format_args!(
                "a job of {} cores is queued under a ceiling of {}",
                job.cores, self.limits.cores
            );
            self.state.record_violation(Check::OneOutcome, message);
        }
        let free_cores = self.limits.cores.saturating_sub(usage.cores);
        if let Some(cores) = self
            .find_max_head_cores()
            .filter(|&cores| cores <= free_cores)
        {
            let message =
                format_args!("the next job waits for {cores} cores while {free_cores} are free");
            self.state.record_violation(Check::WakeUp, message);
        }
        if self.get_time_to_deadline() == Some(Duration::ZERO) {
            self.state
                .record_violation(Check::Expiry, "a job is still queued at its deadline");
        }
        usage
    }

    /// Returns the time until the first queued job must have expired.
    pub fn get_time_to_deadline(&self) -> Option<Duration> {
        let deadline = self
            .list_records()
            .map(JobRecord::get_latest_deadline)
            .min()?;
        let nanos = deadline.saturating_sub(read_nanos(self.limiter));
        L::CAPABILITIES
            .contains(Capabilities::EXPIRY)
            .then_some(Duration::from_nanos(nanos))
    }

    /// Cancels the oldest job of the first class that has one, which is the head or close to it.
    pub fn cancel_head(&mut self) {
        let Some(class) = self.find_first_class() else {
            return;
        };
        let clients = self
            .clients
            .iter_mut()
            .filter(|client| !client.queues[class].is_empty());
        if let Some(client) =
            clients.min_by_key(|client| client.queues[class][0].record.sequence_number)
        {
            client.cancel_job(class, 0);
        }
    }

    /// Ends running jobs until they have at most `max_cores`. It collects no outcome.
    pub fn release_jobs_down_to(&mut self, max_cores: u32) {
        for client in &mut self.clients {
            while client.count_running() > 0 && self.state.get_cores() > max_cores {
                client.release_oldest_jobs(1, u64::MAX);
            }
        }
    }

    /// Empties the queue of a limiter with a background timer, which cannot be at rest while a job
    /// is queued. Each job must be woken within `tolerance` of its deadline.
    pub fn wait_for_timer(&mut self, tolerance: Duration) {
        let pending_count: usize = self
            .clients
            .iter_mut()
            .map(|client| client.poll_all_jobs(1))
            .sum();
        let has_limit = L::CAPABILITIES.contains(Capabilities::QUEUE_LIMIT);
        self.state
            .check_queue_length(pending_count.saturating_sub(1), has_limit);
        let expiry = self.state.config.expiry.min(MAX_EXPIRY_WAIT);
        for client in &mut self.clients {
            if expiry == self.state.config.expiry {
                client.register_all_wakers();
            } else {
                client.drop_all_tickets();
            }
        }
        let timeout = Instant::now() + expiry + tolerance;
        while Instant::now() < timeout {
            for client in &mut self.clients {
                client.poll_all_jobs(1);
                client.publish_cores(0);
            }
            // The timer may update the limiter's counters after it has woken the last job.
            let usage = self.get_usage();
            if usage.queued == 0 && self.find_snapshot_mismatch(usage).is_none() {
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }

    pub(super) fn list_records(&self) -> impl Iterator<Item = &JobRecord> {
        self.list_jobs().map(|job| &job.record)
    }

    /// Collecting an outcome can free cores or expose a wrong order, so this repeats until nothing
    /// changes.
    pub(super) fn collect_all_outcomes(&mut self) -> Limits {
        loop {
            let previous_count = self.get_usage().queued;
            for client in &mut self.clients {
                client.collect_outcomes(0);
                client.poll_all_jobs(0);
                client.publish_cores(0);
            }
            if self.get_usage().queued == previous_count {
                break;
            }
        }
        self.clients
            .iter_mut()
            .for_each(|client| client.collect_outcomes(0));
        self.get_usage()
    }

    pub(super) fn get_usage(&self) -> Limits {
        let queued: usize = self
            .clients
            .iter()
            .map(|client| client.count_queued())
            .sum();
        Limits {
            cores: self.state.get_cores(),
            queued: queued as u32,
        }
    }

    fn list_jobs(&self) -> impl Iterator<Item = &QueuedJob<L>> {
        self.clients
            .iter()
            .flat_map(|client| client.queues.iter().flatten())
    }

    fn find_first_class(&self) -> Option<usize> {
        let has_jobs = |&class: &usize| {
            self.clients
                .iter()
                .any(|client| !client.queues[class].is_empty())
        };
        (0..self.state.classes.count_classes()).find(has_jobs)
    }

    /// Returns the actual and the expected snapshot if they differ.
    fn find_snapshot_mismatch(&self, usage: Limits) -> Option<(Snapshot, Snapshot)> {
        let actual = L::CAPABILITIES
            .contains(Capabilities::SNAPSHOT)
            .then(|| self.limiter.read_snapshot())?;
        let expected = Snapshot {
            in_use: usage.cores,
            queued: usage.queued,
            ceiling: self.limits.cores,
        };
        (actual != expected).then_some((actual, expected))
    }

    /// Returns the largest size among the jobs that could be next: in the highest priority level,
    /// the oldest of each tenant, and under LIFO also the newest.
    fn find_max_head_cores(&self) -> Option<u32> {
        let classes = self.state.classes;
        let find_in_class = |class: usize| {
            let queues = || self.clients.iter().map(move |client| &client.queues[class]);
            let fronts = || {
                queues()
                    .filter_map(|queue| queue.front())
                    .map(|job| &job.record)
            };
            let first = fronts().min_by_key(|job| job.sequence_number)?;
            let backs = queues()
                .filter_map(|queue| queue.back())
                .filter(|_| classes.is_lifo);
            let oldest_jobs = fronts().filter(|job| !first.is_older_than(job));
            oldest_jobs
                .chain(backs.map(|job| &job.record))
                .map(|job| job.cores)
                .max()
        };
        let level = classes.get_level(self.find_first_class()?);
        classes.get_classes(level).filter_map(find_in_class).max()
    }
}
