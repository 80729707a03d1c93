//! Sockets and connections: what the proxy, the upstream client and the admin port share.
//!
//! HTTP/1 runs on hyper. HTTP/2 runs directly on `h2`, as hyper's does, because hyper neither sends
//! nor reports an interim (1xx) response in HTTP/2.

pub mod body;
pub mod connection;
mod http1;
mod http2;
pub mod interim;
pub mod listener;
pub mod socket;
mod write_batch;
