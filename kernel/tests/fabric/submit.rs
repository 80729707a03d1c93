//! Which jobs run, are queued or are refused.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use vcore::fabric::{Capacity, Cause, Limits, Sku, Submission, Trigger};

use crate::support::*;

#[test]
fn trigger_on_full_capacity_queues_by_billing_model() {
    let cases = [
        (Trigger::Notebook, [false, false]),
        (Trigger::Lakehouse, [false, false]),
        (Trigger::Pipeline, [true, true]),
        (Trigger::Scheduler, [true, true]),
        (Trigger::JobDefinition, [true, true]),
        (Trigger::NotebookApi, [false, true]),
        (Trigger::Maintenance, [true, true]),
    ];
    let waits = |trigger: Trigger| {
        assert_eq!(trigger.name().to_uppercase().parse(), Ok(trigger));
        let on = |limits: Limits| {
            let full = create_capacity(limits);
            let _all = full.start_job(limits.ceiling());
            match full.submit_owned(trigger, 8) {
                Ok(Submission::Queued(_)) => true,
                Err(refusal) if refusal.cause() == Cause::NoFreeCores => false,
                other => panic!("{trigger} on {limits}: {other:?}"),
            }
        };
        (trigger, [Sku::F8.into(), Limits::autoscale(8)].map(on))
    };
    assert_eq!(Trigger::ALL.map(waits), cases);
}

#[test]
fn blocked_head_is_overtaken_only_by_interactive_jobs_and_scale_ups() {
    let f8 = create_capacity(Sku::F8);
    let mut running = f8.start_job(24);
    let mut head = f8.queue_job(32);
    let mut follower = f8.queue_job(1);

    let notebook = f8.submit(Trigger::Notebook, 8).unwrap().wait().unwrap();
    running.scale_up(8).unwrap();
    assert!(follower.try_wait().is_none());

    drop((running, notebook));
    let jobs = [expect_grant(&mut head), expect_grant(&mut follower)];
    assert_eq!(jobs.map(|job| job.cores()), [32, 1]);
}

#[test]
fn queue_full_refusal_has_documented_texts() {
    let f64 = create_capacity(Sku::F64);
    let _running = f64.start_job(376);
    let _waiting: Vec<_> = (0..64).map(|_| f64.queue_job(16)).collect();
    let refusal = f64.expect_refusal(16);
    assert_eq!(refusal.status(), 430);
    assert_eq!(refusal.error_code(), "TooManyRequestsForCapacity");
    assert_eq!(
        refusal.message(),
        "HTTP Response code 430: This Spark job can't be run because you have hit a Spark compute or API rate limit. To run this Spark job, cancel an active Spark job through the Monitoring hub, or choose a larger capacity SKU or try again later."
    );
    assert_eq!(
        refusal.to_string(),
        "queue full: needs 16 VCores; 8 of 384 free; 64 of 64 queued"
    );
}

#[test]
fn cause_as_usize_indexes_all() {
    for (index, cause) in Cause::ALL.into_iter().enumerate() {
        assert_eq!(cause as usize, index);
    }
}

#[test]
fn job_with_invalid_size_is_rejected_immediately() {
    let f2 = create_capacity(Sku::F2);
    assert_eq!(f2.expect_refusal(21).cause(), Cause::TooLarge);
    assert_eq!(f2.expect_refusal(u32::MAX).cause(), Cause::TooLarge);
    assert_eq!(f2.expect_refusal(0).cause(), Cause::ZeroCores);
    assert!(f2.jobs().is_empty());
}

#[test]
fn queued_job_after_24_hours_expires() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let _all = f2.start_job(20);
    let mut job = f2.queue_job(4);
    let (wake_counter, waker) = WakeCounter::create_with_waker();
    let polled = Pin::new(&mut job).poll(&mut Context::from_waker(&waker));
    assert!(polled.is_pending());

    clock.advance(24 * HOUR - Duration::from_nanos(1));
    assert_eq!(
        (wake_counter.get_count(), f2.next_deadline()),
        (0, Some(24 * HOUR))
    );
    clock.advance(Duration::from_nanos(1));
    assert_eq!(
        (wake_counter.get_count(), expect_rejection(&mut job)),
        (1, Cause::Expired)
    );
    assert!(job.try_wait().is_none());
}

#[test]
fn queued_job_on_real_clock_expires_unprompted() {
    let builder = Capacity::builder(create_custom_limits(1, 1)).expiry(Duration::from_millis(20));
    let capacity = builder.build().unwrap();
    let _all = capacity.start_job(1);
    let outcome = capacity
        .submit(Trigger::Pipeline, 1)
        .and_then(Submission::wait);
    assert_eq!(outcome.unwrap_err().cause(), Cause::Expired);
}

#[test]
fn close_rejects_queued_and_later_jobs() {
    let f2 = create_capacity(Sku::F2);
    let _all = f2.start_job(20);
    let mut job = f2.queue_job(4);
    f2.close();
    assert_eq!(f2.jobs().len(), 1);
    assert_eq!(expect_rejection(&mut job), Cause::Closed);
    assert_eq!(f2.expect_refusal(4).cause(), Cause::Closed);
}

#[tokio::test]
async fn owned_jobs_after_capacity_drop_still_run() {
    let f2 = create_capacity(Sku::F2);
    let first = f2.admit_owned(Trigger::Pipeline, 20).await.unwrap();
    let second = f2.submit_owned(Trigger::Pipeline, 12).unwrap();
    drop(f2);
    let second = tokio::spawn(second.into_future());
    tokio::task::yield_now().await;
    assert!(!second.is_finished());
    drop(first);
    assert_eq!(second.await.unwrap().unwrap().cores(), 12);
}

#[cfg(feature = "coop")]
#[tokio::test]
async fn admit_retried_on_refusal_yields_to_job_owner() {
    let f2 = create_capacity(Sku::F2);
    let blocker = f2.admit_owned(Trigger::Notebook, 20).await.unwrap();
    tokio::spawn(async move { drop(blocker) });
    let mut attempt_count = 0;
    while f2.admit(Trigger::Notebook, 1).await.is_err() {
        attempt_count += 1;
        assert!(attempt_count < 10_000, "the task never yielded");
    }
}
