//! Recorded jobs are adopted by exactly one replica, with their cores.

use std::assert_matches;
use std::collections::BTreeSet;

use vcore::Refused;
use vcore::fabric::{OwnedJob, Refusal, Trigger, WorkspaceRules};
use vcore::fleet::{AdoptedJob, Fleet, FleetBuilder, FleetError, JobRecord};

use crate::support::*;

const CEILING: u32 = 100;

async fn join_replica(builder: FleetBuilder, adopts_jobs: bool) -> Fleet {
    let builder = builder.lease(LONG_LEASE).adopt_jobs(adopts_jobs);
    builder.join(create_capacity(CEILING, 10)).await.unwrap()
}

async fn start_recorded_job(replica: &Fleet, cores: u32, payload: &str) -> (OwnedJob, JobRecord) {
    let job = retry_in_workspace(replica, "etl", cores).await;
    let workspace = replica.capacity().workspace("etl").unwrap();
    let record = replica
        .record_job(workspace, Trigger::Pipeline, cores, payload)
        .await;
    (job, record.unwrap())
}

async fn receive_job(replica: &Fleet) -> AdoptedJob {
    with_timeout(replica.receive_adopted_job()).await.unwrap()
}

#[tokio::test]
async fn crashed_replicas_job_is_adopted_before_queued_job_gets_its_cores() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let survivor = join_replica(create_builder(&etcd), true).await;
    let crashed = join_replica(Fleet::builder("test", [&proxy.url]), true).await;
    let (_job, mut record) = start_recorded_job(&crashed, CEILING, "creating").await;
    crashed
        .update_job_record(&mut record, "batch 7")
        .await
        .unwrap();
    let queued = submit_waiting_job(&survivor, Trigger::BACKGROUND, 1);
    wait_until_async("the job is queued", async || {
        survivor.capacity().snapshot().queued == 1
    })
    .await;

    proxy.partition();
    let mut admin = connect_admin(&etcd).await;
    admin.lease_revoke(get_lease_id(&crashed)).await.unwrap();
    let adopted = receive_job(&survivor).await;
    assert_eq!(
        (adopted.record.get_payload(), adopted.record.get_workspace()),
        ("batch 7", "etl")
    );
    assert_eq!(adopted.record.get_id(), record.get_id());
    wait_until_async("the share includes the job", async || {
        survivor.status().share == CEILING
    })
    .await;
    let snapshot = survivor.capacity().snapshot();
    assert_eq!(
        (adopted.job.cores(), snapshot.in_use, snapshot.queued),
        (CEILING, CEILING, 1)
    );

    // The previous owner can no longer change the record.
    proxy.heal();
    assert_matches!(
        crashed.remove_job_record(record.clone()).await,
        Err(FleetError::LeaseLost(_))
    );
    assert!(!crashed.owns_job_record(&record) && survivor.owns_job_record(&adopted.record));
    assert_eq!(read_values(&mut admin, "job/").await.len(), 1);

    survivor.remove_job_record(adopted.record).await.unwrap();
    assert!(read_values(&mut admin, "job/").await.is_empty());
    drop(adopted.job);
    drop(with_timeout(queued).await.unwrap());
}

#[tokio::test]
async fn stopped_replicas_jobs_are_each_adopted_once() {
    const JOB_COUNT: u32 = 80;
    let etcd = EtcdCluster::start(1);
    let stopped = join_replica(create_builder(&etcd), true).await;
    let survivors = [
        join_replica(create_builder(&etcd), true).await,
        join_replica(create_builder(&etcd), true).await,
    ];
    let mut jobs = Vec::new();
    for index in 0..JOB_COUNT {
        jobs.push(start_recorded_job(&stopped, 1, &index.to_string()).await);
    }
    let (_, finished) = start_recorded_job(&stopped, 1, "finished").await;
    stopped.remove_job_record(finished).await.unwrap();
    let leave = stopped.leave_with_running_work(LONG_LEASE);
    let lease_id = read_values(&mut connect_admin(&etcd).await, "job/").await[0]["owner"]
        .as_i64()
        .unwrap();
    drop(jobs);
    leave.await;
    assert!(stopped.receive_adopted_job().await.is_none());
    connect_admin(&etcd)
        .await
        .lease_revoke(lease_id)
        .await
        .unwrap();

    let (mut payloads, mut adopted_jobs) = (BTreeSet::new(), Vec::new());
    for _ in 0..JOB_COUNT {
        let adopted = tokio::select! {
            adopted = receive_job(&survivors[0]) => adopted,
            adopted = receive_job(&survivors[1]) => adopted,
        };
        assert!(payloads.insert(adopted.record.get_payload().parse::<u32>().unwrap()));
        adopted_jobs.push(adopted);
    }
    let _remainder = retry_until_admitted(&survivors[0], CEILING - JOB_COUNT).await;
    let in_use: u32 = survivors
        .iter()
        .map(|replica| replica.capacity().snapshot().in_use)
        .sum();
    assert_eq!(in_use, CEILING);
}

