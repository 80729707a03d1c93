//! A share lasts as long as its lease, and no longer.

use std::assert_matches;
use std::sync::mpsc;

use vcore::admission::Admission;
use vcore::fabric::{Capacity, Limits, Refusal, Trigger};
use vcore::fleet::{Event, Fleet};
use vcore::{Clock, ManualClock, Refused};

use crate::support::*;

async fn join_with_long_lease(etcd: &EtcdCluster) -> Fleet {
    create_builder(etcd)
        .lease(LONG_LEASE)
        .join(create_capacity(8, 0))
        .await
        .unwrap()
}

async fn count_keys(etcd: &EtcdCluster, prefix: &str) -> usize {
    read_values(&mut connect_admin(etcd).await, prefix)
        .await
        .len()
}

#[tokio::test]
async fn partitioned_replica_stops_before_its_share_moves_and_then_rejoins() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let (event_sender, event_receiver) = mpsc::channel();
    let join = Fleet::builder("test", [&proxy.url]).lease(Duration::from_secs(3));
    let join = join.on_event(move |event| _ = event_sender.send(matches!(event, Event::Rejoined)));
    let partitioned = join.join(create_capacity(8, 4)).await.unwrap();
    let job = retry_until_admitted(&partitioned, 8).await;
    let workspace = partitioned.capacity().default_workspace();
    let Ok(Admission::Queued(queued)) = partitioned.submit(workspace, Trigger::BACKGROUND, 1)
    else {
        panic!("the job does not wait");
    };
    let other = create_builder(&etcd)
        .join(create_capacity(8, 4))
        .await
        .unwrap();

    proxy.partition();
    let successor = retry_until_admitted(&other, 8).await;
    assert!(job.is_cancelled());
    assert_eq!(queued.await.unwrap_err(), Refusal::LeaseLost);
    drop((job, successor));
    assert_eq!(
        admit_interactive(&partitioned, 1).await.unwrap_err(),
        Refusal::LeaseLost
    );
    assert!(partitioned.status().problem.is_some());

    proxy.heal();
    assert!(!retry_until_admitted(&partitioned, 8).await.is_cancelled());
    assert_eq!(
        event_receiver.try_iter().take(2).collect::<Vec<_>>(),
        [false, true]
    );
}

/// To the admitting thread, a pause is a clock that jumps before any task has run.
#[tokio::test]
async fn resumed_replica_admits_nothing_on_old_share() {
    let etcd = EtcdCluster::start(1);
    let clock = ManualClock::new();
    let limits = Limits::Custom {
        ceiling: 8,
        queue_limit: 4,
    };
    let capacity = Capacity::builder(limits).clock(Clock::from(clock.clone()));
    let join = create_builder(&etcd).lease(Duration::from_secs(600));
    let replica = join.join(capacity.build().unwrap()).await.unwrap();
    wait_until_async("the share is the ceiling", async || {
        replica.status().share == 8
    })
    .await;
    let workspace = replica.capacity().default_workspace();
    let (mut small, large) = (
        retry_until_admitted(&replica, 1).await,
        retry_until_admitted(&replica, 7).await,
    );
    let Ok(Admission::Queued(queued)) = replica.submit(workspace, Trigger::BACKGROUND, 1) else {
        panic!("the job does not wait");
    };

    clock.advance(Duration::from_secs(600 * 9 / 10));
    drop(large);
    assert_eq!(queued.await.unwrap_err(), Refusal::LeaseLost);
    assert_eq!(
        admit_interactive(&replica, 1).await.unwrap_err(),
        Refusal::LeaseLost
    );
    assert_eq!(small.scale_up(1), Err(Refusal::LeaseLost));
}

