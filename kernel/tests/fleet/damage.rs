//! Damaged values are logged and skipped, and never free a share.

use std::assert_matches;

use serde_json::json;
use vcore::Refused;
use vcore::fabric::{Change, CoreTime, Refusal, RunningJobs};

use crate::support::*;

#[tokio::test]
async fn damaged_shared_values_are_logged_and_stop_nothing() {
    let (etcd, log) = (EtcdCluster::start(1), CapturedLog::start());
    let [a, b] = join_replicas(&etcd, 8, 0).await;
    let mut admin = connect_admin(&etcd).await;
    let usage = json!({"etl": {"capacity": 5, "autoscale": 0}});
    let record =
        json!({"written_at": std::time::SystemTime::now(), "serial": 1, "workspaces": usage});
    put_value(&mut admin, "usage/0000000000000001", record, 0).await;
    // The ledger is first: after damaged limits, the leader can replace it before reading it.
    for key in [
        "ledger",
        "common/summary",
        "common/limits",
        "common/rules",
        "usage/retired",
        "usage/0000000000000002",
        "job/0000000000000003",
    ] {
        put_value(&mut admin, key, "?", 0).await;
        log.wait_for_line(&["ERROR", &format!("/vcore/test/{key}")])
            .await;
    }
    put_value(&mut admin, "unknown", "?", 0).await;

    assert_eq!(
        b.usage().await.unwrap()["etl"].total(),
        CoreTime::from_nanos(5)
    );
    for replica in [&a, &b] {
        drop(retry_until_admitted(replica, 8).await);
        assert_eq!(replica.status().lease_loss_count, 0);
    }
    a.change(&Change::default(), RunningJobs::Drain)
        .await
        .unwrap();
    for key in ["common/summary", "common/limits", "ledger"] {
        wait_until_async("the value is rewritten", async || {
            read_values(&mut admin, key).await[0].is_object()
        })
        .await;
    }
    // Damaged usage is left for an operator to repair.
    assert!(read_values(&mut admin, "usage/retired").await[0].is_null());
}

#[tokio::test]
async fn damaged_report_frees_no_share_and_is_rewritten() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let [leader] = join_replicas(&etcd, 8, 0).await;
    let builder = vcore::fleet::Fleet::builder("test", [&proxy.url]).lease(LONG_LEASE);
    let busy = builder.join(create_capacity(8, 0)).await.unwrap();
    let job = retry_until_admitted(&busy, 8).await;

    // The partition keeps the replica from rewriting its report.
    proxy.partition();
    let (mut admin, lease_id) = (connect_admin(&etcd).await, get_lease_id(&busy));
    let key = format!("report/{lease_id:016x}");
    put_value(&mut admin, &key, "?", lease_id).await;
    wait_until_async("the share counts as used", async || {
        leader.status().fleet_in_use == 8
    })
    .await;
    let result = admit_interactive(&leader, 1).await;
    assert_matches!(
        result,
        Err(Refusal::Gate(Refused::NoFreeCores { free: 0, .. }))
    );
    assert_eq!(leader.status().share, 0);

    proxy.heal();
    wait_until_async("the report is rewritten", async || {
        read_values(&mut admin, &key).await[0].is_object()
    })
    .await;
    assert!(!job.is_cancelled());
    drop(job);
    drop(retry_until_admitted(&leader, 8).await);
}

#[tokio::test]
async fn damaged_grant_makes_its_replica_rejoin() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_replicas(&etcd, 8, 0).await;
    drop(retry_until_admitted(&b, 8).await);
    let lease_id = get_lease_id(&b);
    put_value(
        &mut connect_admin(&etcd).await,
        &format!("grant/{lease_id:016x}"),
        "?",
        lease_id,
    )
    .await;
    wait_until_async("the lease is lost", async || {
        b.status().lease_loss_count == 1
    })
    .await;
    for replica in [&a, &b] {
        drop(retry_until_admitted(replica, 8).await);
    }
}
