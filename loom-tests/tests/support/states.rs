//! The catalog's states, brought onto the gate's other paths.
//!
//! In a model, every second admission of a thread on the state word opens the shards, and a few
//! calls in a row on one shard move its cores into the thread's cache.

use std::time::Duration;

use vcore_verify::Operation::{self, *};
use vcore_verify::catalog::{self, CEILING, FIRST_UNUSED_JOB, LARGE_JOB};
use vcore_verify::{JobOptions, Priority, QueuePolicy, Script};

/// Runs and ends a job of one core.
pub(crate) const SHORT_JOB: [Operation; 2] =
    [TryAcquire(FIRST_UNUSED_JOB, 1), Drop(FIRST_UNUSED_JOB)];

/// One core is free. The shards have been merged, and thread 0's next admission reopens them.
pub(crate) fn build_shards_opening() -> Script {
    let mut state = catalog::build_one_core_free();
    state.setup.insert(2, SetShare(CEILING + 9));
    state
}

/// One core is free, in a shard that is not thread 0's.
pub(crate) fn build_shards_open() -> Script {
    catalog::build_one_core_free()
}

/// One core is free, in thread 0's cache.
pub(crate) fn build_cache_active() -> Script {
    build_shards_open()
        .add_setup(SHORT_JOB)
        .add_setup(SHORT_JOB)
}

/// The queue is full. Its last job has a low priority, a tenant and an expiry of its own.
pub(crate) fn build_queue_full(policy: QueuePolicy) -> Script {
    let options = JobOptions {
        priority: Priority::Low,
        expiry: Some(Duration::from_secs(1)),
        tenant: 1,
        weight: 2,
    };
    let mut state = catalog::build_jobs_queued();
    state.setup.pop();
    // Under LIFO, advancing the clock would grant the second job. That is left to the race.
    state
        .setup
        .retain(|operation| policy != QueuePolicy::Lifo || *operation != AdvanceClock(1));
    state.config.queue_policy = policy;
    state.add_setup([SubmitWith(LARGE_JOB, CEILING, options), SetQueueLimit(3)])
}
