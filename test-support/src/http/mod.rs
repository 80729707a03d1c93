//! A mock upstream and HTTP clients, all on loopback.
#![cfg(feature = "http")]

mod client;
mod raw_connection;
mod upstream;

pub use self::client::{TestResponse, send_get, send_request};
pub use self::raw_connection::RawConnection;
pub use self::upstream::MockUpstream;
