//! Values that release 0.1.0 wrote to etcd: two replicas of an F64 with smoothing.

use std::collections::BTreeMap;

use etcd_client::{Client, PutOptions};
use serde_json::{Value, json};
use vcore::fabric::{Capacity, CoreTime, Sku};
use vcore::fleet::Fleet;

use crate::support::*;

const KEYS: &str = include_str!("fixtures/format-1/keys.json");
const LEASED_KEYS: &str = include_str!("fixtures/format-1/leased-keys.json");
const EXPECTED_USAGE: &str = include_str!("fixtures/format-1/usage.json");

const LEADER_KEY: &str = "/vcore/compat/common/dealer";
const LEASE_IDS: [i64; 2] = [0x265d_a2e9_a123_3909, 0x265d_a2e9_a123_3916];

fn parse_fixture(fixture: &str) -> BTreeMap<String, String> {
    serde_json::from_str(fixture).unwrap()
}

async fn load_keys(admin: &mut Client) {
    for (key, value) in parse_fixture(KEYS) {
        admin.put(key, value, None).await.unwrap();
    }
}

/// Attaches each key to the lease that it names. The leader's key gets the first lease.
async fn load_leased_keys(admin: &mut Client) {
    for id in LEASE_IDS {
        let options = etcd_client::LeaseGrantOptions::new().with_id(id);
        admin.lease_grant(600, Some(options)).await.unwrap();
    }
    for (key, value) in parse_fixture(LEASED_KEYS) {
        let lease = i64::from_str_radix(key.rsplit('/').next().unwrap(), 16);
        let options = PutOptions::new().with_lease(lease.unwrap_or(LEASE_IDS[0]));
        admin.put(key, value, Some(options)).await.unwrap();
    }
}

async fn join_fleet(etcd: &EtcdCluster) -> Fleet {
    let builder = Fleet::builder("compat", etcd.get_urls());
    builder
        .join(Capacity::new(Sku::F64).unwrap())
        .await
        .unwrap()
}

async fn read_json(admin: &mut Client, key: &str) -> Value {
    let response = admin.get(key, None).await.unwrap();
    let entry = response.kvs().first();
    entry.map_or(Value::Null, |entry| {
        serde_json::from_slice(entry.value()).unwrap()
    })
}

async fn assert_expected_usage(replica: &Fleet) {
    let expected: Value = serde_json::from_str(EXPECTED_USAGE).unwrap();
    let usage = replica.usage().await.unwrap();
    let expected_workspaces = expected["workspaces"].as_object().unwrap();
    assert!(usage.keys().eq(expected_workspaces.keys()), "{usage:?}");
    for (name, usage) in usage {
        for (field, actual) in [
            ("capacity_cu_hours", usage.capacity),
            ("autoscale_cu_hours", usage.autoscale),
        ] {
            let expected = expected_workspaces[&name][field].as_f64().unwrap();
            assert!((actual.cu_hours() - expected).abs() < 1e-15, "{name}");
        }
    }
}

/// Asserts that `actual` has every field of `released`, so that release 0.1.0 can parse it.
fn assert_has_fields(actual: &Value, released: &Value) {
    for (name, value) in released.as_object().into_iter().flatten() {
        let field = actual.get(name);
        assert_has_fields(
            field.unwrap_or_else(|| panic!("no {name}: {actual}")),
            value,
        );
    }
}

#[tokio::test]
async fn stored_keys_loaded_give_expected_usage_before_and_after_compaction() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    load_keys(&mut admin).await;
    let replica = join_fleet(&etcd).await;
    assert_expected_usage(&replica).await;

    // The records are over an hour old, so the leader compacts them.
    for id in LEASE_IDS {
        let key = format!("/vcore/compat/usage/{id:016x}");
        wait_until_async("the record is compacted", async || {
            read_json(&mut admin, &key).await.is_null()
        })
        .await;
    }
    assert_expected_usage(&replica).await;
}

#[tokio::test]
async fn stored_ledger_loaded_restores_debt() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    load_keys(&mut admin).await;
    let mut ledger = read_json(&mut admin, "/vcore/compat/ledger").await;
    ledger["saved_at"] = json!(std::time::SystemTime::now());
    let put = admin.put("/vcore/compat/ledger", ledger.to_string(), None);
    put.await.unwrap();
    let owed = join_fleet(&etcd).await.capacity().debt().owed;
    assert!(owed > CoreTime::from_nanos(2_000_000_000_000), "{owed:?}");
}

#[tokio::test]
async fn leased_keys_loaded_keep_their_shares_until_their_leases_end() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    load_keys(&mut admin).await;
    load_leased_keys(&mut admin).await;
    let replica = join_fleet(&etcd).await;
    wait_until_async("the summary is read", async || {
        replica.status().replicas == 2
    })
    .await;

    admin.delete(LEADER_KEY, None).await.unwrap();
    wait_until_async("the replica leads", async || replica.status().replicas == 3).await;
    assert_eq!(replica.status().share, 0);

    admin.lease_revoke(LEASE_IDS[0]).await.unwrap();
    wait_until_async("one share is free", async || replica.status().share > 0).await;
    assert!(replica.status().share <= 192);
    let grant_key = format!("/vcore/compat/grant/{:016x}", LEASE_IDS[1]);
    assert_eq!(
        read_json(&mut admin, &grant_key).await["cores"]["held"],
        192
    );

    admin.lease_revoke(LEASE_IDS[1]).await.unwrap();
    let workspace = replica.capacity().default_workspace();
    let job = replica.admit(workspace, vcore::fabric::Trigger::BACKGROUND, 384);
    drop(job.await.unwrap());
}

#[tokio::test]
async fn written_values_have_every_field_of_format_1() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    let replica = join_fleet(&etcd).await;
    let mut jobs = Vec::new();
    for name in ["default", "etl", "sales"] {
        let workspace = replica.capacity().workspace(name).unwrap();
        let job = replica.admit(workspace, vcore::fabric::Trigger::BACKGROUND, 1);
        jobs.push(job.await.unwrap());
    }
    let lease = replica.status().lease.unwrap();
    let released_lease = format!("{:016x}", LEASE_IDS[0]);
    for (key, released) in [KEYS, LEASED_KEYS].into_iter().flat_map(parse_fixture) {
        if key.ends_with(&format!("{:016x}", LEASE_IDS[1])) {
            continue;
        }
        let key = key.replace(&released_lease, &lease);
        wait_until_async(&key, async || !read_json(&mut admin, &key).await.is_null()).await;
        let actual = read_json(&mut admin, &key).await;
        assert_has_fields(&actual, &serde_json::from_str(&released).unwrap());
    }
}
