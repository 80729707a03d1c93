//! The lock-free core. It knows nothing of Fabric or HTTP.
//!
//! `docs/design.md` explains how the parts fit together, and why each guarantee holds.

// The public types.
mod admission;
mod builder;
mod errors;
mod future;
mod handle;
mod options;
mod permit;
mod ticket;

// The operations.
mod raw;

// The structures that they operate on.
mod limits;
mod policy;
mod queue;
mod shard;
mod state_word;

pub use self::admission::{Admission, AdmissionFuture};
pub use self::builder::GateBuilder;
pub use self::errors::{Cause, ConfigError, Refused};
pub use self::future::{AdmitFuture, IdleFuture};
pub use self::handle::Gate;
pub use self::options::{JobOptions, ParseNameError, Priority, QueuePolicy};
pub use self::permit::{OwnedPermit, Permit};
pub use self::raw::Snapshot;
pub use self::ticket::{CancelHandle, OwnedTicket, Submitted, Ticket, TicketId};
pub use crate::time::{Clock, ManualClock};
