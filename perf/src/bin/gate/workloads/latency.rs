//! The latency of single calls on two threads, in nanoseconds. Each sample includes one clock read.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;
use vcore_comparison::Semaphore;
use vcore_perf::traffic::{Event, Traffic};
use vcore_perf::workers::run_workers;

use super::immediate::{LARGE_CEILING, create_padded};
use super::job::JobSizes;

/// The time between one thread's open-loop arrivals. Every peer can sustain it.
const ARRIVAL_INTERVAL: Duration = Duration::from_nanos(500);

/// Records the latencies that each thread's operation returns.
fn record_latencies<Operation: FnMut(usize) -> Duration>(
    duration: Duration,
    create_operation: impl Fn(usize) -> Operation + Sync,
) -> Histogram<u64> {
    let create_histogram =
        || Histogram::new_with_max(1_000_000_000, 2).expect("the bounds are valid");
    let histograms = [(); 2].map(|()| CachePadded::new(Mutex::new(create_histogram())));
    let lock_histogram = |index: usize| histograms[index].lock().expect("no thread panicked");
    run_workers(2, duration, |thread_index| {
        let (mut operation, mut histogram) =
            (create_operation(thread_index), lock_histogram(thread_index));
        move |call_index| {
            histogram.saturating_record(operation(call_index).as_nanos() as u64);
            true
        }
    });
    create_histogram() + &*lock_histogram(0) + &*lock_histogram(1)
}

/// Every acquire and release of an Erlang loss system.
pub fn measure_loss_system<S: Semaphore>(traffic: Traffic, duration: Duration) -> Histogram<u64> {
    let semaphore = &*create_padded::<S>(traffic.compute_ceiling(), 0);
    record_latencies(duration, |thread_index| {
        let (mut source, mut running) = (traffic.create_source(thread_index), Vec::new());
        move |_| match source.draw_event(running.len()) {
            Event::Arrival { cores } => {
                let start = Instant::now();
                let permit = semaphore.try_acquire(cores);
                let latency = start.elapsed();
                running.extend(permit);
                latency
            }
            Event::Departure { index } => {
                let permit = running.swap_remove(index);
                let start = Instant::now();
                drop(permit);
                start.elapsed()
            }
        }
    })
}

/// An acquire and its release with no shortage, timed from when the job was due, so that a stall
/// counts against every job behind it.
pub fn measure_open_loop<S: Semaphore>(duration: Duration) -> Histogram<u64> {
    let semaphore = &*create_padded::<S>(LARGE_CEILING, 0);
    record_latencies(duration, |thread_index| {
        let (sizes, mut next_due_time) = (JobSizes::new(thread_index), None);
        move |job_index| {
            let due_time = next_due_time.unwrap_or_else(Instant::now);
            next_due_time = Some(due_time + ARRIVAL_INTERVAL);
            while Instant::now() < due_time {}
            // One peer rejects for as long as another thread is preempted in its release.
            while black_box(&semaphore.try_acquire(sizes.get_cores(job_index))).is_none() {}
            due_time.elapsed()
        }
    })
}
