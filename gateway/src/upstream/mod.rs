//! The client side of the proxy.
//!
//! An [`UpstreamGroup`] resolves each configured target to endpoints. Each endpoint has a health
//! state, and a connection pool per thread. An [`Exchange`] sends one request and reads its response.

mod connection;
mod endpoint;
mod exchange;
mod fetch;
mod group;
mod http1;
mod http2;
mod interim;
mod pool;
mod retry;
mod target;
mod timer;
mod upload;

pub(crate) use self::exchange::{Exchange, WorkState};
pub(crate) use self::fetch::fetch_response;
pub(crate) use self::group::UpstreamGroup;
pub(crate) use self::http1::Tunnel;
pub(crate) use self::target::Target;
pub(crate) use self::upload::Upload;
