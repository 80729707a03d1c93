//! The job table: a slot for each running or queued job, which any thread can read or cancel.

mod allocator;
pub(super) mod id;
pub(super) mod job_table;
pub(super) mod slot;
pub(super) mod state;
mod waker;
