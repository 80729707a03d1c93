//! The leader against etcd's transaction limit, late writes and other leaders.

use std::collections::BTreeMap;

use etcd_client::{Event, WatchOptions};
use serde_json::{Value, json};
use vcore::fleet::Fleet;

use crate::support::*;

#[tokio::test]
async fn more_replicas_than_one_transaction_holds_all_get_shares() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    let idle = json!({"used": 0, "waiting": 0, "wanted": 0, "job": 0, "blocked": false, "bound": 0, "rises": 0});
    for _ in 0..299 {
        let lease = admin.lease_grant(600, None).await.unwrap().id();
        put_value(
            &mut admin,
            &format!("report/{lease:016x}"),
            json!({"cores": idle, "places": idle}),
            lease,
        )
        .await;
    }
    let _leader = create_builder(&etcd)
        .join(create_capacity(3000, 0))
        .await
        .unwrap();
    wait_until_async("each of 300 replicas has 10 cores", async || {
        let grants = read_values(&mut admin, "grant/").await;
        grants
            .iter()
            .map(|grant| &grant["cores"]["held"])
            .eq([&json!(10); 300])
    })
    .await;
}

#[tokio::test]
async fn late_report_does_not_replace_newer_one() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let [other] = join_replicas(&etcd, 8, 0).await;
    let join = Fleet::builder("test", [&proxy.url]).lease(Duration::from_secs(600));
    let replica = join.join(create_capacity(8, 0)).await.unwrap();
    let delayed_request = proxy.partition_at_request(r#""used":8"#);
    let job = retry_until_admitted(&replica, 8).await;
    let delayed_request = delayed_request.await;
    drop(job);
    proxy.heal();
    drop(retry_until_admitted(&other, 8).await);

    delayed_request.deliver().await;
    let key = format!("report/{}", replica.status().lease.unwrap());
    let reports = read_values(&mut connect_admin(&etcd).await, &key).await;
    assert_eq!(reports[0]["cores"]["used"], 0);
    drop(retry_until_admitted(&other, 8).await);
}

#[tokio::test]
async fn concurrent_leaders_never_exceed_ceiling_in_any_revision() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_replicas::<4>(&etcd, 10, 0).await;
    let mut admin = connect_admin(&etcd).await;
    for _ in 0..6 {
        // The old leader continues until its next renewal.
        admin
            .delete("/vcore/test/common/dealer", None)
            .await
            .unwrap();
        let run_job = async |index: usize| drop(retry_until_admitted(&replicas[index], 7).await);
        tokio::join!(run_job(0), run_job(1), run_job(2), run_job(3));
    }

    let end = "/vcore/test/grant/end";
    admin.put(end, "", None).await.unwrap();
    let history = WatchOptions::new().with_prefix().with_start_revision(1);
    let mut history = admin
        .watch("/vcore/test/grant/", Some(history))
        .await
        .unwrap();
    let mut events: Vec<Event> = Vec::new();
    while !events
        .iter()
        .filter_map(Event::kv)
        .any(|write| write.key() == end.as_bytes())
    {
        events.extend_from_slice(history.message().await.unwrap().unwrap().events());
    }
    let writes: Vec<_> = events.iter().filter_map(Event::kv).collect();
    assert!(writes.len() > 24);
    let mut reserved_cores = BTreeMap::new();
    for transaction in writes.chunk_by(|a, b| a.mod_revision() == b.mod_revision()) {
        for write in transaction {
            let grant: Value = serde_json::from_slice(write.value()).unwrap_or_default();
            reserved_cores.insert(write.key(), grant["cores"]["held"].as_u64().unwrap_or(0));
        }
        assert!(
            reserved_cores.values().sum::<u64>() <= 10,
            "{reserved_cores:?}"
        );
    }
}
