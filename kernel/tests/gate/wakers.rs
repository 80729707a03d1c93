//! Wakers that change, panic or re-enter the gate.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::Context;

use cooked_waker::{IntoWaker, Wake, WakeRef};

use crate::support::{
    WakeCounter, build_gate, expect_granted, queue_job, read_load, register_waker,
};

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("injected panic in `drop`");
    }
}

struct PanicsOnClone;

impl Clone for PanicsOnClone {
    fn clone(&self) -> Self {
        panic!("injected panic in `clone`");
    }
}

impl Wake for PanicsOnClone {}

impl WakeRef for PanicsOnClone {
    fn wake_by_ref(&self) {}
}

#[test]
fn grant_wakes_only_latest_waker() {
    let gate = build_gate(1, 1);
    let held = gate.try_admit(1).unwrap();
    let mut ticket = queue_job(&gate, 1);
    let wakes = [
        WakeCounter::register(&mut ticket),
        WakeCounter::register(&mut ticket),
    ];
    drop(held);
    assert_eq!(wakes.map(|wakes| wakes.get_count()), [0, 1]);
}

#[test]
fn first_waker_is_woken_unless_replaced() {
    let gate = build_gate(2, 2);
    let held = gate.try_admit(2).unwrap();
    let (mut a, mut b) = (pin!(gate.admit(1)), pin!(gate.admit(1)));
    let wakes = [
        WakeCounter::register(&mut a),
        WakeCounter::register(&mut b),
        WakeCounter::register(&mut b),
    ];
    drop(held);
    assert_eq!(wakes.map(|wakes| wakes.get_count()), [1, 0, 1]);
}

#[test]
fn panic_in_wake_does_not_affect_other_jobs() {
    let gate = build_gate(3, 3);
    let held = gate.try_admit(3).unwrap();
    let mut first = Box::pin(gate.admit(1));
    register_waker(&mut first, || panic!("injected panic in `wake`"));
    let (mut a, mut b) = (queue_job(&gate, 1), queue_job(&gate, 1));
    register_waker(&mut a, || panic_any(PanicsOnDrop));
    let wakes = WakeCounter::register(&mut b);
    drop(held);
    assert_eq!((wakes.get_count(), expect_granted(&mut a).cores()), (1, 1));
    drop((first, b));
    assert_eq!(read_load(&gate), (0, 0));
}

#[test]
fn panic_in_waker_drop_loses_no_wake_up() {
    let gate = build_gate(1, 1);
    let held = gate.try_admit(1).unwrap();
    let mut job = pin!(gate.admit(1));
    let broken = PanicsOnDrop;
    register_waker(&mut job, move || _ = std::hint::black_box(&broken));
    let wakes = WakeCounter::register(&mut job);
    drop(held);
    assert_eq!(wakes.get_count(), 1);
}

#[test]
fn panic_in_waker_clone_leaks_no_slot_and_loses_no_wake_up() {
    let gate = build_gate(1, 2);
    let held = gate.try_admit(1).unwrap();
    let (mut waiting, mut new) = (pin!(gate.admit(1)), pin!(gate.admit(1)));
    let wakes = [
        WakeCounter::register(&mut waiting),
        WakeCounter::register(&mut waiting),
    ];
    let broken = Box::new(PanicsOnClone).into_waker();
    for job in [&mut waiting, &mut new] {
        let poll = || Pin::new(job).poll(&mut Context::from_waker(&broken));
        assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
    }
    assert_eq!(read_load(&gate), (1, 1));
    drop(held);
    assert_eq!(wakes.map(|wakes| wakes.get_count()), [0, 1]);
}

#[test]
fn waker_that_reenters_gate_does_not_deadlock() {
    let gate = build_gate(1, 2);
    let held = gate.try_admit(1).unwrap();
    let (mut a, mut b) = (queue_job(&gate, 1), queue_job(&gate, 1));
    let own_ticket = Arc::new(Mutex::new(None));
    let to_drop = Arc::clone(&own_ticket);
    register_waker(&mut a, move || drop(to_drop.lock().unwrap().take()));
    *own_ticket.lock().unwrap() = Some(a);
    drop(held);
    assert_eq!(expect_granted(&mut b).cores(), 1);
}

#[test]
fn unwinding_releases_cores_and_queue_slots() {
    let gate = build_gate(1, 1);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let _jobs = (gate.submit(1), gate.submit(1));
        panic!("the job failed");
    }));
    assert_eq!((outcome.is_err(), read_load(&gate)), (true, (0, 0)));
}

#[test]
fn waker_is_dropped_for_every_outcome() {
    let gate = build_gate(1, 3);
    let held = gate.try_admit(1).unwrap();
    let drop_tracker = Arc::new(());
    let mut tickets = [(); 3].map(|()| queue_job(&gate, 1));
    for ticket in &mut tickets {
        let drop_tracker = Arc::clone(&drop_tracker);
        register_waker(ticket, move || _ = Arc::strong_count(&drop_tracker));
    }
    gate.cancel(tickets[1].id());
    let [first, second, third] = tickets;
    drop((third, held, second, first));
    assert_eq!(Arc::strong_count(&drop_tracker), 1);
}

#[test]
fn first_waker_is_dropped_for_every_outcome() {
    let gate = build_gate(1, 3);
    let held = gate.try_admit(1).unwrap();
    let drop_tracker = Arc::new(());
    let mut jobs = [(); 3].map(|()| Box::pin(gate.admit(1)));
    for index in [0, 1, 2, 1] {
        let drop_tracker = Arc::clone(&drop_tracker);
        register_waker(&mut jobs[index], move || {
            _ = Arc::strong_count(&drop_tracker)
        });
    }
    let [granted, polled_again, cancelled] = jobs;
    drop((cancelled, held, granted, polled_again));
    assert_eq!(
        (Arc::strong_count(&drop_tracker), read_load(&gate)),
        (1, (0, 0))
    );
}

#[test]
fn dropped_idle_future_drops_its_waker() {
    let gate = build_gate(1, 0);
    let _held = gate.try_admit(1).unwrap();
    let drop_tracker = Arc::new(());
    let tracker_clone = Arc::clone(&drop_tracker);
    register_waker(&mut gate.wait_idle(), move || {
        _ = Arc::strong_count(&tracker_clone)
    });
    assert_eq!(Arc::strong_count(&drop_tracker), 1);
}
