//! tokio tasks that keep a queue backlogged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use vcore_comparison::Semaphore;

use super::job::JobSizes;
use super::queue::{PeerMode, Queue, create_runtime};

const CEILING: u32 = 64;

struct SharedState<S> {
    queue: Queue<S>,
    sizes: JobSizes,
    started_count: AtomicU32,
    should_stop: AtomicBool,
}

/// Tasks on two workers acquire repeatedly. All start behind a full semaphore and each release
/// grants the next, so the queue is never empty. With `should_yield`, each job yields once.
/// Returns jobs per second.
pub fn measure_backlog<S: Semaphore>(
    task_count: u32,
    mode: PeerMode,
    should_yield: bool,
    duration: Duration,
) -> f64 {
    let runtime = create_runtime(2);
    let state = Arc::new(SharedState {
        queue: Queue::<S>::new(CEILING, task_count, mode),
        sizes: JobSizes::new(0),
        started_count: AtomicU32::new(0),
        should_stop: AtomicBool::new(false),
    });
    let all_cores = state.queue.semaphore.try_acquire(CEILING);
    let spawn_task = |task_index: u32| {
        let state = Arc::clone(&state);
        runtime.spawn(async move {
            let mut job_count = 0;
            let get_cores = |job_count| state.sizes.get_cores(task_index as usize + job_count);
            state.started_count.fetch_add(1, Ordering::Relaxed);
            while let Some(_permit) = state.queue.acquire(get_cores(job_count)).await
                && !state.should_stop.load(Ordering::Relaxed)
            {
                if should_yield {
                    tokio::task::yield_now().await;
                }
                job_count += 1;
            }
            job_count
        })
    };
    let tasks: Vec<_> = (0..task_count).map(spawn_task).collect();
    while state.started_count.load(Ordering::Relaxed) < task_count {
        thread::sleep(Duration::from_millis(1));
    }
    let start = Instant::now();
    drop(all_cores);
    thread::sleep(duration);
    state.should_stop.store(true, Ordering::Relaxed);
    let elapsed = start.elapsed();
    let job_counts = tasks
        .into_iter()
        .map(|task| runtime.block_on(task).expect("a task panicked"));
    job_counts.sum::<usize>() as f64 / elapsed.as_secs_f64()
}
