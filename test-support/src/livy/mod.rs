//! A mock of Apache Livy's and Microsoft Fabric's REST APIs, with injectable faults.
//!
//! A job stays in its first live state until a test ends it, or a client deletes it.
#![cfg(feature = "http")]

mod api;
mod server;
mod state;

pub use self::server::MockLivy;
pub use self::state::{Collection, Dialect, Fault, LivyState, MockJob, RecordedRequest};
