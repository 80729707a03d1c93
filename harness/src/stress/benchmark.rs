//! Runs every combination of a plan, interleaved.

use std::time::Instant;

use vcore_comparison::runner::interleave_runs;
use vcore_verify::audit::Verdict;

use super::environment::Environment;
use super::interval_log::IntervalLog;
use super::latency::Latencies;
use super::limiters::run_limiter;
use super::plan::Plan;
use super::summary::Summary;
use crate::report::create_progress_bar;

/// Returns one summary for each combination. A combination that fails the audit is not repeated.
///
/// # Errors
/// A limiter cannot be built, or a thread cannot be started.
pub fn run_benchmark(
    plan: &Plan,
    mut interval_log: Option<&mut IntervalLog>,
) -> anyhow::Result<Vec<Summary>> {
    let (combinations, environment) = (plan.list_combinations(), Environment::read_current());
    let (label, steps_per_run) = match plan.options.duration {
        Some(duration) => ("Milliseconds", duration.as_millis() as u64),
        None => ("Submitting", plan.options.submissions),
    };
    let run_count = combinations.len() * plan.repeat_count;
    let progress_bar = create_progress_bar(label, steps_per_run.saturating_mul(run_count as u64));
    let mut repeats: Vec<Vec<Summary>> = combinations.iter().map(|_| Vec::new()).collect();
    for (run_index, index) in interleave_runs(combinations.len(), plan.repeat_count).enumerate() {
        if repeats[index]
            .iter()
            .any(|repeat| repeat.verdict == Verdict::Failed)
        {
            continue;
        }
        let (kind, thread_count) = combinations[index];
        let (mut latencies, mut round_start) = (Latencies::default(), Instant::now());
        let report = run_limiter(plan, kind, thread_count, &mut |round| {
            if let Some(log) = &mut interval_log {
                log.append_interval(
                    &format!("{kind}.{thread_count}"),
                    round_start,
                    round.latencies,
                );
            }
            latencies.record_samples(round.latencies);
            progress_bar
                .set_position(((run_index as f64 + round.progress) * steps_per_run as f64) as u64);
            round_start = Instant::now();
        })?;
        repeats[index].push(Summary::new(
            plan,
            combinations[index],
            report,
            latencies,
            environment.clone(),
        ));
    }
    Ok(repeats.into_iter().map(Summary::merge_repeats).collect())
}
