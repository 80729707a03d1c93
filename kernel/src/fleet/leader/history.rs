//! Compacts etcd's history before it fills the quota. By default etcd keeps every revision.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::GetOptions;
use tokio::time::sleep;

use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, GrpcCode, Key};
use crate::fleet::replica::ReplicaContext;

const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// etcd's default `--quota-backend-bytes`. Versions before 3.6 do not report their quota.
const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;

pub async fn run_compaction_loop(context: &ReplicaContext) -> Infallible {
    let mut compactor = HistoryCompactor::default();
    let mut has_failed = false;
    loop {
        let result = compactor
            .compact_if_due(&context.client, context.options.etcd_quota_bytes)
            .await;
        if let Err(error) = &result
            && !has_failed
        {
            tracing::warn!(%error, "cannot check or compact etcd's history");
        }
        has_failed = result.is_err();
        sleep(CHECK_PERIOD).await;
    }
}

#[derive(Default)]
struct HistoryCompactor {
    /// The smallest database size since the last compaction by this leader. It stays close to the
    /// current size if something else compacts, or if the data is not history.
    baseline_bytes: Option<u64>,
    /// The revision up to which the next check compacts. The delay lets watches catch up.
    due_revision: Option<i64>,
}

impl HistoryCompactor {
    /// Compacts if half the quota is used, and an eighth of it has been added since any compaction.
    async fn compact_if_due(
        &mut self,
        client: &EtcdClient,
        quota_bytes: Option<u64>,
    ) -> Result<(), FleetError> {
        let status = client
            .send_request(async |mut etcd| etcd.status().await)
            .await?;
        // Despite its name, this is etcd's `dbSizeInUse`.
        let used_bytes = status.raft_used_db_size() as u64;
        let reported_quota = u64::try_from(status.db_size_quota())
            .ok()
            .filter(|quota| *quota > 0);
        let quota_bytes = reported_quota
            .or(quota_bytes)
            .unwrap_or(DEFAULT_QUOTA_BYTES);

        let baseline_bytes = match self.baseline_bytes {
            Some(baseline_bytes) => baseline_bytes.min(used_bytes),
            None if was_ever_compacted(client).await? => used_bytes.min(quota_bytes / 2),
            None => 0,
        };
        self.baseline_bytes = Some(baseline_bytes);
        let is_due = used_bytes >= (quota_bytes / 2).max(baseline_bytes + quota_bytes / 8);
        let due_revision = self.due_revision.take();
        if is_due && due_revision.is_none() {
            self.due_revision = status.header().map(|header| header.revision());
        } else if is_due && let Some(revision) = due_revision {
            match client
                .send_request(async |mut etcd| etcd.compact(revision, None).await)
                .await
            {
                Ok(_) => tracing::info!(
                    revision,
                    used_bytes,
                    quota_bytes,
                    "compacted etcd's history"
                ),
                Err(error) if GrpcCode::OutOfRange.matches(&error) => {}
                Err(error) => return Err(error),
            }
            self.baseline_bytes = Some(used_bytes);
        }
        Ok(())
    }
}

async fn was_ever_compacted(client: &EtcdClient) -> Result<bool, FleetError> {
    let (path, options) = (
        client.keys.get_path(Key::Leader),
        GetOptions::new().with_revision(1),
    );
    match client
        .send_request(async |mut etcd| etcd.get(path, Some(options)).await)
        .await
    {
        Err(error) if GrpcCode::OutOfRange.matches(&error) => Ok(true),
        result => result.map(|_| false),
    }
}
