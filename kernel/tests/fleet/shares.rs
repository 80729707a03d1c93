//! Shares follow demand, and never exceed the fleet's limits.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use tokio::task::JoinSet;
use vcore::Refused;
use vcore::admission::Admission;
use vcore::fabric::{
    Capacity, Cause, Change, OwnedJob, Refusal, RunningJobs, Settings, Sku, Trigger,
};
use vcore::fleet::{Fleet, FleetError};

use crate::support::*;

/// The documented limits of the transfer queue.
const MAX_WAITERS: usize = 1024;
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

/// The cause is `ShareShort` if the totals were stale for the entire wait.
fn assert_no_cores(result: Result<OwnedJob, Refusal>) {
    assert_matches!(
        result.unwrap_err().cause(),
        Cause::NoFreeCores | Cause::ShareShort
    );
}

/// Runs `client_count` closed-loop clients with one-core jobs, and checks `running` against `ceiling`.
fn start_overload(
    replica: &Fleet,
    client_count: u32,
    running: &Arc<AtomicU32>,
    ceiling: u32,
) -> JoinSet<()> {
    let run_client = |(replica, running): (Fleet, Arc<AtomicU32>)| async move {
        loop {
            let job = admit_interactive(&replica, 1).await.ok();
            let held = u32::from(job.is_some());
            assert!(running.fetch_add(held, Ordering::SeqCst) + held <= ceiling);
            tokio::time::sleep(Duration::from_millis(100)).await;
            running.fetch_sub(held, Ordering::SeqCst);
        }
    };
    (0..client_count)
        .map(|_| run_client((replica.clone(), running.clone())))
        .collect()
}

#[tokio::test]
async fn busy_replica_gets_ceiling_and_even_overload_evens_shares() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_replicas::<3>(&etcd, 96, 0).await;
    let running = Arc::default();
    let mut loads = vec![start_overload(&replicas[2], 120, &running, 96)];
    wait_until_async("one replica uses the ceiling", async || {
        running.load(Ordering::SeqCst) == 96
    })
    .await;

    loads.extend([0, 1].map(|index| start_overload(&replicas[index], 120, &running, 96)));
    let even = async || replicas.iter().all(|replica| replica.status().share == 32);
    wait_until_async("the shares are even", even).await;
    assert!(loads.iter_mut().all(|load| load.try_join_next().is_none()));
}

#[tokio::test]
async fn job_of_entire_ceiling_runs_on_each_replica_in_turn() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_replicas::<3>(&etcd, 16, 0).await;
    for replica in replicas.iter().cycle().take(6) {
        let _job = admit_when_free(replica, 16).await;
        let known = |replica: &Fleet| replica.status().fleet_in_use == 16;
        wait_until_async("all totals include the job", async || {
            replicas.iter().all(known)
        })
        .await;
    }
    let (needed, ceiling) = (17, 16);
    let refusal = admit_interactive(&replicas[0], needed).await.unwrap_err();
    assert_eq!(refusal, Refused::TooLarge { needed, ceiling }.into());
}

#[tokio::test]
async fn full_fleet_refuses_with_fleet_totals_and_keeps_running_job() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_replicas(&etcd, 16, 0).await;
    let job = admit_interactive(&a, 14).await.unwrap();
    wait_until_async("b has the update", async || b.status().fleet_in_use == 14).await;
    let (needed, free, ceiling, queued) = (4, 2, 16, 0);
    for _ in 0..3 {
        let refusal = admit_interactive(&b, needed).await.unwrap_err();
        assert_eq!(
            refusal,
            Refused::NoFreeCores {
                needed,
                free,
                ceiling,
                queued
            }
            .into()
        );
    }
    assert!(!job.is_cancelled());
    drop(admit_interactive(&b, 2).await.unwrap());
    drop(job);
    drop(admit_when_free(&b, 16).await);
}

#[tokio::test]
async fn two_large_jobs_on_two_replicas_do_not_deadlock() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_replicas(&etcd, 100, 8).await;
    let running = AtomicU32::new(0);
    let run_three_jobs = async |replica: &Fleet| {
        for _ in 0..3 {
            let _job = admit_job(replica, Trigger::BACKGROUND, 80).await.unwrap();
            assert_eq!(running.fetch_add(1, Ordering::SeqCst), 0);
            tokio::time::sleep(Duration::from_millis(50)).await;
            running.fetch_sub(1, Ordering::SeqCst);
        }
    };
    tokio::join!(run_three_jobs(&a), run_three_jobs(&b));
}

#[tokio::test]
async fn large_queued_job_leaves_idle_cores_to_interactive_job() {
    let etcd = EtcdCluster::start(1);
    let [a, b, c] = join_replicas(&etcd, 100, 6).await;
    let long = admit_interactive(&a, 60).await.unwrap();
    let large = submit_waiting_job(&b, Trigger::BACKGROUND, 100);
    wait_until_async("the share of a is 0", async || a.status().share == 0).await;
    drop(admit_interactive(&c, 40).await.unwrap());
    drop(long);
    assert_eq!(large.await.unwrap().cores(), 100);
}

