//! Merges usage records, so that their total size follows the number of workspaces.
//!
//! Segments form a tree of partitions by the hash of the workspace name, as in a log-structured
//! merge tree. A merge that is too large for one value is split into the 16 child partitions.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, SystemTime};

use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, Key, RecordId};
use crate::fleet::records::{CompactedUsage, UsageByWorkspace, UsageRecord};

/// A head record that has not been written for this long becomes a segment.
const MAX_HEAD_AGE: Duration = Duration::from_hours(1);

/// A merge stays below etcd's default limits of 128 operations and 1.5 MiB.
const MAX_INPUT_COUNT: usize = 64;
const MAX_INPUT_BYTES: usize = 768 * 1024;

/// A merged segment above this size is split.
const MAX_SEGMENT_BYTES: usize = 192 * 1024;

/// A smaller partition is merged only when it has `MAX_INPUT_COUNT` segments.
const MIN_MERGE_BYTES: usize = 32 * 1024;

/// The hexadecimal digits of a hash.
const MAX_PARTITION_DEPTH: usize = 16;

/// What the leader keeps in memory of each usage record.
pub struct RecordInfo {
    pub byte_count: usize,
    pub written_at: SystemTime,
    /// `None` for a head record.
    pub partition: Option<String>,
}

/// Records to replace by segments in `partition` or in its children.
pub struct Merge {
    partition: String,
    input_ids: Vec<RecordId>,
}

impl Merge {
    /// Returns a merge that is due. Old head records are left alone unless `can_remove_heads`.
    pub fn plan(records: &BTreeMap<RecordId, RecordInfo>, can_remove_heads: bool) -> Option<Self> {
        let mut old_heads = Vec::new();
        let mut partitions = BTreeMap::<&str, Vec<_>>::new();
        for (id, info) in records {
            let input = (info.byte_count, *id);
            match &info.partition {
                Some(partition) => partitions.entry(partition).or_default().push(input),
                None if info
                    .written_at
                    .elapsed()
                    .is_ok_and(|age| age >= MAX_HEAD_AGE) =>
                {
                    old_heads.push(input)
                }
                None => {}
            }
        }
        if can_remove_heads && !old_heads.is_empty() {
            return Some(Self::new("", old_heads));
        }
        // Waiting until a partition has doubled bounds how often each byte is rewritten.
        let is_due = |segments: &[(usize, RecordId)]| {
            let sizes = || segments.iter().map(|(byte_count, _)| *byte_count);
            let (total, largest) = (sizes().sum::<usize>(), sizes().max().unwrap_or(0));
            segments.len() >= MAX_INPUT_COUNT
                || total >= MIN_MERGE_BYTES.max(2 * largest)
                || largest > 2 * MAX_SEGMENT_BYTES
        };
        (partitions.into_iter())
            .find(|(partition, segments)| partition.len() < MAX_PARTITION_DEPTH && is_due(segments))
            .map(|(partition, segments)| Self::new(partition, segments))
    }

    /// Takes the largest of `inputs` that fit one transaction, and at least one.
    fn new(partition: &str, mut inputs: Vec<(usize, RecordId)>) -> Self {
        inputs.sort_unstable_by(|a, b| b.cmp(a));
        let (mut input_ids, mut total_bytes) = (Vec::new(), 0);
        for (byte_count, id) in inputs.into_iter().take(MAX_INPUT_COUNT) {
            total_bytes += byte_count;
            if total_bytes > MAX_INPUT_BYTES && !input_ids.is_empty() {
                break;
            }
            input_ids.push(id);
        }
        Self {
            partition: partition.to_owned(),
            input_ids,
        }
    }

    /// Replaces the inputs atomically. Returns `None` if one of them has changed.
    pub async fn commit(self, client: &EtcdClient) -> Result<Option<i64>, FleetError> {
        let keys = &client.keys;
        let (mut conditions, mut operations) = (Vec::new(), Vec::new());
        let (mut sum, mut removed_heads) = (UsageByWorkspace::default(), Vec::new());
        for id in self.input_ids {
            let Some(entry) = client.read_entry(Key::Usage(id)).await? else {
                return Ok(None);
            };
            let record: UsageRecord = entry.parse()?;
            if record.partition.is_none() {
                removed_heads.push((id, record.serial));
            }
            sum.merge(record.workspaces);
            conditions.push(keys.compare_revision(entry.key, entry.revision));
            operations.push(keys.delete(entry.key));
        }
        if !removed_heads.is_empty() {
            let entry = client.read_entry(Key::CompactedUsage).await?;
            let revision = entry.as_ref().map_or(0, |entry| entry.revision);
            let mut compacted =
                entry.map_or(Ok(CompactedUsage::default()), |entry| entry.parse())?;
            for (id, serial) in removed_heads {
                compacted.add_removed_record(id, serial);
            }
            conditions.push(keys.compare_revision(Key::CompactedUsage, revision));
            operations.push(keys.put(Key::CompactedUsage, &compacted));
        }
        for (partition, usage) in split_partition(self.partition, sum) {
            let segment = UsageRecord::new_segment(partition, usage);
            operations.push(keys.put(Key::Usage(RecordId::generate_random()), &segment));
        }
        client.commit(conditions, operations).await
    }
}

fn split_partition(
    partition: String,
    usage: UsageByWorkspace,
) -> BTreeMap<String, UsageByWorkspace> {
    if usage.count_json_bytes() <= MAX_SEGMENT_BYTES {
        return BTreeMap::from([(partition, usage)]);
    }
    let mut children = BTreeMap::<String, UsageByWorkspace>::new();
    for (name, usage) in usage.0 {
        // Readers sum every segment, so a different hash in a later release only delays merging.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&name);
        let digit = (hash >> (4 * partition.len())) & 0xf;
        children
            .entry(format!("{partition}{digit:x}"))
            .or_default()
            .add_usage(name, usage);
    }
    children
}
