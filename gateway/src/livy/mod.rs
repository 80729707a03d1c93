//! Admission of Spark jobs that are submitted through Livy, whose cores outlive their request.
//!
//! `handler` admits each create request and gives its cores to the [`Tracker`]. `poller` asks the
//! upstream which jobs have ended. `store` keeps them across a restart.

mod client;
mod collection_poll;
#[cfg(feature = "etcd")]
mod fleet_store;
mod handler;
mod job;
mod job_log;
mod journal;
mod poller;
mod protocol;
mod reconcile;
mod registry;
mod sizing;
mod store;
mod tracker;

pub use self::handler::LivyHandler;
pub use self::poller::Poller;
pub use self::tracker::Tracker;
