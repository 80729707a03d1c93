//! Random scripts, sequentially and on 4 to 8 threads under shuttle's schedules.

use std::ops::Range;
use std::time::Duration;

use loom_tests::{print_report, select_by_depth};
use vcore_verify::{QueuePolicy, Scheduler, Verifier};

use crate::adapter::{GateLimiter, Sharding, build_limiter};
use crate::sys;

fn create_verifier(sharding: Sharding) -> Verifier<GateLimiter> {
    Verifier::new(move |config| {
        sys::reset();
        // To shuttle, a sleep is only a point at which to switch threads.
        sys::set_access_hook(|| {
            sys::run_as_other_thread(|| shuttle::thread::sleep(Duration::ZERO))
        });
        build_limiter(config, sharding)
    })
}

/// Checks each combination of settings, on seeds of its own.
fn check_policy(policy: QueuePolicy, seeds_per_setting: u64) {
    let settings = [
        (Sharding::Disabled, false, false),
        (Sharding::Enabled, false, false),
        (Sharding::Enabled, false, true),
        (Sharding::Enabled, true, true),
    ];
    for (index, (sharding, overtaking, has_timer)) in (0..).zip(settings) {
        let seeds: Range<u64> = index * seeds_per_setting..(index + 1) * seeds_per_setting;
        let verifier = create_verifier(sharding)
            .with_queue_policy(policy)
            .with_overtaking(overtaking)
            .with_background_timer(has_timer);
        let report = verifier.check_random(Scheduler::Shuttle { schedule_count: 8 }, seeds);
        print_report(report.unwrap());
    }
}

#[test]
fn fifo_gate_under_shuttle_keeps_contract() {
    check_policy(QueuePolicy::Fifo, select_by_depth(100, 3_000));
}

#[test]
fn fair_gate_under_shuttle_keeps_contract() {
    check_policy(QueuePolicy::Fair, select_by_depth(50, 1_500));
}

#[test]
fn lifo_gate_under_shuttle_keeps_contract() {
    check_policy(QueuePolicy::Lifo, select_by_depth(50, 1_500));
}
