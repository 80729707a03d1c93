//! The controllers' effect on single jobs, over a gate and over a capacity.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{assert_matches, thread};

use vcore::admission::{Admission, Admit, Demand};
use vcore::fabric::{Capacity, Cause, Limits};
use vcore::overload::{AdaptiveCeiling, Outcome, OverloadControl, TrackedWait};
use vcore::{Gate, ManualClock, Priority};

const SECOND: Duration = Duration::from_secs(1);

fn create_gate(ceiling: u32, clock: &ManualClock) -> Gate {
    Gate::builder(ceiling, 100).clock(clock).build().unwrap()
}

fn create_capacity(ceiling: u32, clock: &ManualClock) -> Capacity {
    let limits = Limits::Custom {
        ceiling,
        queue_limit: 100,
    };
    Capacity::builder(limits).clock(clock).build().unwrap()
}

fn enqueue_job<A: Admit>(control: &OverloadControl<A>) -> TrackedWait<A> {
    match control.request(&Demand::background(1)).unwrap() {
        Admission::Queued(wait) => wait,
        Admission::Running(_) => panic!("the job was not queued"),
    }
}

/// Returns the cause of the job's refusal, or `None` if it was granted.
fn poll_job<A: Admit>(wait: &mut TrackedWait<A>) -> Poll<Option<Cause>> {
    let poll = Pin::new(wait).poll(&mut Context::from_waker(Waker::noop()));
    poll.map(|result| result.err().map(|refusal| refusal.cause()))
}

/// Has `count` callers wait for a second, and then leave the running job.
fn abandon_jobs<A: Admit>(control: &OverloadControl<A>, clock: &ManualClock, count: usize) {
    for _ in 0..count {
        let blocker = control.request(&Demand::background(1)).unwrap();
        let wait = enqueue_job(control);
        clock.advance(SECOND);
        drop(blocker);
        Admission::Queued(wait)
            .wait()
            .unwrap()
            .record_outcome(Outcome::Abandoned);
    }
}

fn assert_limit_shrinks_and_recovers(admitter: impl Admit, clock: &ManualClock) {
    let control = OverloadControl::new(admitter);
    abandon_jobs(&control, clock, 7);
    assert_eq!(control.get_wait_limit(Priority::Normal), None);
    abandon_jobs(&control, clock, 1);
    assert_eq!(control.get_wait_limit(Priority::Normal), Some(SECOND / 2));
    assert_eq!(control.get_wait_limit(Priority::High), None);

    let _blocker = control.request(&Demand::background(1)).unwrap();
    let mut wait = enqueue_job(&control);
    clock.advance(SECOND / 2);
    assert_eq!(poll_job(&mut wait), Poll::Ready(Some(Cause::Expired)));

    clock.advance(320 * SECOND);
    assert_eq!(control.get_wait_limit(Priority::Normal), None);
    let mut wait = enqueue_job(&control);
    clock.advance(3600 * SECOND);
    assert_eq!(poll_job(&mut wait), Poll::Pending);
}

#[test]
fn wait_limit_after_abandoned_runs_shrinks_and_recovers() {
    let clock = ManualClock::new();
    assert_limit_shrinks_and_recovers(create_gate(1, &clock), &clock);
    assert_limit_shrinks_and_recovers(create_capacity(1, &clock), &clock);
}

#[test]
fn wait_limit_after_departures_applies_to_jobs_already_queued() {
    let clock = ManualClock::new();
    let control = OverloadControl::new(create_gate(1, &clock));
    let blocker = control.request(&Demand::background(1)).unwrap();
    let mut earliest = enqueue_job(&control);
    let waits: Vec<_> = (0..40).map(|_| enqueue_job(&control)).collect();
    clock.advance(SECOND);
    drop(waits);
    assert_eq!(control.get_wait_limit(Priority::Normal), Some(SECOND / 2));

    drop(blocker);
    assert_eq!(poll_job(&mut earliest), Poll::Ready(Some(Cause::Expired)));
    assert_eq!(control.admitter().snapshot().in_use, 0);
}

#[derive(Default)]
struct RecordingWaker(AtomicBool);

impl Wake for RecordingWaker {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn overdue_job_is_woken_without_a_grant() {
    let clock = ManualClock::new();
    let control = OverloadControl::new(create_gate(1, &clock));
    let _blocker = control.request(&Demand::background(1)).unwrap();
    let waits: Vec<_> = (0..40).map(|_| enqueue_job(&control)).collect();
    clock.advance(SECOND * 4 / 5);
    let (mut wait, recorder) = (enqueue_job(&control), Arc::new(RecordingWaker::default()));
    let waker = Waker::from(Arc::clone(&recorder));
    assert!(
        Pin::new(&mut wait)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    clock.advance(SECOND / 5);
    drop(waits);
    assert!(!recorder.0.load(Ordering::Relaxed));

    clock.advance(SECOND / 2);
    let _later = enqueue_job(&control);
    assert!(recorder.0.load(Ordering::Relaxed));
    assert_eq!(poll_job(&mut wait), Poll::Ready(Some(Cause::Expired)));
}

fn assert_failures_lower_the_share(admitter: impl Admit, clock: &ManualClock) {
    let control =
        OverloadControl::new(admitter.clone()).adaptive(AdaptiveCeiling::new().min_cores(3));
    for _ in 0..50 {
        let mut permit = control
            .request(&Demand::interactive(1))
            .unwrap()
            .wait()
            .unwrap();
        clock.advance(SECOND);
        permit.record_outcome(Outcome::Failed);
    }
    assert_eq!(
        (control.get_adaptive_limit(), admitter.snapshot().share),
        (Some(3), 3)
    );
    assert!(matches!(
        control.request(&Demand::interactive(20)),
        Ok(Admission::Running(_))
    ));
    assert!(control.request(&Demand::interactive(101)).is_err());
    assert_eq!(admitter.snapshot().share, 20);
    drop(control);
    assert_eq!(admitter.snapshot().share, 100);
}

#[test]
fn adaptive_limit_in_an_outage_falls_to_its_minimum_but_admits_a_larger_job() {
    let clock = ManualClock::new();
    assert_failures_lower_the_share(create_gate(100, &clock), &clock);
    assert_failures_lower_the_share(create_capacity(100, &clock), &clock);
}

#[test]
fn adaptive_limit_with_concurrent_jobs_strands_no_job() {
    let gate = Gate::new(64, 100).unwrap();
    let control =
        OverloadControl::new(gate.clone()).adaptive(AdaptiveCeiling::new().initial_cores(1));
    thread::scope(|scope| {
        for seed in 0..4 {
            let (control, mut rng) = (&control, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..2_000 {
                    let cores = if rng.u32(..200) == 0 {
                        rng.u32(2..=64)
                    } else {
                        1
                    };
                    let demand = Demand::background(cores).expiry(60 * SECOND);
                    control
                        .request(&demand)
                        .unwrap()
                        .wait()
                        .unwrap()
                        .record_outcome(Outcome::Failed);
                }
            });
        }
    });
    assert_matches!(
        gate.snapshot(),
        vcore::Snapshot {
            in_use: 0,
            queued: 0,
            ..
        }
    );
}
