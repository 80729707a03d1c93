//! Metrics and tracing for a gate, a capacity or a fleet.
//!
//! Wrap the admitter in [`Observed`], and use that instead. The kernel itself has no hook, so an
//! admitter that is not observed has no overhead. Each thread counts outcomes on cache lines of its
//! own, and gauges are read only when they are published.

#[cfg(feature = "metrics")]
mod counts;
#[cfg(feature = "metrics")]
mod histogram_cache;
#[cfg(feature = "metrics")]
mod names;
mod observed;
#[cfg(feature = "metrics")]
mod publish;
mod recorder;
#[cfg(feature = "metrics")]
mod registry;
#[cfg(feature = "metrics")]
mod series;

#[cfg(feature = "metrics")]
pub use self::names::{JOB_RUN_SECONDS, JOB_WAIT_SECONDS, WAIT_BUCKETS, WAIT_SECONDS};
pub use self::observed::{Observed, ObservedWait};
