//! Replicas, the leader and a model of etcd, in steps of one millisecond.
//!
//! A write takes 2 to 10 ms to commit, and as long again to reach a watcher. The writes of one
//! replica, and the events of one watcher, stay in order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::replica::SimulatedReplica;
use crate::OwnedPermit;
use crate::fleet::allocation::allocator::Transaction;
use crate::fleet::allocation::{
    Grant, PerResource, Rejection, ReplicaId, Report, SAMPLE_PERIOD, ShareAllocator, Totals,
    TransferRequest, WAITER_SAMPLE_PERIOD,
};

pub type Millis = u64;

const SAMPLE_MILLIS: Millis = SAMPLE_PERIOD.as_millis() as Millis;
const REPLICA_LEASE_MILLIS: Millis = 10_000;
const LEADER_LEASE_MILLIS: Millis = 2000;

/// Each event has the index of a replica.
enum Event {
    JobFinished(usize, OwnedPermit),
    ReportReceived(usize, Report),
    GrantReceived(usize, Grant),
    LeaseExpired(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub core_millis: u64,
    pub started: u64,
    /// The sum of the waits of the started jobs.
    pub wait_millis: u64,
    pub fleet_full: u64,
    pub share_short: u64,
    pub writes: u64,
    pub watch_events: u64,
}

struct Node {
    /// `None` after a crash.
    replica: Option<SimulatedReplica>,
    /// The grant in etcd. `None` once the lease has expired.
    committed_grant: Option<Grant>,
    last_report_delivery: Millis,
    last_grant_delivery: Millis,
    started_count: u64,
}

pub struct SimulatedFleet {
    pub now: Millis,
    pub rng: fastrand::Rng,
    pub counters: Counters,
    /// Counted from the permits, independently of the gates and the shares.
    pub cores_in_use: u32,
    pub total: PerResource<u32>,
    /// Run times are uniform from half of this to one and a half times this.
    pub mean_run_millis: Millis,
    nodes: Vec<Node>,
    events: BTreeMap<Millis, Vec<Event>>,
    allocator: ShareAllocator,
    pending_transactions: VecDeque<Transaction>,
    next_leader_step: Millis,
    last_allocation: Millis,
    /// The totals that `pending_transactions` will write.
    pending_totals: Totals,
    totals: Totals,
}

impl SimulatedFleet {
    pub fn new(replica_count: usize, total: PerResource<u32>, seed: u64) -> Self {
        let create_node = |_| Node {
            replica: Some(SimulatedReplica::new(total)),
            committed_grant: Some(Grant::default()),
            last_report_delivery: 0,
            last_grant_delivery: 0,
            started_count: 0,
        };
        let mut fleet = Self {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            counters: Counters::default(),
            cores_in_use: 0,
            total,
            mean_run_millis: 0,
            nodes: (0..replica_count).map(create_node).collect(),
            events: BTreeMap::new(),
            allocator: ShareAllocator::default(),
            pending_transactions: VecDeque::new(),
            next_leader_step: 0,
            last_allocation: 0,
            pending_totals: Totals::default(),
            totals: Totals::default(),
        };
        (0..replica_count).for_each(|index| fleet.write_report(index, Report::default()));
        fleet
    }

    /// The limit on cores of each live replica.
    pub fn list_shares(&self) -> impl Iterator<Item = u32> {
        self.list_live_replicas()
            .map(|replica| replica.grant.cores.limit)
    }

    pub fn has_every_replica_started_job(&self) -> bool {
        self.nodes.iter().all(|node| node.started_count > 0)
    }

    pub fn count_queued_jobs(&self) -> usize {
        self.list_live_replicas()
            .map(SimulatedReplica::get_queue_length)
            .sum()
    }

    fn list_live_replicas(&self) -> impl Iterator<Item = &SimulatedReplica> {
        self.nodes.iter().filter_map(|node| node.replica.as_ref())
    }

    pub fn submit_job(&mut self, index: usize, cores: u32, can_queue: bool) {
        let request = TransferRequest::new(cores, can_queue, Duration::from_millis(self.now));
        let replica = self.nodes[index].replica.as_mut();
        match replica.map(|replica| replica.submit_job(request, self.totals)) {
            Some(true) => self.sample_replica(index),
            _ => self.collect_outcomes(index),
        }
    }

    /// The replica's running jobs continue, as forwarded requests do.
    pub fn crash_replica(&mut self, index: usize) {
        self.nodes[index].replica = None;
        self.schedule_event(self.now + REPLICA_LEASE_MILLIS, Event::LeaseExpired(index));
    }

    pub fn crash_leader(&mut self) {
        self.pending_transactions.clear();
        self.next_leader_step = self.now + LEADER_LEASE_MILLIS;
    }

