//! The gate without permits or tickets: callers pair each acquisition with a release themselves.

mod acquire;
mod cancel;
mod dispatch;
mod enqueue;
mod expiry;
mod idle;
mod raw_gate;
mod refuse;
mod resize;
mod snapshot;

pub(super) use self::enqueue::{QueuedJob, SubmitResult};
pub(super) use self::raw_gate::{GateRef, RawGate, Settings};
pub use self::snapshot::Snapshot;
