//! The memory of a gate beside its peers'. This is a separate binary because its counting allocator
//! would slow the timed workloads of `gate`.

use std::alloc::System;
use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;

use clap::Parser;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use vcore::Gate;
use vcore_comparison::Semaphore;
use vcore_comparison::peers::{AsyncWeighted, Asyncband, MaitakeSync, ParkingLot, Tokio};
use vcore_perf::compare::{Comparison, Contender, Options, Unit};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CEILING: u32 = 64;
const QUEUE_LIMIT: u32 = 1_000;
/// The sample size, over which process-wide allocations are averaged.
const SEMAPHORE_COUNT: usize = 50;

/// Prints the bytes that one gate or semaphore occupies: its handle and its live allocations.
#[derive(Parser)]
#[command(mut_arg("rounds", |argument| argument.default_value("3")))]
struct Args {
    #[command(flatten)]
    options: Options,
}

/// What each semaphore does before it is measured.
#[derive(Clone, Copy)]
enum Usage {
    Idle,
    Contended,
    Queued { max_depth: u32 },
}

fn main() -> anyhow::Result<()> {
    let mut comparison = Comparison::new(Args::parse().options);
    for (name, usage) in [
        ("Memory of an idle gate", Usage::Idle),
        ("Memory after use by 2 threads", Usage::Contended),
        (
            "Memory after 10,000 jobs queued, one at a time",
            Usage::Queued { max_depth: 1 },
        ),
        (
            "Memory after 10,000 jobs queued, 1,000 at a time",
            Usage::Queued {
                max_depth: QUEUE_LIMIT,
            },
        ),
    ] {
        let contenders = vec![
            create_contender::<Gate>(usage),
            create_contender::<Tokio>(usage),
            create_contender::<Asyncband>(usage),
            create_contender::<MaitakeSync>(usage),
            create_contender::<AsyncWeighted>(usage),
            create_contender::<ParkingLot>(usage),
        ];
        comparison.measure_row(name, Unit::Bytes, contenders);
    }
    comparison.print_report()
}

fn create_contender<S: Semaphore>(usage: Usage) -> Contender<'static> {
    Contender::new(S::NAME, move |_| {
        let region = Region::new(ALLOCATOR);
        let semaphores: Vec<S> = (0..SEMAPHORE_COUNT)
            .map(|_| S::create(CEILING, QUEUE_LIMIT))
            .collect();
        // The timer thread would free a dropped gate during another contender's measurement.
        for semaphore in &*semaphores.leak() {
            match usage {
                Usage::Idle => {}
                Usage::Contended => run_contended_jobs(semaphore),
                Usage::Queued { max_depth } => {
                    (0..10_000 / max_depth).for_each(|_| run_queued_jobs(semaphore, max_depth))
                }
            }
        }
        let change = region.change();
        (change.bytes_allocated as f64 - change.bytes_deallocated as f64) / SEMAPHORE_COUNT as f64
    })
}

fn run_contended_jobs(semaphore: &impl Semaphore) {
    let barrier = std::sync::Barrier::new(2);
    thread::scope(|scope| {
        for thread_index in 0..2 {
            let barrier = &barrier;
            scope.spawn(move || {
                vcore_perf::workers::pin_thread(thread_index);
                barrier.wait();
                (0..20_000).for_each(|_| drop(semaphore.try_acquire(4)));
            });
        }
    });
}

/// Queues `job_count` jobs behind a full semaphore, then runs them all.
fn run_queued_jobs(semaphore: &impl Semaphore, job_count: u32) {
    let mut context = Context::from_waker(Waker::noop());
    let all_cores = semaphore.try_acquire(CEILING);
    let mut jobs: Vec<_> = (0..job_count)
        .map(|_| Box::pin(semaphore.acquire(4)))
        .collect();
    for job in &mut jobs {
        assert!(
            job.as_mut().poll(&mut context).is_pending(),
            "the job did not queue"
        );
    }
    drop(all_cores);
    for job in jobs {
        assert!(
            pin!(job).poll(&mut context).is_ready(),
            "the job was not granted"
        );
    }
}
