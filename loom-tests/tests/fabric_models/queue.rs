//! A queued job's accounts, which its owner and the completing thread race to update.

use crate::fabric::{Capacity, Cause, OwnedJob, OwnedQueuedJob, Submission, Trigger};
use crate::fixture::*;
use crate::{check_large_model, create_custom_limits, run_concurrently};

fn create_running_and_queued_job() -> (Capacity, OwnedJob, OwnedQueuedJob) {
    let capacity = create_capacity(create_custom_limits(1, 1), 2);
    let (running, queued) = (start_job(&capacity, 1), queue_job(&capacity, 1));
    (capacity, running, queued)
}

/// What the cancel returned, and then whether the job started cancelled, or why it did not start.
fn cancel_and_wait(capacity: &Capacity, job: OwnedQueuedJob) -> (bool, Result<bool, Cause>) {
    let cancelled = capacity.cancel(job.id());
    let outcome = job.wait().map(|job| job.is_cancelled());
    (cancelled, outcome.map_err(|refusal| refusal.cause()))
}

#[test]
fn grant_racing_drop_leaks_nothing() {
    check_large_model([()], || {
        let (capacity, running, queued) = create_running_and_queued_job();
        run_concurrently(&capacity, |_| drop(running), |_| drop(queued));
        assert_idle(&capacity);
    });
}

#[test]
fn grant_racing_submission_starts_job_once() {
    check_large_model([true, false], || {
        let capacity = create_capacity(create_custom_limits(1, 1), 2);
        let running = start_job(&capacity, 1);
        let submit = |capacity: &Capacity| {
            let submission = capacity.submit(Trigger::Pipeline, 1).unwrap();
            let waited = matches!(submission, Submission::Queued(_));
            drop(submission.wait().unwrap());
            waited
        };
        let ((), waited) = run_concurrently(&capacity, |_| drop(running), submit);
        assert_idle(&capacity);
        waited
    });
}

#[test]
fn cancel_racing_grant_releases_cores_once() {
    check_large_model([(true, Err(Cause::Cancelled))], || {
        let (capacity, running, queued) = create_running_and_queued_job();
        let (outcome, ()) =
            run_concurrently(&capacity, |c| cancel_and_wait(c, queued), |_| drop(running));
        assert_idle(&capacity);
        outcome
    });
}

#[test]
fn cancel_racing_expiry_matches_outcome() {
    let outcomes = [(true, Err(Cause::Cancelled)), (false, Err(Cause::Expired))];
    check_large_model(outcomes, || {
        let (capacity, running, queued) = create_running_and_queued_job();
        let (outcome, ()) = run_concurrently(
            &capacity,
            |c| cancel_and_wait(c, queued),
            |_| advance_clock(2 * EXPIRY),
        );
        drop(running);
        assert_idle(&capacity);
        outcome
    });
}
