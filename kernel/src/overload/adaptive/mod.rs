//! The adaptive ceiling.

mod baseline;
mod controller;
mod error_limit;
mod estimator;
mod job_sizes;
mod latency_limit;
mod settings;
mod window;

pub(super) use self::controller::AdaptiveController;
pub use self::settings::AdaptiveCeiling;
pub(super) use self::window::Sample;
