//! Replicas in this process, on a real etcd.

use vcore::fabric::{Capacity, Sku};
use vcore::fleet::Fleet;
use vcore_test_support::etcd::EtcdCluster;
use vcore_test_support::wait_until_async;

/// Joins `count` replicas, and waits until each has a share.
pub async fn join_replicas(
    etcd: &EtcdCluster,
    sku: Sku,
    count: usize,
) -> anyhow::Result<Vec<Fleet>> {
    let mut replicas = Vec::new();
    for _ in 0..count {
        let builder = Fleet::builder("bench", etcd.get_urls());
        replicas.push(builder.join(Capacity::new(sku)?).await?);
    }
    let has_share = |replica: &Fleet| replica.status().share > 0;
    wait_until_async("all have a share", async || replicas.iter().all(has_share)).await;
    Ok(replicas)
}
