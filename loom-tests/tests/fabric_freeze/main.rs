//! Freezes each call of `vcore::fabric` before each of its atomic accesses. Meanwhile another thread
//! must submit, scale, queue, grant, cancel, list, meter and close a timepoint.
#![allow(unexpected_cfgs, reason = "the kernel's features are off here")]

include!("../fabric_support/kernel.rs");

#[path = "../support/freezer.rs"]
mod freezer;
#[path = "../support/stepped/mod.rs"]
mod sys;

use std::cell::RefCell;

use fabric::{Capacity, Cause, OwnedJob, RunningJobs, Sku, Submission, Trigger};
use fixture::*;

/// Of F2's 20 cores, `small` has 3 and `large` has 13. No frozen call needs more than 6.
struct Fixture {
    capacity: Capacity,
    small: RefCell<Option<OwnedJob>>,
    large: RefCell<Option<OwnedJob>>,
    submitted: RefCell<Option<Submission<'static>>>,
}

impl Fixture {
    /// Some slots are free, and the timepoint is over but not yet closed.
    fn new(has_thread_index: bool) -> Self {
        if !has_thread_index {
            (0..sys::MAX_THREAD_INDEXES)
                .for_each(|_| _ = sys::run_as_other_thread(sys::get_thread_index));
        }
        let capacity = create_capacity(Sku::F2, 100);
        let [small, large] = [3, 13].map(|cores| Some(start_job(&capacity, cores)).into());
        drop([1, 1, 1].map(|cores| start_job(&capacity, cores)));
        advance_clock(TIMEPOINT);
        Self {
            capacity,
            small,
            large,
            submitted: RefCell::default(),
        }
    }

    fn submit(&self, cores: u32) {
        let job = self.capacity.submit_owned(Trigger::Pipeline, cores);
        self.submitted.replace(job.ok());
    }

    fn queue(&self) {
        self.submit(6);
    }
}

/// Everything that a job or an operator does, with the 11 cores that no frozen call can hold.
fn run_all_operations(fixture: &Fixture) {
    let capacity = &fixture.capacity;
    fixture.large.take();
    let mut job = start_job(capacity, 1);
    assert!(job.scale_up_fully() >= 10);
    let [mut cancelled, mut granted] = [11, 11].map(|cores| queue_job(capacity, cores));
    let entries = capacity.jobs();
    for id in [job.id(), cancelled.id(), granted.id()] {
        assert_eq!(entries.iter().filter(|entry| entry.id == id).count(), 1);
    }

    assert!(capacity.cancel(cancelled.id()) && capacity.cancel(job.id()) && job.is_cancelled());
    let refusal = cancelled.try_wait().unwrap().unwrap_err();
    assert_eq!(refusal.cause(), Cause::Cancelled);
    drop(job);
    let _job = granted.try_wait().unwrap().unwrap();

    drop(
        capacity
            .workspace("team")
            .unwrap()
            .try_admit(Trigger::Notebook, 1),
    );
    let (used, owed) = (capacity.usage().total(), capacity.debt().owed);
    advance_clock(TIMEPOINT);
    assert!(capacity.usage().total() > used && capacity.debt().owed > owed);
}

fn check_result(fixture: &Fixture) {
    drop((fixture.submitted.take(), fixture.small.take()));
    assert_idle(&fixture.capacity);
}

fn freeze_prepared_call(prepare: fn(&Fixture), call: fn(&Fixture)) {
    for has_thread_index in [true, false] {
        let create_state = move || {
            let fixture = Fixture::new(has_thread_index);
            prepare(&fixture);
            fixture
        };
        let run_test = move || {
            freezer::freeze_at_each_access(create_state, call, run_all_operations, check_result)
        };
        let access_count = freezer::run_with_watchdog(run_test);
        println!("{access_count} accesses");
        assert!(access_count > 0);
    }
}

fn freeze_call(call: fn(&Fixture)) {
    freeze_prepared_call(|_| (), call);
}

#[test]
fn frozen_admission_blocks_nothing() {
    freeze_call(|fixture| fixture.submit(4));
}

#[test]
fn frozen_enqueue_blocks_nothing() {
    freeze_call(Fixture::queue);
}

#[test]
fn frozen_release_blocks_nothing() {
    freeze_call(|fixture| drop(fixture.small.take()));
}

#[test]
fn frozen_grant_blocks_nothing() {
    freeze_prepared_call(Fixture::queue, |fixture| drop(fixture.small.take()));
}

#[test]
fn frozen_drop_of_queued_job_blocks_nothing() {
    freeze_prepared_call(Fixture::queue, |fixture| drop(fixture.submitted.take()));
}

#[test]
fn frozen_scaling_blocks_nothing() {
    freeze_call(|fixture| {
        let mut job = fixture.small.take().unwrap();
        job.scale_up(2).unwrap();
        job.scale_down(4);
    });
}