#[tokio::test]
async fn one_replica_fills_fleet_queue_in_order_up_to_limit() {
    let etcd = EtcdCluster::start(1);
    let [a, b, c] = join_replicas(&etcd, 1, 9).await;
    let first = admit_interactive(&a, 1).await.unwrap();
    let mut queued: Vec<_> = (0..9)
        .map(|_| submit_waiting_job(&b, Trigger::BACKGROUND, 1))
        .collect();
    let all = wait_until_async("all are queued", async || c.status().fleet_queued == 9);
    tokio::select! {
        _ = all => {}
        outcome = &mut queued[8] => panic!("the last did not queue: {outcome:?}"),
    }
    for replica in [&a, &b, &c] {
        let refusal = admit_job(replica, Trigger::BACKGROUND, 1)
            .await
            .unwrap_err();
        assert_eq!(refusal.cause(), Cause::QueueFull);
    }
    drop(first);
    // With one core, a job out of order would block this one indefinitely.
    for job in queued {
        let started = tokio::time::timeout(TEST_TIMEOUT, job).await;
        drop(started.unwrap().unwrap());
    }
}

#[tokio::test]
async fn transfer_wait_past_timeout_or_count_is_refused_as_share_short() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let _leader = join_replicas::<1>(&etcd, 10_000, 0).await;
    let join = Fleet::builder("test", [&proxy.url]).lease(Duration::from_secs(60));
    let replica = join.join(create_capacity(10_000, 0)).await.unwrap();
    wait_until_async("it has a share", async || replica.status().share > 0).await;
    proxy.partition();

    let share = replica.status().share;
    let within = replica.submit(
        replica.capacity().default_workspace(),
        Trigger::INTERACTIVE,
        share,
    );
    assert!(
        matches!(within, Ok(Admission::Running(_))),
        "the share needs no network"
    );
    let start = Instant::now();
    let waiters: Vec<_> = (0..MAX_WAITERS)
        .map(|_| submit_waiting_job(&replica, Trigger::INTERACTIVE, 1))
        .collect();
    let short = Refusal::ShareShort {
        needed: 1,
        share,
        ceiling: 10_000,
    };
    let workspace = replica.capacity().default_workspace();
    assert_eq!(
        replica
            .submit(workspace, Trigger::INTERACTIVE, 1)
            .unwrap_err(),
        short
    );
    for job in waiters {
        assert_eq!(job.await.unwrap_err(), short);
    }
    assert!(start.elapsed() >= TRANSFER_TIMEOUT);

    drop(submit_waiting_job(&replica, Trigger::INTERACTIVE, 1));
    let gone = async || replica.status().awaiting_transfer == 0;
    wait_until_async("a dropped job has left the transfer queue", gone).await;
}

#[tokio::test]
async fn live_change_reaches_every_replica_and_drains_or_cancels() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_replicas(&etcd, 8, 0).await;
    let set_ceiling = async |ceiling, running| {
        let change = Change {
            ceiling: Some(ceiling),
            ..Change::default()
        };
        assert_eq!(
            a.change(&change, running).await.unwrap().limits.ceiling(),
            ceiling
        );
        wait_until_async("b has the update", async || {
            b.capacity().snapshot().ceiling == ceiling
        })
        .await;
    };
    set_ceiling(32, RunningJobs::Drain).await;
    let job = admit_interactive(&b, 32).await.unwrap();
    set_ceiling(16, RunningJobs::Drain).await;
    assert_no_cores(admit_interactive(&a, 1).await);
    assert!(!job.is_cancelled());
    set_ceiling(4, RunningJobs::Cancel).await;
    wait_until_async("the job is cancelled", async || job.is_cancelled()).await;
    drop(job);
    let _all = retry_until_admitted(&a, 4).await;
    assert_no_cores(admit_interactive(&b, 1).await);

    let invalid_change = Change {
        queue_limit: Some(u32::MAX),
        ..Change::default()
    };
    let error = a
        .change(&invalid_change, RunningJobs::Drain)
        .await
        .unwrap_err();
    assert_matches!(error, FleetError::Limits(_));
    create_builder(&etcd)
        .join(create_capacity(4, 0))
        .await
        .unwrap();
}

#[tokio::test]
async fn scale_up_moves_idle_cores_to_its_replica() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_replicas::<3>(&etcd, 384, 0).await;
    let mut job = admit_when_free(&replicas[1], 1).await;
    wait_until_async("the job has 90% of the ceiling", async || {
        while job.scale_up(1).is_ok() {}
        job.cores() >= 346
    })
    .await;
}

#[tokio::test]
async fn live_change_enables_smoothing_and_unsets_quota_on_every_replica() {
    let etcd = EtcdCluster::start(1);
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let settings = Settings {
            quota_cu: Some(100),
            ..Sku::F64.into()
        };
        let capacity = Capacity::builder(settings)
            .smoothing(false)
            .build()
            .unwrap();
        replicas.push(create_builder(&etcd).join(capacity).await.unwrap());
    }
    let change = serde_json::from_str(r#"{"smoothing": true, "quota_cu": null}"#).unwrap();
    replicas[0]
        .change(&change, RunningJobs::Drain)
        .await
        .unwrap();
    let capacity = replicas[1].capacity();
    wait_until_async("the change is applied", async || {
        capacity.smooths() && capacity.settings().quota_cu.is_none()
    })
    .await;
}

#[tokio::test]
async fn submit_with_workspace_of_other_capacity_is_refused() {
    let etcd = EtcdCluster::start(1);
    let ([replica], other) = (join_replicas(&etcd, 8, 0).await, create_capacity(8, 0));
    let result = replica.submit(other.default_workspace(), Trigger::INTERACTIVE, 1);
    assert_matches!(result, Err(Refusal::ForeignWorkspace));
}
