//! Fast paths change no result, so no history shows whether a call took one. Its number of atomic
//! accesses does. Each bound is the count on the intended path.

use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use crate::fixtures::{create_builder, queue_job};
use crate::gate::{Gate, GateBuilder, JobOptions, OwnedPermit, Priority, QueuePolicy};
use crate::sys;

const NORMAL: JobOptions = JobOptions::new();
const LOW: JobOptions = JobOptions::new().priority(Priority::Low);

#[track_caller]
fn assert_cost<R>(max_accesses: usize, call: impl FnOnce() -> R) -> R {
    let access_count = Rc::new(Cell::new(0));
    let counter = Rc::clone(&access_count);
    sys::set_access_hook(move || counter.update(|count| count + 1));
    let result = call();
    sys::set_access_hook(|| {});
    let access_count = access_count.get();
    assert!(
        access_count <= max_accesses,
        "{access_count} atomic accesses, expected at most {max_accesses}"
    );
    result
}

/// Returns a gate without shards, and a permit for `held_cores` of it.
fn build_loaded(builder: GateBuilder, held_cores: u32) -> (Gate, OwnedPermit) {
    let gate = builder.lanes(false).build().unwrap();
    let permit = gate.try_admit_owned(held_cores).unwrap();
    (gate, permit)
}

/// In a model, a thread's second admission opens the shards.
fn build_sharded(ceiling: u32) -> Gate {
    let gate = create_builder(ceiling, 0).build().unwrap();
    (0..2).for_each(|_| drop(gate.try_admit(1).unwrap()));
    gate
}

#[test]
fn idle_gate_decides_on_state_word() {
    let (gate, _running) = build_loaded(create_builder(4, 0), 2);
    let permit = assert_cost(5, || gate.try_admit(1).unwrap());
    assert_cost(2, || drop(permit));
    let _admission = assert_cost(3, || gate.submit(1).unwrap());
    assert_cost(4, || gate.try_admit(2).unwrap_err());
    assert_cost(8, || gate.submit(2).unwrap_err());
}

#[test]
fn gate_returns_to_state_word_after_last_waiter() {
    let (gate, _running) = build_loaded(create_builder(4, 1), 2);
    drop(queue_job(&gate, 4, NORMAL));
    let mut idle = gate.wait_idle();
    let poll = Pin::new(&mut idle).poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending());
    drop(idle);
    drop(gate.submit(1).unwrap());
    assert_cost(7, || drop(gate.try_admit(1).unwrap()));
}

#[test]
fn sharded_gate_pulls_refuses_and_reads_without_merging() {
    let gate = build_sharded(30);
    let _small = assert_cost(21, || gate.try_admit(5).unwrap());
    let _from_neighbor = assert_cost(27, || gate.try_admit(8).unwrap());
    let large = assert_cost(25, || gate.try_admit(16).unwrap());
    assert_cost(15, || gate.try_admit(2).unwrap_err());
    assert_eq!(assert_cost(10, || gate.snapshot()).in_use, 29);
    assert_cost(5, || drop(large));
}

#[test]
fn long_run_of_refusals_merges_shards() {
    let gate = build_sharded(30);
    let _running = gate.try_admit(30).unwrap();
    (0..3).for_each(|_| _ = gate.try_admit(1).unwrap_err());
    assert_cost(6, || gate.try_admit(1).unwrap_err());
}

#[test]
fn full_queue_refuses_without_dispatch() {
    let queues = [
        (QueuePolicy::Fifo, NORMAL),
        (QueuePolicy::Fifo, LOW),
        (QueuePolicy::Fair, NORMAL),
        (QueuePolicy::Lifo, NORMAL),
    ];
    for (policy, options) in queues {
        for (held_cores, has_expiry) in [(4, true), (4, false), (3, true), (3, false)] {
            let builder = create_builder(4, 1).queue_policy(policy);
            let builder = if has_expiry {
                builder
            } else {
                builder.no_expiry()
            };
            let (gate, _running) = build_loaded(builder, held_cores);
            let _ticket = queue_job(&gate, 2, options);
            let refuse_job = |tenant| gate.submit_with(1, options.tenant(tenant, 1)).unwrap_err();
            // The first refusal of each tenant may consult a policy index.
            for tenant in [1, 2] {
                refuse_job(tenant);
            }
            // With a core free, a refusal also reads the next job's size.
            let (max_submit, max_try_admit) = if held_cores == 4 { (12, 10) } else { (19, 17) };
            assert_cost(max_submit, || refuse_job(1));
            assert_cost(max_try_admit, || gate.try_admit(1).unwrap_err());
        }
    }
}

#[test]
fn job_behind_blocked_head_is_queued_and_dropped_without_dispatch() {
    for builder in [create_builder(4, 3), create_builder(4, 3).no_expiry()] {
        let (gate, _running) = build_loaded(builder, 4);
        // The policy of a queue that has since emptied has no effect.
        drop(queue_job(&gate, 1, LOW));
        let _head = queue_job(&gate, 1, NORMAL);
        drop(queue_job(&gate, 1, NORMAL));
        let admission = assert_cost(25, || gate.submit(1).unwrap());
        assert_cost(11, || drop(admission));
        let _admission = assert_cost(25, || gate.submit_with(1, LOW).unwrap());
    }
}

#[test]
fn release_finds_next_job_at_head() {
    let (gate, mut running) = build_loaded(create_builder(1, 20), 1);
    let mut tickets: VecDeque<_> = (0..20).map(|_| queue_job(&gate, 1, NORMAL)).collect();
    assert_cost(5_600, || {
        for _ in 0..100 {
            running.shrink(1);
            running = tickets.pop_front().unwrap().try_wait().unwrap().unwrap();
            tickets.push_back(queue_job(&gate, 1, NORMAL));
        }
    });
}

#[test]
fn search_for_oldest_job_visits_each_cell_once() {
    let (gate, _running) = build_loaded(create_builder(1, 3), 1);
    let head = queue_job(&gate, 1, NORMAL);
    (0..200).for_each(|_| drop(queue_job(&gate, 1, NORMAL)));
    let _next = queue_job(&gate, 1, NORMAL);
    drop(head);
    assert_cost(27, || gate.next_deadline().unwrap());
    assert_cost(10, || gate.next_deadline().unwrap());
}
