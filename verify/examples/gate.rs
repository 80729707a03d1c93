//! The stress audit and the history checks on vcore's gate, under each queue policy. It is the
//! workload of `loom-tests/sanitize.sh`.
//!
//! `cargo run -p vcore-verify --features vcore --example gate`

use std::error::Error;
use std::time::Duration;

use vcore_verify::audit::{AuditOptions, LoadShape, run_audit};
use vcore_verify::{Config, GateLimiter, QueuePolicy, Scheduler, Verifier};

fn create_limiter(config: &Config) -> GateLimiter {
    GateLimiter::new(config).expect("the limits are in range")
}

fn audit_gate(config: &Config, shape: LoadShape, submissions: u64) -> Result<(), Box<dyn Error>> {
    let options = AuditOptions {
        thread_count: 4,
        submissions,
        shape,
        ..AuditOptions::default()
    };
    run_audit(config, create_limiter, &options)?;
    println!(
        "{:?}, {shape:?}: audit of {submissions} submissions passed",
        config.queue_policy
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut config = Config::new(384, 64);
    // A light load runs for long enough to reach the per-thread caches.
    audit_gate(&config, LoadShape::Light, 400_000)?;
    for policy in QueuePolicy::ALL {
        config.queue_policy = policy;
        for shape in [
            LoadShape::Mixed,
            LoadShape::Saturation,
            LoadShape::CancelStorm,
        ] {
            audit_gate(&config, shape, 30_000)?;
        }
        let verifier = Verifier::new(create_limiter).with_queue_policy(policy);
        println!(
            "{policy:?}: {}",
            verifier.check_random(Scheduler::Threads, 0..50)?
        );
    }
    // The real clock, with the timer thread.
    (config.background_timer, config.expiry) = (true, Duration::from_millis(1));
    audit_gate(&config, LoadShape::Saturation, 30_000)
}
