//! Access to etcd: the connection, the key layout, leases and watches.

mod client;
mod cluster;
mod entry;
mod keys;
mod lease;
mod watcher;

pub(super) use self::client::{
    EtcdClient, GrpcCode, MAX_OPERATIONS, RETRY_DELAY, is_unacknowledged,
};
pub(super) use self::cluster::ClusterCheck;
pub(super) use self::entry::Entry;
pub(super) use self::keys::{Key, Keys, RecordId};
pub(super) use self::lease::{Lease, MIN_LEASE};
pub(super) use self::watcher::RangeWatcher;
