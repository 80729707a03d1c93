//! The states and operations from which the pairs of
//! [`Verifier::check_pairs`](crate::Verifier::check_pairs) are formed.

use std::time::Duration;

use super::Operation::{self, *};
use super::Script;
use crate::config::{JobOptions, Priority};
use crate::limiter::Capabilities;
use crate::model::JobId;

/// The ceiling of the states that have one free core.
pub const CEILING: u32 = 24;
/// The same ceiling when every job has one core.
const UNWEIGHTED_CEILING: u32 = 4;

/// Runs on most of the cores.
pub const BULK_JOB: JobId = 0;
/// Runs on 2 cores.
const TWO_CORE_JOB: JobId = 1;
/// Runs on 1 core.
const ONE_CORE_JOB: JobId = 2;
/// Was granted 1 core from the queue, and has not been polled since.
const GRANTED_JOB: JobId = 3;
/// Is first in the queue, for 2 cores, and expires in 1 s.
const HEAD_JOB: JobId = 4;
/// Is second in the queue, for 1 core.
const SECOND_JOB: JobId = 5;
/// Is last in the queue, for every core.
pub const LARGE_JOB: JobId = 6;
/// The lowest ID that no state holds.
pub const FIRST_UNUSED_JOB: JobId = 7;

/// Returns the state in which 1 core is free, no job is queued, and the queue limit is 1.
pub fn build_one_core_free() -> Script {
    Script::new(CEILING, 1).add_setup([
        TryAcquire(BULK_JOB, 20),
        TryAcquire(TWO_CORE_JOB, 2),
        TryAcquire(ONE_CORE_JOB, 1),
    ])
}

/// Returns the state in which 1 core is free, 3 jobs are queued, and the queue limit is 4.
pub fn build_jobs_queued() -> Script {
    Script::new(CEILING, 4)
        .add_setup([TryAcquire(BULK_JOB, 19), TryAcquire(TWO_CORE_JOB, 2)])
        .add_setup([TryAcquire(ONE_CORE_JOB, 1), TryAcquire(FIRST_UNUSED_JOB, 2)])
        .add_setup([Submit(GRANTED_JOB, 1), Drop(FIRST_UNUSED_JOB)])
        .add_setup([Submit(HEAD_JOB, 2), Poll(HEAD_JOB), AdvanceClock(1)])
        .add_setup([
            Submit(SECOND_JOB, 1),
            Poll(SECOND_JOB),
            Submit(LARGE_JOB, CEILING),
        ])
}

/// Returns the state in which one job holds the only core, as it would hold a mutex.
pub fn build_exclusive() -> Script {
    Script::new(1, 1).add_setup([TryAcquire(ONE_CORE_JOB, 1)])
}

/// Returns every state that a limiter with `capabilities` can be in.
pub(crate) fn list_states(capabilities: Capabilities) -> Vec<Script> {
    let mut states = vec![build_exclusive(), build_one_core_free()];
    if capabilities.contains(Capabilities::QUEUE) {
        states.push(build_jobs_queued());
    }
    if !capabilities.contains(Capabilities::WEIGHTS) {
        for state in &mut states {
            state.config.ceiling = state.config.ceiling.min(UNWEIGHTED_CEILING);
        }
    }
    states
}

/// Returns the operations that apply to `state`. Each `thread` has its own new job and limits.
pub fn list_operations(state: &Script, thread: usize) -> Vec<Operation> {
    let (new_job, ceiling) = (FIRST_UNUSED_JOB + thread, state.config.ceiling);
    let urgent = JobOptions {
        priority: Priority::High,
        expiry: Some(Duration::from_secs(1)),
        tenant: 1 + thread as u64,
        weight: 1,
    };
    let mut operations = vec![
        TryAcquire(new_job, 1),
        Submit(new_job, 1),
        Await(new_job, ceiling.min(2)),
        SubmitWith(new_job, ceiling.min(2), urgent),
        Drop(TWO_CORE_JOB),
        Drop(ONE_CORE_JOB),
        Grow(ONE_CORE_JOB, 1),
        Shrink(TWO_CORE_JOB, 1),
        SetCeiling(ceiling.saturating_sub(1 + thread as u32)),
        SetCeiling(ceiling + 1 + thread as u32),
        SetShare(ceiling - 1),
        SetQueueLimit(0),
        SetQueueLimit(state.config.queue_limit + 1),
        Close,
        AdvanceClock(1),
        Snapshot,
        Cancel(HEAD_JOB),
        Cancel(SECOND_JOB),
        Drop(HEAD_JOB),
        Poll(HEAD_JOB),
        Drop(GRANTED_JOB),
    ];
    operations.retain(|&operation| match operation {
        Cancel(job) => is_created_by(state, job),
        _ => (operation.get_borrowed_job()).is_none_or(|job| is_created_by(state, job)),
    });
    operations
}

fn is_created_by(state: &Script, job: JobId) -> bool {
    state
        .setup
        .iter()
        .any(|operation| operation.get_created_job() == Some(job))
}

/// Returns a script for each unordered pair of operations in `state`, or for each ordered pair if
/// `is_ordered`, which matters when thread 0 keeps thread-local state from the setup.
pub fn list_pairs(state: &Script, capabilities: Capabilities, is_ordered: bool) -> Vec<Script> {
    let [first_operations, second_operations] = [0, 1].map(|thread| {
        let operations = list_operations(state, thread).into_iter();
        let supported = operations.filter_map(|operation| operation.restrict_to(capabilities));
        supported.collect::<Vec<_>>()
    });
    let mut scripts = Vec::new();
    for (index, &first) in first_operations.iter().enumerate() {
        for &second in &second_operations[if is_ordered { 0 } else { index }..] {
            let borrowed_job = first.get_borrowed_job();
            if borrowed_job.is_none() || borrowed_job != second.get_borrowed_job() {
                scripts.push(state.clone().add_thread([first]).add_thread([second]));
            }
        }
    }
    scripts
}
