//! The checks.
//!
//! - **Cores** are counted after their grant and uncounted before their release, so the count never
//!   exceeds what the limiter has granted.
//! - **Order** is checked with sequence numbers. A job takes one after it has queued, and records
//!   beforehand how many were taken: those jobs are certainly older.
//! - Each other thread inside the limiter may hold one job that has left the queue and whose ticket
//!   is still pending. The checks of order and queue length allow for that many.
//! - At a **checkpoint** no call is in flight, and every check is exact.

pub(super) mod checkpoint;
mod class;
mod client;
pub(super) mod final_checks;
pub(super) mod policy;
mod queued_job;
mod state;

pub(super) use class::QueueClasses;
pub use class::{TENANT_COUNT, create_tenant_options};
pub(super) use client::{Arrival, Client};
pub(super) use state::{AuditState, Limits};
