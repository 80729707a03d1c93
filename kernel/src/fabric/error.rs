//! Errors in creating or changing a capacity.

use std::num::ParseIntError;

use super::bounds::{MAX_NAME_CHARS, MAX_POOL_NODES, MAX_WORKSPACES};
use super::sku::Sku;
use crate::ConfigError;

/// Why a capacity, workspace or pool could not be created or changed. Nothing was modified.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields hold")]
pub enum SetupError {
    #[error("invalid {kind} {given:?}: expected one of {known}")]
    Unknown {
        kind: &'static str,
        given: String,
        known: String,
    },
    #[error("no limits are given: set sku, max_cu or ceiling")]
    NoLimits,
    #[error("queue_limit requires ceiling")]
    QueueLimitWithoutCeiling,
    #[error("{0} requires {1}")]
    Missing(&'static str, &'static str),
    #[error("{0} cannot be combined with {1}")]
    Conflict(&'static str, &'static str),
    #[error("{name} is {value}, and can be at most {most}")]
    TooHigh {
        name: &'static str,
        value: u32,
        most: u32,
    },
    #[error("{0} must be at least 1")]
    Zero(&'static str),
    #[error("autoscale billing requires an F SKU, not {0}")]
    NoAutoscale(Sku),
    #[error("{0} has no CU, so it requires autoscale billing: set max_cu")]
    AutoscaleRequired(Sku),
    #[error("max_cu ({max_cu}) exceeds quota_cu ({quota_cu})")]
    OverQuota { max_cu: u32, quota_cu: u32 },
    #[error("queue limit ({queue_limit}) exceeds this capacity's max_queue_limit ({most})")]
    QueueTooLong { queue_limit: u32, most: u32 },
    #[error("invalid expiry {given:?}: expected a duration such as 30s or 24h, or none")]
    Expiry {
        given: String,
        source: humantime::DurationError,
    },
    #[error("invalid job id {0:?}: expected a decimal number")]
    JobId(String, #[source] ParseIntError),
    #[error(
        "invalid pool of {min_nodes} to {max_nodes} nodes: \
         expected 1 <= min_nodes <= max_nodes <= {MAX_POOL_NODES}"
    )]
    PoolNodes { min_nodes: u32, max_nodes: u32 },
    #[error("the pool's minimum ({needed} VCores) exceeds {why} ({limit} VCores)")]
    PoolNeverStarts {
        needed: u32,
        why: &'static str,
        limit: u32,
    },
    #[error(
        "max_nodes ({max_nodes}) exceeds {most}, the maximum for a ceiling of {ceiling} VCores"
    )]
    PoolTooLarge {
        max_nodes: u32,
        ceiling: u32,
        most: u32,
    },
    #[error("workspace name has {chars} characters: expected 1 to {MAX_NAME_CHARS}")]
    WorkspaceName { chars: usize },
    #[error("workspace {0:?} already exists with different rules")]
    WorkspaceExists(String),
    #[error("a capacity has at most {MAX_WORKSPACES} workspaces")]
    TooManyWorkspaces,
    #[error("restored usage of workspace {0:?} exceeds 2^90 VCore-nanoseconds")]
    UsageTooHigh(String),
    #[error("line {line}: {message}")]
    Toml { line: usize, message: String },
    #[error(transparent)]
    Gate(#[from] ConfigError),
}

// `humantime::DurationError` lacks `Eq`, but holds only integers and strings.
impl Eq for SetupError {}

/// Returns [`SetupError::TooHigh`] if the setting `name` has a `value` above `max`.
pub(super) fn check_at_most(name: &'static str, value: u32, max: u32) -> Result<(), SetupError> {
    if value > max {
        let most = max;
        return Err(SetupError::TooHigh { name, value, most });
    }
    Ok(())
}
