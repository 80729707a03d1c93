//! For each guarantee, a history that keeps it and a similar one that breaks it.

use std::time::Duration;

use super::{Consistency, check_history};
use crate::config::{Config, JobOptions};
use crate::history::Call::{self, *};
use crate::history::{Event, History};
use crate::limiter::Rejection;
use crate::model::JobId;
use crate::model::Outcome::{self, *};

const LINEARIZABLE: Option<Consistency> = Some(Consistency::Linearizable);
const RELAXED: Option<Consistency> = Some(Consistency::Relaxed);
const VIOLATION: Option<Consistency> = None;

const NO_FREE_CORES: Outcome = Rejected(Rejection::NoFreeCores);
const QUEUE_FULL: Outcome = Rejected(Rejection::QueueFull);
const EXPIRED: Outcome = Rejected(Rejection::Expired);

const fn try_acquire(cores: u32, outcome: Outcome) -> Call {
    TryAcquire {
        job: 0,
        cores,
        held_cores: 0,
        outcome,
    }
}

const fn submit(job: JobId, cores: u32, outcome: Outcome) -> Call {
    Submit {
        job,
        cores,
        options: JobOptions::DEFAULT,
        outcome,
    }
}

fn poll(job: JobId, outcome: Outcome) -> Call {
    Poll { job, outcome }
}

fn release(cores: u32) -> Call {
    Release { job: 0, cores }
}

fn cancel(job: JobId) -> Call {
    Cancel {
        job,
        was_queued: true,
    }
}

/// All 4 cores are in use, and jobs 1 and 2 are queued for 2 each.
const TWO_QUEUED: [Call; 3] = [
    try_acquire(4, Granted),
    submit(1, 2, Queued),
    submit(2, 2, Queued),
];

/// Builds `before`, then `threads` at one instant, then `after`, for ceiling 4 and queue limit 2.
fn build_history(before: &[Call], threads: &[&[Call]], after: &[Call]) -> History {
    let concurrent_time = before.len() as u64;
    let create_event = |thread, time, &call| Event {
        thread,
        start: time,
        end: time,
        call,
    };
    let mut events: Vec<Event> = (0..)
        .zip(before)
        .map(|(time, call)| create_event(0, time, call))
        .collect();
    for (thread, calls) in threads.iter().enumerate() {
        events.extend(
            calls
                .iter()
                .map(|call| create_event(thread, concurrent_time, call)),
        );
    }
    events.extend(
        (concurrent_time + 1..)
            .zip(after)
            .map(|(time, call)| create_event(0, time, call)),
    );
    History {
        config: Config::new(4, 2),
        events,
    }
}

fn check_calls(before: &[Call], threads: &[&[Call]], after: &[Call]) -> Option<Consistency> {
    check_history(&build_history(before, threads, after), Consistency::Relaxed).ok()
}

#[test]
fn grant_above_ceiling_is_violation() {
    let check = |outcome| {
        check_calls(
            &[],
            &[&[submit(1, 3, Granted)], &[try_acquire(3, outcome)]],
            &[],
        )
    };
    assert_eq!(
        [NO_FREE_CORES, Granted].map(check),
        [LINEARIZABLE, VIOLATION]
    );
}

#[test]
fn job_past_queue_limit_is_violation() {
    let check = |outcome| {
        check_calls(
            &TWO_QUEUED[..2],
            &[&[submit(2, 1, Queued)], &[submit(3, 1, outcome)]],
            &[],
        )
    };
    assert_eq!([QUEUE_FULL, Queued].map(check), [LINEARIZABLE, VIOLATION]);
}

#[test]
fn grant_out_of_order_is_violation() {
    let check = |(first, second)| {
        let after = [poll(first, Granted), poll(second, Queued)];
        check_calls(&TWO_QUEUED, &[&[release(1)], &[release(1)]], &after)
    };
    assert_eq!([(1, 2), (2, 1)].map(check), [LINEARIZABLE, VIOLATION]);
}

