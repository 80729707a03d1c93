//! A call that has returned is visible to each call that follows it in the `SeqCst` total order,
//! even if nothing else synchronizes their threads.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use vcore_verify::explore_model;

use crate::gate::{Gate, OwnedPermit};
use crate::support::run_concurrently;
use crate::sys::{self, AtomicBool};

/// Store buffering: one thread runs `change` and loads a flag, and the other stores the flag and
/// runs `is_changed`. At least one must see the other.
fn check_visibility<Change: FnOnce() + Send + 'static>(
    create_gate_and_change: impl Fn() -> (Gate, Change) + Send + Sync + 'static,
    is_changed: fn(&Gate) -> bool,
) {
    let exploration = explore_model(1, move || {
        let (gate, change) = create_gate_and_change();
        let flag = Arc::new(AtomicBool::new(false));
        let other_flag = Arc::clone(&flag);
        // The first thread continues with the shard and the thread index of the setup.
        let context = sys::swap_thread_context(Default::default());
        let write = move |_: &Gate| {
            sys::swap_thread_context(context);
            change();
            flag.load(Ordering::SeqCst)
        };
        let read = move |gate: &Gate| {
            other_flag.store(true, Ordering::SeqCst);
            is_changed(gate)
        };
        run_concurrently(&gate, write, read)
    });
    let mut results = Vec::from_iter(exploration.results);
    results.retain(|&result| result != (true, true));
    results.sort();
    assert_eq!(results, [(false, true), (true, false)]);
}

/// The second admission opens the shards, and the permit holds both cores.
fn build_sharded() -> (Gate, OwnedPermit) {
    let gate = Gate::new(2, 0).unwrap();
    drop(gate.try_admit(1));
    let permit = gate.try_admit_owned(2).unwrap();
    (gate, permit)
}

#[test]
fn cancel_frees_queue_slot_for_later_submit() {
    let create = || {
        let gate = Gate::builder(1, 1).no_expiry().build().unwrap();
        gate.set_share(0);
        let ticket = gate.submit_owned(1).unwrap();
        (gate, move || drop(ticket))
    };
    check_visibility(create, |gate| gate.submit(1).is_ok());
}

/// A thread's first release takes the slow path, and its later ones the fast path.
#[test]
fn release_to_shard_frees_cores_for_later_admission() {
    for has_shard in [false, true] {
        let create = move || {
            let (gate, mut permit) = build_sharded();
            if has_shard {
                permit.shrink(1);
                // A refusal keeps the next release from activating the cache.
                assert!(gate.try_admit(2).is_err());
            }
            (gate, move || drop(permit))
        };
        check_visibility(create, |gate| gate.try_admit(2).is_ok());
    }
}

#[test]
fn release_to_shard_is_counted_by_later_snapshot() {
    let create = || {
        let (gate, permit) = build_sharded();
        (gate, move || drop(permit))
    };
    check_visibility(create, |gate| gate.snapshot().in_use == 0);
}
