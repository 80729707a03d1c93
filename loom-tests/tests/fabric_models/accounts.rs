//! Workspace counts, the meter and the debt.

use std::time::Duration;

use crate::fabric::{Capacity, Cause, CoreTime, Sku, Trigger};
use crate::fixture::*;
use crate::{
    check_large_model, check_model, check_model_to_depth, create_custom_limits, run_concurrently,
};

#[test]
fn last_workspace_core_goes_to_exactly_one_job() {
    check_model([(true, false), (false, true)], || {
        let capacity = create_capacity(create_custom_limits(2, 0), 1);
        let start = |capacity: &Capacity| try_start_job(capacity, 1);
        let (first, second) = run_concurrently(&capacity, start, start);
        (first.is_some(), second.is_some())
    });
}

#[test]
fn workspace_created_concurrently_exists_once() {
    check_large_model([true], || {
        let name = |capacity: &Capacity| capacity.workspace("a").unwrap().clone();
        let (first, second) =
            run_concurrently(&create_capacity(create_custom_limits(1, 0), 1), name, name);
        std::ptr::eq(first.name(), second.name())
    });
}

/// No time passes during the race, so any other value is a torn reading.
#[test]
fn meter_read_during_update_is_not_torn() {
    const RUN_TIME: Duration = Duration::from_secs(5);
    check_model([CoreTime::of(3, RUN_TIME)], || {
        let capacity = create_capacity(create_custom_limits(3, 0), 3);
        let job = start_job(&capacity, 3);
        advance_clock(RUN_TIME);
        run_concurrently(
            &capacity,
            |_| drop(job),
            |capacity| capacity.usage().capacity,
        )
        .1
    });
}

/// The writer starts a new version, and then changes the cores at that version's time.
#[test]
fn meter_read_during_several_updates_is_not_torn() {
    const RUN_TIME: Duration = Duration::from_secs(5);
    check_model_to_depth(1, [CoreTime::of(3, RUN_TIME)], || {
        let capacity = create_capacity(create_custom_limits(3, 0), 3);
        advance_clock(RUN_TIME);
        let mut job = start_job(&capacity, 3);
        advance_clock(RUN_TIME);
        let release_in_steps = move |_: &Capacity| _ = job.scale_down(1);
        let read_usage = |capacity: &Capacity| capacity.usage().capacity;
        run_concurrently(&capacity, release_in_steps, read_usage).1
    });
}

/// One preemption, as the stale reads of a meter multiply the schedules.
#[test]
fn timepoint_closed_concurrently_is_charged_once() {
    check_model_to_depth(1, [CoreTime::of(3, TIMEPOINT)], || {
        let capacity = create_capacity(Sku::F2, 3);
        let job = start_job(&capacity, 3);
        advance_clock(TIMEPOINT + TIMEPOINT / 2);
        run_concurrently(&capacity, |_| drop(job), Capacity::debt);
        capacity.debt().owed
    });
}

#[test]
fn stale_check_time_does_not_hide_debt() {
    check_model([Cause::Overdrawn], || {
        let capacity = create_capacity(Sku::F4, 1);
        capacity.add_remote_usage(CoreTime::of(6, Duration::from_hours(24)));
        advance_clock(TIMEPOINT);
        run_concurrently(&capacity, Capacity::debt, |c| c.set_sku(Sku::F2).unwrap());
        capacity.submit(Trigger::Notebook, 1).unwrap_err().cause()
    });
}
