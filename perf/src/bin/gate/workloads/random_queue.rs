//! An M/M/c queue on tokio: an arrival that does not fit waits, in a queue as long as the slot
//! count. Peers get a queue limit and a timeout, for which only a job that waits pays. Each workload
//! runs one load generator task on each worker, and returns completed jobs per second.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use vcore_comparison::Semaphore;
use vcore_perf::traffic::{Event, EventSource, Traffic};

use super::queue::{PeerMode, Queue, WakeFlag, create_runtime};

/// The number of events between two clock reads.
const BATCH_SIZE: usize = 256;

/// Runs `generate_load` on each worker until the deadline that it is given. It returns its number
/// of completed jobs.
fn run_generators<S: Semaphore, F: Future<Output = u64> + Send + 'static>(
    traffic: Traffic,
    duration: Duration,
    generate_load: fn(Arc<Queue<S>>, EventSource, Instant) -> F,
) -> f64 {
    let runtime = create_runtime(traffic.thread_count);
    let queue = Arc::new(Queue::new(
        traffic.compute_ceiling(),
        traffic.slot_count,
        PeerMode::Bounded,
    ));
    let ready_count = Arc::new(AtomicUsize::new(0));
    let spawn_generator = |thread_index| {
        // A worker takes injected tasks in batches, and the second would wait behind the first.
        while ready_count.load(Ordering::Relaxed) < thread_index {
            std::thread::yield_now();
        }
        let (queue, ready_count) = (Arc::clone(&queue), Arc::clone(&ready_count));
        runtime.spawn(async move {
            // Occupying this worker until all have started puts each generator on its own worker.
            ready_count.fetch_add(1, Ordering::Relaxed);
            while ready_count.load(Ordering::Relaxed) < traffic.thread_count {
                std::thread::yield_now();
            }
            let start = Instant::now();
            let generator =
                generate_load(queue, traffic.create_source(thread_index), start + duration);
            // tokio's cooperative budget would make its own semaphore return `Pending` early.
            let completed_count = tokio::task::unconstrained(generator).await;
            completed_count as f64 / start.elapsed().as_secs_f64()
        })
    };
    let tasks: Vec<_> = (0..traffic.thread_count).map(spawn_generator).collect();
    tasks
        .into_iter()
        .map(|task| runtime.block_on(task).expect("a task panicked"))
        .sum()
}

/// Each generator polls the futures of its own queued jobs, as a task that multiplexes requests does.
pub fn measure_multiplexed<S: Semaphore>(traffic: Traffic, duration: Duration) -> f64 {
    run_generators::<S, _>(traffic, duration, |queue, source, deadline| async move {
        multiplex_jobs(&queue, source, deadline)
    })
}

fn multiplex_jobs<S: Semaphore>(
    queue: &Queue<S>,
    mut source: EventSource,
    deadline: Instant,
) -> u64 {
    let wake_flag = Arc::new(WakeFlag::default());
    let waker = Waker::from(Arc::clone(&wake_flag));
    let mut context = Context::from_waker(&waker);
    let (mut running, mut completed_count) = (Vec::new(), 0);
    // The boxes of completed futures are reused, so the generator does not allocate.
    let (mut queued, mut free_boxes) = (VecDeque::new(), Vec::<Pin<Box<_>>>::new());
    while Instant::now() < deadline {
        for _ in 0..BATCH_SIZE {
            match source.draw_event(running.len()) {
                // A peer first tries without its queue counter and timer.
                Event::Arrival { cores }
                    if !S::IS_BOUNDED
                        && let Some(permit) = queue.semaphore.try_acquire(cores) =>
                {
                    running.push(permit);
                }
                Event::Arrival { cores } => {
                    let mut job = match free_boxes.pop() {
                        Some(mut job) => {
                            Pin::set(&mut job, queue.acquire(cores));
                            job
                        }
                        None => Box::pin(queue.acquire(cores)),
                    };
                    match Future::poll(job.as_mut(), &mut context) {
                        Poll::Ready(permit) => {
                            running.extend(permit);
                            free_boxes.push(job);
                        }
                        Poll::Pending => queued.push_back(job),
                    }
                }
                Event::Departure { index } => {
                    drop(running.swap_remove(index));
                    completed_count += 1;
                }
            }
            if wake_flag.take_wake() {
                while let Some(job) = queued.front_mut()
                    && let Poll::Ready(permit) = Future::poll(job.as_mut(), &mut context)
                {
                    running.extend(permit);
                    free_boxes.extend(queued.pop_front());
                }
            }
        }
    }
    completed_count
}

/// Each job that cannot start immediately waits in its own task, which tokio schedules.
pub fn measure_spawned<S: Semaphore>(traffic: Traffic, duration: Duration) -> f64 {
    run_generators::<S, _>(traffic, duration, spawn_jobs)
}

async fn spawn_jobs<S: Semaphore>(
    queue: Arc<Queue<S>>,
    mut source: EventSource,
    deadline: Instant,
) -> u64 {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    // One reference count for each generator, so that spawning writes no shared cache line.
    let task_state = Arc::new((Arc::clone(&queue), sender));
    let (mut running, mut spawned_count, mut completed_count) = (Vec::new(), 0, 0);
    while Instant::now() < deadline {
        for _ in 0..BATCH_SIZE {
            match source.draw_event(running.len()) {
                Event::Arrival { cores }
                    if let Some(permit) = queue.semaphore.try_acquire_owned(cores) =>
                {
                    running.push(permit);
                }
                Event::Arrival { cores } => {
                    let task_state = Arc::clone(&task_state);
                    spawned_count += 1;
                    tokio::spawn(async move {
                        let (queue, sender) = &*task_state;
                        // After the deadline the receiver is gone, and the error releases the permit.
                        drop(sender.send(queue.acquire_owned(cores).await));
                    });
                }
                Event::Departure { index } => {
                    drop(running.swap_remove(index));
                    completed_count += 1;
                }
            }
            if spawned_count > 0 {
                reschedule_task().await;
                while let Ok(permit) = receiver.try_recv() {
                    running.extend(permit);
                    spawned_count -= 1;
                }
            }
        }
    }
    completed_count
}

/// Moves the task to the back of its worker's run queue. `yield_now` would also poll the timer
/// driver, which costs more than the operations being measured.
async fn reschedule_task() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
