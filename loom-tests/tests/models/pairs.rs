//! Pairs of operations, in each state of the catalog, and random scripts of two threads.

use loom_tests::{print_report, select_by_depth};
use vcore_verify::Operation::{self, *};
use vcore_verify::{Capabilities, Consistency, QueuePolicy, Scheduler, Script, catalog};

use crate::adapter::Sharding;
use crate::states;
use crate::support::{check_scripts_with, create_verifier, enable_timer};

/// Checks the pairs for which `is_relevant` is `true`. The deep set allows those a second
/// preemption, which takes 30 to 200 times as long, and checks the other pairs with one.
fn check_pairs(state: &Script, sharding: Sharding, is_relevant: impl Fn([Operation; 2]) -> bool) {
    // With shards, only thread 0 has thread-local state from the setup, so the order matters.
    let scripts = catalog::list_pairs(state, Capabilities::all(), sharding == Sharding::Enabled);
    let (relevant, others): (Vec<_>, Vec<_>) = (scripts.into_iter())
        .partition(|script| is_relevant([script.threads[0][0], script.threads[1][0]]));
    check_scripts_with(
        sharding,
        relevant,
        select_by_depth(1, 2),
        Consistency::Relaxed,
    );
    if select_by_depth(false, !others.is_empty()) {
        check_scripts_with(sharding, others, 1, Consistency::Relaxed);
    }
}

/// Leaves out the operations that do not reach the shards, or merge them as `SetShare` does.
fn check_shard_pairs(state: &Script) {
    let is_distinct = |operation: &Operation| {
        matches!(
            operation,
            TryAcquire(..) | Await(..) | Drop(_) | SetShare(_) | Snapshot
        )
    };
    check_pairs(state, Sharding::Enabled, |pair| {
        pair.iter().all(is_distinct)
    });
}

/// Keeps the pairs in which a job with options arrives.
fn check_policy_pairs(policy: QueuePolicy) {
    let has_arrival = |pair: [Operation; 2]| pair.iter().any(|it| matches!(it, SubmitWith(..)));
    check_pairs(
        &states::build_queue_full(policy),
        Sharding::Disabled,
        has_arrival,
    );
}

#[test]
fn pairs_on_only_core_keep_contract() {
    check_pairs(&catalog::build_exclusive(), Sharding::Disabled, |_| true);
}

#[test]
fn pairs_with_one_core_free_keep_contract() {
    check_pairs(&catalog::build_one_core_free(), Sharding::Disabled, |_| {
        true
    });
}

#[test]
fn pairs_with_jobs_queued_keep_contract() {
    check_pairs(&catalog::build_jobs_queued(), Sharding::Disabled, |_| true);
}

#[test]
fn pairs_with_timer_and_overtaking_keep_contract() {
    let mut state = enable_timer(catalog::build_jobs_queued());
    state.config.overtaking = true;
    let is_affected = |operation: &Operation| matches!(operation, TryAcquire(..) | AdvanceClock(_));
    check_pairs(&state, Sharding::Disabled, |pair| {
        pair.iter().any(is_affected)
    });
}

#[test]
fn pairs_with_shards_opening_keep_contract() {
    check_shard_pairs(&states::build_shards_opening());
}

#[test]
fn pairs_with_shards_open_keep_contract() {
    check_shard_pairs(&states::build_shards_open());
}

#[test]
fn pairs_with_cache_active_keep_contract() {
    check_shard_pairs(&states::build_cache_active());
}

#[test]
fn pairs_with_full_fair_queue_keep_contract() {
    check_policy_pairs(QueuePolicy::Fair);
}

#[test]
fn pairs_with_full_lifo_queue_keep_contract() {
    check_policy_pairs(QueuePolicy::Lifo);
}

#[test]
fn random_scripts_keep_contract_under_each_policy() {
    let seed_count = select_by_depth(20, 1_000);
    for (index, policy) in (0..).zip(QueuePolicy::ALL) {
        let verifier = create_verifier(Sharding::Enabled).with_queue_policy(policy);
        let seeds = index * seed_count..(index + 1) * seed_count;
        print_report(
            verifier
                .check_random(
                    Scheduler::Loom {
                        preemption_bound: 1,
                    },
                    seeds,
                )
                .unwrap(),
        );
    }
}
