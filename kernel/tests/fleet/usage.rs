//! Usage and debt are the capacity's, whichever replica ran the jobs.

use std::collections::BTreeMap;

use etcd_client::{Client, KeyValue};
use serde_json::{Value, json};
use vcore::fabric::{Capacity, Cause, Change, CoreTime, RunningJobs, Sku, Trigger, Usage};
use vcore::fleet::{Fleet, FleetBuilder};
use vcore::{Clock, ManualClock};

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);

/// A replica of an F64 whose jobs run in manual time.
async fn join_with_clock(builder: FleetBuilder) -> (Fleet, ManualClock) {
    let clock = ManualClock::new();
    let capacity = Capacity::builder(Sku::F64).clock(Clock::from(clock.clone()));
    let join = builder
        .lease(Duration::from_secs(3))
        .join(capacity.build().unwrap());
    (join.await.unwrap(), clock)
}

async fn join_replica(etcd: &EtcdCluster) -> (Fleet, ManualClock) {
    join_with_clock(create_builder(etcd)).await
}

async fn join_through_proxy(proxy: &FaultProxy) -> (Fleet, ManualClock) {
    let (replica, clock) = join_with_clock(Fleet::builder("test", [&proxy.url])).await;
    wait_until_async("it has a share", async || replica.status().share > 0).await;
    (replica, clock)
}

async fn run_job((replica, clock): &(Fleet, ManualClock), workspace: &str, cores: u32, hours: u32) {
    let workspace = replica.capacity().workspace(workspace).unwrap();
    wait_until_async("the job has run", async || {
        let job = replica.admit(workspace, Trigger::INTERACTIVE, cores).await;
        job.inspect(|_| clock.advance(HOUR * hours)).is_ok()
    })
    .await;
}

async fn read_vcore_hours(replica: &Fleet, workspace: &str) -> f64 {
    let usage = replica.usage().await.unwrap();
    usage
        .get(workspace)
        .map_or(0.0, |usage| usage.total().vcore_hours())
}

fn get_record_key(replica: &Fleet) -> String {
    format!("/vcore/test/usage/{}", replica.status().lease.unwrap())
}

/// Backdates a record, and waits until the leader has merged it.
async fn age_record(etcd: &EtcdCluster, key: &str) {
    let mut admin = connect_admin(etcd).await;
    let found = admin.get(key, None).await.unwrap();
    let mut record: Value = serde_json::from_slice(found.kvs()[0].value()).unwrap();
    record["written_at"]["secs_since_epoch"] = json!(0);
    admin.put(key, record.to_string(), None).await.unwrap();
    let is_removed = async || admin.get(key, None).await.unwrap().kvs().is_empty();
    wait_until_async("the record is removed", is_removed).await;
}

/// Waits until the leader has saved a ledger that accounts for `used`.
async fn wait_for_saved_ledger(etcd: &EtcdCluster, used: CoreTime) {
    let mut admin = connect_admin(etcd).await;
    wait_until_async("the ledger is saved", async || {
        let found = admin.get("/vcore/test/ledger", None).await.unwrap();
        let read = |entry: &KeyValue| serde_json::from_slice::<Value>(entry.value()).unwrap();
        (found.kvs().iter().map(read)).any(|saved| saved["covers"] == json!(used))
    })
    .await;
}

#[tokio::test]
async fn usage_is_summed_by_workspace_and_outlives_replicas() {
    let etcd = EtcdCluster::start(1);
    let (a, b) = (join_replica(&etcd).await, join_replica(&etcd).await);
    run_job(&a, "etl", 8, 2).await;
    run_job(&b, "etl", 4, 1).await;
    run_job(&b, "a \"name\"/\n", 1, 3).await;
    wait_until_async("a sees b's", async || {
        read_vcore_hours(&a.0, "etl").await == 20.0
    })
    .await;
    tokio::join!(a.0.leave(), b.0.leave());

    let (c, _) = join_replica(&etcd).await;
    assert_eq!(read_vcore_hours(&c, "etl").await, 20.0);
    assert_eq!(read_vcore_hours(&c, "a \"name\"/\n").await, 3.0);
}

