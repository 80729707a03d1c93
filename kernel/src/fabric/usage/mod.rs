//! Metering and smoothing.

mod cell;
pub(crate) mod core_time;
pub(super) mod linear;
pub(super) mod meter;
pub(super) mod reader;
pub(super) mod smoothing;
