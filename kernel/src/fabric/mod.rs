//! Microsoft Fabric's Spark admission rules, over the [`Gate`](crate::Gate).
//!
//! A [`Capacity`] has the VCores of a [`Sku`], of autoscale billing or of custom [`Limits`], and its
//! [`Workspace`]s share them. A job's [`Trigger`] decides whether it waits or is refused when its
//! cores do not fit. Every job is in the [job table](Capacity::jobs) and on the
//! [meter](Workspace::usage), and counts towards the smoothing [debt](Capacity::debt).
//!
//! # Guarantees and costs
//!
//! The gate's contract holds. Submitting, scaling and releasing are lock-free, and each reads a
//! coarse clock once. A busy workspace without limits adds no shared write to the gate's. They
//! allocate when a job is queued, when the table grows, for a new workspace, and once in each
//! 30-second timepoint. An idle workspace takes 160 bytes plus its name.
//!
//! # Example
//!
//! ```
//! use vcore::fabric::{Capacity, NodeSize, Sku, Submission, Trigger};
//!
//! let capacity = Capacity::new(Sku::F64)?;
//! let sales = capacity.workspace("sales")?;
//!
//! // A job starts on its pool's minimum, and scales up while cores are free.
//! let pool = capacity.pool(NodeSize::Medium, 2, 47)?;
//! let mut job = sales.submit(Trigger::Pipeline, pool)?.wait()?;
//! job.scale_up_fully();
//! assert_eq!(job.cores(), 376);
//!
//! // Interactive work is refused, and background work waits.
//! let refusal = sales.submit(Trigger::Notebook, pool).unwrap_err();
//! assert_eq!(refusal.status(), 430);
//! let Submission::Queued(next) = sales.submit(Trigger::Scheduler, pool)? else { panic!() };
//!
//! drop(job);
//! assert_eq!(next.wait()?.nodes(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This project is independent of Microsoft.

#![forbid(unsafe_code)]

pub(crate) mod billing;
mod bounds;
mod capacity;
pub(crate) mod error;
mod job;
mod paged_array;
mod parse;
pub(crate) mod refusal;
mod settings;
mod sku;
mod state;
mod table;
pub(crate) mod trigger;
pub(crate) mod usage;
mod workspace;

pub use self::billing::Billing;
pub use self::capacity::builder::CapacityBuilder;
pub use self::capacity::changes::RunningJobs;
#[cfg(feature = "serde")]
pub use self::capacity::config::Config;
#[cfg(feature = "etcd")]
pub(crate) use self::capacity::control::Share;
pub use self::capacity::handle::Capacity;
pub use self::capacity::job_list::JobInfo;
#[cfg(feature = "serde")]
pub use self::capacity::toml_file::{ConfigFileError, parse_toml, read_toml};
pub use self::capacity::workspace::Workspace;
pub use self::error::SetupError;
pub use self::job::queued::{OwnedQueuedJob, QueuedJob, Submission};
pub use self::job::running::{Job, OwnedJob};
pub use self::refusal::{Cause, Refusal};
pub use self::settings::change::Change;
pub use self::settings::expiry::Expiry;
pub use self::settings::limits::{Limits, Settings};
pub use self::settings::pool::{NodeSize, Pool};
pub use self::settings::size::Size;
pub use self::sku::{Sku, VCORES_PER_CU};
pub use self::table::id::JobId;
pub use self::trigger::Trigger;
pub use self::usage::core_time::{
    CoreTime, DEFAULT_PRICE, OVERAGE_PRICE_MULTIPLIER, RESERVATION_DISCOUNT, Usage,
};
pub use self::usage::smoothing::ledger::Ledger;
pub use self::usage::smoothing::rules::{Overage, SurgeProtection};
pub use self::usage::smoothing::status::{Debt, Throttling, ThrottlingStage};
#[allow(unused_imports, reason = "only a fleet uses it")]
pub(crate) use self::workspace::rules::WorkspaceCores;
pub use self::workspace::rules::WorkspaceRules;
