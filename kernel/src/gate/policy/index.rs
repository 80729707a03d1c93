//! Chooses the next job to grant, to expire and to evict.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use super::level::{End, Job, Level, MAX_EXCESS_ENTRIES};
use crate::gate::options::{JobOptions, Priority, QueuePolicy};
use crate::gate::queue::{QueueView, TicketNumber, Waiter};
use crate::sync::IS_MODEL;
use crate::time::{Clock, Nanos};

/// Under the LIFO policy, a level is served newest first once its oldest job has waited this long.
const LIFO_THRESHOLD: Nanos = Nanos::from_millis(100);
/// Limits the rate of timer runs for the jobs behind one that has passed `LIFO_THRESHOLD`.
const MIN_LIFO_TIMER_INTERVAL: Nanos = Nanos::from_millis(2);
/// An index of up to this many jobs is purged of every job that has left, and so is exact.
const MAX_EXACT_JOB_COUNT: usize = 32;
/// A larger one is purged when one job in this many has left, at an amortized constant cost.
const PURGE_RATIO: usize = 4;

/// A job that the index has selected, and where the index keeps it.
#[derive(Clone, Copy)]
pub(in crate::gate) struct Selection {
    pub(in crate::gate) ticket: TicketNumber,
    pub(in crate::gate) cores: u32,
    level_index: usize,
    tenant: u64,
    end: End,
}

#[derive(Clone)]
pub(in crate::gate) struct PolicyIndex {
    policy: QueuePolicy,
    /// Every job that was queued before this sequence number has been added.
    next_sequence: u64,
    job_count: usize,
    /// The largest `job_count` so far, which determines the memory held.
    pub(super) peak_job_count: usize,
    levels: [Level; Priority::ALL.len()],
    /// The jobs with an expiry of their own. The others expire in order of arrival.
    deadlines: BinaryHeap<Reverse<(Nanos, TicketNumber)>>,
    /// Empty between calls. It is kept for its allocation.
    new_waiters: Vec<Waiter>,
}

impl PolicyIndex {
    pub(super) fn new(policy: QueuePolicy) -> Self {
        // Tenant keys may come from clients. A model checker needs a repeatable iteration order.
        let hash_seed = if IS_MODEL {
            0
        } else {
            RandomState::new().hash_one(0)
        };
        Self {
            policy,
            next_sequence: 0,
            job_count: 0,
            peak_job_count: 0,
            levels: std::array::from_fn(|_| Level::new(hash_seed)),
            deadlines: BinaryHeap::new(),
            new_waiters: Vec::new(),
        }
    }

    pub(in crate::gate) fn is_newer_than(&self, view: &QueueView<'_>) -> bool {
        self.next_sequence > view.get_tail()
    }

    /// Adds the jobs that were queued since the last call, and purges those that have left.
    pub(in crate::gate) fn synchronize(&mut self, view: &QueueView<'_>) {
        let mut new_waiters = std::mem::take(&mut self.new_waiters);
        if self.next_sequence < view.get_tail() {
            new_waiters.extend(view.iter_waiters(self.next_sequence));
            new_waiters.sort_unstable_by_key(|waiter| waiter.ticket);
            self.next_sequence = view.get_tail();
        }
        let queue_length = view.get_counter().get_length() as usize;
        let stale_count = (self.job_count + new_waiters.len()).saturating_sub(queue_length);
        if stale_count > 0
            && (self.job_count <= MAX_EXACT_JOB_COUNT
                || stale_count * PURGE_RATIO >= self.job_count)
        {
            let levels = self.levels.iter_mut().filter(|level| !level.is_empty());
            let retain_waiting =
                |level: &mut Level| level.retain_jobs(|ticket| view.is_waiting(ticket));
            self.job_count = levels.map(retain_waiting).sum();
        }
        if self.deadlines.len() > 2 * self.job_count + MAX_EXCESS_ENTRIES {
            self.deadlines
                .retain(|Reverse((_, ticket))| view.is_waiting(*ticket));
        }
        for waiter in new_waiters.drain(..) {
            self.insert_waiter(&waiter);
        }
        self.new_waiters = new_waiters;
    }

