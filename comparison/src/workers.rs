//! Runs an operation on several pinned threads. The threads time themselves, and only successful
//! operations count.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// The number of operations between two clock reads.
const BATCH_SIZE: usize = 256;

/// The result of [`run_workers`].
pub struct Throughput {
    /// Each thread's number of successful operations.
    pub successes: Vec<u64>,
    /// The time from the first thread's start to the last thread's end.
    pub elapsed: Duration,
}

impl Throughput {
    /// Returns the successes per second of all threads together.
    pub fn per_second(&self) -> f64 {
        self.successes.iter().sum::<u64>() as f64 / self.elapsed.as_secs_f64()
    }
}

/// Pins the calling thread to the processor `index`, modulo the processor count. Without pinning,
/// the scheduler often runs two new threads on one processor, which hides all contention.
pub fn pin_thread(index: usize) {
    static CORE_IDS: LazyLock<Vec<core_affinity::CoreId>> =
        LazyLock::new(|| core_affinity::get_core_ids().unwrap_or_default());
    if let Some(core_id) = CORE_IDS.iter().cycle().nth(index) {
        core_affinity::set_for_current(*core_id);
    }
}

/// Runs `thread_count` threads for about `duration`. Each calls `create_operation` with its index,
/// then calls the result repeatedly with a call counter. The operation returns `true` on success.
pub fn run_workers<Operation: FnMut(usize) -> bool>(
    thread_count: usize,
    duration: Duration,
    create_operation: impl Fn(usize) -> Operation + Sync,
) -> Throughput {
    let ready_count = AtomicUsize::new(0);
    let first_start = OnceLock::new();
    let run_worker = |index: usize| {
        pin_thread(index);
        let mut operation = create_operation(index);
        // A blocking barrier would release the threads one by one, behind those already running.
        ready_count.fetch_add(1, Ordering::Relaxed);
        while ready_count.load(Ordering::Relaxed) < thread_count {
            thread::yield_now();
        }
        let start = *first_start.get_or_init(Instant::now);
        let (mut call_count, mut success_count) = (0, 0);
        while start.elapsed() < duration {
            for call_index in call_count..call_count + BATCH_SIZE {
                success_count += u64::from(operation(call_index));
            }
            call_count += BATCH_SIZE;
        }
        (success_count, start.elapsed())
    };
    let (successes, end_times): (Vec<u64>, Vec<Duration>) = thread::scope(|scope| {
        let spawn_worker = |index| scope.spawn(move || run_worker(index));
        let workers: Vec<_> = (0..thread_count).map(spawn_worker).collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results
            .map(|result| result.expect("a worker thread panicked"))
            .unzip()
    });
    let elapsed = end_times.into_iter().max().unwrap_or(duration);
    Throughput { successes, elapsed }
}
