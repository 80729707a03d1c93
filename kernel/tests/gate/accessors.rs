//! Accessors and edge cases that the model checks leave out.

use std::time::Duration;

use vcore::{Cause, Gate, ManualClock, Priority, QueuePolicy, Refused};

use crate::support::queue_job;

const TICK: Duration = Duration::from_secs(1);

#[test]
fn is_waiting_is_true_until_outcome() {
    let gate = Gate::new(2, 3).unwrap();
    let running = gate.try_admit(2).unwrap();
    let tickets = [(); 3].map(|()| queue_job(&gate, 2));
    let waiting = || {
        tickets
            .each_ref()
            .map(|ticket| gate.is_waiting(ticket.id()))
    };
    assert!(gate.cancel(tickets[2].id()));
    assert_eq!((waiting(), tickets[0].cores()), ([true, true, false], 2));
    drop(running);
    assert_eq!(waiting(), [false, true, false]);
}

#[test]
fn shared_manual_clock_expires_jobs_of_every_gate() {
    let clock = ManualClock::new();
    let gates = [(); 2].map(|()| {
        Gate::builder(1, 1)
            .clock(&clock)
            .expiry(TICK)
            .build()
            .unwrap()
    });
    gates.iter().for_each(|gate| gate.set_share(0));
    let tickets = gates.each_ref().map(|gate| queue_job(gate, 1));
    clock.advance(TICK);
    for mut ticket in tickets {
        assert_eq!(ticket.try_wait().unwrap().err(), Some(Refused::Expired));
    }
    let clock = gates[0].clock();
    assert_eq!((clock.now(), clock.coarse_now()), (TICK, TICK));
}

#[test]
fn debug_output_shows_state() {
    let gate = Gate::new(8, 1).unwrap();
    let permit = gate.try_admit(5).unwrap();
    assert_eq!(format!("{permit:?}"), "Permit { cores: 5, .. }");
    assert!(format!("{gate:?}").contains("in_use: 5"));
    assert!(format!("{:?}", queue_job(&gate, 7)).contains("cores: 7"));
    assert_eq!(format!("{:?}", ManualClock::new()), "ManualClock(0ns)");
    assert_eq!(Cause::NoFreeCores.name(), "no_free_cores");
    assert_eq!(format!("{:?}", gate.admit(1)), "AdmitFuture { .. }");
    assert_eq!(format!("{:?}", gate.wait_idle()), "IdleFuture { .. }");
}

#[test]
fn ticket_ids_display_differently_across_jobs_and_gates() {
    let gates = [(); 2].map(|()| Gate::new(1, 1).unwrap());
    gates.iter().for_each(|gate| gate.set_share(0));
    let ids = [0, 0, 1].map(|index| queue_job(&gates[index], 1).id().to_string());
    assert_eq!(std::collections::HashSet::from(ids).len(), 3);
}

#[test]
fn priority_and_policy_names_parse_in_any_letter_case() {
    for priority in Priority::ALL {
        assert_eq!(priority.to_string().to_uppercase().parse(), Ok(priority));
    }
    for &policy in QueuePolicy::ALL {
        assert_eq!(policy.to_string().parse(), Ok(policy));
    }
    assert_eq!(
        "random".parse::<QueuePolicy>().unwrap_err().to_string(),
        r#"invalid queue policy "random": expected one of fifo, fair, lifo"#
    );
}

#[test]
fn try_grow_by_zero_succeeds_on_full_gate() {
    let gate = Gate::new(1, 0).unwrap();
    assert_eq!(gate.try_admit(1).unwrap().try_grow(0), Ok(()));
}

/// A ticket's outcome shares a field with the ceiling that it was too large for.
#[test]
fn too_large_near_maximum_ceiling_keeps_its_cause() {
    for ceiling in Gate::MAX_CEILING - 8..Gate::MAX_CEILING {
        let gate = Gate::new(Gate::MAX_CEILING, 1).unwrap();
        gate.set_share(0);
        let mut ticket = queue_job(&gate, Gate::MAX_CEILING);
        gate.set_ceiling(ceiling).unwrap();
        let refused = ticket.try_wait().unwrap().unwrap_err();
        let needed = Gate::MAX_CEILING;
        assert_eq!(refused, Refused::TooLarge { needed, ceiling });
    }
}