#[tokio::test]
async fn old_record_is_merged_and_counted_once() {
    let etcd = EtcdCluster::start(1);
    let a = join_replica(&etcd).await;
    let key = get_record_key(&a.0);
    for round in 1..=3 {
        run_job(&a, "etl", 8, 1).await;
        assert_eq!(read_vcore_hours(&a.0, "etl").await, f64::from(8 * round));
        age_record(&etcd, &key).await;
        assert_eq!(read_vcore_hours(&a.0, "etl").await, f64::from(8 * round));
    }
}

#[tokio::test]
async fn late_record_does_not_replace_newer_one() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let a = join_through_proxy(&proxy).await;
    let late = proxy.partition_at_request("written_at");
    run_job(&a, "etl", 8, 1).await;
    let late = late.await;
    proxy.heal();
    run_job(&a, "etl", 8, 1).await;
    assert_eq!(read_vcore_hours(&a.0, "etl").await, 16.0);
    late.deliver().await;
    assert_eq!(read_vcore_hours(&a.0, "etl").await, 16.0);
}

#[tokio::test]
async fn record_merged_before_its_acknowledgement_is_counted_once() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let _leader = join_replica(&etcd).await;
    let a = join_through_proxy(&proxy).await;
    let key = get_record_key(&a.0);
    // The record that is unacknowledged is the process's first, and then a later one.
    for (earlier_hours, total) in [(0, 8.0), (1, 24.0)] {
        if earlier_hours > 0 {
            run_job(&a, "etl", 8, earlier_hours).await;
            assert_eq!(read_vcore_hours(&a.0, "etl").await, total - 8.0);
        }
        let unacknowledged = proxy.partition_at_request("written_at");
        run_job(&a, "etl", 8, 1).await;
        unacknowledged.await.deliver().await;
        age_record(&etcd, &key).await;
        proxy.heal();
        assert_eq!(read_vcore_hours(&a.0, "etl").await, total);
    }
}

#[tokio::test]
async fn capacity_that_joins_again_is_not_billed_again() {
    let etcd = EtcdCluster::start(1);
    let (first, clock) = join_replica(&etcd).await;
    run_job(&(first.clone(), clock.clone()), "etl", 8, 1).await;
    first.leave().await;
    let second = create_builder(&etcd).lease(Duration::from_secs(3));
    let second = (second.join(first.capacity().clone()).await.unwrap(), clock);
    run_job(&second, "etl", 2, 1).await;
    assert_eq!(read_vcore_hours(&second.0, "etl").await, 10.0);
}

#[tokio::test]
async fn longest_names_each_keep_their_usage() {
    let etcd = EtcdCluster::start(1);
    let (a, clock) = join_replica(&etcd).await;
    wait_until_async("the share is the ceiling", async || a.status().share == 384).await;
    // JSON takes six bytes for each of these characters.
    let get_character =
        |number: u32, position: u32| char::from(16 + (number >> position.min(12) & 15) as u8);
    let start = |number: u32| {
        let positions = 0..Capacity::MAX_NAME_CHARS as u32;
        let name: String = positions
            .map(|position| get_character(number, 4 * position))
            .collect();
        let workspace = a.capacity().workspace(&name).unwrap();
        workspace.submit(Trigger::INTERACTIVE, 1).unwrap()
    };
    for first in [0, 350, 700] {
        let _jobs: Vec<_> = (first..first + 350).map(start).collect();
        clock.advance(Duration::from_secs(1) / 10);
    }
    let usage = a.usage().await.unwrap();
    let expected = CoreTime::of(1, Duration::from_secs(1) / 10);
    assert_eq!(
        usage
            .values()
            .filter(|usage| usage.total() == expected)
            .count(),
        1050
    );
}

