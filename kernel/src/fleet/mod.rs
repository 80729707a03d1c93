//! One ceiling and queue limit shared by many processes, through [etcd](https://etcd.io).
//!
//! Each replica holds a share under an etcd lease, and admits within it as a single
//! [`Capacity`](crate::fabric::Capacity) does. Shares follow demand, and their sum never exceeds the
//! fleet's limits.
//!
//! A fleet has three limitations. An etcd outage longer than the lease stops admission. The queue
//! policy applies within each replica only. Work that a crashed or paused replica has started
//! elsewhere cannot be stopped, although a [`JobRecord`] keeps its cores reserved.
//!
//! Lease losses, etcd errors and damaged records are logged through `tracing`.
//!
//! ```no_run
//! use vcore::fabric::{Capacity, Sku, Trigger};
//! use vcore::fleet::Fleet;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let capacity = Capacity::new(Sku::F64)?;
//! let fleet = Fleet::builder("spark", ["http://127.0.0.1:2379"]).join(capacity).await?;
//!
//! let workspace = fleet.capacity().workspace("etl")?;
//! let mut job = fleet.admit(workspace, Trigger::Pipeline, 16).await?;
//! tokio::select! {
//!     () = run_work() => {}
//!     () = job.cancelled() => {} // The lease is about to end: stop using the cores.
//! }
//! drop(job);
//! fleet.leave().await;
//! # Ok(()) }
//! # async fn run_work() {}
//! ```

// Imports point one way: builder and durable_jobs -> handle -> membership -> leader -> replica
// -> records -> etcd -> allocation.
mod allocation;
mod builder;
mod durable_jobs;
mod error;
mod etcd;
mod handle;
mod leader;
mod lock;
mod membership;
mod records;
mod replica;

pub use self::builder::FleetBuilder;
pub use self::error::{EtcdError, FleetError};
pub use self::handle::Fleet;
pub use self::membership::Event;
pub use self::replica::{AdoptedJob, JobRecord, Pending, Status};
