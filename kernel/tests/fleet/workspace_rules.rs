//! Every replica has the fleet's workspace rules.

use std::assert_matches;
use std::collections::BTreeMap;

use serde_json::json;
use vcore::fabric::{Refusal, Trigger, WorkspaceRules};
use vcore::fleet::{Fleet, FleetBuilder, FleetError};

use crate::support::*;

fn build_rules(ceiling: u32) -> WorkspaceRules {
    WorkspaceRules {
        ceiling: Some(ceiling),
        ..WorkspaceRules::default()
    }
}

async fn join_with_ceilings(builder: FleetBuilder, ceilings: &[(&str, u32)]) -> Fleet {
    let capacity = create_capacity(100, 0);
    for (name, ceiling) in ceilings {
        capacity.add_workspace(name, build_rules(*ceiling)).unwrap();
    }
    builder.lease(LONG_LEASE).join(capacity).await.unwrap()
}

async fn change_rules(
    replica: &Fleet,
    name: &str,
    rules: Option<WorkspaceRules>,
) -> Result<(), FleetError> {
    let workspaces = BTreeMap::from([(name.to_owned(), rules)]);
    replica.change_workspace_rules(None, workspaces).await
}

fn get_ceiling(replica: &Fleet, name: &str) -> Option<u32> {
    replica.capacity().workspace(name).unwrap().rules().ceiling
}

async fn wait_for_ceiling(replica: &Fleet, name: &str, expected: Option<u32>) {
    let has_ceiling = async || get_ceiling(replica, name) == expected;
    wait_until_async("the replica has the ceiling", has_ceiling).await;
}

#[tokio::test]
async fn join_takes_stored_rules_and_adds_missing_ones() {
    let (etcd, log) = (EtcdCluster::start(1), CapturedLog::start());
    let first = join_with_ceilings(create_builder(&etcd), &[("etl", 8), ("hr", 2)]).await;
    let second = join_with_ceilings(create_builder(&etcd), &[("etl", 16), ("sales", 4)]).await;
    let ceilings = ["etl", "hr", "sales"].map(|name| get_ceiling(&second, name));
    assert_eq!(ceilings, [8, 2, 4].map(Some));
    log.wait_for_line(&["WARN", "stored workspace rules", "etl", "hr"])
        .await;
    wait_for_ceiling(&first, "sales", Some(4)).await;
}

#[tokio::test]
async fn new_ceiling_reaches_other_replica_and_counts_its_running_job() {
    let etcd = EtcdCluster::start(1);
    let [a, b] = join_replicas(&etcd, 100, 0).await;
    let _job = retry_in_workspace(&b, "etl", 6).await;
    change_rules(&a, "etl", Some(build_rules(8))).await.unwrap();
    assert_eq!(get_ceiling(&a, "etl"), Some(8));
    let mut admin = connect_admin(&etcd).await;
    wait_until_async("the running job is claimed", async || {
        let claims = read_values(&mut admin, "workspace/").await;
        claims.iter().any(|claim| claim["demand"]["used"] == 6)
    })
    .await;
    let workspace = a.capacity().workspace("etl").unwrap();
    let result = a.admit(workspace, Trigger::INTERACTIVE, 4).await;
    assert_matches!(result, Err(Refusal::WorkspaceFull { held: 6, .. }));

    let workspaces = BTreeMap::from([("etl".to_owned(), None)]);
    let change = b.change_workspace_rules(Some(build_rules(50)), workspaces);
    change.await.unwrap();
    wait_for_ceiling(&a, "etl", Some(50)).await;
    drop(retry_in_workspace(&a, "etl", 44).await);
}

#[tokio::test]
async fn rejoin_applies_missed_removal_and_restores_lost_rules() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let ceilings = [("etl", 8), ("sales", 4)];
    let other = join_with_ceilings(create_builder(&etcd), &ceilings).await;
    let replica = join_with_ceilings(Fleet::builder("test", [&proxy.url]), &ceilings).await;
    wait_until_async("it has a share", async || replica.status().share > 0).await;
    let mut admin = connect_admin(&etcd).await;
    proxy.partition();
    admin.lease_revoke(get_lease_id(&replica)).await.unwrap();
    change_rules(&other, "etl", None).await.unwrap();
    proxy.heal();
    wait_until_async("it has rejoined", async || {
        let status = replica.status();
        status.lease_loss_count == 1 && status.share > 0
    })
    .await;
    assert_eq!(get_ceiling(&replica, "etl"), None);

    admin
        .delete("/vcore/test/common/rules", None)
        .await
        .unwrap();
    admin.lease_revoke(get_lease_id(&replica)).await.unwrap();
    wait_until_async("the rules are stored", async || {
        !read_values(&mut admin, "common/rules").await.is_empty()
    })
    .await;
    let stored = read_values(&mut admin, "common/rules").await;
    assert_eq!(stored[0]["workspaces"], json!({"sales": build_rules(4)}));
}

#[tokio::test]
async fn invalid_or_oversized_change_stores_nothing() {
    let etcd = EtcdCluster::start(1);
    let [replica] = join_replicas(&etcd, 8, 0).await;
    let zero_weight = WorkspaceRules {
        weight: 0,
        ..WorkspaceRules::default()
    };
    for (name, rules) in [("etl", zero_weight), ("", build_rules(8))] {
        let result = change_rules(&replica, name, Some(rules)).await;
        assert_matches!(result, Err(FleetError::Limits(_)));
    }
    let workspaces = (0..10_000).map(|index| (format!("tenant-{index}"), Some(build_rules(8))));
    let result = replica
        .change_workspace_rules(None, workspaces.collect())
        .await;
    assert_matches!(result, Err(FleetError::Invalid(message)) if message.contains("10000 workspaces"));
    assert!(
        read_values(&mut connect_admin(&etcd).await, "common/rules")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn rules_in_format_1_are_applied() {
    let etcd = EtcdCluster::start(1);
    let value = include_str!("fixtures/format-1/rules.json");
    put_value(&mut connect_admin(&etcd).await, "common/rules", value, 0).await;
    let [replica] = join_replicas(&etcd, 100, 0).await;
    let expected = WorkspaceRules {
        ceiling: Some(8),
        max_running_cores: Some(4),
        max_queued_cores: Some(6),
        weight: 2,
        reserve_maximum: true,
    };
    assert_eq!(
        replica.capacity().workspace("etl").unwrap().rules(),
        expected
    );
    assert_eq!(get_ceiling(&replica, "other"), Some(50));
}
