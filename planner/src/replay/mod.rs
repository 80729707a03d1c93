//! Runs a history through a [`Capacity`](vcore::fabric::Capacity) in virtual time.

mod capacity;
mod contention;
mod cost;
mod error;
mod job_log;
mod observer;
mod running;
mod simulator;
mod stats;
mod summary;
mod timeline;
mod waiting;

pub(crate) use self::capacity::VirtualCapacity;
pub use self::contention::WeekGrid;
pub(crate) use self::cost::{BilledUsage, get_billed_cu};
pub use self::cost::{Cost, ThrottledHours};
pub use self::error::ReplayError;
pub use self::job_log::JobLog;
pub use self::observer::{JobOutcome, Load, Observer};
pub(crate) use self::simulator::{MAX_VIRTUAL_TIME, Simulator};
pub(crate) use self::stats::JobStats;
pub use self::stats::{Outcomes, ServiceLevel};
pub use self::summary::{InputSummary, Summary, WorkspaceSummary, replay_history};
pub use self::timeline::{Timeline, TimelineSlice};
