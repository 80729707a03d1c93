//! Listing and cancelling jobs.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use cooked_waker::IntoWaker;
use vcore::fabric::{Cause, CoreTime, JobId, JobInfo, Sku, Trigger};

use crate::support::*;

#[test]
fn job_list_shows_running_then_queued_in_order() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let sales = f2.workspace("sales").unwrap();
    let mut notebook = sales.try_admit(Trigger::Notebook, 8).unwrap();
    notebook.scale_up(8).unwrap();
    clock.advance(HOUR);
    let (first, dropped) = (f2.queue_job(12), f2.queue_job(1));
    let second = sales.submit(Trigger::Maintenance, 4).unwrap();
    drop(dropped);
    clock.advance(HOUR);

    let jobs = f2.jobs();
    let to_tuple = |job: &JobInfo| {
        let age_hours = job.age.as_secs() / 3600;
        (
            job.id,
            job.workspace.clone(),
            job.trigger,
            job.cores,
            age_hours,
            job.place,
        )
    };
    let expected = [
        (
            notebook.id(),
            "sales".to_owned(),
            Trigger::Notebook,
            16,
            2,
            None,
        ),
        (
            first.id(),
            "default".to_owned(),
            Trigger::BACKGROUND,
            12,
            1,
            Some(1),
        ),
        (
            second.id(),
            "sales".to_owned(),
            Trigger::Maintenance,
            4,
            1,
            Some(2),
        ),
    ];
    assert_eq!(jobs.iter().map(to_tuple).collect::<Vec<_>>(), expected);
    assert_eq!(f2.head_cores(), Some(12));
}

#[test]
fn cancel_of_queue_head_grants_next_job() {
    let f2 = create_capacity(Sku::F2);
    let _running = f2.start_job(12);
    let (mut head, mut follower) = (f2.queue_job(12), f2.queue_job(8));
    assert!(f2.cancel(head.id()));
    assert!(!f2.cancel(head.id()));
    assert_eq!(expect_rejection(&mut head), Cause::Cancelled);
    assert_eq!(expect_grant(&mut follower).id(), follower.id());
}

#[test]
fn cancel_of_running_job_notifies_owner_and_keeps_cores() {
    let f2 = create_capacity(Sku::F2);
    let mut job = f2.start_job(20);
    let (wake_counter, waker) = WakeCounter::create_with_waker();
    let mut cx = Context::from_waker(&waker);
    assert!(job.poll_cancelled(&mut cx).is_pending());

    assert!(f2.cancel(job.id()));
    assert_eq!(wake_counter.get_count(), 1);
    assert!(job.poll_cancelled(&mut cx).is_ready() && f2.jobs()[0].cancelled);
    assert_eq!(f2.snapshot().in_use, 20);

    drop((job, waker));
    assert_eq!(f2.snapshot().in_use, 0);
    assert_eq!(
        Arc::strong_count(&wake_counter),
        1,
        "the table kept a waker"
    );
}

#[test]
fn waker_panic_in_wake_affects_no_other_job() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("injected panic");
        }
    }
    let f2 = create_capacity(Sku::F2);
    let (wake_counter, counted) = WakeCounter::create_with_waker();
    let jobs = [Waker::from(Arc::new(Panics)), counted].map(|waker| {
        let mut job = f2.start_job(4);
        assert!(
            job.poll_cancelled(&mut Context::from_waker(&waker))
                .is_pending()
        );
        job
    });
    f2.cancel_running();
    drop(jobs);
    assert_eq!((wake_counter.get_count(), f2.snapshot().in_use), (1, 0));
}

#[tokio::test]
async fn cancelled_future_after_cancel_completes() {
    let f2 = create_capacity(Sku::F2);
    let mut job = f2.admit_owned(Trigger::Pipeline, 20).await.unwrap();
    let id = job.id();
    tokio::spawn(async move { job.cancelled().await });
    tokio::task::yield_now().await;
    assert!(f2.cancel(id));
    assert_eq!(f2.admit(Trigger::Pipeline, 20).await.unwrap().cores(), 20);
}

