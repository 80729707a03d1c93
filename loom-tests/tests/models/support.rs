//! Runs scripts under loom through the verification kit.

use std::sync::Arc;

use loom_tests::print_report;
use vcore_verify::{
    Consistency, History, JobId, Outcome, Report, Scheduler, Script, Verifier, spawn_thread,
};

use crate::adapter::{GateLimiter, Sharding, build_limiter};
use crate::gate::Gate;

pub(crate) fn create_verifier(sharding: Sharding) -> Verifier<GateLimiter> {
    Verifier::new(move |config| build_limiter(config, sharding)).require_serial_histories()
}

/// Checks each script on a gate without shards, and returns every distinct history.
pub(crate) fn check_scripts(
    scripts: impl IntoIterator<Item = Script>,
    preemption_bound: usize,
    consistency: Consistency,
) -> Vec<History> {
    check_scripts_with(Sharding::Disabled, scripts, preemption_bound, consistency)
}

pub(crate) fn check_scripts_with(
    sharding: Sharding,
    scripts: impl IntoIterator<Item = Script>,
    preemption_bound: usize,
    consistency: Consistency,
) -> Vec<History> {
    let verifier = create_verifier(sharding).require_consistency(consistency);
    let (scheduler, mut report) = (Scheduler::Loom { preemption_bound }, Report::default());
    let check_script = |script| {
        verifier
            .collect_histories(scheduler, script, &mut report)
            .unwrap()
    };
    let histories = scripts.into_iter().flat_map(check_script).collect();
    print_report(format_args!("bound {preemption_bound}, {report}"));
    histories
}

/// Asserts that `job` has each of `outcomes` in some history, so the model reaches its race.
#[track_caller]
pub(crate) fn assert_outcomes_reached(histories: &[History], job: JobId, outcomes: &[Outcome]) {
    for &outcome in outcomes {
        let is_reached = histories.iter().any(|it| it.contains_outcome(job, outcome));
        assert!(is_reached, "job {job} never has the outcome {outcome}");
    }
}

pub(crate) fn enable_timer(mut script: Script) -> Script {
    script.config.background_timer = true;
    script
}

pub(crate) fn run_concurrently<A: Send + 'static, B: Send + 'static>(
    gate: &Gate,
    first: impl FnOnce(&Gate) -> A + Send + 'static,
    second: impl FnOnce(&Gate) -> B + Send + 'static,
) -> (A, B) {
    let gate = Arc::new(gate.clone());
    let other = Arc::clone(&gate);
    let (first, second) = (
        spawn_thread(move || first(&gate)),
        spawn_thread(move || second(&other)),
    );
    (first.join().unwrap(), second.join().unwrap())
}