    /// Advances one millisecond. Panics if a limit is exceeded.
    pub fn advance_time(&mut self) {
        self.now += 1;
        for event in self.events.remove(&self.now).unwrap_or_default() {
            self.handle_event(event);
        }
        for index in 0..self.nodes.len() {
            let replica = self.nodes[index].replica.as_ref();
            let period = match replica.is_some_and(SimulatedReplica::has_waiters) {
                true => WAITER_SAMPLE_PERIOD,
                false => SAMPLE_PERIOD,
            };
            if (self.now + index as Millis).is_multiple_of(period.as_millis() as Millis) {
                self.sample_replica(index);
            }
        }
        if self.now >= self.next_leader_step {
            self.step_leader();
        }
        self.counters.core_millis += u64::from(self.cores_in_use);
        if self.now.is_multiple_of(SAMPLE_MILLIS) {
            assert!(
                self.count_queued_jobs() <= self.total.queue_slots as usize,
                "the queue limit is exceeded"
            );
        }
    }

    fn schedule_event(&mut self, time: Millis, event: Event) {
        self.events.entry(time).or_default().push(event);
    }

    fn sample_latency(&mut self) -> Millis {
        self.rng.u64(2..=10)
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::JobFinished(index, permit) => {
                self.cores_in_use -= permit.cores();
                drop(permit);
                self.collect_outcomes(index);
            }
            Event::ReportReceived(index, report) => self
                .allocator
                .set_report(ReplicaId(index as i64), Some(report)),
            Event::GrantReceived(index, grant) => {
                if let Some(replica) = &mut self.nodes[index].replica {
                    replica.apply_grant(grant);
                }
                self.sample_replica(index);
            }
            Event::LeaseExpired(index) => {
                self.nodes[index].committed_grant = None;
                self.allocator.remove_replica(ReplicaId(index as i64));
            }
        }
    }

    fn sample_replica(&mut self, index: usize) {
        let (replica, now) = (
            self.nodes[index].replica.as_mut(),
            Duration::from_millis(self.now),
        );
        if let Some(report) = replica.and_then(|replica| replica.take_sample(self.totals, now)) {
            self.write_report(index, report);
        }
        self.collect_outcomes(index);
    }

    fn write_report(&mut self, index: usize, report: Report) {
        let time = self.now + self.sample_latency() + self.sample_latency();
        let time = time.max(self.nodes[index].last_report_delivery);
        self.nodes[index].last_report_delivery = time;
        self.schedule_event(time, Event::ReportReceived(index, report));
        self.counters.writes += 1;
        self.counters.watch_events += 1;
    }

    /// Counts the jobs that a replica has started and rejected.
    fn collect_outcomes(&mut self, index: usize) {
        let Some(replica) = &mut self.nodes[index].replica else {
            return;
        };
        replica.start_granted_jobs();
        for rejection in replica.rejections.drain(..) {
            match rejection {
                Rejection::FleetFull(_) => self.counters.fleet_full += 1,
                Rejection::ShareShort => self.counters.share_short += 1,
                Rejection::Expired => unreachable!("no job has an expiry"),
            }
        }
        for (permit, submit_time) in std::mem::take(&mut replica.started_jobs) {
            self.cores_in_use += permit.cores();
            assert!(
                self.cores_in_use <= self.total.cores,
                "the ceiling is exceeded"
            );
            self.counters.started += 1;
            self.counters.wait_millis += self.now - submit_time.as_millis() as Millis;
            self.nodes[index].started_count += 1;
            let end_time =
                self.now + self.mean_run_millis / 2 + self.rng.u64(..=self.mean_run_millis);
            self.schedule_event(end_time, Event::JobFinished(index, permit));
        }
    }

    /// Commits the next transaction, or computes more.
    fn step_leader(&mut self) {
        let interval = self.allocator.get_allocation_interval().as_millis() as Millis;
        if let Some(grants) = self.pending_transactions.pop_front() {
            self.commit_grants(grants);
        } else if self.now >= self.last_allocation + interval {
            (self.last_allocation, self.pending_totals) =
                (self.now, self.allocator.compute_totals());
            let now = Duration::from_millis(self.now);
            self.pending_transactions = self.allocator.allocate_shares(self.total, now).into();
            if self.pending_transactions.is_empty() && self.pending_totals != self.totals {
                self.pending_transactions.push_back(Vec::new());
            }
        } else {
            return;
        }
        self.next_leader_step = self.now + self.sample_latency();
    }

    fn commit_grants(&mut self, grants: Transaction) {
        self.counters.writes += 1;
        // etcd fails a transaction that attaches a key to an expired lease.
        if grants
            .iter()
            .any(|(id, _)| self.nodes[id.0 as usize].committed_grant.is_none())
        {
            return self.pending_transactions.clear();
        }
        self.totals = self.pending_totals;
        self.counters.watch_events +=
            u64::from(self.totals.replica_count) + 2 * grants.len() as u64 + 1;
        for (id, grant) in grants {
            let index = id.0 as usize;
            let time =
                (self.now + self.sample_latency()).max(self.nodes[index].last_grant_delivery);
            self.nodes[index].committed_grant = Some(grant);
            self.nodes[index].last_grant_delivery = time;
            self.schedule_event(time, Event::GrantReceived(index, grant));
            self.allocator.set_grant(id, grant);
        }
        let reserved = (self.nodes.iter().filter_map(|node| node.committed_grant))
            .map(|grant| grant.map(|allocation| allocation.reserved))
            .fold(PerResource::default(), PerResource::saturating_add);
        assert_eq!(
            reserved.saturating_sub(self.total),
            PerResource::default(),
            "the shares exceed the total"
        );
    }
}
