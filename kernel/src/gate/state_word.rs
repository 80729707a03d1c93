//! The word on which every grant, resize and unsharded admission commits.
//!
//! ```text
//!  63          24     23     22  20 19       0
//! |    stamp    | is_grant |  mode  |  in_use  |
//! ```
//!
//! The stamp is the low bits of a ticket number. A grant stores the ticket of the granted job, and
//! so takes its cores and names it in one step. Any other change that must invalidate concurrent
//! compare-and-swaps stores a ticket that was issued to no job.

use std::sync::atomic::Ordering;

use crate::sync::AtomicU64;

/// The width of a count of cores.
pub(super) const CORE_BITS: u32 = 20;
/// The largest count of cores, and the mask of one.
pub(super) const MAX_CORES: u32 = (1 << CORE_BITS) - 1;
pub(super) const STAMP_BITS: u32 = 40;

const MODE_MASK: u64 = 0b111 << CORE_BITS;
const IS_GRANT: u64 = 1 << 23;
const STAMP_SHIFT: u32 = u64::BITS - STAMP_BITS;

/// Where the cores are counted, and whether a release must dispatch.
///
/// ```text
/// Queued <-> Draining -> Idle -> Sharded -> Merging -> Idle
///    ^--------------------'
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// No job is queued. Admitting and releasing change only `in_use`.
    Idle = 0,
    /// Jobs may be queued, so every call dispatches.
    Queued = 1,
    /// A thread that found the queue empty is checking again before it sets `Idle`. A job that is
    /// queued meanwhile sets `Queued`, which makes that thread's compare-and-swap fail.
    Draining = 2,
    /// No job is queued, and the free cores are in the shards. The word does not change.
    Sharded = 3,
    /// The shards are being summed. Any thread can finish the merge.
    Merging = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StateWord(u64);

impl StateWord {
    /// In `Sharded` and `Merging` mode, this is the value from when the shards were opened.
    #[inline]
    pub(super) fn get_in_use(self) -> u32 {
        self.0 as u32 & MAX_CORES
    }

    #[inline]
    pub(super) fn is_in(self, mode: Mode) -> bool {
        self.0 & MODE_MASK == (mode as u64) << CORE_BITS
    }

    /// Returns the stamp if it names a granted job, whose cell may still be in the queue.
    #[inline]
    pub(super) fn get_granted_stamp(self) -> Option<u64> {
        (self.0 & IS_GRANT != 0).then_some(self.0 >> STAMP_SHIFT)
    }

    /// Returns `true` if the words differ in `in_use` at most.
    pub(super) fn has_same_version(self, other: Self) -> bool {
        self.0 >> CORE_BITS == other.0 >> CORE_BITS
    }

    /// The caller has checked that `cores` are free.
    #[inline]
    pub(super) fn add_cores(self, cores: u32) -> Self {
        debug_assert!(cores <= MAX_CORES - self.get_in_use());
        Self(self.0 + u64::from(cores))
    }

    #[inline]
    pub(super) fn remove_cores(self, cores: u32) -> Self {
        debug_assert!(cores <= self.get_in_use());
        Self(self.0 - u64::from(cores))
    }

    #[inline]
    pub(super) fn with_mode(self, mode: Mode) -> Self {
        Self(self.0 & !MODE_MASK | (mode as u64) << CORE_BITS)
    }

    /// The high bits of `ticket` are shifted out of the word.
    #[inline]
    pub(super) fn with_stamp(self, ticket: u64) -> Self {
        Self(self.0 & (IS_GRANT - 1) | ticket << STAMP_SHIFT)
    }

    #[inline]
    pub(super) fn with_grant(self, ticket: u64, cores: u32) -> Self {
        Self(self.add_cores(cores).with_stamp(ticket).0 | IS_GRANT).with_mode(Mode::Queued)
    }

    /// Half of the stamp identifies the epoch, and so wraps sooner, and half holds `usable_cores`, so
    /// that a merge does not depend on limits that may have been replaced since.
    pub(super) fn to_sharded(self, sequence: u64, usable_cores: u32) -> Self {
        self.with_stamp(sequence << CORE_BITS | u64::from(usable_cores))
            .with_mode(Mode::Sharded)
    }

    /// Returns the argument of [`Self::to_sharded`].
    #[inline]
    pub(super) fn get_usable_cores(self) -> u32 {
        (self.0 >> STAMP_SHIFT) as u32 & MAX_CORES
    }

    /// Returns the idle word that this sharded word stands for when its shards hold `free_cores`.
    pub(super) fn to_merged(self, free_cores: u32) -> Self {
        // A stale sum may be out of range. It is masked here, and is never committed.
        let in_use = self.get_usable_cores().wrapping_sub(free_cores) & MAX_CORES;
        Self(in_use.into())
    }
}

/// Every access is `SeqCst`, as are those of the queue's tail and slots: of two threads that each
/// write one and then read another, at least one sees the other's write.
pub(super) struct AtomicStateWord(AtomicU64);

impl AtomicStateWord {
    /// The initial stamp names a ring that does not exist, so no ticket repeats it.
    #[inline]
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(StateWord(0).with_stamp(u64::MAX).0))
    }

    #[inline]
    pub(super) fn load(&self) -> StateWord {
        StateWord(self.0.load(Ordering::SeqCst))
    }

    /// Also publishes a releasing job's writes to the job that acquires its cores.
    #[inline]
    pub(super) fn compare_exchange(
        &self,
        current: StateWord,
        new: StateWord,
    ) -> Result<(), StateWord> {
        self.0
            .compare_exchange(current.0, new.0, Ordering::SeqCst, Ordering::SeqCst)
            .map(drop)
            .map_err(StateWord)
    }

    #[inline]
    pub(super) fn try_commit(&self, current: StateWord, new: StateWord) -> bool {
        self.compare_exchange(current, new).is_ok()
    }
}

/// Returns `true` if `cores` is in `1..=available`, with one comparison.
#[inline(always)]
pub(super) fn is_available(cores: u32, available: u32) -> bool {
    cores.wrapping_sub(1) < available
}
