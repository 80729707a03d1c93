//! Races on priorities, per-job expiry, eviction and the policy indexes.

use std::time::Duration;

use loom_tests::select_by_depth;
use vcore_verify::Consistency::Relaxed;
use vcore_verify::Operation::{self, *};
use vcore_verify::Outcome::{Granted, Queued, Rejected};
use vcore_verify::{JobId, JobOptions, Priority, QueuePolicy, Rejection, Script};

use crate::support::{assert_outcomes_reached, check_scripts, enable_timer};

fn submit_with_priority(job: JobId, priority: Priority) -> Operation {
    SubmitWith(
        job,
        1,
        JobOptions {
            priority,
            ..JobOptions::DEFAULT
        },
    )
}

fn submit_for_tenant(job: JobId, tenant: u64) -> Operation {
    SubmitWith(
        job,
        1,
        JobOptions {
            tenant,
            ..JobOptions::DEFAULT
        },
    )
}

/// Job 0 runs on the only core.
fn build_full(queue_limit: u32, policy: QueuePolicy) -> Script {
    let mut state = Script::new(1, queue_limit).add_setup([TryAcquire(0, 1)]);
    state.config.queue_policy = policy;
    state
}

/// Job 2 goes to a ring that the other thread's view of the queue does not reach yet.
#[test]
fn index_newer_than_view_loses_no_job() {
    let scripts = [SetShare(5), Cancel(1), TryAcquire(3, 1)].map(|dispatcher| {
        build_full(3, QueuePolicy::Fifo)
            .add_setup([submit_with_priority(1, Priority::Low)])
            .add_thread([dispatcher])
            .add_thread([submit_with_priority(2, Priority::High)])
    });
    check_scripts(scripts, select_by_depth(1, 2), Relaxed);
}

#[test]
fn release_racing_higher_priority_grants_one_job() {
    let script = build_full(2, QueuePolicy::Fifo)
        .add_setup([Submit(1, 1), Poll(1)])
        .add_thread([Drop(0)])
        .add_thread([submit_with_priority(2, Priority::High)]);
    let histories = check_scripts([script], select_by_depth(2, 3), Relaxed);
    assert_outcomes_reached(&histories, 1, &[Granted, Queued]);
}

#[test]
fn eviction_racing_release_or_cancel_gives_one_outcome() {
    let scripts = [Drop(0), Cancel(1), submit_with_priority(3, Priority::High)].map(|other| {
        build_full(1, QueuePolicy::Fifo)
            .add_setup([Submit(1, 1), Poll(1)])
            .add_thread([submit_with_priority(2, Priority::High)])
            .add_thread([other])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    let outcomes = [
        Granted,
        Rejected(Rejection::Evicted),
        Rejected(Rejection::Cancelled),
    ];
    assert_outcomes_reached(&histories, 1, &outcomes);
}

#[test]
fn two_fair_dispatchers_grant_every_job_that_fits() {
    let mut script = Script::new(2, 3)
        .add_setup([TryAcquire(0, 1), TryAcquire(1, 1)])
        .add_setup([
            submit_for_tenant(2, 1),
            submit_for_tenant(3, 1),
            submit_for_tenant(4, 2),
        ])
        .add_thread([Drop(0)])
        .add_thread([Drop(1)]);
    script.config.queue_policy = QueuePolicy::Fair;
    check_scripts([script], select_by_depth(1, 2), Relaxed);
}

#[test]
fn fair_eviction_racing_other_calls_keeps_queue_limit() {
    let scripts = [Drop(0), Cancel(2), submit_for_tenant(4, 3)].map(|other| {
        build_full(2, QueuePolicy::Fair)
            .add_setup([submit_for_tenant(1, 1), submit_for_tenant(2, 1)])
            .add_thread([submit_for_tenant(3, 2)])
            .add_thread([other])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 2, &[Rejected(Rejection::Evicted)]);
}

/// One core is free behind job 1. The setup's refusal leaves a memo, which the race then outdates.
#[test]
fn repeated_rejection_racing_queue_change_is_not_stale() {
    let mut state = Script::new(3, 1).add_setup([TryAcquire(0, 2), Submit(1, 2), Submit(2, 1)]);
    state.config.queue_policy = QueuePolicy::Fair;
    let changes = [
        vec![Drop(0)],
        vec![Cancel(1), Submit(4, 2)],
        vec![submit_with_priority(4, Priority::High)],
    ];
    let scripts = changes.into_iter().flat_map(|change| {
        [Submit(3, 1), TryAcquire(3, 1)].map(|repeat| {
            state
                .clone()
                .add_thread([repeat])
                .add_thread(change.clone())
        })
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 3, &[Granted, Rejected(Rejection::QueueFull)]);
}

/// Job 2 fits, but it is next only once job 1 has expired, and it has the same deadline. The
/// dispatcher may have read the clock before that.
#[test]
fn job_behind_expired_head_is_not_granted_late() {
    let scripts = QueuePolicy::ALL.into_iter().flat_map(|policy| {
        let mut state = Script::new(3, 2).add_setup([TryAcquire(0, 3), Submit(1, 3), Submit(2, 1)]);
        state.config.queue_policy = policy;
        let expire = AdvanceClock(state.config.expiry.as_secs());
        [state.clone(), enable_timer(state)]
            .map(|state| state.add_thread([Shrink(0, 1)]).add_thread([expire]))
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert!(!histories.iter().any(|it| it.contains_outcome(2, Granted)));
}

/// Only job 2 fits, and it is next once the queue is congested.
#[test]
fn switch_to_lifo_grants_newest_job_without_other_call() {
    let mut state = Script::new(2, 2).add_setup([TryAcquire(0, 1), Submit(1, 2)]);
    state.config.queue_policy = QueuePolicy::Lifo;
    let scripts = [state.clone(), enable_timer(state)].map(|state| {
        state
            .add_thread([Submit(2, 1)])
            .add_thread([AdvanceClock(1)])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 2, &[Granted]);
}

#[test]
fn job_expiry_racing_timer_applies_behind_head() {
    let options = JobOptions {
        expiry: Some(Duration::from_secs(1)),
        ..JobOptions::DEFAULT
    };
    let state = enable_timer(build_full(2, QueuePolicy::Fifo));
    let scripts = [
        state
            .clone()
            .add_setup([Submit(1, 1)])
            .add_thread([AdvanceClock(1)]),
        state.add_thread([Submit(1, 1)]),
    ];
    let scripts = scripts.map(|state| state.add_thread([SubmitWith(2, 1, options)]));
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 2, &[Rejected(Rejection::Expired)]);
}
