//! Races around the queue that take three threads, or several calls on one.

use loom_tests::select_by_depth;
use vcore_verify::Consistency::{Linearizable, Relaxed};
use vcore_verify::Operation::*;
use vcore_verify::Outcome::{Granted, Queued, Rejected};
use vcore_verify::{Config, Rejection, Script};

use crate::support::{assert_outcomes_reached, check_scripts, enable_timer};

const EXPIRY: u64 = Config::DEFAULT_EXPIRY.as_secs();

/// Job 0 runs on the only core, and job 1 is queued for it with a waker.
fn build_one_queued(queue_limit: u32) -> Script {
    Script::new(1, queue_limit).add_setup([TryAcquire(0, 1), Submit(1, 1), Poll(1)])
}

#[test]
fn last_core_goes_to_one_of_three_threads() {
    let script = Script::new(10, 0).add_setup([TryAcquire(0, 9)]);
    let script = script
        .add_thread([TryAcquire(1, 1)])
        .add_thread([Submit(2, 1)])
        .add_thread([Grow(0, 1)]);
    check_scripts([script], select_by_depth(2, 4), Linearizable);
}

#[test]
fn release_racing_submit_and_cancel_keeps_contract() {
    let scripts = [Cancel(1), Drop(1)].map(|cancel| {
        build_one_queued(1)
            .add_thread([Drop(0)])
            .add_thread([Submit(2, 1)])
            .add_thread([cancel])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 1, &[Granted, Rejected(Rejection::Cancelled)]);
    assert_outcomes_reached(&histories, 2, &[Granted, Queued]);
}

#[test]
fn two_dispatchers_lose_no_wake_up() {
    let scripts = [Poll(3), Cancel(2), TryAcquire(4, 1)].map(|third| {
        let running = Script::new(2, 2).add_setup([TryAcquire(0, 1), TryAcquire(1, 1)]);
        let waiting = running.add_setup([Submit(2, 1), Poll(2), Submit(3, 1), Poll(3)]);
        waiting
            .add_thread([Drop(0)])
            .add_thread([Drop(1)])
            .add_thread([third])
    });
    check_scripts(scripts, select_by_depth(1, 2), Relaxed);
}

/// Jobs 1 and 2 must both leave the queue, by grant or by cancel, before job 3 can take the free core.
#[test]
fn job_unblocked_by_two_threads_is_granted() {
    let scripts = [Shrink(0, 2), Cancel(1)].map(|first| {
        let waiting = Script::new(4, 3).add_setup([
            TryAcquire(0, 3),
            Submit(1, 2),
            Submit(2, 4),
            Submit(3, 1),
        ]);
        waiting.add_thread([first]).add_thread([Cancel(2)])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 3), Relaxed);
    assert_outcomes_reached(&histories, 3, &[Granted]);
}

#[test]
fn last_queue_slot_goes_to_one_of_two_submits() {
    let script = build_one_queued(2)
        .add_thread([Submit(2, 1)])
        .add_thread([Submit(3, 1)])
        .add_thread([Drop(0)]);
    check_scripts([script], select_by_depth(1, 2), Relaxed);
}

#[test]
fn two_submits_to_empty_queue_keep_order() {
    let full = || Script::new(1, 2).add_setup([TryAcquire(0, 1)]);
    let two = full()
        .add_thread([Submit(1, 1)])
        .add_thread([Submit(2, 1), Drop(0)]);
    let three = full()
        .add_thread([Submit(1, 1)])
        .add_thread([Submit(2, 1)])
        .add_thread([Drop(0)]);
    check_scripts([two], select_by_depth(1, 2), Relaxed);
    check_scripts([three], select_by_depth(1, 2), Relaxed);
}

/// Cancelled jobs have left their storage to be reused.
#[test]
fn queue_storage_reused_during_dispatch_keeps_contract() {
    let cancelled_jobs = (3..6).flat_map(|job| [Submit(job, 1), Drop(job)]);
    let state = Script::new(3, 1)
        .add_setup([
            SetQueueLimit(2),
            TryAcquire(0, 2),
            TryAcquire(1, 1),
            Submit(2, 3),
        ])
        .add_setup(cancelled_jobs);
    let scripts = [
        state
            .clone()
            .add_thread([Drop(1)])
            .add_thread([Cancel(2), Submit(6, 1)]),
        state
            .clone()
            .add_thread([Drop(0), Drop(1)])
            .add_thread([Submit(6, 1), Submit(7, 1)]),
        state
            .clone()
            .add_thread([SetCeiling(2)])
            .add_thread([Drop(2), Submit(6, 1)]),
        state
            .add_thread([AdvanceClock(EXPIRY)])
            .add_thread([Drop(2), Submit(6, 1)]),
    ];
    check_scripts(scripts, select_by_depth(1, 2), Relaxed);
}

#[test]
fn dispatch_racing_resize_and_submit_keeps_contract() {
    let script = Script::new(2, 2)
        .add_setup([
            SetCeiling(1),
            TryAcquire(0, 1),
            Submit(1, 1),
            Drop(1),
            Submit(2, 1),
        ])
        .add_thread([Drop(0)])
        .add_thread([SetCeiling(2)])
        .add_thread([Submit(3, 1)]);
    let two_grants =
        Script::new(2, 3).add_setup([TryAcquire(0, 2), Submit(1, 1), Submit(2, 1), Submit(3, 1)]);
    let cancel_during_grants = two_grants.add_thread([Drop(0)]).add_thread([Cancel(3)]);
    check_scripts(
        [script, cancel_during_grants],
        select_by_depth(1, 2),
        Relaxed,
    );
}

#[test]
fn grant_racing_ticket_owner_gives_one_outcome() {
    let owners = [
        vec![Poll(1), Poll(1)],
        vec![TryWait(1), Drop(1)],
        vec![Poll(1), Drop(1), TryAcquire(2, 1)],
    ];
    let scripts = owners.into_iter().flat_map(|owner| {
        let queue_job = |job| Script::new(1, 1).add_setup([TryAcquire(0, 1), job]);
        let states = [
            build_one_queued(1),
            queue_job(Submit(1, 1)),
            queue_job(Await(1, 1)),
        ];
        states.map(|state| state.add_thread([Drop(0)]).add_thread(owner.clone()))
    });
    let histories = check_scripts(scripts, select_by_depth(2, 3), Relaxed);
    assert_outcomes_reached(&histories, 1, &[Granted, Queued]);
}

/// Each job here has every core, so loom checks that it is ordered after the last.
#[test]
fn grant_happens_after_previous_release() {
    let full = || Script::new(1, 1).add_setup([TryAcquire(0, 1)]);
    let scripts = [
        full()
            .add_thread([Drop(0), TryAcquire(2, 1)])
            .add_thread([TryAcquire(1, 1), Drop(1)]),
        full()
            .add_thread([Drop(0), Submit(2, 1)])
            .add_thread([Await(1, 1), Drop(1)]),
    ];
    check_scripts(scripts, select_by_depth(2, 3), Relaxed);
}

#[test]
fn expiry_racing_release_and_cancel_gives_one_outcome() {
    let scripts = [Script::new(1, 1), enable_timer(Script::new(1, 1))].map(|gate| {
        let waiting = gate.add_setup(build_one_queued(1).setup);
        waiting
            .add_thread([AdvanceClock(EXPIRY)])
            .add_thread([Drop(0)])
            .add_thread([Cancel(1)])
    });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(
        &histories,
        1,
        &[
            Granted,
            Rejected(Rejection::Expired),
            Rejected(Rejection::Cancelled),
        ],
    );
}

/// The final check advances the clock again, and finds any job for which no timer was set.
#[test]
fn submit_racing_clock_still_expires() {
    let scripts = [Script::new(1, 2), enable_timer(Script::new(1, 2))]
        .into_iter()
        .flat_map(|gate| {
            let empty = gate.add_setup([TryAcquire(0, 1)]);
            let waiting = empty.clone().add_setup([Submit(1, 1)]);
            let emptied = waiting.clone().add_setup([Drop(1)]);
            [empty, waiting, emptied].map(|state| {
                state
                    .add_thread([AdvanceClock(EXPIRY)])
                    .add_thread([Submit(2, 1)])
            })
        });
    let histories = check_scripts(scripts, select_by_depth(1, 2), Relaxed);
    assert_outcomes_reached(&histories, 2, &[Queued, Rejected(Rejection::Expired)]);
}

#[test]
fn admission_racing_two_resizes_is_linearizable() {
    let script = Script::new(2, 0)
        .add_setup([TryAcquire(0, 1)])
        .add_thread([SetCeiling(1), SetCeiling(3)])
        .add_thread([SetShare(1)])
        .add_thread([TryAcquire(1, 1)]);
    check_scripts([script], select_by_depth(1, 2), Linearizable);
}

/// A core is free throughout, but not by the first count and the last ceiling together.
#[test]
fn rejection_reads_count_and_limits_atomically() {
    let script = Script::new(2, 0)
        .add_setup([TryAcquire(0, 1)])
        .add_thread([TryAcquire(1, 1)])
        .add_thread([Drop(0), SetCeiling(3), SetCeiling(1)]);
    check_scripts([script], select_by_depth(1, 3), Linearizable);
}

#[test]
fn submit_racing_ceiling_decrease_and_increase_keeps_contract() {
    let blocked = || Script::new(2, 2).add_setup([TryAcquire(0, 2), Submit(1, 1)]);
    let scripts = [
        blocked()
            .add_thread([Submit(2, 2)])
            .add_thread([SetCeiling(1), SetCeiling(2)]),
        blocked()
            .add_thread([SetCeiling(1)])
            .add_thread([SetCeiling(3), Submit(2, 2)]),
        blocked()
            .add_setup([Submit(2, 2)])
            .add_thread([SetCeiling(1)])
            .add_thread([Snapshot, SetCeiling(3)]),
    ];
    check_scripts(scripts, select_by_depth(1, 2), Relaxed);
}

/// A submission that has reserved its slot keeps it.
#[test]
fn submit_racing_queue_limit_decrease_keeps_contract() {
    let script = Script::new(3, 1)
        .add_setup([TryAcquire(0, 2)])
        .add_thread([Submit(1, 2)])
        .add_thread([SetQueueLimit(0), TryAcquire(2, 1)]);
    let histories = check_scripts([script], select_by_depth(2, 4), Relaxed);
    assert_outcomes_reached(&histories, 1, &[Queued, Rejected(Rejection::QueueFull)]);
}

#[test]
fn submit_racing_queue_limit_change_gets_last_slot() {
    let script = build_one_queued(2)
        .add_thread([Submit(2, 1)])
        .add_thread([SetQueueLimit(3), SetQueueLimit(2)]);
    check_scripts([script], select_by_depth(1, 3), Linearizable);
}

/// The releaser reads the queue before job 2 enters it, and then finds job 1 cancelled.
#[test]
fn stale_empty_queue_allows_no_overtaking() {
    let script = Script::new(3, 2)
        .add_setup([TryAcquire(0, 2), Submit(1, 3)])
        .add_thread([Shrink(0, 1), TryAcquire(3, 1)])
        .add_thread([Submit(2, 3), Cancel(1)]);
    check_scripts([script], 2, Relaxed);
}

#[test]
fn delayed_dispatcher_ignores_old_ceiling() {
    let script = Script::new(2, 1)
        .add_setup([TryAcquire(0, 1)])
        .add_thread([SetShare(5)])
        .add_thread([SetCeiling(3), Submit(1, 3)]);
    check_scripts([script], select_by_depth(1, 2), Linearizable);
}

/// The core is taken only while the queue limit is 1, so the job is never rejected.
#[test]
fn queue_limit_raised_and_restored_causes_no_false_rejection() {
    let other = [
        SetQueueLimit(1),
        TryAcquire(0, 1),
        Drop(0),
        SetQueueLimit(0),
    ];
    let histories = check_scripts(
        [Script::new(1, 0)
            .add_thread([Submit(1, 1)])
            .add_thread(other)],
        3,
        Relaxed,
    );
    let queue_full = Rejected(Rejection::QueueFull);
    assert!(
        !histories
            .iter()
            .any(|history| history.contains_outcome(1, queue_full))
    );
}

/// Job 2 can be seen at the head before its ticket is issued, and then move behind job 3.
#[test]
fn job_that_moves_behind_next_one_unblocks_it() {
    // The cancelled job leaves the gate in its queued mode, with the timer set.
    let state = Script::new(8, 2).add_setup([TryAcquire(0, 4), Submit(1, 8), Drop(1)]);
    let scripts = [state.clone(), enable_timer(state)]
        .map(|state| state.add_thread([Submit(2, 8)]).add_thread([Submit(3, 2)]));
    let histories = check_scripts(scripts, select_by_depth(2, 3), Relaxed);
    assert_outcomes_reached(&histories, 3, &[Granted, Queued]);
}
