//! The job table, while its slots are reused.

use crate::fabric::{Capacity, RunningJobs, Trigger};
use crate::fixture::*;
use crate::{check_large_model, check_model, create_custom_limits, run_concurrently, sys};

#[test]
fn cancel_racing_slot_reuse_misses_next_job() {
    check_model([true, false], || {
        let capacity = create_capacity(create_custom_limits(1, 0), 1);
        let old = start_job(&capacity, 1);
        let id = old.id();
        let replace = move |capacity: &Capacity| {
            drop(old);
            start_job(capacity, 1)
        };
        let (new, cancelled) =
            run_concurrently(&capacity, replace, move |capacity| capacity.cancel(id));
        assert!(!new.is_cancelled());
        cancelled
    });
}

#[test]
fn listing_racing_slot_reuse_shows_one_job() {
    check_model([None, Some(1), Some(2)], || {
        let capacity = create_capacity(create_custom_limits(2, 0), 2);
        let old = start_job(&capacity, 1);
        let old_entry = (old.id(), Trigger::Notebook, 1);
        let replace = move |capacity: &Capacity| {
            drop(old);
            capacity.submit_owned(Trigger::Pipeline, 2).unwrap()
        };
        let (new, entry) = run_concurrently(&capacity, replace, |capacity| capacity.jobs().pop());
        let entry = entry.map(|entry| (entry.id, entry.trigger, entry.cores))?;
        assert!([old_entry, (new.id(), Trigger::Pipeline, 2)].contains(&entry));
        Some(entry.2)
    });
}

#[test]
fn slot_moved_between_threads_repeats_no_id() {
    check_model([()], || {
        let capacity = create_capacity(create_custom_limits(3, 0), 3);
        // The second slot is more than the thread caches, and goes to the stack.
        let jobs = [start_job(&capacity, 1), start_job(&capacity, 1)];
        let old_ids = [jobs[0].id(), jobs[1].id()];
        let ((), new) =
            run_concurrently(&capacity, |_| drop(jobs), |capacity| start_job(capacity, 1));
        assert!(!old_ids.contains(&new.id()));
        assert!(capacity.jobs().iter().map(|entry| entry.id).eq([new.id()]));
    });
}

#[test]
fn cancel_racing_poll_wakes_owner() {
    check_model([true], || {
        let capacity = create_capacity(create_custom_limits(1, 0), 1);
        let mut job = start_job(&capacity, 1);
        let id = job.id();
        let hold = move |_: &Capacity| sys::block_on(job.cancelled());
        run_concurrently(&capacity, hold, move |capacity| capacity.cancel(id)).1
    });
}

#[test]
fn admission_racing_decrease_is_rejected_or_cancelled() {
    check_large_model([true, false], || {
        let capacity = create_capacity(create_custom_limits(3, 0), 3);
        let _running = start_job(&capacity, 1);
        let hold = |capacity: &Capacity| {
            try_start_job(capacity, 2).map(|mut job| sys::block_on(job.cancelled()))
        };
        let decrease = |capacity: &Capacity| {
            let decrease =
                capacity.set_settings(create_custom_limits(2, 0).into(), RunningJobs::Cancel);
            decrease.unwrap();
        };
        run_concurrently(&capacity, hold, decrease).0.is_some()
    });
}
