//! Priorities, per-job expiry, fair share and overtaking through a capacity.

use std::time::Duration;

use vcore::admission::{Admit, Demand};
use vcore::fabric::{
    Capacity, Cause, JobId, OwnedQueuedJob, Sku, Submission, Trigger, WorkspaceRules,
};
use vcore::{JobOptions, Priority, QueuePolicy};

use crate::support::*;

#[track_caller]
fn queue_demand(capacity: &Capacity, demand: &Demand<'_>) -> OwnedQueuedJob {
    match capacity.request(demand) {
        Ok(Submission::Queued(job)) => job,
        other => panic!("expected a queued job: {other:?}"),
    }
}

fn list_queued_ids(capacity: &Capacity) -> Vec<JobId> {
    let jobs = capacity.jobs().into_iter();
    jobs.filter_map(|job| job.place.map(|_| job.id)).collect()
}

/// Releases each job as soon as it is granted, and returns the ids in that order. No two of the jobs
/// fit at once.
fn drain_in_grant_order(mut jobs: Vec<OwnedQueuedJob>, capacity: &Capacity) -> Vec<JobId> {
    let take_granted = || {
        let id = capacity.jobs().iter().find(|job| job.place.is_none())?.id;
        jobs.retain(|job| job.id() != id);
        Some(id)
    };
    std::iter::from_fn(take_granted).collect()
}

#[test]
fn priority_orders_job_list_and_grants() {
    let capacity = create_capacity(create_custom_limits(8, 4));
    let blocker = capacity.start_job(8);
    let priorities = [
        Priority::Low,
        Priority::Normal,
        Priority::Critical,
        Priority::Normal,
    ];
    let queue_job = |priority| queue_demand(&capacity, &Demand::background(8).priority(priority));
    let [mut low, first, critical, second] = priorities.map(queue_job);
    let high = queue_job(Priority::High);
    assert_eq!(expect_rejection(&mut low), Cause::Evicted);

    let expected = [critical.id(), high.id(), first.id(), second.id()];
    assert_eq!(list_queued_ids(&capacity), expected);
    assert_eq!(capacity.jobs()[1].priority, Priority::Critical);
    drop(blocker);
    assert_eq!(
        drain_in_grant_order(vec![first, second, critical, high], &capacity),
        expected
    );
}

#[test]
fn job_expiry_applies_at_any_queue_position() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let team = f2.add_workspace("team", create_ceiling_rules(20)).unwrap();
    let (_blocker, mut head) = (f2.start_job(20), f2.queue_job(8));
    let expiry = Duration::from_secs(2);
    let mut job = queue_demand(&f2, &Demand::background(8).workspace("team").expiry(expiry));
    assert_eq!(f2.next_deadline(), Some(expiry));
    clock.advance(expiry);
    assert_eq!(
        (team.held_cores(), list_queued_ids(&f2)),
        (Some(0), vec![head.id()])
    );
    assert_eq!(expect_rejection(&mut job), Cause::Expired);
    assert!(head.try_wait().is_none());
}

#[test]
fn deferred_job_keeps_its_priority_and_expiry() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let rules = WorkspaceRules {
        max_running_cores: Some(8),
        ..WorkspaceRules::default()
    };
    let team = f2.add_workspace("team", rules).unwrap();
    let (running, _other, other_queued) = (team.start_job(4), f2.start_job(16), f2.queue_job(8));
    let normal = team.queue_job(8);
    let options = JobOptions::new().priority(Priority::High).expiry(2 * HOUR);
    let Ok(Submission::Queued(mut high)) = team.submit_with(Trigger::Pipeline, 8, options) else {
        panic!("expected a queued job");
    };
    assert_eq!(
        list_queued_ids(&f2),
        [other_queued.id(), high.id(), normal.id()]
    );

    clock.advance(HOUR);
    drop(running);
    assert!(high.try_wait().is_none());
    assert_eq!(
        list_queued_ids(&f2),
        [high.id(), other_queued.id(), normal.id()]
    );
    assert_eq!(f2.next_deadline(), Some(2 * HOUR));
}

#[test]
fn fair_policy_grants_by_workspace_weight_in_listed_order() {
    let rules = WorkspaceRules {
        weight: 3,
        ..WorkspaceRules::default()
    };
    let builder = Capacity::builder(create_custom_limits(8, 200)).queue_policy(QueuePolicy::Fair);
    let capacity = builder.workspace("heavy", rules).build().unwrap();
    let blocker = capacity.start_job(8);
    let names = ["light", "heavy"].into_iter().flat_map(|name| [name; 100]);
    let jobs: Vec<_> = names
        .map(|name| queue_demand(&capacity, &Demand::background(8).workspace(name)))
        .collect();

    let listed = capacity.jobs();
    let heavy_count = listed[1..=80]
        .iter()
        .filter(|job| job.workspace == "heavy")
        .count();
    assert!((58..=62).contains(&heavy_count), "{heavy_count} of 80");
    let listed_ids = list_queued_ids(&capacity);
    drop(blocker);
    assert_eq!(drain_in_grant_order(jobs, &capacity), listed_ids);
}

#[test]
fn fair_policy_with_full_queue_evicts_from_largest_workspace() {
    let builder = Capacity::builder(create_custom_limits(8, 4)).queue_policy(QueuePolicy::Fair);
    let capacity = builder.build().unwrap();
    let _blocker = capacity.start_job(8);
    let mut flood =
        [(); 4].map(|()| queue_demand(&capacity, &Demand::background(8).workspace("flood")));
    let _quiet = queue_demand(&capacity, &Demand::background(8).workspace("quiet"));
    assert_eq!(expect_rejection(&mut flood[3]), Cause::Evicted);
}

#[test]
fn workspace_queues_when_full_evict_from_largest_workspace() {
    let rules = WorkspaceRules {
        max_running_cores: Some(1),
        ..WorkspaceRules::default()
    };
    let capacity = Capacity::builder(Sku::F2)
        .default_workspace_rules(rules)
        .build()
        .unwrap();
    let [flood, quiet] = ["flood", "quiet"].map(|name| capacity.workspace(name).unwrap());
    let _running = (flood.start_job(1), quiet.start_job(1));
    let mut backlog = [(); 4].map(|()| flood.queue_job(1));
    assert_eq!(flood.expect_refusal(1).cause(), Cause::WorkspaceFull);
    let _queued = quiet.queue_job(1);
    assert_eq!(flood.held_cores(), Some(4));
    assert_eq!(expect_rejection(&mut backlog[3]), Cause::Evicted);
}

#[test]
fn overtaking_is_off_on_request_or_under_fair_policy() {
    let create_builder = |policy| Capacity::builder(Sku::F8).queue_policy(policy);
    let cases = [
        (create_builder(QueuePolicy::Fifo), true),
        (create_builder(QueuePolicy::Fifo).overtaking(false), false),
        (create_builder(QueuePolicy::Fair), false),
        (create_builder(QueuePolicy::Fair).overtaking(true), true),
    ];
    for (builder, expected) in cases {
        let capacity = builder.build().unwrap();
        let (mut running, _head) = (capacity.start_job(24), capacity.queue_job(32));
        assert_eq!(capacity.submit(Trigger::Notebook, 1).is_ok(), expected);
        assert_eq!(running.scale_up(1).is_ok(), expected);
    }
}
