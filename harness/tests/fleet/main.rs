//! Gateway processes that share one capacity through a real etcd, which must be installed.

#![cfg(feature = "etcd")]

mod faults;
mod livy;
#[path = "../gateway_process/support.rs"]
#[allow(dead_code, reason = "these tests use a part")]
mod process;
mod setup;
mod shutdown;
mod support;