    fn insert_waiter(&mut self, &Waiter { ticket, attributes }: &Waiter) {
        let (tenant, weight, submission_time) = match self.policy {
            QueuePolicy::Fair => (attributes.policy_key, attributes.weight, Nanos(0)),
            QueuePolicy::Fifo | QueuePolicy::Lifo => (0, 1, Nanos(attributes.policy_key)),
        };
        let job = Job {
            ticket,
            cores: attributes.cores,
            submission_time,
        };
        self.levels[attributes.priority as usize].push_job(tenant, weight, job);
        if attributes.has_own_expiry {
            self.deadlines.push(Reverse((attributes.deadline, ticket)));
        }
        self.job_count += 1;
        self.peak_job_count = self.peak_job_count.max(self.job_count);
    }

    /// Returns the earliest deadline among the jobs with an expiry of their own.
    pub(in crate::gate) fn peek_deadline(
        &mut self,
        view: &QueueView<'_>,
    ) -> Option<(Nanos, TicketNumber)> {
        loop {
            let Reverse((deadline, ticket)) = *self.deadlines.peek()?;
            if view.is_waiting(ticket) {
                return Some((deadline, ticket));
            }
            self.deadlines.pop();
        }
    }

    /// Under the LIFO policy, returns the next time after `now` at which a level can change order.
    /// Any job can become the oldest of its level, through a call that does not set the timer.
    pub(in crate::gate) fn find_lifo_switch_time(&self, now: Nanos) -> Option<Nanos> {
        let get_switch_time = |job: &Job| Self::compute_lifo_switch_time(job.submission_time);
        let find_in_level = |jobs: &VecDeque<Job>| {
            let position = jobs.partition_point(|job| get_switch_time(job) <= now);
            let time = get_switch_time(jobs.get(position)?);
            Some(match position {
                0 => time,
                _ => time.max(now.saturating_add(MIN_LIFO_TIMER_INTERVAL)),
            })
        };
        let levels = self.levels.iter().filter_map(|level| level.get_jobs(0));
        levels.filter_map(find_in_level).min()
    }

    pub(in crate::gate) fn compute_lifo_switch_time(submission_time: Nanos) -> Nanos {
        submission_time.saturating_add(LIFO_THRESHOLD)
    }

    /// Returns the waiting job that is to be granted next.
    pub(in crate::gate) fn select_next(
        &mut self,
        view: &QueueView<'_>,
        clock: &Clock,
    ) -> Option<Selection> {
        // Each retry removes a job that has left the queue.
        loop {
            let level_index = self.levels.iter().position(|level| !level.is_empty())?;
            let (tenant, oldest, newest) = self.levels[level_index].peek_next()?;
            let is_newest_first = self.policy == QueuePolicy::Lifo
                && view.is_waiting(oldest.ticket)
                && clock.read() >= Self::compute_lifo_switch_time(oldest.submission_time);
            let (Job { ticket, cores, .. }, end) = match is_newest_first {
                true => (newest, End::Newest),
                false => (oldest, End::Oldest),
            };
            let selection = Selection {
                ticket,
                cores,
                level_index,
                tenant,
                end,
            };
            if view.is_waiting(ticket) {
                return Some(selection);
            }
            self.remove_job(selection);
        }
    }

    /// Returns the waiting job whose slot in a full queue goes to a job with `options`.
    pub(in crate::gate) fn select_victim(
        &mut self,
        view: &QueueView<'_>,
        options: &JobOptions,
    ) -> Option<Selection> {
        // Each retry removes a job that has left the queue.
        loop {
            let level_index = self.levels.iter().rposition(|level| !level.is_empty())?;
            let level = &mut self.levels[level_index];
            let (tenant, job_count, Job { ticket, cores, .. }) = level.peek_longest()?;
            let selection = Selection {
                ticket,
                cores,
                level_index,
                tenant,
                end: End::Newest,
            };
            if !view.is_waiting(ticket) {
                self.remove_job(selection);
                continue;
            }
            // Evicting for a difference of one job would only swap the two tenants' counts.
            let is_unfair = self.policy == QueuePolicy::Fair
                && level_index == options.priority as usize
                && job_count > level.get_jobs(options.tenant).map_or(0, VecDeque::len) + 1;
            return (level_index > options.priority as usize || is_unfair).then_some(selection);
        }
    }

    /// Removes the job that [`Self::select_next`] has just returned, and charges its tenant.
    pub(in crate::gate) fn record_grant(&mut self, selection: Selection) {
        if self.policy == QueuePolicy::Fair {
            self.levels[selection.level_index].charge_tenant(selection.tenant);
        }
        self.remove_job(selection);
    }

    /// Removes the job that has just been selected.
    pub(in crate::gate) fn remove_job(&mut self, selection: Selection) {
        self.levels[selection.level_index].pop_job(selection.tenant, selection.end);
        self.job_count -= 1;
    }
}
