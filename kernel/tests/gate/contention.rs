//! Cores cached in shards, on real threads with the real fences. Caching must change no result.

use std::sync::mpsc;
use std::thread;

use vcore::Cause;

use crate::support::{
    build_gate, expect_granted, get_cause, queue_job, read_load, run_concurrently, run_mixed_sizes,
    warm_up_gate,
};

#[test]
fn cores_cached_by_exited_threads_are_free() {
    let gate = build_gate(384, 1);
    run_concurrently(4, |_| warm_up_gate(&gate));
    assert_eq!(read_load(&gate), (0, 0));
    assert_eq!(gate.try_admit(384).unwrap().cores(), 384);
}

#[test]
fn ceiling_decrease_applies_to_cached_cores() {
    let gate = build_gate(384, 1);
    warm_up_gate(&gate);
    let held = gate.try_admit(8).unwrap();
    run_concurrently(1, |_| gate.set_ceiling(8).unwrap());
    assert_eq!(get_cause(gate.try_admit(1)), Cause::NoFreeCores);
    let mut ticket = queue_job(&gate, 8);
    drop(held);
    assert_eq!(expect_granted(&mut ticket).cores(), 8);
}

#[test]
fn demand_equal_to_ceiling_is_never_refused() {
    let gate = build_gate(4 * 96, 0);
    let sizes = |thread: usize| (0..150_000).map(move |job| [1, 96, 7, 50][(job / 9 + thread) % 4]);
    let refusals = run_concurrently(4, |thread| {
        sizes(thread)
            .filter(|&cores| gate.try_admit(cores).is_err())
            .count()
    });
    assert_eq!((refusals, read_load(&gate)), (vec![0; 4], (0, 0)));
}

#[test]
fn full_size_jobs_under_load_keep_ceiling_and_count() {
    run_mixed_sizes(&build_gate(100, 4), |_| {});
}

#[test]
fn snapshot_during_cross_thread_releases_is_close_to_true_count() {
    const MAX_HELD_CORES: u32 = 34;
    let gate = build_gate(10_000, 0);
    let (sender, receiver) = mpsc::sync_channel(MAX_HELD_CORES as usize - 2);
    let max_in_use = thread::scope(|scope| {
        let releaser = scope.spawn(move || receiver.into_iter().count());
        let gate = &gate;
        scope.spawn(move || (0..100_000).try_for_each(|_| sender.send(gate.try_admit(1).unwrap())));
        let read_in_use = || (!releaser.is_finished()).then(|| gate.snapshot().in_use);
        std::iter::from_fn(read_in_use).max()
    });
    assert!(max_in_use <= Some(2 * MAX_HELD_CORES), "{max_in_use:?}");
}

#[test]
fn permits_dropped_on_another_thread_release_cores() {
    let gate = build_gate(2_000, 0);
    let (sender, receiver) = mpsc::sync_channel(100);
    let releaser = thread::spawn(move || receiver.into_iter().count());
    for _ in 0..200_000 {
        sender.send(gate.try_admit_owned(16).unwrap()).unwrap();
    }
    drop(sender);
    assert_eq!(
        (releaser.join().unwrap(), read_load(&gate)),
        (200_000, (0, 0))
    );
}

#[test]
fn hundreds_of_threads_share_whole_ceiling() {
    let gate = build_gate(300, 0);
    warm_up_gate(&gate);
    let barrier = std::sync::Barrier::new(300);
    let permits = run_concurrently(300, |_| {
        let permit = gate.try_admit(1);
        barrier.wait();
        permit.unwrap()
    });
    assert_eq!(get_cause(gate.try_admit(1)), Cause::NoFreeCores);
    drop(permits);
    assert_eq!(read_load(&gate), (0, 0));
}

/// A shard can pass only 1,023 cores at a time to the next.
#[test]
fn job_larger_than_one_transfer_keeps_exact_count() {
    const CEILING: u32 = 10_000;
    for cores in [5_500, 6_023, 6_024, 7_500, CEILING] {
        let gate = build_gate(CEILING, 0);
        warm_up_gate(&gate);
        let running = gate.try_admit(cores).unwrap();
        assert_eq!(read_load(&gate), (cores, 0));
        drop(running);
        assert_eq!(gate.try_admit(CEILING).unwrap().cores(), CEILING);
    }
}
