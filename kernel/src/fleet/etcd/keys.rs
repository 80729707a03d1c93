//! The key layout of a fleet, and the transaction operations on its keys.

use std::fmt;

use etcd_client::{Compare, CompareOp, PutOptions, TxnOp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::fleet::allocation::ReplicaId;
use crate::fleet::error::FleetError;

const MAX_NAME_LENGTH: usize = 64;

/// The id in the key of a usage record or a job record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordId(pub i64);

impl RecordId {
    pub fn generate_random() -> Self {
        // The thread-local generator of `fastrand` is seeded only from the clock and the thread id.
        use std::hash::{BuildHasher, RandomState};
        Self((RandomState::new().hash_one(()) >> 1) as i64)
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A key of one fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The format version and the limits.
    Limits,
    /// The workspace rules.
    Rules,
    /// The fleet's totals. Every transaction of grants rewrites it, which fences other leaders.
    Summary,
    /// Exists under the leader's lease.
    Leader,
    /// A replica's demand, under its lease.
    Report(ReplicaId),
    /// A replica's share, under its lease.
    Grant(ReplicaId),
    /// A job that outlives its replica.
    Job(RecordId),
    /// A tombstone under the owner's lease, for a job record whose creation may still reach etcd.
    RemovedJob(RecordId),
    /// A part of the fleet's usage. It has no lease.
    Usage(RecordId),
    /// The ids of removed usage records, and the usage that release 0.1.0 merged from them.
    CompactedUsage,
    /// The smoothing state, for replicas that join later.
    Ledger,
}

/// The keys from `start` up to, but excluding, `end`.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    /// Parses the keys in the range.
    pub(super) keys: Keys,
}

/// The keys under `/vcore/NAME/`.
#[derive(Clone, Debug)]
pub struct Keys {
    root: String,
}

impl Keys {
    pub fn new(fleet_name: &str) -> Result<Self, FleetError> {
        // No slash is allowed, so that one fleet's keys are never under another's prefix.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=MAX_NAME_LENGTH).contains(&fleet_name.len()) || !fleet_name.chars().all(is_allowed)
        {
            return Err(FleetError::Invalid(format!(
                "fleet name {fleet_name:?} must be 1 to {MAX_NAME_LENGTH} letters, digits, \
                 '.', '_' or '-'"
            )));
        }
        let root = format!("/vcore/{fleet_name}/");
        Ok(Self { root })
    }

    /// The keys of one limit of one workspace. Only `Report` and `Job` are used under them.
    pub fn for_workspace_limit(&self, limit_name: &str, workspace: &str) -> Self {
        let workspace = utf8_percent_encode(workspace, NON_ALPHANUMERIC);
        let root = format!("{}workspace/{workspace}/{limit_name}/", self.root);
        Self { root }
    }

    /// `directory` is empty or ends with a slash.
    fn get_directory_range(&self, directory: &str) -> KeyRange {
        let start = format!("{}{directory}", self.root).into_bytes();
        let end = [&start[..start.len() - 1], &[b'/' + 1]].concat();
        KeyRange {
            start,
            end,
            keys: self.clone(),
        }
    }

    pub fn get_full_range(&self) -> KeyRange {
        self.get_directory_range("")
    }

    /// The keys that every replica watches.
    pub fn get_common_range(&self) -> KeyRange {
        self.get_directory_range("common/")
    }

    /// The keys that share allocation depends on: all that sort before the usage records.
    pub fn get_allocation_range(&self) -> KeyRange {
        KeyRange {
            end: self.get_usage_range().start,
            ..self.get_full_range()
        }
    }

    pub fn get_usage_range(&self) -> KeyRange {
        self.get_directory_range("usage/")
    }

    pub fn get_job_range(&self) -> KeyRange {
        self.get_directory_range("job/")
    }

    /// The range that contains only `key`.
    pub fn get_range(&self, key: Key) -> KeyRange {
        let start = self.get_path(key).into_bytes();
        let end = [&start[..], &[0]].concat();
        KeyRange {
            start,
            end,
            keys: self.clone(),
        }
    }

    pub fn get_path(&self, key: Key) -> String {
        let root = &self.root;
        match key {
            Key::Limits => format!("{root}common/limits"),
            Key::Rules => format!("{root}common/rules"),
            Key::Summary => format!("{root}common/summary"),
            Key::Leader => format!("{root}common/dealer"),
            Key::Report(id) => format!("{root}report/{id}"),
            Key::Grant(id) => format!("{root}grant/{id}"),
            Key::Job(id) => format!("{root}job/{id}"),
            Key::RemovedJob(id) => format!("{root}removed/{id}"),
            Key::Usage(id) => format!("{root}usage/{id}"),
            Key::CompactedUsage => format!("{root}usage/retired"),
            Key::Ledger => format!("{root}ledger"),
        }
    }

    /// The inverse of [`get_path`](Self::get_path).
    pub fn parse_path(&self, path: &str) -> Option<Key> {
        let parse_id = |text: &str| i64::from_str_radix(text, 16).ok();
        let segments: Vec<&str> = path.strip_prefix(&self.root)?.split('/').collect();
        let key = match segments[..] {
            ["common", "limits"] => Key::Limits,
            ["common", "rules"] => Key::Rules,
            ["common", "summary"] => Key::Summary,
            ["common", "dealer"] => Key::Leader,
            ["usage", "retired"] => Key::CompactedUsage,
            ["ledger"] => Key::Ledger,
            ["report", id] => Key::Report(ReplicaId(parse_id(id)?)),
            ["grant", id] => Key::Grant(ReplicaId(parse_id(id)?)),
            ["job", id] => Key::Job(RecordId(parse_id(id)?)),
            ["removed", id] => Key::RemovedJob(RecordId(parse_id(id)?)),
            ["usage", id] => Key::Usage(RecordId(parse_id(id)?)),
            _ => return None,
        };
        // Rejects other spellings of the same id.
        (self.get_path(key) == path).then_some(key)
    }

    /// True if `key` was last written at `revision`, or is absent and `revision` is 0.
    pub fn compare_revision(&self, key: Key, revision: i64) -> Compare {
        Compare::mod_revision(self.get_path(key), CompareOp::Equal, revision)
    }

    /// True if no report was written after `revision`.
    pub fn compare_all_reports(&self, revision: i64) -> Compare {
        let prefix = format!("{}report/", self.root);
        Compare::mod_revision(prefix, CompareOp::Less, revision + 1).with_prefix()
    }

    /// True while the lease of replica `id` exists.
    pub fn compare_lease(&self, id: ReplicaId) -> Compare {
        Compare::lease(self.get_path(Key::Report(id)), CompareOp::Equal, id.0)
    }

    pub fn put(&self, key: Key, value: &impl Serialize) -> TxnOp {
        self.put_with_lease(0, key, value)
    }

    /// etcd deletes the key when the lease ends. The transaction fails if it has already ended.
    pub fn put_with_lease(&self, lease_id: i64, key: Key, value: &impl Serialize) -> TxnOp {
        let json = serde_json::to_vec(value).expect("stored values have only string keys");
        let options = PutOptions::new().with_lease(lease_id);
        TxnOp::put(self.get_path(key), json, Some(options))
    }

    pub fn delete(&self, key: Key) -> TxnOp {
        TxnOp::delete(self.get_path(key), None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_path_inverts_get_path_and_rejects_other_paths() {
        let keys = Keys::new("a").unwrap();
        let mut all_keys = vec![
            Key::Limits,
            Key::Rules,
            Key::Summary,
            Key::Leader,
            Key::CompactedUsage,
            Key::Ledger,
        ];
        for id in [1, 0x10, i64::MAX] {
            all_keys.extend([Key::Report, Key::Grant].map(|make_key| make_key(ReplicaId(id))));
            all_keys.extend(
                [Key::Job, Key::RemovedJob, Key::Usage].map(|make_key| make_key(RecordId(id))),
            );
        }
        for key in all_keys {
            assert_eq!(keys.parse_path(&keys.get_path(key)), Some(key));
        }
        for path in ["/vcore/a/report/x", "/vcore/a/report/1", "/vcore/ab/ledger"] {
            assert_eq!(keys.parse_path(path), None);
        }
    }
}
