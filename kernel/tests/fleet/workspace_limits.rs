//! A workspace's limits hold over the entire fleet.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::task::JoinSet;
use vcore::fabric::{Refusal, Trigger, WorkspaceRules};
use vcore::fleet::Fleet;

use crate::support::*;

async fn join_with_rules<const N: usize>(etcd: &EtcdCluster, rules: WorkspaceRules) -> [Fleet; N] {
    let replicas = join_replicas(etcd, 300, 90).await;
    for replica in &replicas {
        replica.capacity().add_workspace("etl", rules).unwrap();
    }
    replicas
}

/// Runs closed-loop clients on every replica until each replica has started 10 jobs, and the
/// workspace has reached `limit`. Panics if it exceeds `limit`.
async fn assert_limit_under_overload(replicas: &[Fleet], trigger: Trigger, cores: u32, limit: u32) {
    let (running, peak) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let (mut clients, mut start_counts) = (JoinSet::new(), Vec::new());
    for replica in replicas {
        let start_count = Arc::new(AtomicU32::new(0));
        for _ in 0..limit / cores + 1 {
            let (replica, running, peak, start_count) = (
                replica.clone(),
                running.clone(),
                peak.clone(),
                start_count.clone(),
            );
            clients.spawn(async move {
                let workspace = replica.capacity().workspace("etl").unwrap();
                loop {
                    let job = replica.admit(workspace, trigger, cores).await.ok();
                    let used = job.as_ref().map_or(0, |job| job.cores());
                    peak.fetch_max(
                        running.fetch_add(used, Ordering::SeqCst) + used,
                        Ordering::SeqCst,
                    );
                    start_count.fetch_add(used / cores, Ordering::SeqCst);
                    tokio::time::sleep(Duration::from_millis(30)).await;
                    running.fetch_sub(used, Ordering::SeqCst);
                }
            });
        }
        start_counts.push(start_count);
    }
    wait_until_async("every replica has run jobs", async || {
        peak.load(Ordering::SeqCst) >= limit
            && start_counts
                .iter()
                .all(|count| count.load(Ordering::SeqCst) >= 10)
    })
    .await;
    assert_eq!(peak.load(Ordering::SeqCst), limit);
}

fn build_rules(edit: impl FnOnce(&mut WorkspaceRules)) -> WorkspaceRules {
    let mut rules = WorkspaceRules::default();
    edit(&mut rules);
    rules
}

#[tokio::test]
async fn ceiling_holds_over_three_overloaded_replicas() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_with_rules::<3>(&etcd, build_rules(|rules| rules.ceiling = Some(8))).await;
    for cores in [1, 8] {
        assert_limit_under_overload(&replicas, Trigger::INTERACTIVE, cores, 8).await;
    }
}

#[tokio::test]
async fn running_limit_holds_for_queued_jobs_on_three_replicas() {
    let etcd = EtcdCluster::start(1);
    let rules = build_rules(|rules| {
        (rules.max_running_cores, rules.max_queued_cores) = (Some(8), Some(16))
    });
    assert_limit_under_overload(
        &join_with_rules::<3>(&etcd, rules).await,
        Trigger::BACKGROUND,
        4,
        8,
    )
    .await;
}

#[tokio::test]
async fn running_limit_without_queue_starts_background_job() {
    let etcd = EtcdCluster::start(1);
    let rules =
        build_rules(|rules| (rules.max_running_cores, rules.max_queued_cores) = (Some(8), Some(0)));
    let [replica] = join_with_rules(&etcd, rules).await;
    let workspace = replica.capacity().workspace("etl").unwrap();
    drop(
        with_timeout(replica.admit(workspace, Trigger::BACKGROUND, 8))
            .await
            .unwrap(),
    );
}

#[tokio::test]
async fn full_workspace_refuses_with_fleet_values_until_its_replica_leaves() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_with_rules(&etcd, build_rules(|rules| rules.ceiling = Some(8))).await;
    let job = retry_in_workspace(&a, "etl", 6).await;
    let workspace = b.capacity().workspace("etl").unwrap();
    let result = b.admit(workspace, Trigger::INTERACTIVE, 4).await;
    assert_matches!(
        result,
        Err(Refusal::WorkspaceFull {
            needed: 4,
            held: 6,
            ceiling: 8
        })
    );
    drop((
        retry_until_admitted(&b, 100).await,
        retry_in_workspace(&b, "etl", 2).await,
    ));

    drop(job);
    a.leave().await;
    drop(retry_in_workspace(&b, "etl", 8).await);
}

#[tokio::test]
async fn claim_that_reaches_etcd_after_its_release_reserves_nothing() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let builder = Fleet::builder("test", [&proxy.url]).lease(LONG_LEASE);
    let replica = builder.join(create_capacity(300, 0)).await.unwrap();
    let (capacity, rules) = (
        replica.capacity(),
        build_rules(|rules| rules.ceiling = Some(8)),
    );
    capacity.add_workspace("etl", rules).unwrap();
    let request = proxy.partition_at_request("fairness");
    let delay_first_claim = async {
        let request = request.await;
        proxy.heal();
        request
    };
    let (job, late_request) =
        tokio::join!(retry_in_workspace(&replica, "etl", 8), delay_first_claim);
    drop(job);

    capacity.set_workspace_rules("etl", None).unwrap();
    let mut admin = connect_admin(&etcd).await;
    let mut is_released = async || {
        let claims = read_values(&mut admin, "workspace/").await;
        claims.iter().all(|claim| claim["allocation"]["held"] == 0)
    };
    wait_until_async("the claim is released", &mut is_released).await;
    late_request.deliver().await;
    assert!(is_released().await);
}

#[tokio::test]
async fn leave_with_running_work_withholds_workspace_cores_after_lease_ends() {
    let etcd = EtcdCluster::start(1);
    let [stopped, other] =
        join_with_rules(&etcd, build_rules(|rules| rules.ceiling = Some(8))).await;
    let job = retry_in_workspace(&stopped, "etl", 6).await;
    let leave = stopped.leave_with_running_work(LONG_LEASE);
    drop(job);
    leave.await;
    let mut admin = connect_admin(&etcd).await;
    let lease_id = read_values(&mut admin, "job/").await[0]["owner"].as_i64();
    admin.lease_revoke(lease_id.unwrap()).await.unwrap();

    drop(retry_in_workspace(&other, "etl", 2).await);
    let workspace = other.capacity().workspace("etl").unwrap();
    let result = other.admit(workspace, Trigger::INTERACTIVE, 3).await;
    assert_matches!(result, Err(Refusal::WorkspaceFull { held: 6, .. }));
}
