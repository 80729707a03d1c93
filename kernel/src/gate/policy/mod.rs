//! Priorities, per-job deadlines, fair share and newest-first.
//!
//! The queue holds jobs in order of arrival, and is the only record of them. A policy is an *index*
//! over it: plain sequential data, which a dispatcher takes from a pool, brings up to date, consults
//! and returns. A dispatcher that finds every index in use builds another from the queue, so none
//! waits. An index may list jobs that have left, and each job that it selects is checked against
//! the queue.

mod index;
mod index_pool;
mod level;
pub(super) mod memo;

pub(super) use self::index::{PolicyIndex, Selection};
pub(super) use self::index_pool::IndexPool;
