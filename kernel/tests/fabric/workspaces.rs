//! Workspaces and their ceilings.

use vcore::fabric::{Capacity, Cause, Refusal, SetupError, Sku, Trigger};

use crate::support::*;

#[test]
fn ceiling_with_queued_jobs_counts_their_cores() {
    let f8 = create_capacity(Sku::F8);
    let team = f8.add_workspace("team", create_ceiling_rules(24)).unwrap();
    let _others = f8.start_job(36);
    let mut running = team.start_job(8);
    let _waiting = team.queue_job(16);

    let full = Refusal::WorkspaceFull {
        needed: 1,
        held: 24,
        ceiling: 24,
    };
    assert_eq!(team.expect_refusal(1), full);
    assert_eq!(running.scale_up(1), Err(full));
    assert_eq!(team.expect_refusal(25).cause(), Cause::TooLarge);
    let snapshot = f8.snapshot();
    assert_eq!((snapshot.in_use, snapshot.queued), (44, 1));
}

#[test]
fn quota_after_gate_rejection_is_released() {
    let trial = create_capacity(Sku::Trial);
    let team = trial
        .add_workspace("team", create_ceiling_rules(16))
        .unwrap();
    let others = trial.start_job(120);
    let mut job = team.start_job(8);
    assert_eq!(team.expect_refusal(8).cause(), Cause::QueueFull);
    assert!(team.submit(Trigger::Notebook, 8).is_err() && job.scale_up(8).is_err());
    drop((others, job));
    assert_eq!(team.fill_with_jobs(1).len(), 16);
}

#[test]
fn quota_of_unpolled_rejected_job_is_released() {
    let (capacity, clock) = create_with_clock(create_custom_limits(8, 4));
    let team = capacity
        .add_workspace("team", create_ceiling_rules(8))
        .unwrap();
    let _others = capacity.start_job(8);

    let _expired = team.queue_job(8);
    clock.advance(24 * HOUR);
    let cancelled = team.queue_job(8);
    assert!(capacity.cancel(cancelled.id()));
    drop(team.queue_job(8));
    let _last = team.queue_job(8);
    assert_eq!(team.expect_refusal(1).cause(), Cause::WorkspaceFull);
    assert_eq!(capacity.jobs().len(), 2);
}

#[test]
fn workspace_with_same_name_is_same_workspace() {
    let f2 = create_capacity(Sku::F2);
    f2.add_workspace("Ünï <b>", create_ceiling_rules(4))
        .unwrap();
    assert_eq!(
        f2.workspace("Ünï <b>").unwrap().rules(),
        create_ceiling_rules(4)
    );
    assert!(f2.add_workspace("Ünï <b>", create_ceiling_rules(4)).is_ok());
    let taken = f2
        .add_workspace("Ünï <b>", create_ceiling_rules(5))
        .unwrap_err();
    assert!(matches!(taken, SetupError::WorkspaceExists(_)));
    let names: Vec<&str> = f2.workspaces().iter().map(|w| w.name()).collect();
    assert_eq!(names, ["default", "Ünï <b>"]);
}

#[test]
fn builder_with_default_name_sets_default_workspace_rules() {
    let builder = Capacity::builder(Sku::F8).workspace("default", create_ceiling_rules(4));
    assert_eq!(builder.build().unwrap().fill_with_jobs(1).len(), 4);
}

#[test]
fn workspace_with_invalid_name_is_rejected() {
    let f2 = create_capacity(Sku::F2);
    for chars in [0, 257] {
        let error = f2.workspace(&"é".repeat(chars)).unwrap_err();
        assert_eq!(error, SetupError::WorkspaceName { chars });
    }
    f2.workspace(&"é".repeat(256)).unwrap();
}
