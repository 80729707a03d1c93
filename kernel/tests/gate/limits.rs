//! The bounds of the contract, and the queue at its extremes.

use vcore::fabric::{Capacity, Sku, Trigger};
use vcore::{Cause, ConfigError, Gate, Refused};

use crate::support::{
    DAY, build_gate, build_manual_gate, expect_granted, expect_refused, get_cause, queue_job,
    read_load, run_concurrently,
};

#[test]
fn limits_above_maximum_return_errors() {
    let (asked, max) = (Gate::MAX_CEILING + 1, Gate::MAX_CEILING);
    assert_eq!(
        Gate::new(asked, 0).unwrap_err(),
        ConfigError::CeilingTooHigh { asked, max }
    );
    assert!(Gate::new(1, u32::MAX).is_err());
    assert!(
        Gate::builder(1, 0)
            .max_queue_limit(u32::MAX)
            .build()
            .is_err()
    );
    assert!(Gate::new(Gate::MAX_CEILING, Gate::MAX_QUEUE_LIMIT).is_ok());

    let gate = build_gate(1, 0);
    assert!(gate.set_ceiling(asked).is_err());
    gate.set_ceiling(max).unwrap();
    let mut all = gate.try_admit(max).unwrap();
    assert_eq!(get_cause(all.try_grow(u32::MAX)), Cause::TooLarge);
    assert_eq!(read_load(&gate), (max, 0));
}

#[test]
fn queue_limit_rises_to_documented_maximum() {
    let gate_with_maximum = Gate::builder(1, 0).max_queue_limit(10_000).build().unwrap();
    for (gate, max) in [
        (build_gate(1, 0), 4_096),
        (build_gate(1, 3_000), 6_000),
        (gate_with_maximum, 10_000),
    ] {
        let too_high = ConfigError::QueueLimitTooHigh {
            asked: max + 1,
            max,
        };
        assert_eq!(gate.set_queue_limit(max + 1), Err(too_high));
        gate.set_queue_limit(max).unwrap();
        let _held = gate.try_admit(1).unwrap();
        let _tickets: Vec<_> = (0..max).map(|_| queue_job(&gate, 1)).collect();
        let expected = Refused::QueueFull {
            needed: 1,
            free: 0,
            ceiling: 1,
            queued: max,
            queue_limit: max,
        };
        assert_eq!(gate.submit(1).unwrap_err(), expected);
    }
}

#[test]
fn churn_behind_blocked_head_keeps_fifo_order() {
    let gate = build_gate(1, 64);
    let mut running = gate.try_admit_owned(1).unwrap();
    let mut tickets = Vec::new();
    for round in 0..40 {
        tickets.push(queue_job(&gate, 1));
        (0..round * 700).for_each(|_| drop(queue_job(&gate, 1)));
    }
    assert!(tickets.is_sorted_by_key(|ticket| ticket.id()));
    for ticket in &mut tickets {
        drop(running);
        running = expect_granted(ticket);
    }
}

/// The queue is longer than its first ring.
#[test]
fn queue_limit_changes_keep_every_job_of_long_queue() {
    let gate = build_gate(40, 0);
    gate.set_share(0);
    let raise_limit_and_queue = |limit| {
        gate.set_queue_limit(limit).unwrap();
        queue_job(&gate, 1)
    };
    let _tickets: Vec<_> = (1..=40).map(raise_limit_and_queue).collect();
    gate.set_share(40);
    assert_eq!(read_load(&gate), (40, 0));
}

#[test]
fn completed_tickets_free_slots_and_keep_outcomes() {
    let gate = build_gate(1, 1);
    let _held = gate.try_admit(1).unwrap();
    let cancelled = |_| Some(queue_job(&gate, 1)).filter(|ticket| gate.cancel(ticket.id()));
    let mut tickets: Vec<_> = (0..20_000).filter_map(cancelled).collect();
    let live = queue_job(&gate, 1);
    assert!(tickets.iter().all(|stale| !stale.cancel_handle().cancel()));
    assert!(gate.is_waiting(live.id()));
    let outcomes: Vec<_> = tickets.iter_mut().map(expect_refused).collect();
    assert_eq!(outcomes, vec![Refused::Cancelled; 20_000]);
}

/// Work that grew with the square of the queue's length would not end.
#[test]
fn long_queue_is_refused_in_linear_time() {
    const JOB_COUNT: u32 = 200_000;
    for cause in [Cause::Expired, Cause::Closed, Cause::TooLarge] {
        let (gate, clock) = build_manual_gate(2, JOB_COUNT);
        let _held = gate.try_admit(2).unwrap();
        let mut tickets: Vec<_> = (0..JOB_COUNT).map(|_| queue_job(&gate, 2)).collect();
        match cause {
            Cause::Expired => clock.advance(DAY),
            Cause::Closed => gate.close(),
            _ => gate.set_ceiling(1).unwrap(),
        }
        assert!(
            tickets
                .iter_mut()
                .all(|ticket| expect_refused(ticket).cause() == cause)
        );
    }
}

#[test]
fn concurrent_resizes_leave_exact_ceiling() {
    let gate = build_gate(4, 0);
    run_concurrently(4, |thread| {
        for round in 0..5_000 {
            gate.set_ceiling(1 + (round + thread as u32) % 9).unwrap();
            drop(gate.try_admit(2));
        }
    });
    let _all = gate.try_admit(gate.snapshot().ceiling).unwrap();
    assert_eq!(get_cause(gate.try_admit(1)), Cause::NoFreeCores);
}

#[test]
fn job_above_share_is_granted_when_share_rises() {
    let gate = build_gate(16, 1);
    gate.set_share(4);
    let mut ticket = queue_job(&gate, 8);
    gate.set_share(8);
    assert_eq!(expect_granted(&mut ticket).cores(), 8);
}

#[test]
fn public_types_are_send_and_sync() {
    fn assert_send_sync<T: Send + Sync>(_: &T) {}
    let gate = build_gate(0, 1);
    assert_send_sync(&(
        &gate,
        gate.admit(1),
        gate.admit_owned(1),
        gate.submit(1),
        gate.clock(),
    ));
    assert_send_sync(&None::<vcore::CancelHandle>);
    assert!(size_of::<Refused>() <= 24);
}

#[test]
fn restored_jobs_exceed_ceiling_up_to_maximum_count() {
    let capacity = Capacity::new(Sku::F64).unwrap();
    let workspace = capacity.workspace("analytics").unwrap();
    let restore_job = |cores| workspace.restore_job(Trigger::Notebook, cores);
    let _first = restore_job(Gate::MAX_CEILING - 8).unwrap();
    assert!(restore_job(9).is_err());
    assert!(restore_job(8).is_ok());
}
