//! Finds the cheapest SKU, autoscale limit or mix of both that serves a history.
//!
//! `planner` enumerates the options, `search` finds autoscale limits, and `evaluator` replays one
//! capacity, repeating the history in `steady_state` if it can accumulate debt.

mod candidate;
mod evaluator;
mod goal;
mod options;
mod period;
mod planner;
mod score;
mod search;
mod setup;
mod steady_state;

pub use self::candidate::{Bottleneck, Candidate, Failure};
pub use self::evaluator::record_timeline;
pub use self::goal::{Goal, MaxLost, ParseMaxLostError};
pub use self::options::{MAX_AUTOSCALE_CU, PlanOptions};
pub use self::planner::{Plan, create_plan};
pub use self::setup::{JobFilter, Pricing, Setup, Variant};
