//! The workloads. Each is generic over the semaphore, runs for a duration, and returns one sample.

pub mod fair_mutex;
pub mod immediate;
pub mod job;
pub mod latency;
pub mod loss;
pub mod policy;
pub mod queue;
pub mod queue_operations;
pub mod random_queue;
pub mod tasks;
