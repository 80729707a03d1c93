//! The messages between replicas and the leader. Their serde names are part of format 1.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The id of a replica's lease. A replica that rejoins gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplicaId(pub i64);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One value for each of the two resources that a fleet shares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    /// Bounded by the ceiling.
    pub cores: T,
    /// Bounded by the queue limit.
    #[serde(rename = "places")]
    pub queue_slots: T,
}

impl<T> PerResource<T> {
    pub const fn new(cores: T, queue_slots: T) -> Self {
        Self { cores, queue_slots }
    }

    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> PerResource<U> {
        PerResource::new(f(self.cores), f(self.queue_slots))
    }

    pub fn zip_with<U, V>(
        self,
        other: PerResource<U>,
        mut f: impl FnMut(T, U) -> V,
    ) -> PerResource<V> {
        let cores = f(self.cores, other.cores);
        PerResource::new(cores, f(self.queue_slots, other.queue_slots))
    }
}

impl PerResource<u32> {
    pub fn saturating_add(self, other: Self) -> Self {
        self.zip_with(other, u32::saturating_add)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        self.zip_with(other, u32::saturating_sub)
    }
}

/// A replica's share of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// The amount that counts against the fleet's total. After `limit` decreases, it follows only
    /// as the replica's running jobs finish.
    #[serde(rename = "held")]
    pub reserved: u32,
    /// The amount up to which the replica may admit. At most `reserved`.
    pub limit: u32,
    /// How many times `limit` has increased.
    #[serde(rename = "rises")]
    pub increase_count: u64,
}

/// A replica's demand for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceDemand {
    /// The amount in use.
    pub used: u32,
    /// The amount requested by jobs that wait for a transfer.
    pub waiting: u32,
    /// The recent maximum of the used, queued, waiting and rejected amounts together, smoothed if
    /// the load is steady.
    #[serde(rename = "wanted")]
    pub peak_demand: u32,
    /// The size of the largest job that recently could not start, or 0.
    #[serde(rename = "job")]
    pub largest_blocked_job: u32,
    /// Whether a job is queued or waiting. `false` if the blocked jobs were all rejected.
    #[serde(rename = "blocked")]
    pub has_waiters: bool,
    /// The maximum that the replica can use until its limit next increases.
    #[serde(rename = "bound")]
    pub usage_bound: u32,
    /// The [`Allocation::increase_count`] for which `usage_bound` is valid.
    #[serde(rename = "rises")]
    pub increase_count: u64,
}

/// Written by the leader, for one replica.
pub type Grant = PerResource<Allocation>;

/// Written by one replica, for the leader.
pub type Report = PerResource<ResourceDemand>;

/// The sum of the reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    #[serde(rename = "replicas")]
    pub replica_count: u32,
    /// Cores in use and jobs queued.
    pub used: PerResource<u32>,
    /// Cores and queue slots requested by jobs that wait for a transfer.
    pub waiting: PerResource<u32>,
}

/// The minimum time between two non-urgent reports of a replica. It grows with `replica_count`, so
/// that the fleet's write rate does not.
pub fn get_report_interval(replica_count: u32) -> Duration {
    Duration::from_millis(u64::from(replica_count).max(50))
}
