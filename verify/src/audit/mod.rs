//! The stress auditor: millions of jobs from many threads, with every outcome checked.
//!
//! [`run_audit`] generates load in rounds. The auditor counts cores and orders jobs from the results
//! that callers receive, and reports only what no correct limiter could do under any schedule.
//! Between two rounds is a *checkpoint*, at which no call is in flight and every [`Check`] is exact.
//! Only the operations in the limiter's [`Capabilities`](crate::Capabilities) are called.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tokio::sync::{OwnedSemaphorePermit, Semaphore};
//! use vcore_verify::audit::{AuditOptions, run_audit};
//! use vcore_verify::{Capabilities, Config, Limiter, Rejection};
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
//! let create = |config: &Config| Bulkhead(Arc::new(Semaphore::new(config.ceiling as usize)));
//! let options = AuditOptions { submissions: 20_000, ..AuditOptions::default() };
//! let report = run_audit(&Config::new(96, 0), create, &options)?;
//! assert_eq!(report.counts.submitted, 20_000);
//! # Ok::<(), vcore_verify::audit::AuditError>(())
//! ```

mod auditor;
mod counts;
mod latency;
mod load;
mod options;
mod report;
mod run;

pub use auditor::{TENANT_COUNT, create_tenant_options};
pub use counts::JobCounts;
pub use latency::{LatencySample, SAMPLE_INTERVAL, TimedOperation};
pub use options::{AuditOptions, LoadShape};
pub use report::{AuditError, AuditReport, Check, LoadSample, RoundReport, Verdict, Violation};
pub use run::{run_audit, run_load};
