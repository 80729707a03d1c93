//! Share allocation. This module has no clock and no I/O, so the simulation runs the same code as
//! a fleet.
//!
//! Each replica's [`Reporter`] publishes its usage and demand. The leader's [`ShareAllocator`]
//! turns the reports into grants. A job that fits the fleet but not the local share waits in a
//! [`TransferQueue`] until a larger grant arrives.

mod allocator;
mod fair_share;
mod limits;
mod messages;
mod reporter;
#[cfg(test)]
mod simulation;
mod statistics;
mod transfer_queue;

pub(super) use self::allocator::ShareAllocator;
pub(super) use self::fair_share::AllocationInput;
pub(super) use self::limits::{FairnessState, allocate_resource};
pub(super) use self::messages::{
    Allocation, Grant, PerResource, ReplicaId, Report, ResourceDemand, Totals, get_report_interval,
};
pub(super) use self::reporter::{Reporter, SAMPLE_PERIOD, WAITER_SAMPLE_PERIOD};
pub(super) use self::transfer_queue::{FreeCapacity, Rejection, TransferQueue, TransferRequest};
