//! Stress audits, linearizability checks and model checking for any concurrency limiter.
//!
//! Implement [`Limiter`], and a [`Verifier`] runs scripts of operations on it under a
//! [`Scheduler`]. Each recorded [`History`] is checked against the sequential [`Model`]. A
//! [`Failure`] shows a minimal history and its seed. The [`audit`] module checks the same trait
//! under sustained load.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tokio::sync::{OwnedSemaphorePermit, Semaphore};
//! use vcore_verify::{Capabilities, Limiter, Rejection, Scheduler, Verifier};
//!
//! struct Bulkhead(Arc<Semaphore>);
//!
//! impl Limiter for Bulkhead {
//!     type Permit = OwnedSemaphorePermit;
//!     type Ticket = ();
//!
//!     const CAPABILITIES: Capabilities = Capabilities::WEIGHTS;
//!
//!     fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection> {
//!         let result = self.0.clone().try_acquire_many_owned(cores);
//!         result.map_err(|_| Rejection::NoFreeCores)
//!     }
//! }
//!
//! let verifier = Verifier::new(|config| Bulkhead(Arc::new(Semaphore::new(config.ceiling as usize))));
//! verifier.check_random(Scheduler::Sequential, 0..100)?;
//! # Ok::<(), Box<vcore_verify::Failure>>(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `loom` | `Scheduler::Loom` |
//! | `shuttle` | `Scheduler::Shuttle` |
//! | `tokio` | an [`audit`] whose load comes from async tasks |
//! | `vcore` | `GateLimiter`, the adapter for vcore's gate |

pub mod audit;
mod config;
mod future_ticket;
#[cfg(feature = "vcore")]
mod gate;
mod history;
mod limiter;
mod linearizability;
mod model;
mod mutex;
mod recorder;
mod report;
mod scheduler;
mod script;
mod verifier;

pub use config::{Config, JobOptions, Priority, QueuePolicy};
pub use future_ticket::FutureTicket;
#[cfg(feature = "vcore")]
pub use gate::{GateLimiter, GateTicket};
pub use history::{Call, Event, History};
pub use limiter::{
    CancelHandle, Capabilities, Limiter, Rejection, Snapshot, Submission, ThreadEvent,
};
pub use linearizability::{Consistency, Violation, check_history};
pub use model::{JobId, Model, Outcome};
pub use recorder::Recorder;
pub use report::{Failure, FailureKind, Report};
#[cfg(feature = "loom")]
pub use scheduler::loom::{explore_model, spawn_thread};
pub use scheduler::{Exploration, Scheduler};
pub use script::{Operation, Script, catalog};
pub use verifier::Verifier;
