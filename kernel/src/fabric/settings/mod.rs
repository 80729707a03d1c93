//! Plain values that configure a capacity or a job.

pub(super) mod change;
pub(super) mod expiry;
pub(super) mod limits;
pub(super) mod packed;
pub(super) mod pool;
pub(super) mod size;
