//! A demand's options and the adaptive ceiling apply to jobs that wait for a transfer.

use std::assert_matches;

use tokio::task::JoinSet;
use vcore::admission::{Admit, Demand, Denial};
use vcore::fabric::{Capacity, Cause, Refusal};
use vcore::fleet::{Fleet, Pending};
use vcore::{Admission, Priority, QueuePolicy, Refused};

use crate::support::*;

fn request_waiting_job(replica: &Fleet, demand: &Demand<'_>) -> Pending<'static> {
    match replica.request(demand) {
        Ok(Admission::Queued(pending)) => pending,
        other => panic!("the job does not wait: {other:?}"),
    }
}

#[tokio::test]
async fn priority_orders_jobs_through_transfer_and_queue() {
    let etcd = EtcdCluster::start(1);
    let [other] = join_replicas(&etcd, 1, 4).await;
    let running = retry_until_admitted(&other, 1).await;
    let replica = create_builder(&etcd)
        .join(create_capacity(1, 4))
        .await
        .unwrap();
    let [low, normal, high] = [Priority::Low, Priority::Normal, Priority::High]
        .map(|priority| request_waiting_job(&replica, &Demand::background(1).priority(priority)));
    wait_until_async("all are queued", async || {
        replica.capacity().snapshot().queued == 3
    })
    .await;
    drop(running);
    // With one core, a job that started out of order would block this loop.
    for job in [high, normal, low] {
        drop(with_timeout(job).await.unwrap());
    }
}

#[tokio::test]
async fn expiry_ends_wait_for_transfer_and_wait_in_queue() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let [other] = join_replicas(&etcd, 1, 4).await;
    let _running = retry_until_admitted(&other, 1).await;
    let builder = Fleet::builder("test", [&proxy.url]).lease(LONG_LEASE);
    let replica = builder.join(create_capacity(1, 4)).await.unwrap();
    let demand = Demand::background(1).expiry(Duration::from_millis(200));
    let result = with_timeout(request_waiting_job(&replica, &demand)).await;
    assert_matches!(result, Err(Refusal::Gate(Refused::Expired)));

    proxy.partition();
    let jobs = [(); 4].map(|()| request_waiting_job(&replica, &demand));
    for job in jobs {
        assert_matches!(
            with_timeout(job).await,
            Err(Refusal::Gate(Refused::Expired))
        );
    }
}

#[tokio::test]
async fn usable_cores_refuse_immediately_and_create_no_workspace() {
    let etcd = EtcdCluster::start(1);
    let [limited, other] = join_replicas(&etcd, 16, 0).await;
    limited.set_usable_cores(2);
    let _job = retry_until_admitted(&limited, 2).await;
    let result = limited.request(&Demand::interactive(1).workspace("new"));
    assert_matches!(result, Err(Denial::Refused(refusal)) if refusal.cause() == Cause::NoFreeCores);
    assert!(limited.capacity().find_workspace("new").is_none());
    drop(retry_until_admitted(&other, 14).await);
}

#[tokio::test]
async fn fair_policy_orders_jobs_through_transfer_and_queue() {
    let etcd = EtcdCluster::start(1);
    let [other] = join_replicas(&etcd, 1, 32).await;
    let running = retry_until_admitted(&other, 1).await;
    let builder = Capacity::builder(other.capacity().settings()).queue_policy(QueuePolicy::Fair);
    let replica = create_builder(&etcd)
        .join(builder.build().unwrap())
        .await
        .unwrap();
    let mut jobs = JoinSet::new();
    for name in [["busy"; 30].as_slice(), &["quiet"]].concat() {
        let job = request_waiting_job(&replica, &Demand::background(1).workspace(name));
        jobs.spawn(async move { (name, job.await.unwrap()) });
    }
    wait_until_async("all are queued", async || {
        replica.capacity().snapshot().queued == 31
    })
    .await;
    drop(running);
    let mut order = Vec::new();
    while let Some(result) = with_timeout(jobs.join_next()).await {
        order.push(result.unwrap().0);
    }
    assert!(order[..10].contains(&"quiet"), "{order:?}");
}

#[tokio::test]
async fn try_start_admits_only_within_share() {
    let etcd = EtcdCluster::start(1);
    let replicas = join_replicas::<2>(&etcd, 16, 0).await;
    let replica = &replicas[1];
    wait_until_async("the share is half", async || replica.status().share == 8).await;
    assert!(replica.try_start(&Demand::interactive(9)).is_none());
    assert!(replica.try_start(&Demand::interactive(8)).is_some());
    replica.leave().await;
    assert!(replica.try_start(&Demand::interactive(1)).is_none());
}
