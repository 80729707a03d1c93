//! What the gate allocates. The counts are the process's, so each test runs in a process of its own.

use std::alloc::System;
use std::time::Duration;

use rusty_fork::rusty_fork_test;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use vcore::{Gate, JobOptions, ManualClock, Priority, QueuePolicy};
use vcore_test_support::wait_until;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const KB: usize = 1_000;
const MB: usize = 1_000_000;
const HOUR: Duration = Duration::from_hours(1);

type Allocations = Region<'static, System>;

/// Starts counting, after the timer thread and this thread's state have been allocated.
fn start_counting() -> Allocations {
    let gate = Gate::builder(1, 1)
        .expiry(Duration::from_millis(1))
        .build()
        .unwrap();
    gate.set_share(0);
    assert!(
        gate.submit(1)
            .and_then(|admission| admission.wait())
            .is_err()
    );
    drop(gate);
    Region::new(ALLOCATOR)
}

fn count_live_bytes(allocations: &Allocations) -> usize {
    let change = allocations.change();
    (change.bytes_allocated).saturating_sub(change.bytes_deallocated)
}

#[track_caller]
fn assert_live_bytes_below(allocations: &Allocations, max_bytes: usize) {
    let live_bytes = count_live_bytes(allocations);
    assert!(
        live_bytes <= max_bytes,
        "{live_bytes} bytes are live, expected at most {max_bytes}"
    );
}

fn build_blocked_gate(queue_limit: u32, policy: QueuePolicy) -> Gate {
    let gate = Gate::builder(1, queue_limit)
        .queue_policy(policy)
        .build()
        .unwrap();
    gate.set_share(0);
    gate
}

/// Returns options that differ in priority and tenant from one `job` to the next.
fn vary_options(job: u64) -> JobOptions {
    JobOptions::new()
        .priority(Priority::ALL[job as usize % 4])
        .tenant(job, 1)
}

