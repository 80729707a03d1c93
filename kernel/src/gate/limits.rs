//! The settings that determine whether cores fit, packed so that one write changes them.
//!
//! ```text
//!  63     43           42                41         40    39   20 19      0
//! | version | has_oversized_waiters | is_pending | closed |  share  | ceiling |
//! ```
//!
//! New limits are stored with `is_pending` set. They take effect when any thread changes the state
//! word's stamp, which fails every compare-and-swap that was based on the old limits. That thread
//! then clears `is_pending`. No thread admits or refuses a job under pending limits.

use std::sync::atomic::Ordering;

use super::errors::Refused;
use super::state_word::{CORE_BITS, MAX_CORES};
use crate::sync::AtomicU64;

const CLOSED: u64 = 1 << (2 * CORE_BITS);
const PENDING: u64 = CLOSED << 1;
const HAS_OVERSIZED_WAITERS: u64 = CLOSED << 2;
const ONE_VERSION: u64 = CLOSED << 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits(u64);

impl Limits {
    #[inline]
    pub(super) fn get_ceiling(self) -> u32 {
        self.0 as u32 & MAX_CORES
    }

    /// Returns the part of the ceiling that this gate may use.
    #[inline]
    pub(super) fn get_share(self) -> u32 {
        (self.get_ceiling()).min((self.0 >> CORE_BITS) as u32 & MAX_CORES)
    }

    #[inline]
    pub(super) fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    #[inline]
    pub(super) fn is_pending(self) -> bool {
        self.0 & PENDING != 0
    }

    /// Returns `true` if the limits are in effect and the gate is open.
    #[inline]
    pub(super) fn allows_admission(self) -> bool {
        self.0 & (CLOSED | PENDING) == 0
    }

    /// Returns `true` if jobs larger than a decreased ceiling may still be queued.
    pub(super) fn has_oversized_waiters(self) -> bool {
        self.0 & HAS_OVERSIZED_WAITERS != 0
    }

    #[inline]
    pub(super) fn get_free_cores(self, in_use: u32) -> u32 {
        self.get_share().saturating_sub(in_use)
    }

    /// Refuses a job of `needed` cores that no amount of waiting would start.
    #[inline]
    pub(super) fn validate_request(self, needed: u32) -> Result<(), Refused> {
        let ceiling = self.get_ceiling();
        if self.is_closed() {
            Err(Refused::Closed)
        } else if needed == 0 {
            Err(Refused::ZeroCores)
        } else if needed > ceiling {
            Err(Refused::TooLarge { needed, ceiling })
        } else {
            Ok(())
        }
    }

    pub(super) fn with_ceiling(self, ceiling: u32) -> Self {
        let is_decrease = ceiling < self.get_ceiling();
        let flag = if is_decrease {
            HAS_OVERSIZED_WAITERS
        } else {
            0
        };
        Self(self.0 & !u64::from(MAX_CORES) | u64::from(ceiling) | flag)
    }

    #[inline]
    pub(super) fn with_share(self, share: u32) -> Self {
        let other_fields = self.0 & !(u64::from(MAX_CORES) << CORE_BITS);
        Self(other_fields | u64::from(share.min(MAX_CORES)) << CORE_BITS)
    }

    pub(super) fn to_closed(self) -> Self {
        Self(self.0 | CLOSED)
    }
}

pub(super) struct AtomicLimits(AtomicU64);

impl AtomicLimits {
    /// The version starts two short of its wrap, so that tests cross it.
    #[inline]
    pub(super) fn new(ceiling: u32) -> Self {
        let limits = Limits((2 * ONE_VERSION).wrapping_neg() | u64::from(ceiling));
        Self(AtomicU64::new(limits.with_share(MAX_CORES).0))
    }

    /// Callers load the state word first. `Acquire` makes a later load of that word show the stamp
    /// that put these limits into effect.
    #[inline]
    pub(super) fn load(&self) -> Limits {
        Limits(self.0.load(Ordering::Acquire))
    }

    /// Stores `new` as pending. Returns `false` if the limits are no longer `current`.
    pub(super) fn try_propose(&self, current: Limits, new: Limits) -> bool {
        self.try_replace(current, new.0.wrapping_add(ONE_VERSION) | PENDING)
    }

    /// The caller has changed the stamp since it loaded `current`.
    pub(super) fn clear_pending(&self, current: Limits) {
        self.try_replace(current, current.0 & !PENDING);
    }

    pub(super) fn clear_oversized_flag(&self, current: Limits) {
        self.try_replace(current, current.0 & !HAS_OVERSIZED_WAITERS);
    }

    fn try_replace(&self, current: Limits, new: u64) -> bool {
        self.0
            .compare_exchange(current.0, new, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }
}
