//! Expiry on the real clock. Only lower bounds on time are asserted, so a slow machine passes.

use std::time::{Duration, Instant};

use vcore::{Gate, Refused};
use vcore_test_support::wait_until;

use crate::support::{
    DAY, build_manual_gate, expect_granted, expect_refused, queue_job, read_load,
};

const EXPIRY: Duration = Duration::from_millis(30);

fn build_gate_with_expiry(expiry: Duration) -> Gate {
    Gate::builder(2, 4).expiry(expiry).build().unwrap()
}

#[test]
fn queued_jobs_expire_without_other_calls() {
    let gate = build_gate_with_expiry(EXPIRY);
    let _held = gate.try_admit(2).unwrap();
    for _ in 0..2 {
        let first = queue_job(&gate, 1);
        let first_submitted = Instant::now();
        wait_until("the second job has a later deadline", || {
            first_submitted.elapsed() >= EXPIRY / 3
        });
        let submitted = Instant::now();
        assert_eq!(queue_job(&gate, 1).wait().unwrap_err(), Refused::Expired);
        assert!(submitted.elapsed() >= EXPIRY);
        assert_eq!(first.wait().unwrap_err(), Refused::Expired);
    }
    assert_eq!(read_load(&gate), (2, 0));
}

#[tokio::test]
async fn distant_deadline_on_one_gate_does_not_delay_another() {
    let (slow, quick) = (build_gate_with_expiry(DAY), build_gate_with_expiry(EXPIRY));
    let _held = [slow.try_admit(2).unwrap(), quick.try_admit(2).unwrap()];
    let waiting = queue_job(&slow, 1);
    let task = tokio::spawn(quick.admit_owned(1));
    assert_eq!(task.await.unwrap().unwrap_err(), Refused::Expired);
    assert!(slow.is_waiting(waiting.id()));
}

#[test]
fn owned_ticket_expires_after_gate_is_dropped() {
    let gate = build_gate_with_expiry(EXPIRY);
    let _held = gate.try_admit_owned(2).unwrap();
    let ticket = queue_job(&gate, 1);
    drop(gate);
    assert_eq!(ticket.wait().unwrap_err(), Refused::Expired);
}

#[test]
fn default_expiry_is_exactly_24_hours() {
    let (gate, clock) = build_manual_gate(1, 1);
    let _held = gate.try_admit(1).unwrap();
    let mut ticket = queue_job(&gate, 1);
    clock.advance_to(DAY - Duration::from_nanos(1));
    clock.advance_to(Duration::ZERO);
    assert!(ticket.try_wait().is_none());
    clock.advance(Duration::from_nanos(1));
    assert_eq!(
        (expect_refused(&mut ticket), clock.now()),
        (Refused::Expired, DAY)
    );
}

#[test]
fn job_without_expiry_survives_maximum_clock() {
    let clock = vcore::ManualClock::new();
    let builder = Gate::builder(1, 1).clock(&clock);
    for builder in [builder.clone().no_expiry(), builder.expiry(Duration::MAX)] {
        let gate = builder.build().unwrap();
        let held = gate.try_admit(1).unwrap();
        let mut ticket = queue_job(&gate, 1);
        clock.advance(Duration::MAX);
        assert_eq!(gate.next_deadline(), None);
        drop(held);
        assert_eq!(expect_granted(&mut ticket).cores(), 1);
    }
}

/// Work that grew with the square of the number of gates would not end.
#[test]
fn manual_clock_with_many_gates_takes_near_linear_time() {
    const GATE_COUNT: u32 = 50_000;
    let clock = vcore::ManualClock::new();
    let create_ticket = |_| {
        let gate = Gate::builder(1, 1).clock(&clock).build().unwrap();
        gate.set_share(0);
        queue_job(&gate, 1)
    };
    let tickets: Vec<_> = (0..GATE_COUNT).map(create_ticket).collect();
    clock.advance(DAY);
    for mut ticket in tickets {
        assert_eq!(expect_refused(&mut ticket), Refused::Expired);
    }
}
