//! Properties of share allocation, for any reports in any order.

use proptest::prelude::*;

use super::*;
use crate::fleet::allocation::messages::{Allocation, ResourceDemand};

/// An allocator whose every transaction is checked and committed.
#[derive(Default)]
struct Fixture {
    allocator: ShareAllocator,
    grants: BTreeMap<ReplicaId, Grant>,
    total: u32,
}

impl Fixture {
    fn new(total: u32) -> Self {
        Self {
            total,
            ..Self::default()
        }
    }

    /// Reports as a replica that has applied its grant.
    fn send_report(&mut self, index: usize, cores: ResourceDemand, queue_slots: ResourceDemand) {
        let id = ReplicaId(index as i64);
        let grant = *self.grants.entry(id).or_default();
        let report = PerResource { cores, queue_slots }.zip_with(grant, |demand, allocation| {
            let used = demand.used.min(allocation.reserved);
            ResourceDemand {
                used,
                usage_bound: used.max(allocation.limit),
                increase_count: allocation.increase_count,
                ..demand
            }
        });
        self.allocator.set_report(id, Some(report));
    }

    /// Returns whether any grant changed.
    fn allocate_shares(&mut self) -> bool {
        let total = PerResource::new(self.total, self.total);
        let transactions = self.allocator.allocate_shares(total, Duration::ZERO);
        for transaction in &transactions {
            assert!(transaction.len() <= MAX_GRANTS_PER_TRANSACTION);
            assert!(
                transaction.is_sorted_by(|a, b| a.0 < b.0),
                "a key is put twice"
            );
            for (id, grant) in transaction {
                assert!(grant.cores.limit <= grant.cores.reserved);
                self.grants.insert(*id, *grant);
                self.allocator.set_grant(*id, *grant);
            }
            let reserved = (self.grants.values())
                .map(|grant| grant.map(|allocation| allocation.reserved))
                .fold(PerResource::default(), PerResource::saturating_add);
            assert!(reserved.cores <= self.total && reserved.queue_slots <= self.total);
        }
        !transactions.is_empty()
    }

    /// Repeats `demands` until no grant changes, and returns the limits on cores.
    fn run_until_stable(&mut self, demands: &[ResourceDemand]) -> Vec<u32> {
        for _ in 0..60 {
            for (index, (cores, slots)) in demands.iter().zip(demands.iter().rev()).enumerate() {
                self.send_report(index, *cores, *slots);
            }
            if !self.allocate_shares() {
                return self
                    .grants
                    .values()
                    .map(|grant| grant.cores.limit)
                    .collect();
            }
        }
        panic!("the shares do not converge");
    }

    fn get_cores(&self, index: i64) -> Allocation {
        self.grants[&ReplicaId(index)].cores
    }
}

fn build_demand(peak_demand: u32, largest_blocked_job: u32) -> ResourceDemand {
    ResourceDemand {
        peak_demand,
        largest_blocked_job,
        has_waiters: largest_blocked_job > 0,
        ..ResourceDemand::default()
    }
}

fn generate_demand() -> impl Strategy<Value = ResourceDemand> {
    let amount = || prop_oneof![Just(0), 0..40u32, 0..4000u32, Just(u32::MAX)];
    let fields = (amount(), amount(), amount(), amount(), any::<bool>());
    fields.prop_map(
        |(used, waiting, peak_demand, job_size, has_waiters)| ResourceDemand {
            used,
            waiting,
            peak_demand: peak_demand.max(job_size).max(used.saturating_add(waiting)),
            largest_blocked_job: job_size.max(waiting.min(1)),
            has_waiters: has_waiters || waiting > 0,
            ..ResourceDemand::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(8),
        ..ProptestConfig::default()
    })]

    #[test]
    fn allocation_with_any_demands_stays_within_total_and_converges(
        total in 0..20_000u32,
        mut demands in prop::collection::vec(generate_demand(), 1..300),
    ) {
        let mut fixture = Fixture::new(total);
        fixture.run_until_stable(&demands);
        demands.reverse();
        fixture.run_until_stable(&demands);
    }

    #[test]
    fn allocation_from_any_previous_shares_is_max_min_fair(
        total in 50..5000u32,
        amounts in prop::collection::vec((1..600u32, 1..600u32), 1..50),
    ) {
        let (old_demands, demands): (Vec<_>, Vec<_>) = (amounts.iter())
            .map(|(old, new)| (build_demand(*old, 1), build_demand(*new, 1)))
            .unzip();
        let mut fixture = Fixture::new(total);
        fixture.run_until_stable(&old_demands);
        let limits = fixture.run_until_stable(&demands);
        let max_limit = *limits.iter().max().unwrap();
        for (limit, demand) in limits.iter().zip(&demands) {
            if *limit < demand.peak_demand {
                prop_assert!(limit + 1 >= max_limit);
                prop_assert_eq!(limits.iter().sum::<u32>(), total);
            }
        }
    }
}

#[test]
fn allocation_under_overload_is_in_multiples_of_job_size() {
    assert_eq!(
        Fixture::new(24).run_until_stable(&[build_demand(80, 8); 2]),
        [16, 8]
    );
}

#[test]
fn rejected_large_job_takes_nothing_from_small_jobs() {
    let rejected = ResourceDemand {
        has_waiters: false,
        ..build_demand(300, 300)
    };
    assert_eq!(
        Fixture::new(384).run_until_stable(&[build_demand(1000, 1), rejected]),
        [384, 0]
    );
}

#[test]
fn report_from_before_limit_increase_releases_nothing() {
    let (mut fixture, idle) = (Fixture::new(10), ResourceDemand::default());
    fixture.send_report(0, build_demand(10, 1), idle);
    fixture.allocate_shares();
    fixture.send_report(1, build_demand(10, 1), idle);
    fixture.allocate_shares();
    fixture.allocate_shares();
    let (first, second) = (fixture.get_cores(0), fixture.get_cores(1));
    assert_eq!((first.limit, first.reserved, second.limit), (5, 10, 0));
}

#[test]
fn unreadable_report_keeps_its_grant_and_counts_as_used() {
    let mut fixture = Fixture::new(10);
    fixture.run_until_stable(&[build_demand(10, 1)]);
    let grant = fixture.get_cores(0);
    fixture.allocator.set_report(ReplicaId(0), None);
    fixture.send_report(1, build_demand(10, 1), ResourceDemand::default());
    assert!(!fixture.allocate_shares());
    assert_eq!(fixture.get_cores(0), grant);
    assert_eq!(fixture.allocator.compute_totals().used.cores, 10);
}