#[tokio::test]
async fn rejoining_replica_does_not_owe_usage_that_fleet_has_paid() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let busy = join_replica(&etcd).await;
    let (partitioned, clock) = join_through_proxy(&proxy).await;
    proxy.partition();
    wait_until_async("the lease is lost", async || {
        partitioned.status().lease.is_none()
    })
    .await;
    // Three days at the base rate, which is never more than an F64 can pay.
    run_job(&busy, "etl", 128, 72).await;
    clock.advance(HOUR * 72);
    wait_for_saved_ledger(&etcd, CoreTime::of(128, HOUR * 72)).await;

    proxy.heal();
    wait_until_async("it has rejoined", async || {
        partitioned.status().replicas == 2
    })
    .await;
    for clock in [&clock, &busy.1] {
        clock.advance(Duration::from_secs(30));
    }
    assert_eq!(partitioned.capacity().debt(), busy.0.capacity().debt());
}

#[tokio::test]
async fn new_replica_starts_from_debt_after_change_of_limits() {
    let etcd = EtcdCluster::start(1);
    let busy_replica = join_replica(&etcd).await;
    wait_for_saved_ledger(&etcd, CoreTime::ZERO).await;
    run_job(&busy_replica, "etl", 384, 12).await;
    wait_for_saved_ledger(&etcd, CoreTime::of(384, HOUR * 12)).await;
    let mut admin = connect_admin(&etcd).await;
    let mut read_revision = async |key: &str| {
        let found = admin.get(format!("/vcore/test/{key}"), None).await;
        found.unwrap().kvs()[0].mod_revision()
    };
    // A day as an F2048 pays it all off.
    for (sku, hours) in [(Sku::F2048, 25), (Sku::F64, 0)] {
        let change = Change {
            sku: Some(sku),
            ..Change::default()
        };
        busy_replica
            .0
            .change(&change, RunningJobs::Drain)
            .await
            .unwrap();
        let saved = async || read_revision("ledger").await > read_revision("common/limits").await;
        wait_until_async("the ledger is saved under the new limits", saved).await;
        busy_replica.1.advance(HOUR * hours);
    }
    let (new_replica, _) = join_replica(&etcd).await;
    assert_eq!(new_replica.capacity().debt().owed, CoreTime::ZERO);
}

#[tokio::test]
async fn debt_of_one_replica_throttles_current_and_later_replicas() {
    let etcd = EtcdCluster::start(1);
    let (busy_replica, idle_replica) = (join_replica(&etcd).await, join_replica(&etcd).await);
    drop(retry_until_admitted(&idle_replica.0, 1).await);
    // At 384 VCores an F64 is overdrawn after 10 hours.
    run_job(&busy_replica, "etl", 384, 12).await;
    busy_replica.0.leave().await;

    let is_refused = async |(replica, clock): &(Fleet, ManualClock)| {
        if replica.capacity().debt().clears_in.is_none() {
            clock.advance(Duration::from_secs(30));
            return false;
        }
        admit_interactive(replica, 1)
            .await
            .is_err_and(|refusal| refusal.cause() == Cause::Overdrawn)
    };
    wait_until_async("the idle replica is overdrawn", async || {
        is_refused(&idle_replica).await
    })
    .await;
    idle_replica.0.leave().await;

    let new_replica = join_replica(&etcd).await;
    wait_until_async("the new replica is overdrawn", async || {
        is_refused(&new_replica).await
    })
    .await;
    assert!(new_replica.0.capacity().debt().owed <= CoreTime::of(384, HOUR * 12));
}

/// Sums the usage records as release 0.1.0 does.
async fn sum_stored_usage(admin: &mut Client) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for record in read_values(admin, "usage/").await {
        for (name, usage) in record["workspaces"].as_object().unwrap() {
            *sums.entry(name.clone()).or_default() += usage["capacity"].as_u64().unwrap();
        }
    }
    sums
}

