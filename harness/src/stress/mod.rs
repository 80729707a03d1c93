//! `vcore stress`: runs the verification kit's load and auditor on vcore and its peers, and reports
//! throughput and latency.

mod baseline;
mod benchmark;
mod environment;
mod interval_log;
mod latency;
mod limiters;
mod plan;
mod report;
mod scenario;
mod summary;

pub use baseline::Baseline;
pub use benchmark::run_benchmark;
pub use environment::count_processors;
pub use interval_log::IntervalLog;
pub use plan::{LimiterKind, Plan};
pub use report::Report;
pub use scenario::Scenario;
pub use summary::Summary;
