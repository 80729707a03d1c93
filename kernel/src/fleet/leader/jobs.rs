//! The leader's index of job records. A record is an *orphan* if its owner has no lease.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::allocation::{ReplicaId, ShareAllocator};
use crate::fleet::etcd::{Entry, RecordId};
use crate::fleet::records::StoredJob;

/// With payloads of the maximum size, this many stay below etcd's request limit of 1.5 MiB.
const MAX_ADOPTIONS_PER_TRANSACTION: usize = 32;

#[derive(Default)]
pub struct JobIndex {
    /// Each record and its revision.
    records: BTreeMap<RecordId, (StoredJob, i64)>,
    ids_by_owner: BTreeMap<ReplicaId, BTreeSet<RecordId>>,
    /// The replicas whose reports offer to adopt jobs.
    adopters: BTreeSet<ReplicaId>,
}

impl JobIndex {
    /// A damaged record keeps its last value.
    pub fn apply_entry(&mut self, id: RecordId, entry: &Entry) {
        let old_job = self.records.remove(&id).map(|(job, _)| job);
        if let Some(job) = &old_job
            && let Some(ids) = self.ids_by_owner.get_mut(&job.owner)
        {
            ids.remove(&id);
            if ids.is_empty() {
                self.ids_by_owner.remove(&job.owner);
            }
        }
        if let Some(job) = entry.parse_or_log().or(old_job).filter(|_| entry.exists()) {
            self.ids_by_owner.entry(job.owner).or_default().insert(id);
            self.records.insert(id, (job, entry.revision));
        }
    }

    pub fn set_adopter(&mut self, id: ReplicaId, adopts_jobs: bool) {
        match adopts_jobs {
            true => self.adopters.insert(id),
            false => self.adopters.remove(&id),
        };
    }

    fn list_orphans(
        &self,
        allocator: &ShareAllocator,
    ) -> impl Iterator<Item = (RecordId, &StoredJob, i64)> {
        (self.ids_by_owner.iter())
            .filter(|(owner, _)| allocator.get_grant(**owner).is_none())
            .flat_map(|(_, ids)| ids)
            .map(|id| (*id, &self.records[id].0, self.records[id].1))
    }

    pub fn sum_orphan_cores(&self, allocator: &ShareAllocator) -> u32 {
        self.list_orphans(allocator)
            .fold(0, |sum, (_, job, _)| sum.saturating_add(job.cores))
    }

    /// Assigns some orphans to the adopter that owns the fewest records.
    pub fn plan_adoption(&self, allocator: &ShareAllocator) -> Option<Adoption> {
        let mut orphans = (self.list_orphans(allocator))
            .filter(|(_, job, _)| job.details.is_some())
            .take(MAX_ADOPTIONS_PER_TRANSACTION)
            .peekable();
        orphans.peek()?;
        let count_records = |id: &ReplicaId| self.ids_by_owner.get(id).map_or(0, BTreeSet::len);
        let adopter = self.adopters.iter().copied().min_by_key(count_records)?;
        let reassign = |(id, job, revision): (RecordId, &StoredJob, i64)| {
            let mut job = StoredJob {
                owner: adopter,
                ..job.clone()
            };
            job.details
                .iter_mut()
                .for_each(|details| details.is_adopted = true);
            (id, job, revision)
        };
        Some(Adoption {
            adopter,
            jobs: orphans.map(reassign).collect(),
        })
    }
}

pub struct Adoption {
    pub adopter: ReplicaId,
    /// Each record's new value, and the revision that it replaces.
    pub jobs: Vec<(RecordId, StoredJob, i64)>,
}
