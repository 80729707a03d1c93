//! Deferred jobs, shared meter cells and workspace shares.

use std::time::Duration;

use crate::fabric::{
    Capacity, Cause, CoreTime, OwnedJob, OwnedQueuedJob, Submission, Trigger, WorkspaceCores,
};
use crate::fixture::*;
use crate::{
    check_large_model, check_model, check_model_to_depth, create_custom_limits, run_concurrently,
};

fn create_running_and_deferred_job() -> (Capacity, OwnedJob, OwnedQueuedJob) {
    let capacity = create_capacity(create_custom_limits(2, 2), 2);
    set_running_limit(&capacity, 1);
    let (running, deferred) = (start_job(&capacity, 1), queue_job(&capacity, 1));
    (capacity, running, deferred)
}

/// A lost wake-up is a deadlock in `wait`.
#[test]
fn release_racing_deferral_promotes_job() {
    check_large_model([true, false], || {
        let capacity = create_capacity(create_custom_limits(2, 2), 2);
        set_running_limit(&capacity, 1);
        let running = start_job(&capacity, 1);
        let submit = |capacity: &Capacity| {
            let submission = capacity.submit(Trigger::Pipeline, 1).unwrap();
            let was_queued = matches!(submission, Submission::Queued(_));
            drop(submission.wait().unwrap());
            was_queued
        };
        let ((), was_queued) = run_concurrently(&capacity, |_| drop(running), submit);
        assert_idle(&capacity);
        was_queued
    });
}

#[test]
fn promotion_racing_drop_leaks_no_quota() {
    check_model([()], || {
        let (capacity, running, deferred) = create_running_and_deferred_job();
        run_concurrently(&capacity, |_| drop(running), |_| drop(deferred));
        assert_idle(&capacity);
    });
}

#[test]
fn cancel_racing_requeue_is_not_lost() {
    check_large_model([Ok(true), Err(Cause::Cancelled)], || {
        let (capacity, running, deferred) = create_running_and_deferred_job();
        let id = deferred.id();
        drop(running);
        let (outcome, was_found) =
            run_concurrently(&capacity, |_| deferred.wait(), move |c| c.cancel(id));
        assert!(was_found);
        let outcome = outcome.map(|job| job.is_cancelled());
        assert_idle(&capacity);
        outcome.map_err(|refusal| refusal.cause())
    });
}

#[test]
fn cancel_racing_collection_releases_cores_once() {
    check_model([Ok(true), Err(Cause::Cancelled)], || {
        let capacity = create_capacity(create_custom_limits(1, 1), 2);
        let (running, granted) = (start_job(&capacity, 1), queue_job(&capacity, 1));
        let id = granted.id();
        drop(running);
        let (outcome, _) = run_concurrently(&capacity, |_| granted.wait(), move |c| c.cancel(id));
        let outcome = outcome.map(|job| job.is_cancelled());
        assert_idle(&capacity);
        outcome.map_err(|refusal| refusal.cause())
    });
}

#[test]
fn shared_cell_written_concurrently_loses_no_update() {
    const RUN_TIME: Duration = Duration::from_secs(5);
    check_model([CoreTime::of(3, RUN_TIME)], || {
        let capacity = create_capacity(create_custom_limits(3, 0), 3);
        let team = capacity.workspace("team").unwrap();
        let [first, second] =
            [1, 2].map(|cores| team.try_admit_owned(Trigger::Notebook, cores).unwrap());
        advance_clock(RUN_TIME);
        run_concurrently(&capacity, |_| drop(first), |_| drop(second));
        advance_clock(RUN_TIME);
        team.usage().total()
    });
}

#[test]
fn usage_read_before_late_release_does_not_decrease() {
    check_model_to_depth(1, [true, false], || {
        let capacity = create_capacity(create_custom_limits(1, 0), 1);
        let job = start_job(&capacity, 1);
        let read_later = |capacity: &Capacity| {
            advance_clock(Duration::from_secs(1));
            capacity.usage().total()
        };
        let ((), first_reading) = run_concurrently(&capacity, |_| drop(job), read_later);
        assert!(capacity.usage().total() >= first_reading);
        first_reading > CoreTime::ZERO
    });
}

#[test]
fn admission_racing_share_decrease_is_rejected_or_in_load() {
    check_model([true, false], || {
        let capacity = create_capacity(create_custom_limits(1, 0), 1);
        let total = 1;
        capacity.enable_workspace_shares();
        capacity.default_workspace().set_share(WorkspaceCores {
            total,
            ..Default::default()
        });
        let remove_share = |capacity: &Capacity| {
            capacity
                .default_workspace()
                .set_share(WorkspaceCores::default());
            capacity.default_workspace().get_load().total
        };
        let (job, load) = run_concurrently(&capacity, |c| try_start_job(c, 1), remove_share);
        assert!(job.is_none() || load == 1);
        job.is_some()
    });
}
