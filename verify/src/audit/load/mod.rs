//! The load generator.

mod executor;
mod resize;
mod round;
mod schedule;
mod timeline;
mod worker;
mod workload;

pub(super) use executor::Executor;
pub(super) use resize::Resizer;
pub(super) use round::Round;
pub(super) use schedule::Schedule;
pub(super) use timeline::Timeline;
pub(super) use worker::{SharedLoad, Worker};
pub(super) use workload::Workload;
