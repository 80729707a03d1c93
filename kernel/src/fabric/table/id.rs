//! A job's identifier.

use std::fmt;

use crate::fabric::paged_array::INDEX_BITS;

/// Identifies one job of one capacity, and is never reused.
///
/// Each capacity starts its ids at a random one of 2^39 offsets, so an id from another capacity or
/// an earlier process matches no job. Its text is a decimal number. In JSON it is a string, as it
/// can exceed 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(crate) u64);

impl JobId {
    pub(super) const GENERATION_BITS: u32 = u64::BITS - INDEX_BITS;

    /// A slot that reaches this generation is retired, so that no id repeats.
    const LAST_GENERATION: u64 = (1 << Self::GENERATION_BITS) - 1;

    #[inline]
    pub(super) fn new(slot_index: u32, generation: u64) -> Self {
        Self(generation << INDEX_BITS | u64::from(slot_index))
    }

    #[inline]
    pub(super) fn get_slot_index(self) -> u32 {
        self.0 as u32 & ((1 << INDEX_BITS) - 1)
    }

    /// Returns the generation, which increases with each job of the slot.
    #[inline]
    pub(super) fn get_generation(self) -> u64 {
        self.0 >> INDEX_BITS
    }

    /// Returns the id of the slot's next job, or `None` if the slot is to be retired.
    #[inline]
    pub(super) fn get_successor(self) -> Option<Self> {
        (self.get_generation() + 1 < Self::LAST_GENERATION)
            .then(|| Self(self.0 + (1 << INDEX_BITS)))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
