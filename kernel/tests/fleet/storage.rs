//! etcd's quota: compaction, and a full database.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};

use crate::support::*;

const QUOTA_BYTES: i64 = 4 << 20;

fn start_small_etcd() -> EtcdCluster {
    EtcdCluster::start_with_flags(
        1,
        "http",
        &[&format!("--quota-backend-bytes={QUOTA_BYTES}")],
    )
}

/// Adds one revision of 64 KiB, and returns whether etcd accepted it.
async fn add_history(admin: &mut Client) -> bool {
    admin.put("other", vec![0; 64 << 10], None).await.is_ok()
}

#[tokio::test]
async fn leader_compacts_history_each_time_half_of_quota_is_used() {
    let etcd = start_small_etcd();
    let builder = create_builder(&etcd).etcd_quota(QUOTA_BYTES as u64);
    let replica = builder.join(create_capacity(8, 0)).await.unwrap();
    let mut admin = connect_admin(&etcd).await;
    // In total this writes more than the quota.
    for _ in 0..3 {
        wait_until_async("half of the quota is used", async || {
            assert!(add_history(&mut admin).await);
            // A read of the history's hash commits etcd's write batch, which updates the size.
            admin.hash().await.unwrap();
            read_used_bytes(&mut admin).await > QUOTA_BYTES / 2
        })
        .await;
        wait_until_async("the history is compacted", async || {
            // etcd counts pages as free only after later writes.
            admin.put("other", "", None).await.unwrap();
            read_used_bytes(&mut admin).await < QUOTA_BYTES / 2
        })
        .await;
    }
    drop(retry_until_admitted(&replica, 8).await);
}

#[tokio::test]
async fn full_etcd_makes_replica_without_share_unready_until_it_recovers() {
    let (etcd, log) = (start_small_etcd(), CapturedLog::start());
    let [busy] = join_replicas(&etcd, 8, 0).await;
    let job = retry_until_admitted(&busy, 8).await;
    let idle = create_builder(&etcd)
        .join(create_capacity(8, 0))
        .await
        .unwrap();
    assert_eq!(
        (idle.status().share, idle.status().unready_reason),
        (0, None)
    );
    let mut admin = connect_admin(&etcd).await;
    wait_until_async("etcd is full", async || !add_history(&mut admin).await).await;

    wait_until_async("the replica is unready", async || {
        idle.status().unready_reason.is_some()
    })
    .await;
    assert!(
        idle.status()
            .unready_reason
            .unwrap()
            .contains("database space exceeded")
    );
    log.wait_for_line(&["ERROR", "database space exceeded"])
        .await;
    assert_eq!(
        (busy.status().unready_reason, idle.status().problem),
        (None, None)
    );
    assert!(busy.usage().await.is_ok());

    let status = admin.status().await.unwrap();
    let header = status.header().unwrap();
    admin
        .compact(
            header.revision(),
            Some(CompactionOptions::new().with_physical()),
        )
        .await
        .unwrap();
    admin.defragment().await.unwrap();
    let mut options = AlarmOptions::new();
    options.with_member(header.member_id());
    admin
        .alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options))
        .await
        .unwrap();
    wait_until_async("the replica is ready", async || {
        idle.status().unready_reason.is_none()
    })
    .await;
    drop(job);
    drop(retry_until_admitted(&idle, 8).await);
}
