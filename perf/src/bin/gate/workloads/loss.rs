//! An Erlang loss system: threads run many jobs each, and an arrival that does not fit is lost.
//! Each workload returns admissions per second.

use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use vcore::Gate;
use vcore_comparison::Semaphore;
use vcore_perf::remote_release;
use vcore_perf::traffic::Traffic;
use vcore_perf::workers::run_workers;

use super::immediate::create_padded;
use super::job::BusyWork;

/// Runs `traffic`, with the result of `create_hook` called after each event.
fn run_traffic<Permit, Hook: FnMut()>(
    traffic: Traffic,
    duration: Duration,
    try_acquire: impl Fn(u32) -> Option<Permit> + Copy + Sync,
    create_hook: impl Fn() -> Hook + Sync,
) -> f64 {
    let throughput = run_workers(traffic.thread_count, duration, |thread_index| {
        let (mut source, mut run_hook) = (traffic.create_source(thread_index), create_hook());
        let mut running = Vec::with_capacity(traffic.compute_ceiling() as usize);
        move |_| {
            let is_admitted = source.run_loss_event(&mut running, try_acquire);
            run_hook();
            is_admitted
        }
    });
    throughput.per_second()
}

/// Borrowed permits.
pub fn measure_borrowed<S: Semaphore>(traffic: Traffic, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(traffic.compute_ceiling(), 0);
    run_traffic(
        traffic,
        duration,
        |cores| semaphore.try_acquire(cores),
        || || (),
    )
}

/// Owned permits.
pub fn measure_owned<S: Semaphore>(traffic: Traffic, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(traffic.compute_ceiling(), 0);
    run_traffic(
        traffic,
        duration,
        |cores| semaphore.try_acquire_owned(cores),
        || || (),
    )
}

/// Borrowed permits, with `work_nanos` of work after each event.
pub fn measure_with_work<S: Semaphore>(
    traffic: Traffic,
    work_nanos: u32,
    duration: Duration,
) -> f64 {
    let semaphore = &*create_padded::<S>(traffic.compute_ceiling(), 0);
    let create_hook = || {
        let mut work = BusyWork::from_nanos(work_nanos);
        move || work.run_steps()
    };
    run_traffic(
        traffic,
        duration,
        |cores| semaphore.try_acquire(cores),
        create_hook,
    )
}

/// The load generator with no limiter, which is the upper bound for every contender.
pub fn measure_generator(traffic: Traffic, duration: Duration) -> f64 {
    run_traffic(traffic, duration, |cores| black_box(Some(cores)), || || ())
}

/// Owned permits, each of which is released by the thread that did not acquire it.
pub fn measure_remote_release<S: Semaphore>(traffic: Traffic, duration: Duration) -> f64 {
    let semaphore = &*create_padded::<S>(traffic.compute_ceiling(), 0);
    remote_release::measure_remote_release(traffic, duration, |cores| {
        semaphore.try_acquire_owned(cores)
    })
}

/// Returns the fraction of arrivals that a gate rejects when one thread offers all of `traffic`.
pub fn measure_rejected_fraction(traffic: Traffic) -> f64 {
    let gate = Gate::create(traffic.compute_ceiling(), 0);
    let mut source = Traffic {
        thread_count: 1,
        ..traffic
    }
    .create_source(0);
    let (mut running, arrival_count) = (Vec::new(), Cell::new(0.0));
    let try_acquire = |cores| {
        arrival_count.update(|count| count + 1.0);
        gate.try_acquire(cores)
    };
    let events = (0..2_000_000).filter(|_| source.run_loss_event(&mut running, try_acquire));
    1.0 - events.count() as f64 / arrival_count.get()
}
