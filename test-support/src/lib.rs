//! Fixtures that the workspace's tests share.

pub mod etcd;
pub mod fault_proxy;
pub mod http;
pub mod livy;
mod wait;

pub use wait::{TEST_TIMEOUT, wait_until, wait_until_async};
