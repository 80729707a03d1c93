//! Default rules, separate limits on running and queued cores, live changes, and many workspaces.

use std::assert_matches;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use vcore::admission::{Admit, Demand, Denial};
use vcore::fabric::{
    Capacity, Cause, CoreTime, Job, QueuedJob, Refusal, Sku, Trigger, Workspace, WorkspaceRules,
};

use crate::support::*;

fn create_split_rules(max_running_cores: u32, max_queued_cores: u32) -> WorkspaceRules {
    WorkspaceRules {
        max_running_cores: Some(max_running_cores),
        max_queued_cores: Some(max_queued_cores),
        ..WorkspaceRules::default()
    }
}

#[test]
fn default_rules_limit_each_unlisted_workspace_separately() {
    let builder = Capacity::builder(Sku::F64)
        .default_workspace_rules(create_ceiling_rules(4))
        .workspace("listed", WorkspaceRules::default());
    let capacity = builder.build().unwrap();
    let jobs = ["default", "a", "b", "listed"]
        .map(|name| capacity.workspace(name).unwrap().fill_with_jobs(1));
    assert_eq!(jobs.each_ref().map(Vec::len), [4, 4, 4, 372]);
    assert!(
        capacity
            .get_configured_workspaces()
            .into_keys()
            .eq(["listed"])
    );
}

#[test]
fn running_limit_queues_jobs_without_blocking_other_workspaces() {
    let (f64, clock) = create_with_clock(Sku::F64);
    let team = f64
        .add_workspace("team", create_split_rules(8, 12))
        .unwrap();
    let running = team.start_job(6);
    let (mut first, mut second) = (team.queue_job(8), team.queue_job(2));
    assert_eq!(
        team.expect_refusal(3),
        Refusal::WorkspaceQueueFull {
            needed: 3,
            queued: 10,
            limit: 12
        }
    );
    assert_eq!(
        team.expect_refusal(9),
        Refusal::OverWorkspaceCeiling {
            needed: 9,
            ceiling: 8
        }
    );
    assert_matches!(
        team.submit(Trigger::Notebook, 3),
        Err(Refusal::WorkspaceRunningFull { running: 6, .. })
    );
    let _other_workspace = f64.start_job(100);
    let positions: Vec<_> = f64
        .jobs()
        .iter()
        .filter_map(|job| Some((job.id, job.place?)))
        .collect();
    assert_eq!(positions, [(first.id(), 1), (second.id(), 2)]);

    let (wake_counter, waker) = WakeCounter::create_with_waker();
    assert!(
        Pin::new(&mut first)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    clock.advance(HOUR);
    drop(running);
    assert_eq!(wake_counter.get_count(), 1);
    let job = expect_grant(&mut first);
    assert_eq!(job.id(), first.id());
    assert!(second.try_wait().is_none());
    clock.advance(HOUR);
    drop(job);
    assert_eq!(expect_grant(&mut second).cores(), 2);
    assert_eq!(
        (team.held_cores(), team.usage().total()),
        (Some(0), CoreTime::of(6 + 8, HOUR))
    );
}

#[test]
fn queued_limit_still_admits_jobs_that_fit() {
    let f2 = create_capacity(Sku::F2);
    let rules = WorkspaceRules {
        max_queued_cores: Some(4),
        ..WorkspaceRules::default()
    };
    let team = f2.add_workspace("team", rules).unwrap();
    let _running = team.start_job(18);
    assert_matches!(
        team.expect_refusal(5),
        Refusal::WorkspaceQueueFull { queued: 0, .. }
    );
    let queued = team.queue_job(4);
    assert_matches!(
        team.expect_refusal(1),
        Refusal::WorkspaceQueueFull { queued: 4, .. }
    );
    drop(queued);
    assert_eq!(team.start_job(2).cores(), 2);
}

#[test]
fn deferred_job_leaves_on_expiry_cancel_drop_and_close() {
    let (f8, clock) = create_with_clock(Sku::F8);
    let team = f8
        .add_workspace("team", create_split_rules(8, 100))
        .unwrap();
    let _running = team.start_job(4);

    let mut expired = team.queue_job(8);
    assert_eq!(f8.next_deadline(), Some(24 * HOUR));
    clock.advance(HOUR);
    let (mut cancelled, dropped, mut last) =
        (team.queue_job(8), team.queue_job(8), team.queue_job(4));
    clock.advance(23 * HOUR);
    assert!(f8.cancel(cancelled.id()));
    assert_eq!(team.held_cores(), Some(16));
    drop(dropped);
    let _last = expect_grant(&mut last);
    let mut closed = team.queue_job(1);
    f8.close();
    assert_eq!(team.held_cores(), Some(8));
    let causes = [&mut expired, &mut cancelled, &mut closed].map(expect_rejection);
    assert_eq!(causes, [Cause::Expired, Cause::Cancelled, Cause::Closed]);
}

/// Fills an F2. The queued job waits for the first running job, and then for the capacity.
fn defer_job(f2: &Capacity) -> (&Workspace, [Job<'_>; 2], QueuedJob<'_>) {
    let team = f2
        .add_workspace("team", create_split_rules(8, 100))
        .unwrap();
    let running = [team.start_job(4), f2.start_job(16)];
    (team, running, team.queue_job(8))
}

#[test]
fn promotion_racing_clock_keeps_deadline() {
    for _ in 0..300 {
        let (f2, clock) = create_with_clock(Sku::F2);
        let (_, [running, _other], mut job) = defer_job(&f2);
        drop(running);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|_| clock.advance(HOUR / 1000)));
            while clock.now().is_zero() {
                std::thread::yield_now();
            }
            assert!(job.try_wait().is_none());
        });
        assert_eq!(f2.next_deadline(), Some(24 * HOUR));
    }
}

