//! A lock-free admission kernel. It decides whether a job runs, waits or is refused, under a
//! ceiling on cores and a bounded queue whose jobs expire.
//!
//! [`Gate`] is the kernel. [`fabric`] builds Microsoft Fabric's Spark rules on it, and [`overload`]
//! keeps either useful when demand exceeds what the backend can serve.
//!
//! # Guarantees
//!
//! 1. **Ceiling.** No admission or growth takes the cores in use above the current ceiling.
//! 2. **Queue limit.** No job is queued past the limit, and a completed job's slot is free at once.
//! 3. **Order.** Queued jobs are granted first in, first out, and `submit` never passes one, unless
//!    a [`Priority`] or a [`QueuePolicy`] asks for another order.
//! 4. **No false refusal.** A refusal counts only cores and queue slots that a job holds, or that a
//!    call still in flight does.
//! 5. **No lost wake-up.** When all calls have returned, the next queued job does not fit, and every
//!    completed ticket has been woken.
//! 6. **One outcome.** Each job is refused, expired, cancelled, evicted or granted once, and its
//!    cores are released once, also on a panic.
//! 7. **Lock-free.** A thread suspended inside the gate delays only the job that it is handling.
//!    That includes setting a deadline.
//! 8. **Expiry** counts from submission, and needs no polling and no particular executor.
//! 9. **Bounds.** An idle gate takes under 512 bytes, and a million queued jobs under 200 MB. Memory
//!    follows the queue's length, not its limit, and is freed when the gate is dropped.
//!
//! # Costs
//!
//! While no job is queued, admitting, refusing and releasing read no clock. On a heavily used gate
//! they write only to a cache line of the calling thread's own, also near the ceiling; the gate
//! allocates those lines once. A queued job allocates 48 bytes and a 48-byte cell, and the first one
//! with a deadline starts one timer thread for the whole process. No call spins.
//!
//! # Usage
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let gate = vcore::Gate::new(384, 64)?; // 384 cores, and a queue of 64 jobs
//!
//! let notebook = gate.try_admit(8)?; // runs now, or is refused
//! let mut pipeline = gate.admit(16).await?; // waits for 24 hours at most
//! pipeline.try_grow(8)?;
//! assert_eq!(gate.snapshot().in_use, 32);
//!
//! drop((notebook, pipeline));
//! assert_eq!(gate.snapshot().in_use, 0);
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! Only `coop` is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `coop` | futures that yield when a tokio task has used up its budget; harmless under other executors |
//! | `serde` | a capacity read from TOML |
//! | `tower` | middleware for axum, hyper and tonic |
//! | `metrics`, `tracing` | telemetry |
//! | `etcd` | one ceiling shared by many processes; needs `protoc` to build |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod admission;
pub mod fabric;
#[cfg(feature = "etcd")]
pub mod fleet;
mod gate;
pub mod overload;
mod sync;
#[cfg_attr(not(loom), path = "sync/native/mod.rs")]
#[cfg_attr(loom, path = "sync/loom/mod.rs")]
mod sys;
#[cfg(any(feature = "metrics", feature = "tracing"))]
pub mod telemetry;
mod time;
#[cfg(feature = "tower")]
pub mod tower;

pub use gate::{
    Admission, AdmissionFuture, AdmitFuture, CancelHandle, Cause, ConfigError, Gate, GateBuilder,
    IdleFuture, JobOptions, OwnedPermit, OwnedTicket, ParseNameError, Permit, Priority,
    QueuePolicy, Refused, Snapshot, Submitted, Ticket, TicketId,
};
pub use gate::{Clock, ManualClock};

/// Compiles and runs the README's example.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
