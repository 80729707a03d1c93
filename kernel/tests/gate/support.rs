//! Fixtures for the other modules.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Once};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use vcore::{
    Cause, Gate, JobOptions, ManualClock, OwnedTicket, Permit, Refused, Submitted, Ticket,
};

pub const DAY: Duration = Duration::from_hours(24);

pub fn build_gate(ceiling: u32, queue_limit: u32) -> Gate {
    Gate::new(ceiling, queue_limit).unwrap()
}

pub fn build_manual_gate(ceiling: u32, queue_limit: u32) -> (Gate, ManualClock) {
    let clock = ManualClock::new();
    let builder = Gate::builder(ceiling, queue_limit).clock(&clock);
    (builder.build().unwrap(), clock)
}

#[track_caller]
pub fn queue_job(gate: &Gate, cores: u32) -> OwnedTicket {
    expect_queued(gate.submit_owned(cores))
}

#[track_caller]
pub fn queue_with(gate: &Gate, cores: u32, options: JobOptions) -> OwnedTicket {
    expect_queued(gate.submit_owned_with(cores, options))
}

#[track_caller]
fn expect_queued(result: Result<Submitted<'static>, Refused>) -> OwnedTicket {
    match result {
        Ok(Submitted::Queued(ticket)) => ticket,
        other => panic!("not queued: {other:?}"),
    }
}

#[track_caller]
pub fn expect_granted<'gate>(ticket: &mut Ticket<'gate>) -> Permit<'gate> {
    ticket.try_wait().expect("still waiting").unwrap()
}

#[track_caller]
pub fn expect_refused(ticket: &mut Ticket<'_>) -> Refused {
    ticket.try_wait().expect("still waiting").unwrap_err()
}

#[track_caller]
pub fn get_cause<T: std::fmt::Debug>(result: Result<T, Refused>) -> Cause {
    result.unwrap_err().cause()
}

/// Returns the cores in use and the number of queued jobs.
pub fn read_load(gate: &Gate) -> (u32, u32) {
    let snapshot = gate.snapshot();
    (snapshot.in_use, snapshot.queued)
}

/// Makes enough consecutive admissions to reach the fastest path. The gate needs a free core.
pub fn warm_up_gate(gate: &Gate) {
    let run_jobs = |gate: &Gate| (0..20_000).for_each(|_| drop(gate.try_admit(1).unwrap()));
    // The first busy gate of a process only starts the registration that caches need.
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| {
        run_jobs(&build_gate(16, 0));
        #[cfg(target_os = "linux")]
        wait_for_membarrier();
    });
    run_jobs(gate);
}

#[cfg(target_os = "linux")]
fn wait_for_membarrier() {
    use rustix::thread::{MembarrierCommand::PrivateExpedited, membarrier, membarrier_query};
    if membarrier_query().contains_command(PrivateExpedited) {
        vcore_test_support::wait_until("the process is registered for membarrier", || {
            membarrier(PrivateExpedited).is_ok()
        });
    }
}

/// Runs `work` on `thread_count` threads that start together.
pub fn run_concurrently<T: Send>(thread_count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(thread_count);
    let run = |index| {
        start.wait();
        work(index)
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..thread_count)
            .map(|index| scope.spawn(move || run(index)))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

struct CallbackWaker<F>(F);

impl<F: Fn()> Wake for CallbackWaker<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

pub fn create_waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Waker::from(Arc::new(CallbackWaker(on_wake)))
}

pub fn poll_once<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Polls a queued job, so that `on_wake` is called when it leaves the queue.
#[track_caller]
pub fn register_waker(job: &mut (impl Future + Unpin), on_wake: impl Fn() + Send + Sync + 'static) {
    assert!(poll_once(job, &create_waker(on_wake)).is_pending());
}

/// Runs jobs of 1 to 100 cores on 3 threads, on a gate of 100 cores, and checks the ceiling and the
/// final count. Thread 0 calls `before_job` with the index of each of its jobs.
pub fn run_mixed_sizes(gate: &Gate, before_job: impl Fn(u32) + Sync) {
    let running_cores = AtomicU32::new(0);
    run_concurrently(3, |thread| {
        for job in 0..150_000 {
            if thread == 0 {
                before_job(job);
            }
            let is_large = thread == 0 && job % 25_000 == 0;
            let cores = if is_large { 100 } else { 1 + job % 7 };
            let _permit = gate.submit(cores).unwrap().wait().unwrap();
            assert!(running_cores.fetch_add(cores, Ordering::Relaxed) + cores <= 100);
            running_cores.fetch_sub(cores, Ordering::Relaxed);
        }
    });
    assert_eq!(read_load(gate), (0, 0));
    assert!(gate.try_admit(100).is_ok());
}

/// Counts a job's wake-ups.
pub struct WakeCounter(Arc<AtomicUsize>);

impl WakeCounter {
    #[track_caller]
    pub fn register(job: &mut (impl Future + Unpin)) -> Self {
        let count = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&count);
        register_waker(job, move || _ = counter.fetch_add(1, Ordering::Relaxed));
        Self(count)
    }

    pub fn get_count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}
