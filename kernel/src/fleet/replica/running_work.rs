//! Keeps cores reserved for work that continues elsewhere after its replica has left.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::ReplicaContext;
use crate::fabric::Capacity;
use crate::fleet::allocation::ReplicaId;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{Entry, Key, Keys, Lease, MAX_OPERATIONS, RecordId};
use crate::fleet::records::StoredJob;

/// etcd's `MaxLeaseTTL`, about 285 years. It rejects a longer lease.
const MAX_RESERVATION_TTL: Duration = Duration::from_secs(9_000_000_000);

/// Cores that may still be in use after their jobs are dropped, and for how long.
#[derive(Clone)]
pub struct RunningWork {
    cores_by_workspace: BTreeMap<String, u32>,
    duration: Duration,
}

impl RunningWork {
    /// Returns `None` if no job is running.
    pub fn from_capacity(capacity: &Capacity, duration: Duration) -> Option<Self> {
        let mut cores_by_workspace = BTreeMap::new();
        for job in capacity
            .jobs()
            .into_iter()
            .filter(|job| job.place.is_none())
        {
            *cores_by_workspace.entry(job.workspace).or_default() += job.cores;
        }
        (!cores_by_workspace.is_empty()).then_some(Self {
            cores_by_workspace,
            duration,
        })
    }

    /// Withholds the cores that `owner`'s job records do not hold, from the ceiling and from the limits
    /// of their workspaces.
    pub async fn reserve_cores(
        &self,
        context: &ReplicaContext,
        owner: ReplicaId,
    ) -> Result<(), FleetError> {
        let (client, mut unrecorded) = (&context.client, self.cores_by_workspace.clone());
        let subtract_job = |entry: Entry| {
            if let Some(job) = entry.parse_or_log::<StoredJob>()
                && job.owner == owner
                && let Some(cores) = job
                    .details
                    .and_then(|details| unrecorded.get_mut(&details.workspace))
            {
                *cores = cores.saturating_sub(job.cores);
            }
        };
        client
            .scan_range(&client.keys.get_job_range(), 0, subtract_job)
            .await?;
        unrecorded.retain(|_, cores| *cores > 0);
        if unrecorded.is_empty() {
            return Ok(());
        }

        let lease = Lease::grant(client, compute_reservation_ttl(self.duration)).await?;
        let build_put = |keys: &Keys, cores| {
            let reservation = StoredJob {
                owner,
                cores,
                details: None,
            };
            keys.put_with_lease(lease.id, Key::Job(RecordId(owner.0)), &reservation)
        };
        let mut operations = vec![build_put(&client.keys, unrecorded.values().sum())];
        for (name, cores) in &unrecorded {
            operations.extend(
                context
                    .list_limit_keys(name)
                    .map(|keys| build_put(&keys, *cores)),
            );
        }
        for operations in operations.chunks(MAX_OPERATIONS) {
            client.commit([], operations).await?;
        }
        Ok(())
    }
}

/// Returns the next whole second above `duration`, up to `MAX_RESERVATION_TTL`.
fn compute_reservation_ttl(duration: Duration) -> Duration {
    Duration::from_secs(duration.as_secs().saturating_add(1)).min(MAX_RESERVATION_TTL)
}

#[cfg(test)]
mod tests {
    use super::{Duration, MAX_RESERVATION_TTL, compute_reservation_ttl};

    #[test]
    fn reservation_ttl_is_rounded_up_and_capped_at_etcd_maximum() {
        for (duration, expected) in [
            (Duration::ZERO, Duration::from_secs(1)),
            (Duration::from_millis(2500), Duration::from_secs(3)),
            (MAX_RESERVATION_TTL, MAX_RESERVATION_TTL),
            (Duration::MAX, MAX_RESERVATION_TTL),
        ] {
            assert_eq!(compute_reservation_ttl(duration), expected, "{duration:?}");
        }
    }
}