#[tokio::test]
async fn leave_returns_share_before_lease_expires() {
    let etcd = EtcdCluster::start(1);
    let (a, b) = (
        join_with_long_lease(&etcd).await,
        join_with_long_lease(&etcd).await,
    );
    drop(retry_until_admitted(&a, 8).await);
    a.leave().await;
    assert_eq!(count_keys(&etcd, "report/").await, 1);
    assert_eq!(
        admit_interactive(&a, 1).await.unwrap_err(),
        Refusal::LeaseLost
    );
    drop(retry_until_admitted(&b, 8).await);

    drop(b);
    let has_left = async || count_keys(&etcd, "grant/").await == 0;
    wait_until_async("the dropped replica has no grant", has_left).await;
}

#[tokio::test]
async fn leave_with_undropped_job_keeps_share() {
    let etcd = EtcdCluster::start(1);
    let replica = join_with_long_lease(&etcd).await;
    let job = retry_until_admitted(&replica, 8).await;
    replica.leave().await;
    assert!(job.is_cancelled());
    assert_eq!(count_keys(&etcd, "grant/").await, 1);
}

#[tokio::test]
async fn revoked_lease_is_detected_and_replaced() {
    let etcd = EtcdCluster::start(1);
    let replica = join_with_long_lease(&etcd).await;
    let job = retry_until_admitted(&replica, 8).await;
    let lease = replica.status().lease.unwrap();
    let id = i64::from_str_radix(&lease, 16).unwrap();
    connect_admin(&etcd).await.lease_revoke(id).await.unwrap();
    wait_until_async("the job is cancelled", async || job.is_cancelled()).await;
    drop(job);
    drop(retry_until_admitted(&replica, 8).await);
    assert_ne!(replica.status().lease.unwrap(), lease);
}

#[tokio::test]
async fn unreachable_endpoint_causes_failover_without_lease_loss() {
    let etcd = EtcdCluster::start(1);
    let port = etcd.get_ports()[0];
    let proxies = [FaultProxy::start(port).await, FaultProxy::start(port).await];
    let [other] = join_replicas(&etcd, 8, 0).await;
    let join = Fleet::builder("test", proxies.iter().map(|proxy| &proxy.url));
    let replica = join.join(create_capacity(8, 0)).await.unwrap();
    let lease = replica.status().lease;
    for proxy in &proxies {
        proxy.partition();
        drop(retry_until_admitted(&other, 8).await);
        // The events that the partitioned watch has missed cannot be replayed.
        let mut admin = connect_admin(&etcd).await;
        let revision = admin
            .put("elsewhere", "", None)
            .await
            .unwrap()
            .header()
            .unwrap()
            .revision();
        admin.compact(revision, None).await.unwrap();
        drop(retry_until_admitted(&replica, 8).await);
        proxy.heal();
    }
    assert_eq!(replica.status().lease, lease);
}

#[tokio::test]
async fn leave_with_running_work_withholds_cores_after_lease_ends() {
    let etcd = EtcdCluster::start(1);
    let (stopped, other) = (
        join_with_long_lease(&etcd).await,
        join_with_long_lease(&etcd).await,
    );
    let (job, lease_id) = (
        retry_until_admitted(&stopped, 6).await,
        get_lease_id(&stopped),
    );
    let leave = stopped.leave_with_running_work(LONG_LEASE);
    drop(job);
    leave.await;
    let mut admin = connect_admin(&etcd).await;
    admin.lease_revoke(lease_id).await.unwrap();
    wait_until_async("one replica remains", async || other.status().replicas == 1).await;
    let _job = retry_until_admitted(&other, 2).await;
    assert_matches!(
        admit_interactive(&other, 1).await,
        Err(Refusal::Gate(Refused::NoFreeCores { free: 0, .. }))
    );

    let reservation = admin
        .get(format!("/vcore/test/job/{lease_id:016x}"), None)
        .await
        .unwrap();
    admin
        .lease_revoke(reservation.kvs()[0].lease())
        .await
        .unwrap();
    drop(retry_until_admitted(&other, 6).await);
}
