use std::assert_matches;

use super::*;
use crate::ManualClock;
use crate::fabric::{Cause, OwnedQueuedJob, Sku, Submission, WorkspaceRules};

fn start_job(workspace: &Workspace, cores: u32) -> Result<OwnedJob, Refusal> {
    workspace.try_admit_owned(Trigger::Notebook, cores)
}

fn queue_job(workspace: &Workspace, cores: u32) -> OwnedQueuedJob {
    match workspace.submit_owned(Trigger::Pipeline, cores) {
        Ok(Submission::Queued(job)) => job,
        other => panic!("expected a queued job: {other:?}"),
    }
}

#[test]
fn share_limits_cores_but_not_job_size_and_outlasts_changes() {
    let capacity = Capacity::new(Sku::F64).unwrap();
    let workspace = capacity.default_workspace();
    capacity.set_share(Some(Share::new(16, 1)));
    capacity.set_sku(Sku::F128).unwrap();
    assert!(start_job(workspace, 17).is_err() && start_job(workspace, 16).is_ok());
    let mut large = queue_job(workspace, 700);
    assert_eq!(
        workspace.submit(Trigger::Pipeline, 8).unwrap_err().cause(),
        Cause::QueueFull
    );
    capacity.set_share(None);
    assert_eq!(large.try_wait().unwrap().unwrap().cores(), 700);
    assert_eq!(capacity.snapshot().queue_limit, 128);
}

#[test]
fn usable_cores_with_share_apply_the_lower() {
    let capacity = Capacity::new(Sku::F64).unwrap();
    for (share, usable_cores) in [(16, 100), (100, 16), (200, u32::MAX)] {
        capacity.set_usable_cores(Some(usable_cores));
        capacity.set_share(Some(Share::new(share, 1)));
        assert_eq!(capacity.snapshot().share, share.min(usable_cores));
        capacity.set_usable_cores(None);
        assert_eq!(capacity.snapshot().share, share);
    }
}

#[test]
fn expired_lease_rejects_admissions_and_scale_ups() {
    let (clock, lease_end) = (ManualClock::new(), Duration::from_hours(1));
    let capacity = Capacity::builder(Sku::F2).clock(&clock).build().unwrap();
    let workspace = capacity.default_workspace();
    capacity.set_lease_end(Some(lease_end));
    let (mut running, mut queued) = (start_job(workspace, 16).unwrap(), queue_job(workspace, 8));
    assert_matches!(
        workspace.restore_job(Trigger::Pipeline, 1),
        Err(Refusal::LeaseLost)
    );
    clock.advance(lease_end);
    assert_eq!(running.scale_up(1), Err(Refusal::LeaseLost));
    assert_matches!(start_job(workspace, 1), Err(Refusal::LeaseLost));
    drop(running);
    assert_matches!(queued.try_wait(), Some(Err(Refusal::LeaseLost)));
    capacity.set_lease_end(None);
    assert_eq!(start_job(workspace, 20).unwrap().cores(), 20);
}

#[test]
fn workspace_share_starts_at_zero_and_lowers_only_limits_that_are_set() {
    let rules = WorkspaceRules {
        max_running_cores: Some(8),
        ..WorkspaceRules::default()
    };
    let capacity = Capacity::builder(Sku::F64)
        .workspace("team", rules)
        .build()
        .unwrap();
    capacity.enable_workspace_shares();
    let team = capacity.workspace("team").unwrap();
    assert!(start_job(capacity.default_workspace(), 100).is_ok());
    assert_matches!(
        start_job(team, 1),
        Err(Refusal::WorkspaceRunningFull { limit: 0, .. })
    );

    let mut queued = queue_job(team, 6);
    team.set_share(WorkspaceCores {
        running: 5,
        ..WorkspaceCores::default()
    });
    assert!(queued.try_wait().is_none());
    assert_eq!(
        team.get_load(),
        WorkspaceCores {
            total: 6,
            running: 0,
            queued: 6
        }
    );
    team.set_share(WorkspaceCores {
        running: 100,
        ..WorkspaceCores::default()
    });
    let _job = queued.try_wait().unwrap().unwrap();
    assert_matches!(
        start_job(team, 3),
        Err(Refusal::WorkspaceRunningFull { limit: 8, .. })
    );
    assert!(capacity.owns(team) && !Capacity::new(Sku::F2).unwrap().owns(team));
}

#[test]
fn adopted_job_above_every_limit_runs_and_counts() {
    let rules = WorkspaceRules {
        ceiling: Some(8),
        ..WorkspaceRules::default()
    };
    let capacity = Capacity::builder(Sku::F2)
        .default_workspace_rules(rules)
        .build()
        .unwrap();
    let workspace = capacity.default_workspace();
    drop(start_job(workspace, 8).unwrap());
    capacity.set_share(Some(Share::new(4, 0)));
    let job = workspace.adopt_job(Trigger::Pipeline, 12).unwrap();
    assert_eq!((capacity.snapshot().in_use, capacity.jobs().len()), (12, 1));
    assert_matches!(
        start_job(workspace, 1),
        Err(Refusal::WorkspaceFull { held: 12, .. })
    );
    drop(job);
    assert_eq!(
        (capacity.snapshot().in_use, workspace.held_cores()),
        (0, Some(0))
    );
}
