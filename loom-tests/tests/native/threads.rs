//! Random scripts on operating system threads.

use loom_tests::{print_report, select_by_depth};
use vcore_verify::{Config, GateLimiter, QueuePolicy, Scheduler, Verifier};

/// Enough consecutive admissions to reach the gate's fastest path.
const WARM_UP_ADMISSIONS: usize = 20_000;

pub(crate) fn warm_up_gate(gate: &vcore::Gate) {
    (0..WARM_UP_ADMISSIONS).for_each(|_| drop(gate.try_admit(1).unwrap()));
}

/// The kit fails the check unless some calls overlapped.
fn check_on_threads(
    create_limiter: fn(&Config) -> GateLimiter,
    policy: QueuePolicy,
    seed_count: u64,
) {
    let verifier = Verifier::new(create_limiter).with_queue_policy(policy);
    print_report(
        verifier
            .check_random(Scheduler::Threads, 0..seed_count)
            .unwrap(),
    );
}

fn create_cold_limiter(config: &Config) -> GateLimiter {
    GateLimiter::new(config).unwrap()
}

#[test]
fn cold_gate_on_threads_keeps_contract() {
    let seed_count = select_by_depth(100, 5_000);
    for policy in QueuePolicy::ALL {
        check_on_threads(create_cold_limiter, policy, seed_count);
    }
}

#[test]
fn warm_gate_on_threads_keeps_contract() {
    let create_limiter = |config: &Config| {
        let limiter = create_cold_limiter(config);
        warm_up_gate(limiter.get_gate());
        limiter
    };
    check_on_threads(
        create_limiter,
        QueuePolicy::Fifo,
        select_by_depth(100, 5_000),
    );
}
