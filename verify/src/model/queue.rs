//! The model's queue: the order of grants, and the choice of a job to evict.

use std::collections::BTreeMap;
use std::time::Duration;

use super::JobId;
use crate::config::{CONGESTION_DELAY, JobOptions, Priority, QueuePolicy};

/// A queued job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Waiter {
    pub(crate) job: JobId,
    pub(crate) cores: u32,
    pub(crate) options: JobOptions,
    /// The time of submission. It is a range if the clock advanced during a concurrent `submit`.
    pub(crate) earliest_submission: Duration,
    pub(crate) latest_submission: Duration,
    pub(crate) expiry: Duration,
}

impl Waiter {
    pub(crate) fn get_earliest_deadline(&self) -> Duration {
        self.earliest_submission.saturating_add(self.expiry)
    }

    pub(crate) fn get_latest_deadline(&self) -> Duration {
        self.latest_submission.saturating_add(self.expiry)
    }

    fn get_flow_key(&self) -> (Priority, u64) {
        (self.options.priority, self.options.tenant)
    }
}

/// The state of self-clocked fair queuing for one tenant at one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Flow {
    start_tag: u128,
    weight: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    policy: QueuePolicy,
    /// In order of arrival.
    waiters: Vec<Waiter>,
    /// Whether the tags determine the fair order. If not, any tenant's oldest job may be next.
    has_fair_tags: bool,
    /// By priority.
    virtual_times: [u128; Priority::ALL.len()],
    /// A flow exists only while it has a queued job.
    flows: BTreeMap<(Priority, u64), Flow>,
}

impl Queue {
    pub(super) fn new(policy: QueuePolicy) -> Self {
        Self {
            policy,
            waiters: Vec::new(),
            has_fair_tags: policy == QueuePolicy::Fair,
            virtual_times: Default::default(),
            flows: BTreeMap::new(),
        }
    }

    /// Allows any order between tenants. The queue must be empty.
    pub(crate) fn disable_fair_tags(&mut self) {
        self.has_fair_tags = false;
    }

    pub(crate) fn get_waiters(&self) -> &[Waiter] {
        &self.waiters
    }

    pub(crate) fn push_waiter(&mut self, waiter: Waiter) {
        if self.has_fair_tags {
            let start_tag = self.virtual_times[waiter.options.priority as usize];
            let weight = waiter.options.weight;
            let flow = self.flows.entry(waiter.get_flow_key());
            flow.or_insert(Flow { start_tag, weight }).weight = weight;
        }
        self.waiters.push(waiter);
    }

    pub(super) fn remove_job(&mut self, job: JobId) -> Option<Waiter> {
        let index = self.waiters.iter().position(|waiter| waiter.job == job)?;
        let waiter = self.waiters.remove(index);
        if self.count_flow_jobs(waiter.get_flow_key()) == 0 {
            self.flows.remove(&waiter.get_flow_key());
        }
        Some(waiter)
    }

    /// Removes `waiter`, and charges its cores to its tenant.
    pub(super) fn remove_granted(&mut self, waiter: &Waiter) {
        if self.has_fair_tags {
            let finish_tag = self.compute_finish_tag(waiter);
            let virtual_time = &mut self.virtual_times[waiter.options.priority as usize];
            *virtual_time = finish_tag.max(*virtual_time);
            let flow = self.flows.entry(waiter.get_flow_key());
            flow.and_modify(|flow| flow.start_tag = finish_tag);
        }
        self.remove_job(waiter.job);
    }

    /// Returns the jobs that may be next in order. There are several only after concurrent calls.
    pub(crate) fn list_next(&self, now: Duration) -> Vec<Waiter> {
        let priority = self.waiters.iter().map(|it| it.options.priority).min();
        let mut level = self.waiters.clone();
        level.retain(|waiter| Some(waiter.options.priority) == priority);
        let (Some(&oldest), Some(&newest)) = (level.first(), level.last()) else {
            return level;
        };
        match self.policy {
            QueuePolicy::Fifo => vec![oldest],
            QueuePolicy::Lifo => {
                let is_congested = |submission| now >= submission + CONGESTION_DELAY;
                match [oldest.earliest_submission, oldest.latest_submission].map(is_congested) {
                    [true, true] => vec![newest],
                    [true, false] => vec![newest, oldest],
                    [false, _] => vec![oldest],
                }
            }
            QueuePolicy::Fair => {
                let mut seen_tenants = std::collections::BTreeSet::new();
                level.retain(|waiter| seen_tenants.insert(waiter.options.tenant));
                if !self.has_fair_tags {
                    return level;
                }
                // `min_by_key` returns the first of equal elements, which is the oldest.
                Vec::from_iter(
                    level
                        .into_iter()
                        .min_by_key(|it| self.compute_finish_tag(it)),
                )
            }
        }
    }

    /// Returns the job that an arrival with `options` evicts from a full queue.
    pub(crate) fn find_victim(&self, options: JobOptions) -> Option<JobId> {
        let priority = self.waiters.iter().map(|it| it.options.priority).max()?;
        let level = self
            .waiters
            .iter()
            .filter(|it| it.options.priority == priority);
        let is_fair = self.policy == QueuePolicy::Fair;
        let rank_tenant = |tenant| (self.count_flow_jobs((priority, tenant)), tenant);
        // `max_by_key` returns the last of equal elements, which is the newest.
        let victim = level.max_by_key(|it| is_fair.then(|| rank_tenant(it.options.tenant)))?;
        let is_over_share = is_fair
            && priority == options.priority
            && rank_tenant(victim.options.tenant).0 > rank_tenant(options.tenant).0 + 1;
        (priority > options.priority || is_over_share).then_some(victim.job)
    }

    fn count_flow_jobs(&self, flow_key: (Priority, u64)) -> usize {
        self.waiters
            .iter()
            .filter(|it| it.get_flow_key() == flow_key)
            .count()
    }

    fn compute_finish_tag(&self, waiter: &Waiter) -> u128 {
        let flow = self.flows[&waiter.get_flow_key()];
        flow.start_tag + (u128::from(waiter.cores) << 32) / u128::from(flow.weight)
    }
}
