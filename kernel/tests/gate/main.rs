//! The gate, through its public API.

mod accessors;
mod contention;
mod cooperative;
mod expiry;
mod limits;
mod policies;
#[cfg(target_os = "linux")]
mod process;
mod regressions;
mod semaphore;
mod support;
mod wakers;
