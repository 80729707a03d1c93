//! Workloads in which each thread runs one job at a time and no job waits. Each returns successes
//! per second.

use std::hint::black_box;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use fastrand::Rng;
use vcore_comparison::Semaphore;
use vcore_perf::workers::run_workers;

use super::job::{BusyWork, JobSizes};

/// A ceiling that 64 threads cannot reach.
pub const LARGE_CEILING: u32 = 12_288;

/// Creates a semaphore on cache lines that nothing else uses.
pub fn create_padded<S: Semaphore>(ceiling: u32, queue_limit: u32) -> CachePadded<S> {
    CachePadded::new(S::create(ceiling, queue_limit))
}

/// Acquires all cores of an idle semaphore except `free_cores`.
fn reserve_cores<S: Semaphore>(semaphore: &S, free_cores: u32) -> Option<S::Permit<'_>> {
    let cores = LARGE_CEILING - free_cores;
    (cores > 0).then(|| semaphore.try_acquire(cores).expect("the semaphore is idle"))
}

/// Threads acquire and release, and share `free_cores`.
pub fn measure_borrowed<S: Semaphore>(
    thread_count: usize,
    free_cores: u32,
    duration: Duration,
) -> f64 {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    let _reserved = reserve_cores(semaphore, free_cores);
    let throughput = run_workers(thread_count, duration, |thread_index| {
        let sizes = JobSizes::new(thread_index);
        move |job_index| semaphore.try_acquire(sizes.get_cores(job_index)).is_some()
    });
    throughput.per_second()
}

/// [`measure_borrowed`] on two threads, with `work_nanos` of work in each job and between jobs.
pub fn measure_with_work<S: Semaphore>(
    free_cores: u32,
    work_nanos: u32,
    duration: Duration,
) -> f64 {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    let _reserved = reserve_cores(semaphore, free_cores);
    let throughput = run_workers(2, duration, |thread_index| {
        let (sizes, mut work) = (
            JobSizes::new(thread_index),
            BusyWork::from_nanos(work_nanos),
        );
        move |job_index| {
            let permit = semaphore.try_acquire(sizes.get_cores(job_index));
            work.run_steps();
            let is_admitted = permit.map(drop).is_some();
            work.run_steps();
            is_admitted
        }
    });
    throughput.per_second()
}

/// Threads acquire and release owned permits.
pub fn measure_owned<S: Semaphore>(thread_count: usize, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    let throughput = run_workers(thread_count, duration, |thread_index| {
        let sizes = JobSizes::new(thread_index);
        move |job_index| {
            semaphore
                .try_acquire_owned(sizes.get_cores(job_index))
                .is_some()
        }
    });
    throughput.per_second()
}

/// Two threads call a full semaphore. This is the only workload in which rejections count.
pub fn measure_rejections<S: Semaphore>(duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    let _reserved = reserve_cores(semaphore, 0);
    let is_rejected = |_| semaphore.try_acquire(black_box(8)).is_none();
    run_workers(2, duration, |_| is_rejected).per_second()
}

/// Two threads acquire and release. After every `period` of its jobs, the first thread acquires or
/// releases all but 12 cores.
pub fn measure_load_swings<S: Semaphore>(period: usize, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    let throughput = run_workers(2, duration, |thread_index| {
        let (sizes, mut large_job, mut countdown) = (JobSizes::new(thread_index), None, period);
        move |job_index| {
            countdown -= usize::from(thread_index == 0);
            if countdown == 0 {
                countdown = period;
                if large_job.take().is_none() {
                    large_job = (0..100).find_map(|_| semaphore.try_acquire(LARGE_CEILING - 12));
                }
            }
            semaphore.try_acquire(sizes.get_cores(job_index)).is_some()
        }
    });
    throughput.per_second()
}

/// Threads acquire and release on a random one of `semaphore_count` semaphores.
pub fn measure_many_semaphores<S: Semaphore>(
    thread_count: usize,
    semaphore_count: usize,
    duration: Duration,
) -> f64 {
    let semaphores: &Vec<S> = &(0..semaphore_count).map(|_| S::create(64, 64)).collect();
    let throughput = run_workers(thread_count, duration, |thread_index| {
        // The first use of each semaphore is not timed.
        semaphores
            .iter()
            .for_each(|semaphore| drop(semaphore.try_acquire(1)));
        let mut rng = Rng::with_seed(thread_index as u64);
        move |_| {
            semaphores[rng.usize(..semaphores.len())]
                .try_acquire(4)
                .is_some()
        }
    });
    throughput.per_second()
}

/// One thread creates a semaphore, acquires and releases once, and drops it.
pub fn measure_creation<S: Semaphore>(duration: Duration) -> f64 {
    let use_once = |_| {
        black_box(&S::create(black_box(64), 64))
            .try_acquire(4)
            .is_some()
    };
    run_workers(1, duration, |_| use_once).per_second()
}
