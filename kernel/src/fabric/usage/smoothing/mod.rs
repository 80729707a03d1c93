//! Smoothing: the 24-hour debt, and the throttling that follows from it.

mod balance;
pub(crate) mod ledger;
pub(crate) mod rules;
#[cfg(feature = "serde")]
mod saved;
pub(crate) mod status;
pub(crate) mod tracker;
mod window;
