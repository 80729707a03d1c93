//! Faults that other limiters have shipped, each in its smallest case. The case that needs a
//! thread suspended inside `submit` is among the freeze tests in `loom-tests`.

use std::sync::Mutex;

use vcore::{Cause, Refused};

use crate::support::{
    DAY, WakeCounter, build_gate, build_manual_gate, expect_granted, expect_refused, get_cause,
    queue_job, read_load, run_concurrently,
};

/// Rounds of each race on real threads. The loom models cover the same races exhaustively.
const ROUND_COUNT: usize = 200;

#[test]
fn cancel_of_blocked_head_grants_next_job() {
    let gate = build_gate(2, 2);
    let _held = gate.try_admit(1).unwrap();
    let (a, mut b) = (queue_job(&gate, 2), queue_job(&gate, 1));
    drop(a);
    assert_eq!(expect_granted(&mut b).cores(), 1);
}

#[test]
fn expiry_of_blocked_head_grants_next_job() {
    let (gate, clock) = build_manual_gate(2, 2);
    let _held = gate.try_admit(1).unwrap();
    let mut a = queue_job(&gate, 2);
    clock.advance(DAY / 2);
    let mut b = queue_job(&gate, 1);
    clock.advance(DAY / 2);
    assert_eq!(expect_refused(&mut a), Refused::Expired);
    assert_eq!(expect_granted(&mut b).cores(), 1);
}

#[test]
fn cancelled_job_reserves_no_cores() {
    let gate = build_gate(2, 2);
    let (first, _second) = (gate.try_admit(1).unwrap(), gate.try_admit(1).unwrap());
    let a = queue_job(&gate, 2);
    assert!(a.cancel_handle().cancel());
    let mut b = queue_job(&gate, 1);
    drop(first);
    assert_eq!(expect_granted(&mut b).cores(), 1);
}

#[test]
fn cancel_behind_head_frees_queue_slot() {
    let gate = build_gate(1, 2);
    let _held = gate.try_admit(1).unwrap();
    let (_a, b) = (queue_job(&gate, 1), queue_job(&gate, 1));
    assert_eq!(get_cause(gate.submit(1)), Cause::QueueFull);
    assert!(b.cancel_handle().cancel());
    let _c = queue_job(&gate, 1);
    assert_eq!(read_load(&gate), (1, 2));
}

#[test]
fn concurrent_cancel_release_and_submit_keep_exact_count() {
    for _ in 0..ROUND_COUNT {
        let gate = build_gate(1, 1);
        let held = Mutex::new(gate.try_admit(1).ok());
        let waiter = queue_job(&gate, 1);
        let arrivals = run_concurrently(3, |role| match role {
            0 => {
                gate.cancel(waiter.id());
                None
            }
            1 => held.lock().unwrap().take().and(None),
            _ => gate.submit(1).ok(),
        });
        drop(waiter);
        assert_eq!(
            read_load(&gate),
            (arrivals.iter().flatten().count() as u32, 0)
        );
    }
}

#[test]
fn release_racing_expiry_gives_one_outcome() {
    for _ in 0..ROUND_COUNT {
        let (gate, clock) = build_manual_gate(1, 1);
        let held = Mutex::new(gate.try_admit(1).ok());
        let mut waiter = queue_job(&gate, 1);
        let wakes = WakeCounter::register(&mut waiter);
        run_concurrently(2, |role| match role {
            0 => drop(held.lock().unwrap().take()),
            _ => clock.advance(DAY),
        });
        let outcome = waiter.try_wait().unwrap();
        assert!(matches!(outcome, Ok(_) | Err(Refused::Expired)));
        assert_eq!(
            (read_load(&gate), wakes.get_count()),
            ((u32::from(outcome.is_ok()), 0), 1)
        );
    }
}

#[test]
fn granted_ticket_dropped_unpolled_releases_cores() {
    let gate = build_gate(1, 2);
    let held = gate.try_admit(1).unwrap();
    let (a, mut b) = (queue_job(&gate, 1), queue_job(&gate, 1));
    drop((held, a));
    assert_eq!(expect_granted(&mut b).cores(), 1);
}

#[test]
fn concurrent_releases_wake_both_waiters() {
    for _ in 0..ROUND_COUNT {
        let gate = build_gate(2, 2);
        let held = Mutex::new(vec![gate.try_admit(1).unwrap(), gate.try_admit(1).unwrap()]);
        let mut waiters = [queue_job(&gate, 1), queue_job(&gate, 1)];
        let wakes = waiters.each_mut().map(WakeCounter::register);
        run_concurrently(2, |_| {
            let permit = held.lock().unwrap().pop();
            drop(permit);
        });
        assert_eq!(
            (read_load(&gate), wakes.map(|wakes| wakes.get_count())),
            ((2, 0), [1, 1])
        );
    }
}

