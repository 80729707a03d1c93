//! The fleet's limits.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::fabric::{Capacity, Change, RunningJobs, Settings};
use crate::fleet::allocation::PerResource;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{Entry, EtcdClient, Key};

/// The format version of all of a fleet's values.
const FORMAT: u32 = 1;

/// The value of `Key::Limits`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredLimits {
    format: u32,
    pub settings: Settings,
    smoothing: bool,
    /// What the change that produced these limits does to running jobs.
    #[serde(rename = "running")]
    running_jobs: RunningJobs,
}

impl StoredLimits {
    pub fn from_capacity(capacity: &Capacity) -> Self {
        Self {
            format: FORMAT,
            settings: capacity.settings(),
            smoothing: capacity.smooths(),
            running_jobs: RunningJobs::Drain,
        }
    }

    pub fn parse(entry: &Entry) -> Result<Self, FleetError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        match entry.parse::<Version>()?.format {
            FORMAT => entry.parse(),
            format => Err(FleetError::UnsupportedFormat {
                key: entry.path.clone(),
                format,
            }),
        }
    }

    /// For a replica that has joined: a damaged value is logged, and `capacity`'s limits are kept.
    pub fn parse_or_keep(entry: &Entry, capacity: &Capacity) -> Result<Self, FleetError> {
        match Self::parse(entry) {
            Err(error @ FleetError::Unreadable { .. }) if entry.exists() => {
                tracing::error!(%error, "keeping the current limits until they are changed");
                Ok(Self::from_capacity(capacity))
            }
            result => result,
        }
    }

    /// Reads the entry of the limits. If there is none, it first stores `capacity`'s limits.
    pub async fn read_or_create(
        client: &EtcdClient,
        capacity: &Capacity,
    ) -> Result<Entry, FleetError> {
        // A retry means that this replica or another has created the key.
        loop {
            if let Some(entry) = client.read_entry(Key::Limits).await? {
                return Ok(entry);
            }
            let limits = Self::from_capacity(capacity);
            client.put_if_unchanged(Key::Limits, 0, &limits).await?;
        }
    }

    /// Stores `change`, and returns the new limits and their revision.
    pub async fn commit_change(
        client: &EtcdClient,
        capacity: &Capacity,
        change: Change,
        running_jobs: RunningJobs,
    ) -> Result<(Self, i64), FleetError> {
        // A retry means that another change was committed.
        loop {
            let entry = Self::read_or_create(client, capacity).await?;
            let old = Self::parse_or_keep(&entry, capacity)?;
            let new = Self {
                format: FORMAT,
                settings: change.applied_to(Some(old.settings))?,
                smoothing: change.smoothing.unwrap_or(old.smoothing),
                running_jobs,
            };
            capacity.check_queue_limit(new.settings)?;
            let put = client.put_if_unchanged(Key::Limits, entry.revision, &new);
            if let Some(revision) = put.await? {
                return Ok((new, revision));
            }
        }
    }

    pub fn matches(&self, capacity: &Capacity) -> bool {
        (self.settings, self.smoothing) == (capacity.settings(), capacity.smooths())
    }

    pub fn apply_to(&self, capacity: &Capacity) -> Result<(), FleetError> {
        if self.settings != capacity.settings() {
            capacity.set_settings(self.settings, self.running_jobs)?;
        }
        if self.smoothing != capacity.smooths() {
            capacity.set_smoothing(self.smoothing);
        }
        Ok(())
    }

    /// The ceiling and the queue limit.
    pub fn get_total(&self) -> PerResource<u32> {
        PerResource::new(
            self.settings.limits.ceiling(),
            self.settings.limits.queue_limit(),
        )
    }
}

impl fmt::Display for StoredLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings {
            limits,
            bursting,
            quota_cu,
        } = self.settings;
        write!(f, "{limits}")?;
        if let Some(sku) = limits.sku().filter(|sku| limits != (*sku).into()) {
            write!(f, " on {sku}")?;
        }
        write!(f, ", bursting={bursting}, smoothing={}", self.smoothing)?;
        quota_cu.map_or(Ok(()), |quota_cu| write!(f, ", quota_cu={quota_cu}"))
    }
}
