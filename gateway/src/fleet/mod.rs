//! The gateway as one replica of a fleet.

mod config;
#[cfg(feature = "etcd")]
pub(crate) mod replica;

pub use self::config::FleetConfig;
