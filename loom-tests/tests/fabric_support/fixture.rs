//! A small capacity, and the check that it is idle.

use std::time::Duration;

use crate::fabric::{
    Capacity, Limits, OwnedJob, OwnedQueuedJob, Submission, Trigger, WorkspaceRules,
};
use crate::sys;

pub(crate) const TIMEPOINT: Duration = Duration::from_secs(30);
pub(crate) const EXPIRY: Duration = Duration::from_secs(10);

/// Its default workspace has a ceiling, so that every job touches every account.
pub(crate) fn create_capacity(limits: impl Into<Limits>, workspace_ceiling: u32) -> Capacity {
    let rules = WorkspaceRules {
        ceiling: Some(workspace_ceiling),
        ..WorkspaceRules::default()
    };
    let builder = Capacity::builder(limits.into()).expiry(EXPIRY);
    let builder = builder.max_queue_limit(4).workspace("default", rules);
    builder.build().unwrap()
}

pub(crate) fn advance_clock(time: Duration) {
    sys::time::advance(time.as_nanos() as u64);
}

pub(crate) fn try_start_job(capacity: &Capacity, cores: u32) -> Option<OwnedJob> {
    let workspace = capacity.default_workspace();
    workspace.try_admit_owned(Trigger::Notebook, cores).ok()
}

pub(crate) fn start_job(capacity: &Capacity, cores: u32) -> OwnedJob {
    try_start_job(capacity, cores).expect("expected a running job")
}

pub(crate) fn queue_job(capacity: &Capacity, cores: u32) -> OwnedQueuedJob {
    match capacity.submit_owned(Trigger::Pipeline, cores) {
        Ok(Submission::Queued(job)) => job,
        other => panic!("expected a queued job: {other:?}"),
    }
}

/// The gate, the table, the meter and the workspace's count all hold nothing.
pub(crate) fn assert_idle(capacity: &Capacity) {
    let (gate, usage) = (capacity.snapshot(), capacity.usage());
    assert_eq!((gate.in_use, gate.queued), (0, 0));
    assert_eq!(capacity.jobs(), []);
    advance_clock(Duration::from_secs(1));
    assert_eq!(capacity.usage(), usage, "the meter still runs");
    assert_eq!(capacity.default_workspace().get_load(), Default::default());
}

/// Limits the default workspace to `max_running_cores`, so that further jobs are deferred.
pub(crate) fn set_running_limit(capacity: &Capacity, max_running_cores: u32) {
    let rules = WorkspaceRules {
        max_running_cores: Some(max_running_cores),
        ..WorkspaceRules::default()
    };
    capacity.set_workspace_rules("default", Some(rules)).unwrap();
}
