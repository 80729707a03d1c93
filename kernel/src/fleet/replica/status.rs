//! A replica's view of itself and of the fleet.

use std::time::Duration;

use serde::Serialize;

/// A replica's view of itself and of the fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The fleet's name.
    pub name: String,
    /// The id of this replica's lease, as in its etcd keys, while it has one.
    pub lease: Option<String>,
    /// Why it has no lease.
    pub problem: Option<String>,
    /// The cores that it may use.
    pub share: u32,
    /// The jobs that it may queue.
    pub queue_share: u32,
    /// Its jobs that wait for a share transfer.
    pub awaiting_transfer: usize,
    /// The number of replicas in the fleet.
    pub replicas: u32,
    /// The cores in use in the fleet, as last reported.
    pub fleet_in_use: u32,
    /// The jobs queued in the fleet, as last reported.
    pub fleet_queued: u32,
    /// How long it may admit if the lease is not renewed.
    #[serde(skip)]
    pub lease_remaining: Duration,
    /// How many times it has lost its lease.
    pub lease_loss_count: u64,
    /// Why its last write to etcd failed. Shares cannot move until writes succeed.
    pub write_error: Option<String>,
    /// Why it can serve no job: it has no lease, or its share is too small and cannot grow.
    pub unready_reason: Option<String>,
}
