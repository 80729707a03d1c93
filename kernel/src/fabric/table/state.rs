//! The state word of a slot.
//!
//! ```text
//! 63 .. 24      23 .. 5         4           3           2 .. 0
//! generation    cancel epoch    autoscale   cancelled   phase
//!
//! Free ──> Deferred ──> Promoted ──> Queued ──> Granted ──> Running
//! ```
//!
//! A job may skip phases. From any of them the slot becomes `Free`, in the next generation. A
//! waiting job has no epoch yet: those bits hold the cap on one job that it exceeded, if any.

use super::id::JobId;
use crate::fabric::billing::Billing;
use crate::fabric::settings::packed::{CancelEpoch, PackedSettings};

const PHASE_MASK: u64 = 0b111;
const CANCELLED: u64 = 1 << 3;
const AUTOSCALE: u64 = 1 << 4;
const EPOCH_SHIFT: u32 = 5;
const EPOCH_MASK: u64 = CancelEpoch::MASK << EPOCH_SHIFT;
const GENERATION_SHIFT: u32 = EPOCH_SHIFT + CancelEpoch::BITS;

const _: () = assert!(GENERATION_SHIFT + JobId::GENERATION_BITS == u64::BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u64)]
pub(crate) enum Phase {
    Free,
    /// The job waits for its workspace's `max_running_cores`.
    Deferred,
    /// Its workspace has admitted the job, and its owner has yet to submit it to the gate.
    Promoted,
    /// The job is in the gate's queue.
    Queued,
    /// The job holds its cores, and its owner has yet to collect it.
    Granted,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlotState(pub(crate) u64);

impl SlotState {
    #[inline]
    pub(super) fn new_free(generation: u64) -> Self {
        Self(generation << GENERATION_SHIFT)
    }

    #[inline]
    pub(super) fn get_generation(self) -> u64 {
        self.0 >> GENERATION_SHIFT
    }

    #[inline]
    pub(crate) fn get_phase(self) -> Phase {
        Phase::from_repr(self.0 & PHASE_MASK).unwrap_or(Phase::Free)
    }

    pub(crate) fn is_waiting(self) -> bool {
        (Phase::Deferred..=Phase::Queued).contains(&self.get_phase())
    }

    pub(super) fn holds_job(self, id: JobId) -> bool {
        self.get_phase() != Phase::Free && self.get_generation() == id.get_generation()
    }

    #[inline]
    pub(super) fn with_phase(self, phase: Phase) -> Self {
        Self(self.0 & !PHASE_MASK | phase as u64)
    }

    /// Fixes the billing model and the epoch of a job that starts. A cancellation mark stays.
    #[inline]
    pub(super) fn with_settings(self, settings: PackedSettings) -> Self {
        let billing_bit = match settings.get_billing() {
            Billing::Capacity => 0,
            Billing::Autoscale => AUTOSCALE,
        };
        Self(self.0 & !EPOCH_MASK | billing_bit | settings.get_epoch().0 << EPOCH_SHIFT)
    }

    pub(super) fn with_cancellation_mark(self) -> Self {
        Self(self.0 | CANCELLED)
    }

    /// `cap` is a SKU's base VCores, or 0 for none.
    pub(super) fn with_exceeded_cap(self, cap: u32) -> Self {
        Self(self.0 & !EPOCH_MASK | u64::from(cap) << EPOCH_SHIFT)
    }

    /// Returns the cap that a waiting job exceeded.
    pub(crate) fn get_exceeded_cap(self) -> Option<u32> {
        Some(((self.0 & EPOCH_MASK) >> EPOCH_SHIFT) as u32).filter(|&cap| cap > 0)
    }

    #[inline]
    pub(crate) fn has_cancellation_mark(self) -> bool {
        self.0 & CANCELLED != 0
    }

    /// Returns `true` if a waiting job has a cancellation mark or an exceeded cap.
    pub(crate) fn has_any_mark(self) -> bool {
        self.0 & (CANCELLED | EPOCH_MASK) != 0
    }

    /// Returns `true` if the job was cancelled by id, or started before `current_epoch`.
    #[inline]
    pub(crate) fn is_cancelled(self, current_epoch: CancelEpoch) -> bool {
        let start_epoch = CancelEpoch((self.0 & EPOCH_MASK) >> EPOCH_SHIFT);
        let has_started = self.0 & PHASE_MASK >= Phase::Granted as u64;
        self.has_cancellation_mark() || (has_started && start_epoch != current_epoch)
    }

    /// Returns the billing model of a job that has started.
    #[inline]
    pub(crate) fn get_billing(self) -> Billing {
        match self.0 & AUTOSCALE {
            0 => Billing::Capacity,
            _ => Billing::Autoscale,
        }
    }
}
