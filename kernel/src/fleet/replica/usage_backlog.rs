//! Usage that etcd is not known to have, and the protocol that records it exactly once.
//!
//! Usage is sent in numbered batches, one at a time. The transaction that adds a batch also stores
//! its number in the process's head record, so a retry can tell whether it has been committed.

use serde::{Deserialize, Serialize};

use crate::fabric::CoreTime;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, Key, RecordId};
use crate::fleet::records::{CompactedUsage, UsageByWorkspace, UsageRecord};

/// etcd rejects a request above 1.5 MiB by default.
const MAX_BATCH_BYTES: usize = 128 * 1024;

/// A head record is rewritten with each batch, so more usage than this moves to a segment.
const MAX_HEAD_BYTES: usize = 512;

/// One process's unrecorded usage. It is stored in the state file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub head_id: RecordId,
    /// The number of the latest batch.
    serial: u64,
    /// That batch, while it may or may not have been committed.
    unacknowledged: Option<UsageByWorkspace>,
    /// Usage that has never been sent.
    pub unsent: UsageByWorkspace,
}

/// A batch to commit.
pub struct Batch {
    head_id: RecordId,
    serial: u64,
    usage: UsageByWorkspace,
}

/// The result of [`Batch::commit`].
pub enum BatchResult {
    Recorded,
    /// The head record has a later `serial`: the backlog is from an outdated state file, and all of
    /// it has been recorded.
    Superseded,
    /// The head record is damaged. Readers skip it, so the batch can be recorded under a new id.
    HeadDamaged,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            head_id: RecordId::generate_random(),
            serial: 0,
            unacknowledged: None,
            unsent: UsageByWorkspace::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_none() && self.unsent.0.is_empty()
    }

    pub fn sum_usage(&self) -> CoreTime {
        let parts = self.unacknowledged.iter().chain([&self.unsent]);
        parts.map(|part| part.sum_usage().total()).sum()
    }

    /// Returns the unacknowledged batch, or else starts a new one.
    pub fn prepare_batch(&mut self) -> Batch {
        let usage = self.unacknowledged.get_or_insert_with(|| {
            self.serial += 1;
            self.unsent.take_batch(MAX_BATCH_BYTES)
        });
        Batch {
            head_id: self.head_id,
            serial: self.serial,
            usage: usage.clone(),
        }
    }

    pub fn finish_batch(&mut self, result: BatchResult) {
        match result {
            BatchResult::Recorded => self.unacknowledged = None,
            BatchResult::Superseded => *self = Self::new(),
            BatchResult::HeadDamaged => self.head_id = RecordId::generate_random(),
        }
    }
}

impl Batch {
    /// Adds the batch to the fleet's usage, unless it has been added. Cancel safe.
    pub async fn commit(&self, client: &EtcdClient) -> Result<BatchResult, FleetError> {
        let (keys, head_key) = (&client.keys, Key::Usage(self.head_id));
        // A retry means that an earlier attempt was committed, or that the leader removed a record.
        loop {
            // Every attempt depends on the revisions that it read, so at most one is committed.
            let (mut conditions, mut usage) = (Vec::new(), UsageByWorkspace::default());
            let stored_serial = if let Some(entry) = client.read_entry(head_key).await? {
                let Some(head) = entry.parse_or_log::<UsageRecord>() else {
                    return Ok(BatchResult::HeadDamaged);
                };
                conditions.push(keys.compare_revision(head_key, entry.revision));
                usage = head.workspaces;
                Some(head.serial)
            } else {
                let entry = client.read_entry(Key::CompactedUsage).await?;
                let revision = entry.as_ref().map_or(0, |entry| entry.revision);
                conditions.push(keys.compare_revision(head_key, 0));
                conditions.push(keys.compare_revision(Key::CompactedUsage, revision));
                let compacted = entry.and_then(|entry| entry.parse_or_log::<CompactedUsage>());
                compacted.and_then(|compacted| compacted.find_serial(self.head_id))
            };
            match stored_serial {
                Some(serial) if serial == self.serial => return Ok(BatchResult::Recorded),
                Some(serial) if serial > self.serial => return Ok(BatchResult::Superseded),
                _ => {}
            }

            usage.merge(self.usage.clone());
            let mut operations = Vec::new();
            if usage.count_json_bytes() > MAX_HEAD_BYTES {
                let segment = UsageRecord::new_segment(String::new(), std::mem::take(&mut usage));
                operations.push(keys.put(Key::Usage(RecordId::generate_random()), &segment));
            }
            operations.push(keys.put(head_key, &UsageRecord::new_head(self.serial, usage)));
            if client.commit(conditions, operations).await?.is_some() {
                return Ok(BatchResult::Recorded);
            }
        }
    }
}
