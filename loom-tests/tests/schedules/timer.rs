//! Deadlines on the real clock, with the clock and the timer thread simulated so that times are exact.

use std::time::Duration;

use crate::fixtures::{create_builder, queue_job};
use crate::gate::{Gate, JobOptions, OwnedTicket, QueuePolicy, Refused};
use crate::sys;

const NANOSECOND: Duration = Duration::from_nanos(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// Advances the clock to `time`, and runs the timer entries that are due.
fn advance_to(time: Duration) {
    sys::time::advance(time.as_nanos() as u64 - sys::time::now());
}

/// Asserts that the timer alone completes the job, exactly at `time`.
#[track_caller]
fn assert_completes_at(ticket: &mut OwnedTicket, time: Duration, expected: Result<(), Refused>) {
    advance_to(time - NANOSECOND);
    assert!(ticket.try_wait().is_none(), "completed before {time:?}");
    advance_to(time);
    assert_eq!(ticket.try_wait().map(|it| it.map(drop)), Some(expected));
}

fn build_blocked_gate(expiry: Duration) -> Gate {
    let gate = create_builder(1, 2).expiry(expiry).build().unwrap();
    gate.set_share(0);
    gate
}

#[test]
fn expiry_is_exact_below_ten_seconds_and_one_tick_late_from_there() {
    let cases = [
        (500, 500),
        (9_999, 9_999),
        (10_000, 10_010),
        (86_400_000, 86_400_010),
    ];
    for (expiry_millis, wait_millis) in cases {
        let gate = build_blocked_gate(expiry_millis * MILLISECOND);
        let start = 777 * MILLISECOND;
        advance_to(start);
        let mut ticket = queue_job(&gate, 1, JobOptions::new());
        let deadline = start + wait_millis * MILLISECOND;
        assert_completes_at(&mut ticket, deadline, Err(Refused::Expired));
        assert_eq!(sys::timer::count_entries(), 0);
    }
}

#[test]
fn timer_run_schedules_next_deadline() {
    let gate = build_blocked_gate(100 * MILLISECOND);
    let mut first = queue_job(&gate, 1, JobOptions::new());
    advance_to(30 * MILLISECOND);
    let mut second = queue_job(&gate, 1, JobOptions::new());
    assert_completes_at(&mut first, 100 * MILLISECOND, Err(Refused::Expired));
    assert_completes_at(&mut second, 130 * MILLISECOND, Err(Refused::Expired));
}

/// The timer entry for the first job's switch finds that job cancelled, and must schedule another.
#[test]
fn switch_to_lifo_follows_new_oldest_job() {
    let builder = create_builder(2, 3).queue_policy(QueuePolicy::Lifo);
    let gate = builder.no_expiry().build().unwrap();
    gate.set_share(1);
    let first = queue_job(&gate, 2, JobOptions::new());
    advance_to(20 * MILLISECOND);
    let _second = queue_job(&gate, 2, JobOptions::new());
    advance_to(40 * MILLISECOND);
    let mut newest = queue_job(&gate, 1, JobOptions::new());
    drop(first);
    assert_completes_at(&mut newest, 120 * MILLISECOND, Ok(()));
    advance_to(200 * MILLISECOND);
    assert_eq!(sys::timer::count_entries(), 0);
}

#[test]
fn manual_clock_uses_no_timer_entry() {
    let builder = create_builder(1, 1).clock(crate::gate::ManualClock::new());
    let gate = builder.build().unwrap();
    gate.set_share(0);
    let _ticket = queue_job(&gate, 1, JobOptions::new());
    assert_eq!(sys::timer::count_entries(), 0);
}

/// No removal sets the timer, so it must already cover the switch of the new oldest job.
#[test]
fn removal_after_switch_to_lifo_schedules_next_switch() {
    let removals: [fn(&Gate, OwnedTicket); 4] = [
        |_, ticket| drop(ticket),
        |gate, ticket| assert!(gate.cancel(ticket.id())),
        |_, ticket| assert!(ticket.cancel_handle().cancel()),
        |gate, _ticket| gate.set_ceiling(2).unwrap(),
    ];
    for remove_job in removals {
        let builder = create_builder(3, 3).queue_policy(QueuePolicy::Lifo);
        let gate = builder.no_expiry().build().unwrap();
        gate.set_share(0);
        let first = queue_job(&gate, 3, JobOptions::new());
        advance_to(50 * MILLISECOND);
        let _second = queue_job(&gate, 2, JobOptions::new());
        advance_to(90 * MILLISECOND);
        let mut newest = queue_job(&gate, 1, JobOptions::new());
        advance_to(110 * MILLISECOND);
        remove_job(&gate, first);
        gate.set_share(1);
        assert_completes_at(&mut newest, 150 * MILLISECOND, Ok(()));
    }
}