#[test]
fn cancel_of_uncollected_job_releases_cores_and_stops_meter() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let team = f2.add_workspace("team", create_ceiling_rules(20)).unwrap();
    let running = f2.start_job(20);
    let (mut polled, dropped) = (team.queue_job(8), team.queue_job(12));
    let mut next = f2.queue_job(20);
    drop(running);
    assert_eq!(
        f2.jobs().iter().filter(|job| job.place.is_none()).count(),
        2
    );

    clock.advance(HOUR);
    assert!(f2.cancel(polled.id()));
    assert_eq!((f2.snapshot().in_use, team.held_cores()), (12, Some(12)));
    f2.cancel_running();
    clock.advance(HOUR);
    assert_eq!(team.usage().total(), CoreTime::of(20, HOUR));
    assert_eq!(expect_rejection(&mut polled), Cause::Cancelled);
    drop(dropped);
    let _next = expect_grant(&mut next);
    assert_eq!((f2.snapshot().in_use, f2.jobs().len()), (20, 1));
}

#[test]
fn cancel_with_id_of_other_capacity_returns_false() {
    let (first, second) = (create_capacity(Sku::F2), create_capacity(Sku::F2));
    let (first_job, second_job) = (first.start_job(4), second.start_job(4));
    assert!(!second.cancel(first_job.id()) && !second_job.is_cancelled());
}

#[test]
fn waker_panic_in_clone_affects_no_later_job() {
    let f2 = create_capacity(Sku::F2);
    let waker = Box::new(PanicsInClone).into_waker();
    let mut job = f2.start_job(4);
    let poll = || job.poll_cancelled(&mut Context::from_waker(&waker));
    assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
    drop(job);

    let mut job = f2.start_job(4);
    let (wake_counter, waker) = WakeCounter::create_with_waker();
    assert!(
        job.poll_cancelled(&mut Context::from_waker(&waker))
            .is_pending()
    );
    assert_eq!(wake_counter.get_count(), 0);
    f2.cancel(job.id());
    assert_eq!(wake_counter.get_count(), 1);
}

struct PanicsInClone;

impl Clone for PanicsInClone {
    fn clone(&self) -> Self {
        panic!("injected panic")
    }
}

impl cooked_waker::Wake for PanicsInClone {}

impl cooked_waker::WakeRef for PanicsInClone {
    fn wake_by_ref(&self) {}
}

#[test]
fn cancel_with_stale_or_invalid_id_returns_false() {
    let f2 = create_capacity(Sku::F2);
    let stale: HashSet<JobId> = (0..1000).map(|_| f2.start_job(4).id()).collect();
    assert_eq!(stale.len(), 1000);
    let job = f2.start_job(4);
    let invalid = [1, 5, (1 << 24) - 1, 1 << 40, u64::MAX].map(|id| id.to_string());
    let invalid = invalid.iter().map(|text| text.parse().unwrap());
    assert!(!stale.into_iter().chain(invalid).any(|id| f2.cancel(id)));
    assert!(!job.is_cancelled());
    assert_eq!(job.id().to_string().parse(), Ok(job.id()));
    assert!("-1".parse::<JobId>().is_err());
}

#[test]
fn cancellation_after_slot_reuse_does_not_affect_next_job() {
    let f2 = create_capacity(Sku::F2);
    let job = f2.start_job(4);
    f2.cancel(job.id());
    f2.cancel_running();
    drop(job);
    assert!(!f2.start_job(4).is_cancelled());
}

#[test]
fn job_table_with_many_jobs_lists_all_and_empties() {
    let large = create_capacity(create_custom_limits(30_000, 10_000));
    for _ in 0..2 {
        let running = large.fill_with_jobs(1);
        let waiting: Vec<_> = (0..10_000).map(|_| large.queue_job(1)).collect();
        let listed = large.jobs();
        assert_eq!(listed.len(), 40_000);
        let in_order = waiting.iter().map(|job| job.id());
        assert!(listed[30_000..].iter().map(|job| job.id).eq(in_order));
        drop((running, waiting));
        assert!(large.jobs().is_empty());
    }
}
