//! What `vcore stress` and the benchmarks in `perf/` share: one adapter for each limiter that vcore
//! is compared to, the runner that interleaves their runs, and the style of their charts.

pub mod chart_style;
pub mod peers;
pub mod runner;
mod semaphore;
pub mod workers;

pub use semaphore::Semaphore;
