//! The errors of a fleet.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use crate::fabric::SetupError;

/// Why a replica could not join a fleet, stay in it, or read or change its stored values.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// A name, endpoint, lease, credential or payload is invalid, or a value is too large.
    #[error("{0}")]
    Invalid(String),
    /// etcd failed, rejected the request or timed out.
    #[error(transparent)]
    Etcd(EtcdError),
    /// Two endpoints are not members of the same etcd cluster.
    #[error("etcd endpoints {first} and {second} belong to different clusters: {evidence}")]
    #[non_exhaustive]
    ClusterMismatch {
        /// One endpoint.
        first: String,
        /// An endpoint of another cluster.
        second: String,
        /// The cluster ids, or the key that only one of them has.
        evidence: String,
    },
    /// The fleet's values have a format version that this release does not support.
    #[error("etcd key {key} has format {format}; this version of vcore supports format 1")]
    #[non_exhaustive]
    UnsupportedFormat {
        /// The key that holds the version.
        key: String,
        /// The stored version.
        format: u32,
    },
    /// A stored value is damaged, or was not written by vcore.
    #[error("cannot parse etcd key {key}: {cause}")]
    #[non_exhaustive]
    Unreadable {
        /// The key.
        key: String,
        /// The parser's error.
        #[source]
        cause: Box<dyn Error + Send + Sync>,
    },
    /// A file in the state directory cannot be locked, read or written.
    #[error("cannot use state file {}: {source}", path.display())]
    #[non_exhaustive]
    StateFile {
        /// The file.
        path: PathBuf,
        /// The I/O error.
        source: std::io::Error,
    },
    /// The replica's thread or its runtime could not be started.
    #[error("cannot start the fleet's thread: {0}")]
    Thread(#[source] std::io::Error),
    /// The requested limits are invalid, or this replica cannot apply the stored ones.
    #[error(transparent)]
    Limits(#[from] SetupError),
    /// The lease ended, or could not be renewed in time.
    #[error("{0}")]
    LeaseLost(String),
    /// The replica has left the fleet.
    #[error("this replica has left the fleet")]
    Left,
}

/// A failed etcd request. It displays the last failure of each endpoint that was tried, and its
/// source is the client library's last error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("etcd at {message}")]
pub struct EtcdError {
    pub(super) message: String,
    /// `None` after a timeout.
    #[source]
    pub(super) source: Option<Arc<etcd_client::Error>>,
}