#[test]
fn frozen_listing_and_cancel_block_nothing() {
    freeze_prepared_call(Fixture::queue, |fixture| {
        for entry in fixture.capacity.jobs() {
            fixture.capacity.cancel(entry.id);
        }
    });
}

#[test]
fn frozen_usage_reader_blocks_nothing() {
    freeze_call(|fixture| _ = (fixture.capacity.usage(), fixture.capacity.debt()));
}

#[test]
fn frozen_workspace_creation_blocks_nothing() {
    freeze_call(|fixture| _ = fixture.capacity.workspace("team").unwrap());
}

#[test]
fn frozen_shared_cell_writer_blocks_nothing() {
    freeze_call(|fixture| {
        let demand = admission::Demand::interactive(1).workspace("team");
        drop(admission::Admit::request(&fixture.capacity, &demand).unwrap());
    });
}

/// One thread is frozen while it defers a job and promotes it. Another must do the same in that
/// workspace, with the cores that the frozen one cannot hold.
#[test]
fn frozen_promotion_blocks_nothing() {
    type State = (Capacity, [RefCell<Option<OwnedJob>>; 2]);
    let create_state = || {
        let capacity = create_capacity(Sku::F2, 100);
        set_running_limit(&capacity, 10);
        let jobs = [1, 8].map(|cores| Some(start_job(&capacity, cores)).into());
        (capacity, jobs)
    };
    let defer_and_promote = |(capacity, [small, large]): &State| {
        let submission = capacity.submit(Trigger::Pipeline, 2).unwrap();
        drop(small.take());
        if let Submission::Queued(mut job) = submission {
            drop(job.try_wait().expect("the job is still queued").unwrap());
        }
        drop(large.take());
    };
    let run_other_jobs = |(capacity, [_, large]): &State| {
        // The frozen thread is releasing the large job itself.
        let Some(mut running) = large.take() else {
            return;
        };
        running.scale_up_fully();
        let mut deferred = queue_job(capacity, 5);
        drop(running);
        assert_eq!(
            deferred
                .try_wait()
                .expect("the job is still queued")
                .unwrap()
                .cores(),
            5
        );
    };
    let check_result = |(capacity, _): &State| assert_idle(capacity);
    let run_test = move || {
        freezer::freeze_at_each_access(
            create_state,
            defer_and_promote,
            run_other_jobs,
            check_result,
        )
    };
    assert!(freezer::run_with_watchdog(run_test) > 0);
}

#[test]
fn frozen_settings_change_blocks_nothing() {
    freeze_prepared_call(Fixture::queue, |fixture| {
        fixture.capacity.set_sku(Sku::F4).unwrap();
        fixture.capacity.cancel_running();
    });
}

/// Makes `change` at each point of `call`, and checks what has become of the submitted job.
fn change_during_call(
    prepare: fn(&Fixture),
    call: fn(&Fixture),
    change: fn(&Fixture),
    check: fn(Option<Submission<'static>>),
) {
    let create_state = move || {
        let fixture = Fixture::new(true);
        prepare(&fixture);
        fixture
    };
    let check_result = move |fixture: &Fixture| check(fixture.submitted.take());
    let run_test = move || freezer::freeze_at_each_access(create_state, call, change, check_result);
    assert!(freezer::run_with_watchdog(run_test) > 0);
}

fn assert_refused_or_cancelled(job: Option<Submission<'static>>) {
    let running = match job {
        Some(Submission::Queued(mut job)) => job.try_wait().expect("it is still queued").ok(),
        Some(Submission::Running(job)) => Some(job),
        None => None,
    };
    assert!(running.is_none_or(|job| job.is_cancelled()));
}

#[test]
fn grant_racing_cancelling_decrease_is_cancelled() {
    let release = |fixture: &Fixture| drop(fixture.small.take());
    let decrease = |fixture: &Fixture| {
        fixture
            .capacity
            .set_autoscale(1, RunningJobs::Cancel)
            .unwrap()
    };
    change_during_call(
        Fixture::queue,
        release,
        decrease,
        assert_refused_or_cancelled,
    );

    let release_and_decrease = |fixture: &Fixture| {
        fixture.small.take();
        fixture
            .capacity
            .set_autoscale(1, RunningJobs::Cancel)
            .unwrap();
    };
    change_during_call(
        |_| (),
        Fixture::queue,
        release_and_decrease,
        assert_refused_or_cancelled,
    );
}

#[test]
fn submission_racing_new_cap_is_rejected() {
    let stop_bursting = |fixture: &Fixture| fixture.capacity.set_bursting(false);
    change_during_call(
        |_| (),
        Fixture::queue,
        stop_bursting,
        assert_refused_or_cancelled,
    );
}
