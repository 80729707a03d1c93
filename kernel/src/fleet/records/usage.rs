//! Usage records. The fleet's usage is the sum of every value under `usage/`.
//!
//! Each process has one *head* record, which it rewrites. When that grows, the process moves its
//! contents into an immutable *segment*. The leader merges segments and old head records.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::fabric::{CoreTime, Usage};
use crate::fleet::etcd::{Entry, Key, RecordId};

/// How many removed head records [`CompactedUsage`] lists.
const MAX_REMOVED_RECORDS: usize = 1000;

/// `written_at` of a segment, in the year 9999. A leader of release 0.1.0 merges records that are an
/// hour old into one value that keeps only 1,000 workspace names.
const SEGMENT_TIMESTAMP: Duration = Duration::from_secs(253_402_300_799);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageByWorkspace(pub BTreeMap<String, Usage>);

impl UsageByWorkspace {
    pub fn add_usage(&mut self, workspace: String, usage: Usage) {
        let sum = self.0.entry(workspace).or_default();
        *sum = *sum + usage;
    }

    pub fn merge(&mut self, other: Self) {
        for (workspace, usage) in other.0 {
            self.add_usage(workspace, usage);
        }
    }

    pub fn sum_usage(&self) -> Usage {
        self.0.values().copied().sum()
    }

    /// The usage under capacity billing, which is what smoothing counts.
    pub fn sum_capacity_usage(&self) -> CoreTime {
        self.sum_usage().capacity
    }

    pub fn count_json_bytes(&self) -> usize {
        serde_json::to_vec(self)
            .expect("the keys are strings")
            .len()
    }

    /// Removes and returns workspaces until their JSON is about `max_bytes` long.
    pub fn take_batch(&mut self, max_bytes: usize) -> Self {
        let (mut batch, mut byte_count) = (BTreeMap::new(), 0);
        while byte_count < max_bytes
            && let Some(entry) = self.0.pop_first()
        {
            byte_count += serde_json::to_vec(&entry)
                .expect("the keys are strings")
                .len();
            batch.insert(entry.0, entry.1);
        }
        Self(batch)
    }
}

/// The value of `Key::Usage`: a head record or a segment.
#[derive(Clone, Serialize, Deserialize)]
pub struct UsageRecord {
    pub written_at: SystemTime,
    /// In a head record, the number of the last batch that its process has written.
    pub serial: u64,
    pub workspaces: UsageByWorkspace,
    /// In a segment, the hexadecimal prefix of the hash of every name in `workspaces`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
}

impl UsageRecord {
    pub fn new_head(serial: u64, workspaces: UsageByWorkspace) -> Self {
        Self {
            written_at: SystemTime::now(),
            serial,
            workspaces,
            partition: None,
        }
    }

    pub fn new_segment(partition: String, workspaces: UsageByWorkspace) -> Self {
        Self {
            written_at: SystemTime::UNIX_EPOCH + SEGMENT_TIMESTAMP,
            serial: 0,
            workspaces,
            partition: Some(partition),
        }
    }
}

/// The value of `Key::CompactedUsage`.
#[derive(Default, Serialize, Deserialize)]
pub struct CompactedUsage {
    /// Only a leader of release 0.1.0 adds to this.
    workspaces: UsageByWorkspace,
    /// The id and `serial` of each removed head record, the latest first. They tell a process
    /// whether its unacknowledged write was committed.
    #[serde(rename = "receipts")]
    removed_records: VecDeque<(RecordId, u64)>,
}

impl CompactedUsage {
    pub fn add_removed_record(&mut self, id: RecordId, serial: u64) {
        self.removed_records.push_front((id, serial));
        self.removed_records.truncate(MAX_REMOVED_RECORDS);
    }

    /// The last `serial` of head record `id`, if it was removed recently.
    pub fn find_serial(&self, id: RecordId) -> Option<u64> {
        let record = self.removed_records.iter().find(|record| record.0 == id);
        record.map(|(_, serial)| *serial)
    }
}

/// The usage in any value under `usage/`. A damaged value is logged, and gives `None`.
pub fn parse_usage(entry: &Entry) -> Option<UsageByWorkspace> {
    Some(match entry.key {
        Key::CompactedUsage => entry.parse_or_log::<CompactedUsage>()?.workspaces,
        _ => entry.parse_or_log::<UsageRecord>()?.workspaces,
    })
}
