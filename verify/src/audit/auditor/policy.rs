//! Checks of priorities, LIFO and eviction. Each makes one change at a checkpoint, and compares the
//! jobs that left the queue with those that stayed.

use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::client::Arrival;
use super::queued_job::{JobRecord, read_nanos};
use crate::audit::report::Check;
use crate::config::CONGESTION_DELAY;
use crate::{JobOptions, Limiter, Rejection};

/// Releases half the cores in use, and checks which jobs start.
pub fn check_dispatch_order<L: Limiter>(checkpoint: &mut Checkpoint<'_, L>) {
    let (state, now) = (checkpoint.state, read_nanos(checkpoint.limiter));
    let get_level = |job: &JobRecord| state.classes.get_level(job.class.into());
    let is_past_delay =
        |submit_time: u64| Duration::from_nanos(now - submit_time) >= CONGESTION_DELAY;
    let ((), started_jobs) = observe_outcomes(checkpoint, None, |checkpoint| {
        checkpoint.release_jobs_down_to(state.get_cores() / 2);
    });
    for level in 0..state.classes.level_count {
        let list_started = || started_jobs.iter().filter(|job| get_level(job) == level);
        let list_queued = || {
            checkpoint
                .list_records()
                .filter(|job| get_level(job) == level)
        };
        let Some(oldest_queued) = list_queued().min_by_key(|job| job.sequence_number) else {
            continue;
        };
        if let Some(job) = started_jobs.iter().find(|job| get_level(job) > level) {
            let message = format_args!(
                "a job of priority level {} started while one of level {level} was queued",
                get_level(job)
            );
            state.record_violation(Check::Order, message);
        }
        if !state.classes.is_lifo {
            continue;
        }
        if list_queued().any(|job| is_past_delay(job.latest_submit_time)) {
            let newest_queued = list_queued()
                .max_by_key(|job| job.predecessor_count)
                .unwrap_or(oldest_queued);
            if list_started().any(|job| job.is_older_than(newest_queued)) {
                state.record_violation(
                    Check::Order,
                    "a congested LIFO queue started a job before a newer one",
                );
            }
        } else if !list_started()
            .chain(list_queued())
            .any(|job| is_past_delay(job.earliest_submit_time))
            && list_started().any(|job| oldest_queued.is_older_than(job))
        {
            state.record_violation(
                Check::Order,
                "an uncongested LIFO queue started a job before an older one",
            );
        }
    }
}

/// Submits one job, and checks what it evicts.
pub fn check_eviction<L: Limiter>(
    checkpoint: &mut Checkpoint<'_, L>,
    cores: u32,
    options: JobOptions,
) {
    let (state, classes) = (checkpoint.state, checkpoint.state.classes);
    let get_level = |job: &JobRecord| classes.get_level(job.class.into());
    let arrival_level = classes.get_level(classes.classify_job(&options));
    let is_full = checkpoint.get_usage().queued == checkpoint.limits.queued;
    let lowest_level = checkpoint.list_records().map(get_level).max();
    let arrival_sequence_number = state.get_next_sequence_number();
    let (arrival, victims) = observe_outcomes(checkpoint, Some(Rejection::Evicted), |checkpoint| {
        checkpoint.clients[0].start_burst();
        checkpoint.clients[0].submit_job(cores, options)
    });
    let has_lower_priority_job = lowest_level > Some(arrival_level);
    let can_evict =
        has_lower_priority_job || classes.tenant_count > 1 && lowest_level == Some(arrival_level);
    let has_newer_job = |victim: &JobRecord| {
        let mut earlier_jobs = checkpoint
            .list_records()
            .filter(|job| job.sequence_number < arrival_sequence_number);
        earlier_jobs.any(|job| job.class == victim.class && victim.is_older_than(job))
    };
    let message = match &victims[..] {
        [] if is_full
            && has_lower_priority_job
            && arrival == Arrival::Rejected(Rejection::QueueFull) =>
        {
            "a full queue rejected a job and kept one of lower priority"
        }
        [] => return,
        [_, _, ..] => "one arrival evicted several jobs",
        [_] if !is_full => "a job was evicted from a queue that was not full",
        [_] if !can_evict => {
            "a job was evicted by an arrival that does not take precedence over it"
        }
        [victim] if Some(get_level(victim)) != lowest_level => {
            "a job was evicted while one of lower priority was queued"
        }
        [victim] if has_newer_job(victim) => {
            "a job was evicted while a newer one of its priority and tenant was queued"
        }
        [_] => return,
    };
    state.record_violation(Check::Eviction, message);
}

/// Runs `change`, and returns its result and the queued jobs that it ended with `rejection`, or
/// started if that is `None`.
fn observe_outcomes<L: Limiter, T>(
    checkpoint: &mut Checkpoint<'_, L>,
    rejection: Option<Rejection>,
    change: impl FnOnce(&mut Checkpoint<'_, L>) -> T,
) -> (T, Vec<JobRecord>) {
    for client in &mut checkpoint.clients {
        client.outcome_log = Some(Vec::new());
    }
    let result = change(checkpoint);
    checkpoint.check_state();
    let outcomes = checkpoint
        .clients
        .iter_mut()
        .filter_map(|client| client.outcome_log.take())
        .flatten();
    let jobs = outcomes.filter_map(|(job, outcome)| (outcome == rejection).then_some(job));
    (result, jobs.collect())
}
