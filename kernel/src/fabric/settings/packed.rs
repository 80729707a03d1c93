//! The settings that a submission reads, packed so that one load returns them all.
//!
//! ```text
//! 63 .. 53    52 .. 34        33          32        31 .. 0
//! unused      cancel epoch    autoscale   capped    maximum cores of one job
//! ```

use super::limits::Settings;
use crate::Refused;
use crate::fabric::billing::Billing;
use crate::fabric::refusal::Refusal;

const CAPPED: u64 = 1 << 32;
const AUTOSCALE: u64 = 1 << 33;
const EPOCH_SHIFT: u32 = 34;

/// Counts the cancellations of all running jobs. A job that started in an earlier epoch is
/// cancelled.
///
/// Wrapping is harmless: each cancellation also marks every job in the table, so it could miss only
/// a thread that stalls inside `submit` through exactly 2^19 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CancelEpoch(pub(crate) u64);

impl CancelEpoch {
    pub(crate) const BITS: u32 = 19;
    pub(crate) const MASK: u64 = (1 << Self::BITS) - 1;

    pub(crate) fn get_next(self) -> Self {
        Self((self.0 + 1) & Self::MASK)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedSettings(pub(crate) u64);

impl PackedSettings {
    pub(crate) fn new(settings: Settings) -> Self {
        let size_bits = match settings.get_job_cap() {
            Some(cap) => u64::from(cap) | CAPPED,
            None => u64::from(settings.limits.ceiling()),
        };
        match settings.limits.billing() {
            Billing::Capacity => Self(size_bits),
            Billing::Autoscale => Self(size_bits | AUTOSCALE),
        }
    }

    pub(crate) fn with_epoch(self, epoch: CancelEpoch) -> Self {
        Self(self.0 & !(CancelEpoch::MASK << EPOCH_SHIFT) | epoch.0 << EPOCH_SHIFT)
    }

    #[inline]
    pub(crate) fn get_epoch(self) -> CancelEpoch {
        CancelEpoch(self.0 >> EPOCH_SHIFT)
    }

    #[inline]
    pub(crate) fn get_billing(self) -> Billing {
        match self.0 & AUTOSCALE {
            0 => Billing::Capacity,
            _ => Billing::Autoscale,
        }
    }

    /// Returns the ceiling, or the base VCores while job-level bursting is off.
    #[inline]
    pub(crate) fn get_max_job_cores(self) -> u32 {
        self.0 as u32
    }

    /// Returns the cap on one job, if bursting is off and `cores` exceeds the cap. The cap is at
    /// least `node_cores`.
    #[inline]
    pub(crate) fn find_exceeded_cap(self, cores: u32, node_cores: u32) -> Option<u32> {
        let cap = self.get_max_job_cores().max(node_cores);
        (self.0 & CAPPED != 0 && cores > cap).then_some(cap)
    }

    /// Checks that one job, with nodes of `node_cores`, may hold `needed` cores.
    #[inline]
    pub(crate) fn check_job_size(self, needed: u32, node_cores: u32) -> Result<(), Refusal> {
        let ceiling = self.get_max_job_cores();
        if needed <= ceiling {
            return Ok(());
        }
        std::hint::cold_path();
        match self.find_exceeded_cap(needed, node_cores) {
            Some(cap) => Err(Refusal::OverJobCap { needed, cap }),
            None if self.0 & CAPPED != 0 => Ok(()),
            None => Err(Refused::TooLarge { needed, ceiling }.into()),
        }
    }
}
