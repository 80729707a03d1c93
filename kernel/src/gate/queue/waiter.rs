//! A queued job: its number, what it asked for, and how its wait can end.

use crate::gate::errors::Refused;
use crate::gate::options::Priority;
use crate::gate::state_word::{CORE_BITS, MAX_CORES};
use crate::sync::GRANTED;
use crate::time::Nanos;

/// The width of a ring's index within a ticket number.
pub(super) const RING_INDEX_BITS: u32 = 4;

const PRIORITY_SHIFT: u32 = CORE_BITS;
const OWN_EXPIRY_FLAG: u64 = 1 << (PRIORITY_SHIFT + 2);
const WEIGHT_SHIFT: u32 = 32;

/// A sequence number, above the index of the ring that holds the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::gate) struct TicketNumber(pub(in crate::gate) u64);

impl TicketNumber {
    #[inline]
    pub(in crate::gate) fn new(sequence: u64, ring_index: usize) -> Self {
        Self(sequence << RING_INDEX_BITS | ring_index as u64)
    }

    #[inline]
    pub(super) fn get_sequence(self) -> u64 {
        self.0 >> RING_INDEX_BITS
    }

    #[inline]
    pub(super) fn get_ring_index(self) -> usize {
        self.0 as usize % (1 << RING_INDEX_BITS)
    }
}

/// What a queued job asked for. It does not change while the job is queued.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::gate) struct WaiterAttributes {
    pub(in crate::gate) cores: u32,
    pub(in crate::gate) weight: u32,
    pub(in crate::gate) priority: Priority,
    /// Whether its expiry is shorter than the gate's, so that it can expire before older jobs.
    pub(in crate::gate) has_own_expiry: bool,
    pub(in crate::gate) deadline: Nanos,
    /// The tenant under the fair policy, and the submission time under the LIFO policy.
    pub(in crate::gate) policy_key: u64,
}

impl WaiterAttributes {
    #[inline(always)]
    pub(super) fn encode(self) -> [u64; 3] {
        let packed = u64::from(self.cores)
            | (self.priority as u64) << PRIORITY_SHIFT
            | (u64::from(self.has_own_expiry) * OWN_EXPIRY_FLAG)
            | u64::from(self.weight) << WEIGHT_SHIFT;
        [packed, self.deadline.0, self.policy_key]
    }

    #[inline(always)]
    pub(super) fn decode([packed, deadline, policy_key]: [u64; 3]) -> Self {
        Self {
            cores: packed as u32 & MAX_CORES,
            weight: (packed >> WEIGHT_SHIFT) as u32,
            priority: Priority::ALL[(packed >> PRIORITY_SHIFT) as usize % Priority::ALL.len()],
            has_own_expiry: packed & OWN_EXPIRY_FLAG != 0,
            deadline: Nanos(deadline),
            policy_key,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::gate) struct Waiter {
    pub(in crate::gate) ticket: TicketNumber,
    pub(in crate::gate) attributes: WaiterAttributes,
}

/// A queued job's outcome as a oneshot message: a constant, or the ceiling that the job exceeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gate) struct OutcomeCode(pub(in crate::gate) u32);

impl OutcomeCode {
    pub(in crate::gate) const GRANTED: Self = Self(GRANTED);
    pub(in crate::gate) const EXPIRED: Self = Self(1);
    pub(in crate::gate) const CANCELLED: Self = Self(2);
    pub(in crate::gate) const CLOSED: Self = Self(3);
    pub(in crate::gate) const EVICTED: Self = Self(4);

    pub(in crate::gate) fn from_exceeded_ceiling(ceiling: u32) -> Self {
        Self(!MAX_CORES | ceiling)
    }

    /// Returns the result for a job of `needed` cores.
    #[inline]
    pub(in crate::gate) fn to_result(self, needed: u32) -> Result<(), Refused> {
        match self {
            Self::GRANTED => Ok(()),
            Self::EXPIRED => Err(Refused::Expired),
            Self::CANCELLED => Err(Refused::Cancelled),
            Self::CLOSED => Err(Refused::Closed),
            Self::EVICTED => Err(Refused::Evicted),
            Self(code) => Err(Refused::TooLarge {
                needed,
                ceiling: code & MAX_CORES,
            }),
        }
    }
}
