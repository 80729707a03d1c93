//! The gateway's logs and metrics.
//!
//! Logs go to the process's `tracing` subscriber. Metrics go to a recorder that each gateway
//! installs on its own threads, so a process can run several gateways and keep its global recorder.

mod errors;
mod recorder;
mod request;

pub use self::errors::{ErrorCause, report_error};
pub use self::recorder::MetricsRecorder;
pub use self::request::{ACCESS_LOG_TARGET, RequestRecord, Telemetry};
