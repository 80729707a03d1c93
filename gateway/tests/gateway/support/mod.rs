//! Fixtures that need the gateway's own types. The rest are in `vcore_test_support::http`.

mod gateway;
mod scripted_upstream;

pub use self::gateway::{Gateway, parse_config};
pub use self::scripted_upstream::{EMPTY_RESPONSE, accept_request, start_with_listener};
