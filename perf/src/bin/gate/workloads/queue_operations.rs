//! Single queue operations, with no executor. Each workload returns successes per second.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use vcore::{Gate, Submitted};
use vcore_comparison::Semaphore;
use vcore_perf::workers::run_workers;

use super::immediate::create_padded;
use super::job::JobSizes;
use super::queue::{PeerMode, Queue, WakeFlag, create_runtime};

const CEILING: u32 = 64;

#[inline]
fn poll_once<F: Future>(future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(waker))
}

fn create_waker() -> Waker {
    Waker::from(Arc::new(WakeFlag::default()))
}

/// A job enters an empty queue, the running job's release grants it, and its permit is collected.
pub fn measure_grant<S: Semaphore>(duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(CEILING, 64);
    let throughput = run_workers(1, duration, |_| {
        let (mut running, waker) = (semaphore.try_acquire(CEILING), create_waker());
        move |_| {
            let mut job = pin!(semaphore.acquire(CEILING));
            assert!(
                poll_once(job.as_mut(), &waker).is_pending(),
                "the job did not queue"
            );
            drop(running.take());
            if let Poll::Ready(permit) = poll_once(job, &waker) {
                running = permit;
            }
            running.is_some()
        }
    });
    throughput.per_second()
}

/// Threads queue a job behind `blocked_count` that never start, poll it once, and drop it.
pub fn measure_cancel<S: Semaphore>(
    thread_count: usize,
    blocked_count: usize,
    mode: PeerMode,
    duration: Duration,
) -> f64 {
    let runtime = &create_runtime(thread_count);
    let queue = &Queue::<S>::new(CEILING, 1_000, mode);
    let _all_cores = queue.semaphore.try_acquire(CEILING);
    let _runtime_guard = runtime.enter();
    let mut blocked_jobs: Vec<_> = (0..blocked_count)
        .map(|_| Box::pin(queue.acquire(8)))
        .collect();
    for job in &mut blocked_jobs {
        assert!(
            poll_once(job.as_mut(), Waker::noop()).is_pending(),
            "the job did not queue"
        );
    }
    let throughput = run_workers(thread_count, duration, |thread_index| {
        let (sizes, waker) = (JobSizes::new(thread_index), create_waker());
        let runtime_guard = runtime.enter();
        move |job_index| {
            let _captured = &runtime_guard;
            poll_once(pin!(queue.acquire(sizes.get_cores(job_index))), &waker).is_pending()
        }
    });
    throughput.per_second()
}

/// Threads block for cores. Each job yields its time slice once, so that the other threads queue.
pub fn measure_blocking<S: Semaphore>(thread_count: usize, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(CEILING, thread_count as u32);
    let throughput = run_workers(thread_count, duration, |thread_index| {
        let sizes = JobSizes::new(thread_index);
        move |job_index| {
            let permit = semaphore.acquire_blocking(sizes.get_cores(job_index));
            std::thread::yield_now();
            permit.is_some()
        }
    });
    throughput.per_second()
}

/// With `depth` jobs queued throughout, one is granted and replaced, and another is queued and
/// cancelled.
pub fn measure_queue_depth(depth: u32, duration: Duration) -> f64 {
    let gate = &Gate::create(1, depth + 1);
    let throughput = run_workers(1, duration, |_| {
        let mut jobs: VecDeque<Submitted<'_>> = (0..=depth).flat_map(|_| gate.submit(1)).collect();
        move |_| {
            let has_run = jobs.pop_front().is_some_and(|head| head.wait().is_ok());
            jobs.extend(gate.submit(1));
            has_run && gate.submit(1).is_ok()
        }
    });
    throughput.per_second()
}
