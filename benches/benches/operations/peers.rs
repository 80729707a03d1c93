//! The basic cycles, borrowed and owned, beside tokio's and asyncband's semaphores.

use std::hint::black_box;
use std::pin::pin;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use crossbeam_queue::ArrayQueue;
use vcore::Gate;
use vcore_comparison::Semaphore;
use vcore_comparison::peers::{Asyncband, Tokio};

use crate::support::{CEILING, QUEUE_LIMIT, poll_once};

pub fn bench_cycles(criterion: &mut Criterion) {
    bench_semaphore::<Gate>(criterion);
    bench_semaphore::<Tokio>(criterion);
    bench_semaphore::<Asyncband>(criterion);

    // A lower bound for any queue: it has no weights, wakers, expiry or removal.
    let queue = ArrayQueue::new(64);
    criterion.bench_function("queue and grant/ArrayQueue push and pop", |bencher| {
        bencher.iter(|| (queue.push(black_box(8)), queue.pop()));
    });
}

fn bench_semaphore<S: Semaphore>(criterion: &mut Criterion) {
    let semaphore = S::create(CEILING, QUEUE_LIMIT);
    bench_calls(
        criterion,
        S::NAME,
        |cores| semaphore.try_acquire(cores),
        |cores| semaphore.acquire(cores),
    );
    bench_calls(
        criterion,
        &format!("{} owned", S::NAME),
        |cores| semaphore.try_acquire_owned(cores),
        |cores| semaphore.acquire_owned(cores),
    );
}

fn bench_calls<Permit, Acquire: Future>(
    criterion: &mut Criterion,
    name: &str,
    try_acquire: impl Fn(u32) -> Option<Permit> + Sync,
    acquire: impl Fn(u32) -> Acquire,
) {
    let mut bench_cycle = |cycle: &str, time_jobs: &mut dyn FnMut(u64) -> Duration| {
        let mut group = criterion.benchmark_group(cycle);
        group.bench_function(BenchmarkId::from_parameter(name), |bencher| {
            bencher.iter_custom(&mut *time_jobs)
        });
    };
    let admit_and_release = || assert!(try_acquire(black_box(8)).is_some());
    bench_cycle("admit and release", &mut |job_count| {
        time_jobs(job_count, admit_and_release)
    });
    bench_cycle("admit and release on two threads", &mut |job_count| {
        time_jobs_on_two_threads(job_count, admit_and_release)
    });
    bench_cycle("queue and grant", &mut |job_count| {
        time_jobs(job_count, || {
            let all_cores = try_acquire(CEILING);
            let mut queued = pin!(acquire(8));
            assert!(poll_once(queued.as_mut()).is_pending());
            drop(all_cores);
            assert!(poll_once(queued).is_ready());
        })
    });
    let _all_cores = try_acquire(CEILING);
    bench_cycle("refuse", &mut |job_count| {
        time_jobs(job_count, || assert!(try_acquire(black_box(8)).is_none()))
    });
    bench_cycle("queue and cancel", &mut |job_count| {
        time_jobs(job_count, || assert!(poll_once(acquire(8)).is_pending()))
    });
}

fn time_jobs(job_count: u64, run_job: impl Fn()) -> Duration {
    let start = Instant::now();
    (0..job_count).for_each(|_| run_job());
    start.elapsed()
}

/// Each thread runs half of the jobs and times itself.
fn time_jobs_on_two_threads(job_count: u64, run_job: impl Fn() + Sync) -> Duration {
    let barrier = Barrier::new(2);
    let time_half = || {
        barrier.wait();
        time_jobs(job_count.div_ceil(2), &run_job)
    };
    thread::scope(|scope| {
        let other_thread = scope.spawn(time_half);
        time_half().max(other_thread.join().expect("the other thread panicked"))
    })
}
