//! Maps a request's method, path and headers to its class.

mod class;
mod cors;
pub mod path;
mod table;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use self::class::{Class, SparkDefaults, TrustedHeader};
pub use self::cors::CorsPolicy;
pub use self::table::{Route, RouteTable};

/// The current route table. A reload replaces it atomically.
pub type SharedRoutes = Arc<ArcSwap<RouteTable>>;