rusty_fork_test! {
    #[test]
    fn idle_gate_takes_at_most_512_bytes() {
        let allocations = start_counting();
        let use_gate = |_| {
            let gate = Gate::new(384, 1_000_000).unwrap();
            drop(gate.try_admit_owned(8).unwrap());
            gate
        };
        let _gates: Vec<_> = (0..1_000).map(use_gate).collect();
        assert_live_bytes_below(&allocations, 1_000 * 512);
    }

    #[test]
    fn warm_gate_allocates_nothing_without_queued_jobs() {
        let gate = Gate::new(384, 0).unwrap();
        let run_jobs = || {
            for _ in 0..20_000 {
                let mut permit = gate.try_admit(8).unwrap();
                permit.try_grow(8).unwrap();
                drop((gate.submit(8).unwrap(), gate.try_admit_owned(8).unwrap()));
            }
            let _running = gate.try_admit(384).unwrap();
            assert!(gate.try_admit(1).is_err() && gate.submit_owned(1).is_err());
        };
        run_jobs();
        let allocations = start_counting();
        (0..3).for_each(|_| run_jobs());
        assert_eq!(allocations.change().allocations, 0);
    }

    #[test]
    fn dropped_gates_with_queued_jobs_are_freed() {
        let allocations = start_counting();
        let create_waiter = |_| build_blocked_gate(1_000, QueuePolicy::Fifo).submit_owned(1).unwrap();
        drop((0..10_000).map(create_waiter).collect::<Vec<_>>());
        wait_until("the timer thread has freed the gates", || count_live_bytes(&allocations) <= 100 * KB);
    }

    #[test]
    fn short_queue_takes_little_memory_whatever_its_limit() {
        for &policy in QueuePolicy::ALL {
            let allocations = start_counting();
            let gate = build_blocked_gate(1_000_000, policy);
            for job in 0..50_000 {
                drop(gate.submit(1).unwrap());
                drop(gate.submit_with(1, vary_options(job)).unwrap());
            }
            assert_live_bytes_below(&allocations, 100 * KB);
        }
    }

    #[test]
    fn cancelled_jobs_behind_blocked_head_are_freed() {
        for &policy in QueuePolicy::ALL {
            let allocations = start_counting();
            let gate = build_blocked_gate(1_000_000, policy);
            // A few jobs stay queued between the cancelled ones.
            let mut tickets = Vec::new();
            for job in 0..100_000 {
                let ticket = gate.submit(1).unwrap();
                if job % 5_000 == 0 {
                    tickets.push(ticket);
                }
            }
            assert_live_bytes_below(&allocations, 200 * KB);
        }
    }

    #[test]
    fn policy_index_forgets_jobs_that_left_behind_blocked_head() {
        // An index is exact up to 32 jobs, and is purged in batches above that.
        for resident_count in [4, 100] {
            let allocations = start_counting();
            let gate = build_blocked_gate(resident_count + 1, QueuePolicy::Fair);
            let submit_job = |options| gate.submit_with(1, options).unwrap();
            let urgent = JobOptions::new().priority(Priority::High).expiry(HOUR);
            let _residents: Vec<_> = (0..resident_count).map(|_| submit_job(urgent)).collect();
            for job in 0..5_000 {
                let options = JobOptions::new().tenant(job, 1).expiry(2 * HOUR);
                drop(submit_job(options));
            }
            assert_live_bytes_below(&allocations, 60 * KB);
        }
    }

    #[test]
    fn evictions_and_weight_changes_take_bounded_memory() {
        let allocations = start_counting();
        let gate = build_blocked_gate(3, QueuePolicy::Fair);
        let submit_job = |tenant, weight| gate.submit_owned_with(1, JobOptions::new().tenant(tenant, weight));
        // Tenant 0 is always served next, so the other's outdated ranks never reach the top.
        let _residents = [submit_job(0, u32::MAX).unwrap(), submit_job(1, 1).unwrap()];
        for weight in 2..5_000 {
            let _evicted = submit_job(1, weight).unwrap();
            let urgent = JobOptions::new().priority(Priority::High);
            drop(gate.submit_with(1, urgent).unwrap());
        }
        assert_live_bytes_below(&allocations, 20 * KB);
    }

    #[test]
    fn manual_clock_forgets_dropped_gates() {
        let allocations = start_counting();
        let clock = ManualClock::new();
        (0..5_000).for_each(|_| drop(Gate::builder(1, 1).clock(&clock).build().unwrap()));
        assert_live_bytes_below(&allocations, 10 * KB);
    }

    #[test]
    fn emptied_queue_returns_its_memory() {
        for &policy in QueuePolicy::ALL {
            let allocations = start_counting();
            let gate = build_blocked_gate(50_000, policy);
            let submit_job = |job| match policy {
                QueuePolicy::Fifo => gate.submit(1).unwrap(),
                _ => gate.submit_with(1, vary_options(job)).unwrap(),
            };
            drop((0..50_000).map(submit_job).collect::<Vec<_>>());
            assert_live_bytes_below(&allocations, 200 * KB);
            drop(gate);
            assert_live_bytes_below(&allocations, 50 * KB);
        }
    }

    #[test]
    fn queue_with_late_priority_returns_its_memory_each_time_it_empties() {
        let allocations = start_counting();
        let gate = build_blocked_gate(10_000, QueuePolicy::Fifo);
        for _ in 0..3 {
            let tickets: Vec<_> = (0..5_000).map(|_| gate.submit(1).unwrap()).collect();
            // The policy index is built for the whole queue at once.
            drop(gate.submit_with(1, JobOptions::new().priority(Priority::High)));
            drop(tickets);
            assert_live_bytes_below(&allocations, 20 * KB);
        }
    }

    #[test]
    fn million_queued_jobs_take_under_200_mb() {
        let allocations = start_counting();
        let gate = build_blocked_gate(1_000_000, QueuePolicy::Fifo);
        let _tickets: Vec<_> = (0..1_000_000).map(|_| gate.submit(1).unwrap()).collect();
        assert_eq!(gate.snapshot().queued, 1_000_000);
        assert_live_bytes_below(&allocations, 200 * MB);
    }
}
