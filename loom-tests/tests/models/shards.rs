//! Races on the shards and caches that take three threads, or several calls on one.

use loom_tests::select_by_depth;
use vcore_verify::Consistency::{self, Linearizable, Relaxed};
use vcore_verify::Operation::{self, *};
use vcore_verify::Script;

use crate::adapter::Sharding;
use crate::states::SHORT_JOB;
use crate::support::check_scripts_with;

fn check_scripts(
    scripts: impl IntoIterator<Item = Script>,
    bound: usize,
    consistency: Consistency,
) {
    check_scripts_with(Sharding::Enabled, scripts, bound, consistency);
}

/// Job 0 holds `held_cores`, and the shards have just opened. There are 3 if `ceiling` allows.
fn build_sharded(ceiling: u32, held_cores: u32) -> Script {
    Script::new(ceiling, 1)
        .add_setup(SHORT_JOB)
        .add_setup([TryAcquire(0, held_cores)])
}

/// Job 0 holds `held_cores`, and thread 0's cache is active.
fn build_cached(ceiling: u32, held_cores: u32) -> Script {
    let jobs = [TryAcquire(0, held_cores), Drop(0)].repeat(4);
    Script::new(ceiling, 1)
        .add_setup(jobs)
        .add_setup([TryAcquire(0, held_cores)])
}

/// Merges the shards, opens them again, and admits job 3 on one.
const NEXT_EPOCH: [Operation; 4] = [
    SetShare(9),
    TryAcquire(1, 1),
    TryAcquire(2, 1),
    TryAcquire(3, 1),
];

/// Each job has every core, so loom checks that it happens after the previous one.
#[test]
fn grant_from_other_shard_or_cache_happens_after_release() {
    let scripts = [build_sharded(2, 2), build_cached(2, 2)]
        .into_iter()
        .flat_map(|state| {
            [TryAcquire(1, 2), Submit(1, 2)].map(|operation| {
                let state = state.clone();
                state
                    .add_thread([Drop(0), TryAcquire(2, 2)])
                    .add_thread([operation, Drop(1)])
            })
        });
    check_scripts(scripts, select_by_depth(1, 2), Relaxed);
}

#[test]
fn two_threads_pulling_same_cores_keep_ceiling() {
    let scripts = [(2, 2), (3, 1), (3, 3)].map(|(first, second)| {
        build_sharded(4, 1)
            .add_thread([TryAcquire(1, first)])
            .add_thread([TryAcquire(2, second)])
    });
    check_scripts(scripts, select_by_depth(2, 3), Linearizable);
}

/// One core is free throughout, but it moves between shards during the search.
#[test]
fn core_moving_between_shards_causes_no_false_rejection() {
    let scripts = [TryAcquire(3, 1), Snapshot].map(|reader| {
        let state = build_sharded(3, 1).add_setup([TryAcquire(1, 1)]);
        state
            .add_thread([Drop(0), TryAcquire(2, 1), Drop(1), TryAcquire(4, 1)])
            .add_thread([reader])
    });
    check_scripts(scripts, select_by_depth(2, 3), Linearizable);
}

#[test]
fn two_merges_racing_release_count_it_once() {
    let scripts = [build_sharded(2, 2), build_cached(2, 2)].map(|state| {
        state
            .add_thread([Drop(0)])
            .add_thread([SetShare(2)])
            .add_thread([SetShare(3)])
    });
    check_scripts(scripts, select_by_depth(1, 2), Linearizable);
}

#[test]
fn revocation_racing_cache_owner_keeps_count() {
    let scripts = [TryAcquire(2, 2), SetShare(3)].map(|revoker| {
        build_cached(3, 2)
            .add_thread([Drop(0), TryAcquire(1, 2)])
            .add_thread([revoker])
    });
    check_scripts(scripts, select_by_depth(2, 3), Linearizable);
}

#[test]
fn two_revocations_racing_cache_owner_keep_count() {
    let state = build_cached(2, 2);
    let script = state
        .add_thread([Drop(0)])
        .add_thread([TryAcquire(1, 2)])
        .add_thread([Snapshot]);
    check_scripts([script], select_by_depth(1, 2), Linearizable);
}

/// The owner revokes its own cache with a snapshot, and then activates it again.
#[test]
fn late_revocation_does_not_affect_next_activation() {
    let scripts = [TryAcquire(1, 2), SetShare(3)].map(|revoker| {
        let owner = [Snapshot, Drop(0)]
            .into_iter()
            .chain(SHORT_JOB)
            .chain([TryAcquire(2, 1)]);
        build_cached(2, 1).add_thread(owner).add_thread([revoker])
    });
    check_scripts(scripts, select_by_depth(1, 2), Linearizable);
}

#[test]
fn call_from_one_epoch_is_correct_in_next() {
    let operations = [TryAcquire(4, 4), TryAcquire(4, 1), Drop(0), SetShare(8)];
    let scripts = operations.map(|late| {
        build_sharded(5, 1)
            .add_thread(NEXT_EPOCH)
            .add_thread([late])
    });
    check_scripts(scripts, select_by_depth(1, 2), Linearizable);
}

#[test]
fn two_threads_opening_shards_keep_ceiling() {
    let script = Script::new(4, 1)
        .add_thread([TryAcquire(0, 1), TryAcquire(1, 1), TryAcquire(2, 1)])
        .add_thread([TryAcquire(3, 1), TryAcquire(4, 1)]);
    check_scripts([script], select_by_depth(1, 2), Linearizable);
}

#[test]
fn cache_inherited_by_new_thread_keeps_count() {
    let script = build_cached(3, 2)
        .add_thread([Drop(0), RestartThread])
        .add_thread([TryAcquire(1, 3), Drop(1), TryAcquire(2, 3)]);
    check_scripts([script], select_by_depth(2, 3), Linearizable);
}