#[test]
fn rejection_without_queued_job_gets_no_relaxation() {
    let check = |other| {
        check_calls(
            &[try_acquire(1, Granted)],
            &[&[try_acquire(1, NO_FREE_CORES)], &[other]],
            &[],
        )
    };
    let other_calls = [try_acquire(3, Granted), try_acquire(4, NO_FREE_CORES)];
    assert_eq!(other_calls.map(check), [LINEARIZABLE, VIOLATION]);
}

#[test]
fn rejection_during_cancel_counts_cores_of_one_job() {
    let check = |cores| {
        let calls = [
            cancel(1),
            try_acquire(1, Granted),
            try_acquire(cores, NO_FREE_CORES),
        ];
        check_calls(&TWO_QUEUED[..2], &[&[release(4)], &calls], &[])
    };
    assert_eq!([4, 2, 1].map(check), [LINEARIZABLE, RELAXED, VIOLATION]);
}

#[test]
fn queue_full_counts_one_slot_per_thread_in_flight() {
    let check = |cancel_count: usize| {
        let calls: Vec<Call> = (1..=cancel_count)
            .map(cancel)
            .chain([submit(3, 1, QUEUE_FULL)])
            .collect();
        check_calls(&TWO_QUEUED, &[&[SetShare(4)], &calls], &[])
    };
    assert_eq!([0, 1, 2].map(check), [LINEARIZABLE, RELAXED, VIOLATION]);
}

#[test]
fn grantable_job_is_pending_only_during_another_call() {
    let polls = [poll(2, Granted), poll(1, Queued)];
    assert_eq!(
        check_calls(&TWO_QUEUED, &[&[release(4)], &polls], &[poll(1, Granted)]),
        RELAXED
    );
    assert_eq!(
        check_calls(&TWO_QUEUED, &[&[release(4)], &[SetShare(4)]], &polls),
        VIOLATION
    );
    assert_eq!(
        check_calls(&TWO_QUEUED, &[&[release(4)]], &[LostWakeUp(1)]),
        VIOLATION
    );
}

#[test]
fn second_outcome_is_violation() {
    let check = |outcome| {
        check_calls(
            &TWO_QUEUED,
            &[&[release(2)], &[cancel(1)]],
            &[poll(1, outcome)],
        )
    };
    assert_eq!(
        [Rejected(Rejection::Cancelled), Granted].map(check),
        [LINEARIZABLE, VIOLATION]
    );
}

#[test]
fn early_or_late_expiry_is_violation() {
    let check = |(elapsed, outcome)| {
        let calls = [AdvanceClock(elapsed), release(2)];
        check_calls(&TWO_QUEUED, &[&calls, &[SetShare(4)]], &[poll(1, outcome)])
    };
    let (due, early) = (
        Config::DEFAULT_EXPIRY,
        Config::DEFAULT_EXPIRY - Duration::from_nanos(1),
    );
    assert_eq!(
        [(due, EXPIRED), (early, Granted)].map(check),
        [LINEARIZABLE; 2]
    );
    assert_eq!(
        [(due, Granted), (early, EXPIRED)].map(check),
        [VIOLATION; 2]
    );
}

#[test]
fn violation_marks_first_invalid_call_and_omits_later_ones() {
    let calls = [try_acquire(3, Granted), try_acquire(2, Granted), release(3)];
    let violation =
        check_history(&build_history(&calls, &[], &[]), Consistency::Relaxed).unwrap_err();
    assert_eq!(
        (violation.get_call(), violation.model.get_used_cores()),
        (calls[1], 3)
    );
    let text = violation.to_string();
    assert!(
        text.contains("> 1..1") && !text.contains("release"),
        "{text}"
    );
}

#[test]
fn history_with_repeated_polls_prints_one() {
    let history = build_history(&TWO_QUEUED, &[], &[poll(1, Queued); 3]);
    assert_eq!(history.to_string().matches("poll_ticket").count(), 1);
}
