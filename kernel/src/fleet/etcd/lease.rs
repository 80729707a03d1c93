//! An etcd lease, and the deadline until which this process may rely on it.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::client::{EtcdClient, GrpcCode, RETRY_DELAY};
use super::keys::Key;
use crate::fleet::error::FleetError;

/// With its default settings, etcd grants no shorter lease.
pub const MIN_LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub id: i64,
    ttl: Duration,
    /// When the last successful grant or renewal was sent. etcd's countdown starts no earlier.
    request_time: Instant,
}

impl Lease {
    pub async fn grant(client: &EtcdClient, ttl: Duration) -> Result<Self, FleetError> {
        let (seconds, request_time) = (ttl.as_secs() as i64, Instant::now());
        let request = client.send_request(async |mut etcd| etcd.lease_grant(seconds, None).await);
        // etcd may grant more than `seconds`, never less.
        let id = request.await?.id();
        Ok(Self {
            id,
            ttl,
            request_time,
        })
    }

    /// The last tenth of the TTL is a margin for clock drift, coarse clocks and cancelling jobs.
    pub fn get_deadline(&self) -> Instant {
        self.request_time + self.ttl * 9 / 10
    }

    /// Renews the lease until a renewal misses the deadline, or `sentinel_key` is no longer attached
    /// to it. `on_renewal` receives each new deadline.
    pub async fn keep_alive(
        mut self,
        client: &EtcdClient,
        sentinel_key: Key,
        mut on_renewal: impl FnMut(Instant),
    ) -> FleetError {
        let cause = loop {
            on_renewal(self.get_deadline());
            let mut last_error = None;
            let renewal = async {
                sleep_until(self.request_time + self.ttl / 5).await;
                loop {
                    match self.renew(client, sentinel_key).await {
                        Ok(request_time) => break request_time,
                        Err(error) => last_error = Some(error),
                    }
                    sleep(RETRY_DELAY).await;
                }
            };
            match timeout_at(self.get_deadline(), renewal).await {
                Ok(Some(request_time)) => self.request_time = request_time,
                Ok(None) => break "expired or was revoked".to_owned(),
                Err(_) => match last_error {
                    Some(error) => break format!("was not renewed in time: {error}"),
                    None => break "was not renewed in time".to_owned(),
                },
            }
        };
        FleetError::LeaseLost(format!("lease {:016x} {cause}", self.id))
    }

    /// Returns the time at which the renewal was sent, or `None` if the lease has ended.
    async fn renew(
        &self,
        client: &EtcdClient,
        sentinel_key: Key,
    ) -> Result<Option<Instant>, FleetError> {
        let request_time = Instant::now();
        // etcd's leader renews without a quorum, even after it has been deposed. The linearizable
        // read does need a quorum, and any leader elected after it restarts the lease's countdown.
        let request = client.send_request(async |mut etcd| {
            let response = etcd.get(client.keys.get_path(sentinel_key), None).await?;
            if response.kvs().iter().all(|entry| entry.lease() != self.id) {
                return Ok(None);
            }
            match etcd.lease_keep_alive(self.id).await {
                Ok(_) => Ok(Some(request_time)),
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(None),
                Err(error) => Err(error),
            }
        });
        request.await
    }

    /// Ends the lease. It succeeds if the lease has already ended.
    pub async fn revoke(&self, client: &EtcdClient) -> Result<(), FleetError> {
        match client
            .send_request(async |mut etcd| etcd.lease_revoke(self.id).await)
            .await
        {
            Err(error) if !GrpcCode::NotFound.matches(&error) => Err(error),
            _ => Ok(()),
        }
    }
}
