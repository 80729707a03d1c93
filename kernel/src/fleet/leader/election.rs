//! Leader election: the leader is the replica that created `Key::Leader`.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::history::run_compaction_loop;
use super::shares::run_allocation_loop;
use super::usage::{UsageStatus, run_usage_loop};
use crate::fleet::allocation::ReplicaId;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, Key, Lease, MIN_LEASE, RETRY_DELAY};
use crate::fleet::replica::ReplicaContext;

/// One replica's part in the elections.
#[derive(Default)]
pub struct Candidate {
    /// The lease of the latest campaign, until it is revoked.
    lease: Cell<Option<Lease>>,
}

impl Candidate {
    /// Campaigns whenever there is no leader, and leads after each win.
    pub async fn run_campaigns(&self, context: &ReplicaContext, id: ReplicaId) -> Infallible {
        let mut has_no_leader = context.has_no_leader.subscribe();
        loop {
            drop(has_no_leader.wait_for(|has_no_leader| *has_no_leader).await);
            // The random delay keeps a large fleet from campaigning all at once.
            let max_delay_millis = 10 * u64::from(context.state.get_replica_count());
            sleep(Duration::from_millis(fastrand::u64(..=max_delay_millis))).await;
            if !*has_no_leader.borrow() {
                continue;
            }
            if let Err(error) = self.run_term(context, id).await {
                // The client logs the first failure.
                tracing::debug!(%error, "the campaign failed");
                // Each campaign grants a lease, which must not be repeated rapidly.
                sleep(MIN_LEASE / 4).await;
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn run_term(&self, context: &ReplicaContext, id: ReplicaId) -> Result<(), FleetError> {
        let (client, keys) = (&*context.client, &context.client.keys);
        // The lease is short, because no share moves until a crashed leader's key has expired.
        let lease = Lease::grant(client, MIN_LEASE).await?;
        self.lease.set(Some(lease));
        let put = keys.put_with_lease(lease.id, Key::Leader, &id.to_string());
        if client
            .commit([keys.compare_revision(Key::Leader, 0)], [put])
            .await?
            .is_some()
        {
            tracing::info!("this replica is the leader");
            let usage_status = UsageStatus::default();
            let error = tokio::select! {
                biased;
                error = lease.keep_alive(client, Key::Leader, drop) => error,
                error = run_allocation_loop(context, &usage_status) => error,
                never = run_usage_loop(context, &usage_status) => match never {},
                never = run_compaction_loop(context) => match never {},
            };
            tracing::warn!(%error, "this replica is no longer the leader");
        }
        self.resign(client).await
    }

    /// Revokes the leader's lease, if this replica holds it.
    pub async fn resign(&self, client: &EtcdClient) -> Result<(), FleetError> {
        if let Some(lease) = self.lease.get() {
            lease.revoke(client).await?;
            self.lease.set(None);
        }
        Ok(())
    }
}