#[tokio::test]
async fn thousands_of_workspaces_keep_their_usage_through_merges() {
    const WORKSPACE_COUNT: usize = 4000;
    const ROUND_COUNT: u64 = 6;
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    // Release 0.1.0 has filled its merged record with names that have no usage.
    let idle_names: BTreeMap<_, _> = (0..1000)
        .map(|index| (format!("idle-{index}"), Usage::default()))
        .collect();
    put_value(
        &mut admin,
        "usage/retired",
        json!({"workspaces": idle_names, "receipts": []}),
        0,
    )
    .await;

    let clock = ManualClock::new();
    let capacity = Capacity::builder(Sku::F64)
        .clock(Clock::from(clock.clone()))
        .build()
        .unwrap();
    let replica = create_builder(&etcd)
        .lease(LONG_LEASE)
        .join(capacity)
        .await
        .unwrap();
    for _ in 0..ROUND_COUNT {
        for index in 0..WORKSPACE_COUNT {
            let _job = retry_in_workspace(&replica, &format!("tenant-{index}"), 1).await;
            clock.advance(Duration::from_millis(10));
        }
        replica.usage().await.unwrap();
    }
    age_record(&etcd, &get_record_key(&replica)).await;
    wait_until_async("duplicate names are merged", async || {
        let records = read_values(&mut admin, "usage/").await;
        let entry_count: usize = records
            .iter()
            .map(|record| record["workspaces"].as_object().unwrap().len())
            .sum();
        entry_count < 1000 + 4 * WORKSPACE_COUNT
    })
    .await;

    let expected_nanos = ROUND_COUNT * 10_000_000;
    let stored = sum_stored_usage(&mut admin).await;
    let usage = replica.usage().await.unwrap();
    for name in (0..WORKSPACE_COUNT).map(|index| format!("tenant-{index}")) {
        assert_eq!(
            (stored[&name], usage[&name].total().as_nanos() as u64),
            (expected_nanos, expected_nanos),
            "{name}"
        );
    }
    assert!(!usage.contains_key(""));
}

#[tokio::test]
async fn leave_without_etcd_saves_usage_and_next_join_records_it_once() {
    let (etcd, directory) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let first =
        join_with_clock(Fleet::builder("test", [&proxy.url]).state_directory(directory.path()))
            .await;
    run_job(&first, "etl", 8, 1).await;
    assert_eq!(read_vcore_hours(&first.0, "etl").await, 8.0);

    // One batch is committed without an acknowledgement, and later usage is never sent.
    let job = retry_in_workspace(&first.0, "etl", 1).await;
    let unacknowledged = proxy.partition_at_request("written_at");
    first.1.advance(HOUR);
    unacknowledged.await.deliver().await;
    first.1.advance(HOUR);
    drop(job);
    first.0.leave().await;
    assert_eq!(first.0.get_lost_usage(), CoreTime::ZERO);

    // Restoring the file afterwards is a crash before its next save.
    let path = directory.path().join("fleet-test.json");
    let saved_file = std::fs::read(&path).unwrap();
    for _ in 0..2 {
        std::fs::write(&path, &saved_file).unwrap();
        let (next, _) =
            join_with_clock(create_builder(&etcd).state_directory(directory.path())).await;
        assert_eq!(read_vcore_hours(&next, "etl").await, 10.0);
        next.leave().await;
    }
}

#[tokio::test]
async fn state_file_of_running_replica_has_usage_that_etcd_lacks() {
    let (etcd, directory) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let crashed =
        join_with_clock(Fleet::builder("test", [&proxy.url]).state_directory(directory.path()))
            .await;
    let job = retry_in_workspace(&crashed.0, "etl", 8).await;
    proxy.partition();
    crashed.1.advance(HOUR);
    drop(job);
    let (path, copy) = (
        directory.path().join("fleet-test.json"),
        tempfile::tempdir().unwrap(),
    );
    wait_until_async("the usage is saved", async || path.exists()).await;
    std::fs::copy(path, copy.path().join("fleet-test.json")).unwrap();

    let (next, _) = join_with_clock(create_builder(&etcd).state_directory(copy.path())).await;
    assert_eq!(read_vcore_hours(&next, "etl").await, 8.0);
}

#[tokio::test]
async fn leave_without_etcd_or_state_directory_reports_lost_usage() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let (replica, clock) = join_through_proxy(&proxy).await;
    let job = retry_until_admitted(&replica, 8).await;
    proxy.partition();
    clock.advance(HOUR);
    drop(job);
    replica.leave().await;
    assert_eq!(replica.get_lost_usage(), CoreTime::of(8, HOUR));
}
