//! What is billed.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use vcore::fabric::{CoreTime, DEFAULT_PRICE, Limits, RunningJobs, Sku, Trigger, Usage};

use crate::support::*;

#[test]
fn meter_with_scaled_job_counts_each_size() {
    let (f64, clock) = create_with_clock(Sku::F64);
    let (sales, idle) = (f64.workspace("sales"), f64.workspace("idle"));
    let (sales, _other) = (sales.unwrap(), f64.start_job(10));
    let mut job = sales.start_job(8);
    clock.advance(HOUR);
    job.scale_up(24).unwrap();
    clock.advance(HOUR);
    job.scale_down(16);
    clock.advance(HOUR);
    assert_eq!(sales.usage().capacity, CoreTime::of(8 + 32 + 16, HOUR));
    assert_eq!(idle.unwrap().usage(), Usage::default());
    assert_eq!(f64.usage().total().vcore_hours(), 86.0);
}

/// One thread starts more than 2^31 cores at one time, and two others release half each.
#[test]
fn meter_with_overflowing_core_delta_stays_exact() {
    const CORES: u32 = 1_000_000;
    let (capacity, clock) = create_with_clock(create_custom_limits(CORES, 0));
    clock.advance(HOUR);
    let (done_sender, done) = mpsc::channel();
    let _running = thread::scope(|scope| {
        let releasers = [(); 2].map(|()| {
            let ((sender, jobs), done_sender) = (mpsc::channel(), &done_sender);
            scope.spawn(move || {
                for job in jobs {
                    drop(job);
                    done_sender.send(()).unwrap();
                }
            });
            sender
        });
        for releaser in releasers.iter().cycle().take(2_200) {
            releaser.send(capacity.start_job(CORES)).unwrap();
            done.recv().unwrap();
        }
        capacity.start_job(CORES)
    });
    clock.advance(HOUR);
    assert_eq!(capacity.usage().total(), CoreTime::of(CORES, HOUR));
}

#[test]
fn meter_of_queued_job_starts_at_grant() {
    let (autoscale, clock) = create_with_clock(Limits::autoscale(10));
    let sales = autoscale.workspace("sales").unwrap();
    let blocker = autoscale.start_job(20);
    let unpolled = sales.queue_job(20);
    clock.advance(3 * HOUR);
    assert_eq!(sales.usage(), Usage::default());

    drop(blocker);
    clock.advance(HOUR);
    drop(unpolled);
    clock.advance(5 * HOUR);
    let used = sales.usage().autoscale;
    assert_eq!(used.cu_hours(), 10.0);
    assert!((used.cost(DEFAULT_PRICE) - 1.8).abs() < 1e-12);
}

#[test]
fn meter_after_billing_switch_keeps_model_of_running_job() {
    let (f8, clock) = create_with_clock(Sku::F8);
    let _draining = f8.start_job(48);
    let _started_by_the_switch = f8.queue_job(10);
    f8.set_autoscale(100, RunningJobs::Drain).unwrap();
    clock.advance(HOUR);
    let usage = Usage {
        capacity: CoreTime::of(48, HOUR),
        autoscale: CoreTime::of(10, HOUR),
    };
    assert_eq!(f8.usage(), usage);
}

#[test]
fn meter_over_ten_years_is_exact() {
    let (f2048, clock) = create_with_clock(Sku::F2048);
    let mut job = f2048.start_job(12_288);
    for _ in 0..3653 {
        clock.advance(24 * HOUR + Duration::from_nanos(1));
        job.scale_down(7);
        job.scale_up(7).unwrap();
    }
    drop(job);
    let nanos = 12_288 * 3653 * 86_400_000_000_001;
    assert_eq!(f2048.usage().capacity.as_nanos(), nanos);
}

#[test]
fn meter_with_512_threads_sums_all_jobs() {
    const THREADS: u32 = 512;
    let (capacity, clock) = create_with_clock(create_custom_limits(THREADS, 0));
    let all_alive = Barrier::new(THREADS as usize);
    let start = || {
        let job = capacity.submit_owned(Trigger::Notebook, 1).unwrap();
        all_alive.wait();
        job
    };
    let jobs: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(start)).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    });
    clock.advance(HOUR);
    drop(jobs);
    clock.advance(HOUR);
    assert_eq!(capacity.usage().capacity, CoreTime::of(THREADS, HOUR));
}