#[test]
fn promoted_job_in_capacity_queue_keeps_its_deadline() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let (team, [running, _other], mut job) = defer_job(&f2);
    clock.advance(10 * HOUR);
    drop(running);
    assert!(job.try_wait().is_none());
    assert_eq!(
        (f2.snapshot().queued, f2.next_deadline()),
        (1, Some(24 * HOUR))
    );
    clock.advance(14 * HOUR);
    assert_eq!(
        (team.held_cores(), expect_rejection(&mut job)),
        (Some(0), Cause::Expired)
    );
}

#[test]
fn first_limit_set_live_counts_running_jobs() {
    let f64 = create_capacity(Sku::F64);
    for name in ["default", "team"] {
        let workspace = f64.workspace(name).unwrap();
        let (mut first, second) = (workspace.start_job(6), workspace.start_job(6));
        f64.set_workspace_rules(name, Some(create_split_rules(14, 100)))
            .unwrap();
        assert_eq!(
            (first.scale_up_fully(), workspace.held_cores()),
            (2, Some(14))
        );
        let mut queued = workspace.queue_job(6);
        drop(second);
        let _job = expect_grant(&mut queued);
        drop(first);
        assert_eq!(workspace.fill_with_jobs(1).len(), 8);
    }
}

#[test]
fn rules_changed_live_apply_to_deferred_jobs() {
    let f64 = create_capacity(Sku::F64);
    f64.set_default_workspace_rules(create_split_rules(8, 100))
        .unwrap();
    let (a, b) = (f64.workspace("a").unwrap(), f64.workspace("b").unwrap());
    let _running = (a.start_job(8), b.start_job(8));
    let [mut oversized, mut in_a, mut in_b] = [a.queue_job(8), a.queue_job(2), b.queue_job(8)];

    f64.set_workspace_rules("a", Some(create_split_rules(4, 100)))
        .unwrap();
    assert_eq!(expect_rejection(&mut oversized), Cause::TooLarge);
    f64.set_default_workspace_rules(WorkspaceRules::default())
        .unwrap();
    assert_eq!(expect_grant(&mut in_b).cores(), 8);
    assert!(in_a.try_wait().is_none());
    f64.set_workspace_rules("a", None).unwrap();
    assert_eq!((expect_grant(&mut in_a).cores(), a.held_cores()), (2, None));
}

#[test]
fn refused_request_creates_no_workspace() {
    let builder = Capacity::builder(create_custom_limits(8, 1))
        .default_workspace_rules(create_split_rules(6, 4));
    let capacity = builder.build().unwrap();
    let request =
        |demand: Demand<'static>, name: &'static str| capacity.request(&demand.workspace(name));
    let get_cause = |demand| request(demand, "refused").unwrap_err().cause_name();

    let _running = request(Demand::background(6), "running").unwrap();
    assert_eq!(get_cause(Demand::interactive(4)), "no_free_cores");
    assert_eq!(get_cause(Demand::background(5)), "workspace_full");
    assert_eq!(get_cause(Demand::background(7)), "too_large");
    let _queued = request(Demand::background(4), "queued").unwrap();
    assert_eq!(get_cause(Demand::background(4)), "queue_full");
    assert_matches!(
        request(Demand::interactive(1), ""),
        Err(Denial::Workspace(_))
    );

    let workspaces = capacity.workspaces().into_iter();
    let held: Vec<_> = workspaces
        .map(|workspace| (workspace.name(), workspace.held_cores()))
        .collect();
    assert_eq!(
        held,
        [
            ("default", Some(0)),
            ("running", Some(6)),
            ("queued", Some(4))
        ]
    );
}

#[test]
fn many_tenants_keep_usage_in_under_200_bytes_each() {
    const TENANT_COUNT: u32 = 200_000;
    const ACTIVE_COUNT: u32 = 20_000;
    const STEP: Duration = Duration::from_millis(1);
    let builder = Capacity::builder(create_custom_limits(ACTIVE_COUNT + 1, 0));
    let (capacity, clock) =
        build_with_clock(builder.default_workspace_rules(create_ceiling_rules(2)));
    // The job table follows the peak number of jobs, not the number of tenants.
    capacity
        .set_workspace_rules("default", Some(WorkspaceRules::default()))
        .unwrap();
    drop(capacity.fill_with_jobs(1));
    let allocations = allocation_counter::measure(|| {
        let mut jobs = VecDeque::new();
        for index in 0..TENANT_COUNT + ACTIVE_COUNT {
            if index >= ACTIVE_COUNT {
                jobs.pop_front();
            }
            if index < TENANT_COUNT {
                let demand = Demand::interactive(1).workspace(format!("api-key-{index:016}"));
                jobs.push_back(capacity.request(&demand).unwrap());
            }
            clock.advance(STEP);
        }
    });
    let bytes_per_tenant = allocations.bytes_current / i64::from(TENANT_COUNT);
    assert!(bytes_per_tenant < 200, "{bytes_per_tenant} bytes");

    let expected = CoreTime::of(ACTIVE_COUNT, STEP);
    let workspaces = capacity.workspaces();
    assert_eq!(workspaces.len() as u32, TENANT_COUNT + 1);
    assert!(
        workspaces[1..]
            .iter()
            .all(|workspace| workspace.usage().total() == expected)
    );
    assert_eq!(
        capacity.usage().total().as_nanos(),
        expected.as_nanos() * u128::from(TENANT_COUNT)
    );
}
