//! Races on the calls that scripts do not make: `next_deadline`, `wait_idle`, `adjust_ceiling`,
//! and the cloning and dropping of handles.

use std::collections::HashSet;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use loom_tests::select_by_depth;
use vcore_verify::explore_model;

use crate::gate::{Gate, ManualClock, OwnedTicket, Submitted};
use crate::support::run_concurrently;
use crate::sync::ShardedArc;

const TICK: Duration = Duration::from_secs(1);

/// A gate of one core, on which no job can start, and whose jobs expire after `ticks`.
fn build_blocked_gate(ticks: u32, clock: &ManualClock) -> Gate {
    let builder = Gate::builder(1, 1).expiry(ticks * TICK).clock(clock);
    let gate = builder.build().unwrap();
    gate.set_share(0);
    gate
}

fn queue_job(gate: &Gate) -> Option<OwnedTicket> {
    match gate.submit_owned(1) {
        Ok(Submitted::Queued(ticket)) => Some(ticket),
        _ => None,
    }
}

#[test]
fn submit_racing_clock_leaves_no_overdue_job() {
    let exploration = explore_model(select_by_depth(1, 3), || {
        let clock = ManualClock::new();
        let gate = build_blocked_gate(1, &clock);
        let _ticket = run_concurrently(&gate, queue_job, move |_| clock.advance(TICK));
        gate.next_deadline()
    });
    assert_eq!(exploration.results, HashSet::from([None, Some(2 * TICK)]));
}

/// The head is in the second ring, which has 8 cells, and the new job takes the head's cell.
#[test]
fn next_deadline_ignores_reused_storage() {
    let exploration = explore_model(select_by_depth(1, 2), || {
        let clock = ManualClock::new();
        let gate = build_blocked_gate(2, &clock);
        gate.set_queue_limit(3).unwrap();
        let [first_ring_job, head, _second] = [(); 3].map(|()| queue_job(&gate));
        drop(first_ring_job);
        (0..6).for_each(|_| drop(queue_job(&gate)));
        clock.advance(TICK);
        let replace_head = move |gate: &Gate| {
            drop(head);
            queue_job(gate)
        };
        run_concurrently(&gate, Gate::next_deadline, replace_head).0
    });
    assert_eq!(exploration.results, HashSet::from([Some(2 * TICK)]));
}

/// A lost wake-up shows as a deadlock.
#[test]
fn wait_idle_racing_last_job_completes() {
    for is_queued in [false, true] {
        let exploration = explore_model(select_by_depth(2, 3), move || {
            let gate = Gate::builder(1, 1).no_expiry().build().unwrap();
            gate.set_share(u32::from(!is_queued));
            let job = gate.submit_owned(1).unwrap();
            let wait_idle = |gate: &Gate| {
                gate.wait_idle().wait();
                gate.snapshot().in_use
            };
            run_concurrently(&gate, wait_idle, move |_| drop(job)).0
        });
        assert_eq!(exploration.results, HashSet::from([0]));
    }
}

#[test]
fn wait_idle_racing_grant_stays_pending() {
    let exploration = explore_model(select_by_depth(1, 2), || {
        let gate = build_blocked_gate(1, &ManualClock::new());
        let _ticket = queue_job(&gate);
        let poll_idle = |gate: &Gate| {
            Pin::new(&mut gate.wait_idle())
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
        };
        run_concurrently(&gate, poll_idle, |gate| gate.set_share(1)).0
    });
    assert_eq!(exploration.results, HashSet::from([false]));
}

/// Some job is queued throughout.
#[test]
fn try_admit_with_idle_waiter_does_not_overtake() {
    let exploration = explore_model(select_by_depth(1, 2), || {
        let gate = Gate::builder(2, 2).no_expiry().build().unwrap();
        let _running = gate.try_admit(1).unwrap();
        let mut idle = gate.wait_idle();
        assert!(
            Pin::new(&mut idle)
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        let head = gate.submit_owned(2).unwrap();
        let replace_head = move |gate: &Gate| {
            let next = gate.submit_owned(2).unwrap();
            drop(head);
            next
        };
        run_concurrently(&gate, |gate| gate.try_admit(1).is_ok(), replace_head).0
    });
    assert_eq!(exploration.results, HashSet::from([false]));
}

#[test]
fn concurrent_adjustments_of_ceiling_both_apply() {
    let exploration = explore_model(select_by_depth(2, 3), || {
        let gate = Gate::new(4, 0).unwrap();
        let adjust_by = |change| move |gate: &Gate| gate.adjust_ceiling(change).unwrap();
        (
            run_concurrently(&gate, adjust_by(2), adjust_by(-1)),
            gate.snapshot().ceiling,
        )
    });
    assert_eq!(
        exploration.results,
        HashSet::from([((6, 5), 5), ((5, 3), 5)])
    );
}

/// Checks, when it is dropped, that every use of it happened before.
struct Tracked(loom::alloc::Track<loom::cell::UnsafeCell<()>>);

impl Drop for Tracked {
    fn drop(&mut self) {
        self.0.get_ref().with_mut(|_| ());
    }
}

/// Colliding clones move the count to its shards. loom fails a value that leaks.
#[test]
fn sharded_arc_drops_value_once_after_last_use() {
    let exploration = explore_model(select_by_depth(2, 3), || {
        let value = ShardedArc::new(Tracked(loom::alloc::Track::new(
            loom::cell::UnsafeCell::new(()),
        )));
        let start_thread = |root: ShardedArc<Tracked>| {
            // loom's `spawn` needs no `Send`, which the cell lacks.
            loom::thread::spawn(move || {
                let clone = root.clone();
                drop(root);
                let second_clone = clone.clone();
                drop(clone);
                second_clone.0.get_ref().with(|_| ());
            })
        };
        for thread in [start_thread(value.clone()), start_thread(value)] {
            thread.join().unwrap();
        }
    });
    assert!(exploration.execution_count > 1);
}
