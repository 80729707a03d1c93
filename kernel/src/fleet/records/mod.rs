//! The values that a fleet stores in etcd, as JSON in format 1.
//!
//! Release 0.1.0 ignores unknown fields and keys, so both can be added without a new format version.
//! No serde name may change.

mod limits;
mod rules;
mod usage;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub(super) use self::limits::StoredLimits;
pub(super) use self::rules::{RulesChange, StoredRules};
pub(super) use self::usage::{CompactedUsage, UsageByWorkspace, UsageRecord, parse_usage};
use super::allocation::{Grant, ReplicaId, Report, Totals};
use crate::fabric::{CoreTime, Ledger};

/// The value of `Key::Summary`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub totals: Totals,
    /// All recorded usage under capacity billing.
    pub usage: CoreTime,
}

/// The value of `Key::Report`.
#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    #[serde(flatten)]
    pub report: Report,
    /// Whether the leader may assign job records to this replica.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopts_jobs: bool,
}

/// The value of `Key::Grant`.
#[derive(Serialize, Deserialize)]
pub struct StoredGrant {
    #[serde(flatten)]
    pub grant: Grant,
    /// Whether the same transaction assigned job records to the replica. `grant` includes their
    /// cores.
    #[serde(rename = "adopts_jobs")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assigns_jobs: bool,
}

/// The value of `Key::Job`. While `owner` has no lease, `cores` are withheld from every share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredJob {
    pub owner: ReplicaId,
    pub cores: u32,
    /// `None` if the record only reserves `cores`, and is never adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<JobDetails>,
}

/// What a replica needs to adopt a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    pub workspace: String,
    pub trigger: String,
    pub payload: String,
    /// Whether the leader has changed the owner.
    pub is_adopted: bool,
}

/// The value of `Key::Ledger`: the leader's smoothing state.
#[derive(Serialize, Deserialize)]
pub struct SavedLedger {
    pub saved_at: SystemTime,
    /// The part of [`Summary::usage`] that `ledger` includes.
    #[serde(rename = "covers")]
    pub included_usage: CoreTime,
    pub ledger: Ledger,
}
