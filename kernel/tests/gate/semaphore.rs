//! The operations that make a gate a replacement for a semaphore.

use std::task::Waker;
use std::time::{Duration, Instant};

use vcore::{AdmitFuture, Cause, ConfigError, Gate, Refused};

use crate::support::{
    WakeCounter, build_gate, expect_granted, expect_refused, poll_once, queue_job, read_load,
    run_concurrently, warm_up_gate,
};

#[test]
fn split_permits_release_their_cores_separately() {
    let gate = build_gate(8, 0);
    let mut permit = gate.try_admit(8).unwrap();
    assert!(permit.split(9).is_none());
    let part = permit.split(3).unwrap();
    assert_eq!(
        (permit.cores(), part.cores(), gate.available_cores()),
        (5, 3, 0)
    );
    drop(permit);
    assert_eq!(gate.available_cores(), 5);
    drop(part);
    assert_eq!(gate.available_cores(), 8);
}

#[test]
fn split_of_owned_permit_outlives_gate_and_original() {
    let gate = build_gate(2, 1);
    let part = gate.try_admit_owned(2).unwrap().split(1).unwrap();
    let mut ticket = queue_job(&gate, 2);
    drop((gate, part));
    assert_eq!(expect_granted(&mut ticket).cores(), 2);
}

#[test]
fn merged_permit_releases_both_counts_once() {
    let gate = build_gate(8, 0);
    let mut permit = gate.try_admit(2).unwrap();
    permit.merge(gate.clone().try_admit_owned(3).unwrap());
    assert_eq!((permit.cores(), read_load(&gate)), (5, (5, 0)));
    drop(permit);
    assert_eq!(read_load(&gate), (0, 0));
}

#[test]
#[should_panic = "different gates"]
fn merge_across_gates_panics() {
    let gates = [(); 2].map(|()| build_gate(1, 0));
    gates[0]
        .try_admit(1)
        .unwrap()
        .merge(gates[1].try_admit(1).unwrap());
}

#[test]
fn adjust_ceiling_grants_refuses_and_stays_in_range() {
    let gate = build_gate(4, 2);
    let _running = gate.try_admit(4).unwrap();
    let (mut small, mut large) = (queue_job(&gate, 1), queue_job(&gate, 4));
    assert_eq!(gate.adjust_ceiling(1), Ok(5));
    assert_eq!(expect_granted(&mut small).cores(), 1);
    assert_eq!(gate.adjust_ceiling(i32::MIN), Ok(0));
    assert_eq!(expect_refused(&mut large).cause(), Cause::TooLarge);
    std::assert_matches!(
        gate.adjust_ceiling(i32::MAX),
        Err(ConfigError::CeilingTooHigh { .. })
    );
    assert_eq!((gate.snapshot().ceiling, gate.available_cores()), (0, 0));
}

#[test]
fn concurrent_adjustments_of_ceiling_all_apply() {
    let gate = build_gate(5_000, 0);
    run_concurrently(4, |thread| {
        let change = if thread == 0 { -2 } else { 1 };
        (0..2_000).for_each(|_| _ = gate.adjust_ceiling(change).unwrap());
    });
    assert_eq!(gate.available_cores(), 7_000);
}

#[test]
fn available_cores_follows_share_and_cached_cores() {
    let gate = build_gate(400, 0);
    run_concurrently(2, |_| warm_up_gate(&gate));
    let _running = gate.try_admit(10).unwrap();
    assert_eq!(gate.available_cores(), 390);
    gate.set_share(4);
    assert_eq!(gate.available_cores(), 0);
}

#[test]
fn is_closed_is_true_on_every_clone_after_close() {
    let gate = build_gate(1, 0);
    assert!(!gate.is_closed());
    for _ in 0..2 {
        gate.clone().close();
        assert!(gate.is_closed());
        assert_eq!(gate.try_admit(1).unwrap_err(), Refused::Closed);
    }
}

#[test]
fn wait_idle_completes_after_last_running_and_queued_job() {
    let gate = build_gate(400, 1);
    gate.wait_idle().wait();
    warm_up_gate(&gate);
    let running = gate.try_admit(1).unwrap();
    let mut futures = [(); 20].map(|()| gate.wait_idle());
    let wakes = futures.each_mut().map(WakeCounter::register);
    warm_up_gate(&gate);
    let ticket = queue_job(&gate, 400);
    drop(running);
    assert!(wakes.iter().all(|wakes| wakes.get_count() == 0));
    drop(ticket);
    assert!(wakes.iter().all(|wakes| wakes.get_count() == 1));
    assert!(
        futures
            .iter_mut()
            .all(|future| poll_once(future, Waker::noop()).is_ready())
    );
}

#[test]
fn wait_idle_is_woken_after_later_admission() {
    let gate = build_gate(2, 0);
    let first = gate.try_admit(1).unwrap();
    let mut future = gate.wait_idle();
    let wakes = WakeCounter::register(&mut future);
    let second = gate.try_admit(1).unwrap();
    drop((first, second));
    assert_eq!(wakes.get_count(), 1);
}

#[test]
fn wait_idle_counts_queued_job_with_no_running_job() {
    let gate = build_gate(1, 1);
    gate.set_share(0);
    let _ticket = queue_job(&gate, 1);
    let mut future = gate.wait_idle();
    let wakes = WakeCounter::register(&mut future);
    gate.close();
    assert_eq!(wakes.get_count(), 1);
}

#[test]
fn wait_timeout_cancels_job_after_timeout() {
    const TIMEOUT: Duration = Duration::from_millis(20);
    let gate = build_gate(1, 1);
    let _running = gate.try_admit(1).unwrap();
    let start = Instant::now();
    assert_eq!(
        queue_job(&gate, 1).wait_timeout(TIMEOUT).unwrap_err(),
        Refused::Expired
    );
    assert!(start.elapsed() >= TIMEOUT);
    assert_eq!(read_load(&gate), (1, 0));
}

#[test]
fn wait_timeout_returns_permit_granted_in_time() {
    for timeout in [vcore_test_support::TEST_TIMEOUT, Duration::MAX] {
        let gate = build_gate(1, 1);
        let running = gate.try_admit_owned(1).unwrap();
        let ticket = queue_job(&gate, 1);
        std::thread::spawn(move || drop(running));
        assert_eq!(ticket.wait_timeout(timeout).unwrap().cores(), 1);
    }
}

#[test]
fn admit_future_is_nameable_and_submits_on_first_poll() {
    struct Service {
        future: AdmitFuture<'static>,
    }
    let gate = Gate::new(1, 0).unwrap();
    let mut service = Service {
        future: gate.admit_owned(1),
    };
    assert_eq!(gate.available_cores(), 1);
    let poll = poll_once(&mut service.future, Waker::noop());
    assert_eq!((poll.is_ready(), gate.available_cores()), (true, 0));
}
