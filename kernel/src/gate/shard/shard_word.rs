//! The state of one shard.
//!
//! ```text
//!  63     42      41              40          39     30 29     20 19     0
//! | version | is_cached | has_initial_cores | exported | imported |  free  |
//! ```
//!
//! `exported` counts the cores ever passed to the next shard, and `imported` those ever taken from
//! the previous one, both wrapping. `exported[i] - imported[i + 1]` are free cores of shard `i + 1`.
//! So one write to the donor transfers cores, and the recipient collects them when it needs them.
//!
//! The version changes with everything but an admission. The arithmetic wraps, as a word computed
//! from stale inputs may be out of range. Such a word is never committed.

use crate::gate::state_word::{CORE_BITS, MAX_CORES, is_available};

const TRANSFER_BITS: u32 = 10;
/// The most cores that can be exported and not yet imported.
pub(super) const MAX_TRANSFER: u32 = (1 << TRANSFER_BITS) - 1;

const IMPORTED_SHIFT: u32 = CORE_BITS;
const EXPORTED_SHIFT: u32 = IMPORTED_SHIFT + TRANSFER_BITS;
const HAS_INITIAL_CORES: u64 = 1 << (EXPORTED_SHIFT + TRANSFER_BITS);
const CACHED: u64 = HAS_INITIAL_CORES << 1;
const ONE_VERSION: u64 = HAS_INITIAL_CORES << 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShardWord(pub(super) u64);

impl ShardWord {
    /// The version starts two short of its wrap, so that tests cross it.
    pub(super) const INITIAL: Self = Self((2 * ONE_VERSION).wrapping_neg());

    /// The caller has checked that the shard is not cached.
    #[inline]
    pub(super) fn get_free_cores(self) -> u32 {
        self.0 as u32 & MAX_CORES
    }

    /// Returns `true` if the shard has taken its part of the cores that were free when the epoch began.
    #[inline]
    pub(super) fn has_initial_cores(self) -> bool {
        self.0 & HAS_INITIAL_CORES != 0
    }

    #[inline]
    pub(super) fn is_cached(self) -> bool {
        self.0 & CACHED != 0
    }

    /// Returns the index of the thread whose cache holds the free cores. It is stored in `free`.
    pub(super) fn get_cache_owner(self) -> Option<usize> {
        self.is_cached().then_some(self.get_free_cores() as usize)
    }

    pub(super) fn get_version(self) -> u64 {
        self.0 / ONE_VERSION
    }

    /// Returns a value that changes when cores are imported or exported.
    pub(super) fn get_transfer_counters(self) -> u32 {
        ((self.0 & (HAS_INITIAL_CORES - 1)) >> IMPORTED_SHIFT) as u32
    }

    /// Returns the cores that this shard has exported and `next` has not imported.
    #[inline]
    pub(super) fn count_pending_exports(self, next: Self) -> u32 {
        ((self.0 >> EXPORTED_SHIFT).wrapping_sub(next.0 >> IMPORTED_SHIFT)) as u32 & MAX_TRANSFER
    }

    #[inline(always)]
    pub(super) fn try_acquire(self, cores: u32) -> Option<Self> {
        let is_available = !self.is_cached() && is_available(cores, self.get_free_cores());
        is_available.then(|| Self(self.0 - u64::from(cores)))
    }

    #[inline(always)]
    pub(super) fn try_release(self, cores: u32) -> Option<Self> {
        (!self.is_cached()).then(|| self.add_cores(cores))
    }

    #[inline(always)]
    fn add_cores(self, cores: u32) -> Self {
        Self(self.0.wrapping_add(ONE_VERSION + u64::from(cores)))
    }

    /// Adds the pending exports of `previous`, and `initial_cores` unless they were added before.
    #[inline]
    pub(super) fn import(self, previous: Self, initial_cores: u32) -> Self {
        let imported = previous.count_pending_exports(self);
        let initial_cores = if self.has_initial_cores() {
            0
        } else {
            initial_cores
        };
        Self(self.add_to_counter(IMPORTED_SHIFT, imported).0 | HAS_INITIAL_CORES)
            .add_cores(imported + initial_cores)
    }

    /// `cores` is at most the free cores.
    #[inline]
    pub(super) fn export(self, cores: u32) -> Self {
        Self(self.add_to_counter(EXPORTED_SHIFT, cores).0 - u64::from(cores)).increment_version()
    }

    pub(super) fn to_cached(self, owner: usize) -> Self {
        Self(self.0 & !u64::from(MAX_CORES) | CACHED | owner as u64).increment_version()
    }

    pub(super) fn to_uncached(self, free_cores: u32) -> Self {
        Self(self.0 & !(u64::from(MAX_CORES) | CACHED)).add_cores(free_cores)
    }

    /// Returns the word with which the next epoch starts, or `None` if this is already one.
    pub(super) fn to_reset(self) -> Option<Self> {
        let contents = self.0 % ONE_VERSION;
        (contents != 0).then(|| Self(self.0 - contents).increment_version())
    }

    #[inline]
    pub(super) fn increment_version(self) -> Self {
        self.add_cores(0)
    }

    #[inline]
    fn add_to_counter(self, shift: u32, cores: u32) -> Self {
        let mask = u64::from(MAX_TRANSFER) << shift;
        Self(self.0 & !mask | self.0.wrapping_add(u64::from(cores) << shift) & mask)
    }
}
