//! The jobs of one priority level, grouped by tenant.
//!
//! Tenants are served by self-clocked fair queuing. The oldest job of each has a *finish time*: the
//! tenant's start time plus the job's cores divided by the tenant's weight. The earliest finish
//! time is served next, and becomes both that tenant's start time and the level's virtual time. A
//! tenant that was idle starts at the virtual time, so it needs no state while it has no job.
//!
//! Under the other policies, all jobs belong to one tenant.

use std::cmp::Reverse;
use std::collections::hash_map::{Entry, HashMap};
use std::collections::{BinaryHeap, VecDeque};

use foldhash::fast::FixedState;

use crate::gate::queue::TicketNumber;
use crate::time::Nanos;

/// The fractional bits of a virtual time.
const FRACTION_BITS: u32 = 32;
/// A heap is rebuilt when its outdated entries exceed its current ones by this many.
pub(super) const MAX_EXCESS_ENTRIES: usize = 16;

type VirtualTime = u128;
type TenantKey = u64;

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) ticket: TicketNumber,
    pub(super) cores: u32,
    /// It is recorded only under the LIFO policy.
    pub(super) submission_time: Nanos,
}

/// One end of a tenant's jobs.
#[derive(Clone, Copy)]
pub(super) enum End {
    Oldest,
    Newest,
}

#[derive(Clone)]
struct Tenant {
    start_time: VirtualTime,
    weight: u32,
    /// In order of arrival, and never empty.
    jobs: VecDeque<Job>,
}

/// A tenant's position in the order of service. Older jobs win ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    finish_time: VirtualTime,
    ticket: TicketNumber,
    tenant: TenantKey,
}

impl Tenant {
    fn compute_rank(&self, key: TenantKey) -> Rank {
        let job = self.jobs[0];
        let cost = (u64::from(job.cores) << FRACTION_BITS) / u64::from(self.weight);
        Rank {
            finish_time: self.start_time + VirtualTime::from(cost),
            ticket: job.ticket,
            tenant: key,
        }
    }
}

#[derive(Clone)]
pub(super) struct Level {
    virtual_time: VirtualTime,
    tenants: HashMap<TenantKey, Tenant, FixedState>,
    /// Holds each tenant's current rank, and may hold outdated ones.
    ranks: BinaryHeap<Reverse<Rank>>,
    /// Holds an upper bound on each tenant's job count. It is built for the first eviction.
    lengths: Option<BinaryHeap<(usize, TenantKey)>>,
}

impl Level {
    pub(super) fn new(hash_seed: u64) -> Self {
        Self {
            virtual_time: 0,
            tenants: HashMap::with_hasher(FixedState::with_seed(hash_seed)),
            ranks: BinaryHeap::new(),
            lengths: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tenants.is_empty()
    }

    /// Returns a tenant's jobs in order of arrival, unless it has none.
    pub(super) fn get_jobs(&self, key: TenantKey) -> Option<&VecDeque<Job>> {
        self.tenants.get(&key).map(|tenant| &tenant.jobs)
    }

    pub(super) fn push_job(&mut self, key: TenantKey, weight: u32, job: Job) {
        let tenant = self.tenants.entry(key).or_insert_with(|| Tenant {
            start_time: self.virtual_time,
            weight,
            jobs: VecDeque::new(),
        });
        tenant.jobs.push_back(job);
        if tenant.jobs.len() == 1 || tenant.weight != weight {
            tenant.weight = weight;
            self.ranks.push(Reverse(tenant.compute_rank(key)));
        }
        if let Some(lengths) = &mut self.lengths {
            lengths.push((tenant.jobs.len(), key));
        }
        let max_entries = 2 * self.tenants.len() + MAX_EXCESS_ENTRIES;
        self.lengths.take_if(|lengths| lengths.len() > max_entries);
        if self.ranks.len() > max_entries {
            self.rebuild_ranks();
        }
    }

    /// Returns the tenant that is served next, with its oldest and its newest job.
    pub(super) fn peek_next(&mut self) -> Option<(TenantKey, Job, Job)> {
        loop {
            let Reverse(rank) = *self.ranks.peek()?;
            if let Some(tenant) = self.tenants.get(&rank.tenant)
                && tenant.compute_rank(rank.tenant) == rank
            {
                return Some((rank.tenant, tenant.jobs[0], *tenant.jobs.back()?));
            }
            self.ranks.pop();
        }
    }

    /// Returns the tenant that has the most jobs, with their count and the newest of them.
    pub(super) fn peek_longest(&mut self) -> Option<(TenantKey, usize, Job)> {
        let tenants = &self.tenants;
        let lengths = self.lengths.get_or_insert_with(|| {
            let entries = tenants
                .iter()
                .map(|(&key, tenant)| (tenant.jobs.len(), key));
            entries.collect()
        });
        loop {
            let (length, key) = *lengths.peek()?;
            let jobs = tenants.get(&key).map(|tenant| &tenant.jobs);
            if let Some(jobs) = jobs.filter(|jobs| jobs.len() == length) {
                return Some((key, length, *jobs.back()?));
            }
            lengths.pop();
            lengths.extend(jobs.map(|jobs| (jobs.len(), key)));
        }
    }

    /// Charges a tenant for its oldest job, which has been granted and is about to be removed.
    pub(super) fn charge_tenant(&mut self, key: TenantKey) {
        if let Some(tenant) = self.tenants.get_mut(&key) {
            tenant.start_time = tenant.compute_rank(key).finish_time;
            self.virtual_time = self.virtual_time.max(tenant.start_time);
        }
    }

    pub(super) fn pop_job(&mut self, key: TenantKey, end: End) {
        let Entry::Occupied(mut entry) = self.tenants.entry(key) else {
            return;
        };
        let tenant = entry.get_mut();
        match end {
            _ if tenant.jobs.len() == 1 => drop(entry.remove()),
            End::Newest => drop(tenant.jobs.pop_back()),
            End::Oldest => {
                tenant.jobs.pop_front();
                let rank = Reverse(tenant.compute_rank(key));
                // Replacing the top entry is cheaper than a push and a later pop.
                if let Some(mut top) = self.ranks.peek_mut()
                    && top.0.tenant == key
                {
                    *top = rank;
                    return;
                }
                self.ranks.push(rank);
            }
        }
    }

    /// Removes the jobs for which `is_waiting` is `false`, and returns how many remain.
    pub(super) fn retain_jobs(&mut self, is_waiting: impl Fn(TicketNumber) -> bool) -> usize {
        let mut job_count = 0;
        self.tenants.retain(|_, tenant| {
            tenant.jobs.retain(|job| is_waiting(job.ticket));
            job_count += tenant.jobs.len();
            !tenant.jobs.is_empty()
        });
        // Iterating costs time in proportion to the capacity.
        self.tenants
            .shrink_to(2 * self.tenants.len() + MAX_EXCESS_ENTRIES);
        self.rebuild_ranks();
        job_count
    }

    fn rebuild_ranks(&mut self) {
        self.ranks.clear();
        let ranks = self
            .tenants
            .iter()
            .map(|(&key, tenant)| tenant.compute_rank(key));
        self.ranks.extend(ranks.map(Reverse));
    }
}
