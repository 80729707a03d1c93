//! Middleware that puts a gate, a capacity or a fleet in front of a tower service.
//!
//! | Layer | Wraps | Admits in | A refusal is | Holds the cores until |
//! |---|---|---|---|---|
//! | [`AdmissionLayer`] | an axum, hyper or tonic server | `call` | a response | the response body ends |
//! | [`BackpressureLayer`] | any service or client | `poll_ready` | a typed error | the response future completes |
//!
//! Clones of a layer, and all the services that they wrap, share one limit. Both layers have
//! [overload control](crate::overload) built in.
//!
//! ```
//! use std::time::Duration;
//! use vcore::Gate;
//! use vcore::tower::{AdmissionLayer, Demand};
//!
//! let gate = Gate::builder(64, 128).expiry(Duration::from_secs(30)).build()?;
//! let layer = AdmissionLayer::new(gate, |request| match request.uri.path() {
//!     "/healthz" => None,
//!     "/export" => Some(Demand::background(8)),
//!     _ => Some(Demand::interactive(1)),
//! });
//! # Ok::<(), vcore::ConfigError>(())
//! ```

mod backpressure;
mod body;
mod error_details;
mod future;
pub mod grpc_timeout;
mod layer;
mod outcome;
mod permit;
mod rejection;
mod responder;
mod slow_path;

pub use self::backpressure::{
    Backpressure, BackpressureError, BackpressureFuture, BackpressureLayer,
};
pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::layer::{AdmissionLayer, AdmissionService, Head};
pub use self::permit::{PermitGuard, PermitHandle};
pub use self::rejection::{RefusalStatus, RejectionFormat};
pub use self::responder::Rejection;
pub use crate::admission::Demand;