#[tokio::test]
async fn orphan_keeps_capacity_and_workspace_cores_until_adopter_joins() {
    let etcd = EtcdCluster::start(1);
    let rules = WorkspaceRules {
        ceiling: Some(64),
        ..WorkspaceRules::default()
    };
    let join_with_rules = async |adopts_jobs| {
        let capacity = create_capacity(CEILING, 10);
        capacity.add_workspace("etl", rules).unwrap();
        create_builder(&etcd)
            .adopt_jobs(adopts_jobs)
            .join(capacity)
            .await
            .unwrap()
    };
    let stopped = join_with_rules(false).await;
    drop(start_recorded_job(&stopped, 60, "").await);
    stopped.leave().await;

    let other = join_with_rules(false).await;
    let workspace = other.capacity().workspace("etl").unwrap();
    let assert_cores_are_withheld = async || {
        drop((
            retry_until_admitted(&other, 36).await,
            retry_in_workspace(&other, "etl", 4).await,
        ));
        wait_until_async("the totals include the job", async || {
            other.status().fleet_in_use >= 60
        })
        .await;
        let result = admit_interactive(&other, 41).await;
        assert_matches!(result, Err(Refusal::Gate(Refused::NoFreeCores { .. })));
        let result = other.admit(workspace, Trigger::INTERACTIVE, 5).await;
        assert_matches!(result, Err(Refusal::WorkspaceFull { held: 60, .. }));
    };
    assert_cores_are_withheld().await;

    let adopter = join_with_rules(true).await;
    let adopted = receive_job(&adopter).await;
    assert_cores_are_withheld().await;
    adopter.remove_job_record(adopted.record).await.unwrap();
    drop(adopted.job);
    drop(retry_in_workspace(&other, "etl", 64).await);
}

#[tokio::test]
async fn orphan_counts_under_workspace_limit_set_after_its_creation() {
    let etcd = EtcdCluster::start(1);
    let stopped = join_replica(create_builder(&etcd), false).await;
    drop(start_recorded_job(&stopped, 60, "").await);
    stopped.leave().await;

    let capacity = create_capacity(CEILING, 10);
    let rules = WorkspaceRules {
        ceiling: Some(64),
        ..WorkspaceRules::default()
    };
    capacity.add_workspace("etl", rules).unwrap();
    let other = create_builder(&etcd).join(capacity).await.unwrap();
    drop(retry_in_workspace(&other, "etl", 4).await);
    let workspace = other.capacity().workspace("etl").unwrap();
    let result = other.admit(workspace, Trigger::INTERACTIVE, 5).await;
    assert_matches!(result, Err(Refusal::WorkspaceFull { .. }));
}

#[tokio::test]
async fn replica_that_loses_its_lease_adopts_its_own_job() {
    let etcd = EtcdCluster::start(1);
    let replica = join_replica(create_builder(&etcd), true).await;
    let (mut job, record) = start_recorded_job(&replica, 8, "session 1").await;
    connect_admin(&etcd)
        .await
        .lease_revoke(get_lease_id(&replica))
        .await
        .unwrap();
    with_timeout(job.cancelled()).await;
    assert!(!replica.owns_job_record(&record));
    drop(job);
    let adopted = receive_job(&replica).await;
    assert!(adopted.record.get_id() == record.get_id() && !adopted.job.is_cancelled());
}

#[tokio::test]
async fn record_job_with_oversized_payload_or_cancelled_leaves_no_record() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let replica = join_replica(Fleet::builder("test", [&proxy.url]), false).await;
    let workspace = replica.capacity().default_workspace();
    let payload = "x".repeat(JobRecord::MAX_PAYLOAD_BYTES + 1);
    assert_matches!(
        replica
            .record_job(workspace, Trigger::Pipeline, 1, payload)
            .await,
        Err(FleetError::Invalid(_))
    );

    let request = tokio::select! {
        biased;
        request = proxy.partition_at_request("payload") => request,
        result = replica.record_job(workspace, Trigger::Pipeline, 1, "") => panic!("{result:?}"),
    };
    request.deliver().await;
    let mut admin = connect_admin(&etcd).await;
    wait_until_async("the record is written", async || {
        read_values(&mut admin, "job/").await.len() == 1
    })
    .await;
    proxy.heal();
    wait_until_async("the record is removed", async || {
        read_values(&mut admin, "job/").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn creation_that_reaches_etcd_after_removal_leaves_no_record() {
    let etcd = EtcdCluster::start(1);
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let replica = join_replica(Fleet::builder("test", [&proxy.url]), false).await;
    let workspace = replica.capacity().default_workspace();
    let request = proxy.partition_at_request("payload");
    let delay_first_attempt = async {
        let request = request.await;
        proxy.heal();
        request
    };
    let (record, late_request) = tokio::join!(
        replica.record_job(workspace, Trigger::Pipeline, 1, ""),
        delay_first_attempt
    );
    replica.remove_job_record(record.unwrap()).await.unwrap();
    late_request.deliver().await;
    let mut admin = connect_admin(&etcd).await;
    assert!(read_values(&mut admin, "job/").await.is_empty());

    // Only a creation that got no answer leaves a tombstone, which ends with the lease.
    let (_, record) = start_recorded_job(&replica, 1, "").await;
    replica.remove_job_record(record).await.unwrap();
    assert_eq!(read_values(&mut admin, "removed/").await.len(), 1);
    replica.leave().await;
    assert!(read_values(&mut admin, "removed/").await.is_empty());
}