#[test]
fn release_on_partly_used_gate_grants_waiter() {
    let gate = build_gate(3, 1);
    let held = gate.try_admit(2).unwrap();
    let mut a = queue_job(&gate, 2);
    drop(held);
    assert_eq!(expect_granted(&mut a).cores(), 2);
}

#[test]
fn oversized_job_is_refused_without_blocking_others() {
    let gate = build_gate(2, 2);
    let too_large = Refused::TooLarge {
        needed: 5,
        ceiling: 2,
    };
    assert_eq!(gate.submit(5).unwrap_err(), too_large);
    assert_eq!(gate.submit(1).unwrap().wait().unwrap().cores(), 1);
}

#[test]
fn zero_ceiling_refuses_every_job() {
    let gate = build_gate(0, 4);
    assert_eq!(get_cause(gate.try_admit(1)), Cause::TooLarge);
    assert_eq!(get_cause(gate.submit(u32::MAX)), Cause::TooLarge);
    assert_eq!(get_cause(gate.submit(0)), Cause::ZeroCores);
}

#[test]
fn ceiling_below_cores_in_use_does_not_underflow() {
    let gate = build_gate(4, 0);
    let mut held = gate.try_admit(4).unwrap();
    for ceiling in [1, 2] {
        gate.set_ceiling(ceiling).unwrap();
        assert_eq!(get_cause(gate.try_admit(1)), Cause::NoFreeCores);
    }
    held.shrink(2);
    assert_eq!(get_cause(gate.try_admit(1)), Cause::NoFreeCores);
    held.shrink(1);
    assert!(gate.try_admit(1).is_ok());
}

#[test]
fn closed_gate_stays_closed_when_resized() {
    let gate = build_gate(1, 2);
    let _held = gate.try_admit(1).unwrap();
    let mut waiters = [queue_job(&gate, 1), queue_job(&gate, 1)];
    let wakes = waiters.each_mut().map(WakeCounter::register);
    gate.close();
    gate.set_ceiling(8).unwrap();
    gate.set_queue_limit(8).unwrap();
    assert_eq!(get_cause(gate.submit(1)), Cause::Closed);
    assert_eq!(wakes.map(|wakes| wakes.get_count()), [1, 1]);
    assert_eq!(waiters.each_mut().map(expect_refused), [Refused::Closed; 2]);
}

#[test]
fn last_core_goes_to_one_of_three_threads() {
    let gate = build_gate(10, 0);
    let _held = gate.try_admit(9).unwrap();
    for _ in 0..ROUND_COUNT {
        assert_eq!(
            run_concurrently(3, |_| gate.try_admit(1))
                .iter()
                .flatten()
                .count(),
            1
        );
    }
}

#[test]
fn refused_growth_keeps_permit_unchanged() {
    let gate = build_gate(4, 4);
    for permit in &mut [gate.try_admit(2).unwrap(), gate.try_admit(2).unwrap()] {
        assert_eq!(get_cause(permit.try_grow(1)), Cause::NoFreeCores);
        assert_eq!((permit.cores(), read_load(&gate)), (2, (4, 0)));
    }
}

#[test]
fn try_admit_does_not_overtake_queued_job() {
    let gate = build_gate(2, 1);
    let _held = gate.try_admit(1).unwrap();
    let _a = queue_job(&gate, 2);
    let expected = Refused::NoFreeCores {
        needed: 1,
        free: 1,
        ceiling: 2,
        queued: 1,
    };
    assert_eq!(gate.try_admit(1).unwrap_err(), expected);
}

#[test]
fn large_job_is_not_starved_by_small_jobs() {
    let gate = build_gate(4, 8);
    let running: Vec<_> = (0..4).map(|_| gate.try_admit(1).unwrap()).collect();
    let mut large = queue_job(&gate, 4);
    let mut later = Vec::new();
    for permit in running {
        later.push(queue_job(&gate, 1));
        drop(permit);
    }
    let large = expect_granted(&mut large);
    assert_eq!(read_load(&gate), (4, 4));
    drop(large);
    assert_eq!(read_load(&gate), (4, 0));
}

#[test]
fn ticket_id_of_another_gate_cancels_nothing() {
    let gates = [(); 2].map(|()| build_gate(1, 1));
    gates.iter().for_each(|gate| gate.set_share(0));
    let tickets = gates.each_ref().map(|gate| queue_job(gate, 1));
    assert!(!gates[1].is_waiting(tickets[0].id()));
    assert!(!gates[1].cancel(tickets[0].id()));
    assert_eq!(gates.each_ref().map(read_load), [(0, 1); 2]);
}
