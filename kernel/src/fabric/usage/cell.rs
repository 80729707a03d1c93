//! The cells of a meter. Each has one writer at a time, and two copies of its value.
//!
//! The writer fills the copy that readers do not use, and then increments the version, which
//! switches them to it. So a writer that stalls blocks no reader.

use std::array;
use std::sync::atomic::Ordering;

use super::linear::LinearUsage;
use crate::fabric::billing::Billing;
use crate::sync::{AtomicU32, AtomicU64, Lazy, fence};
use crate::time::Nanos;

// The bits of a version. The first three are used only by shared cells.
const LOCKED: u32 = 1;
/// The billing model that the cell's first writer assigned to it.
const BILLING_MASK: u32 = 0b110;
const ONE_UPDATE: u32 = 1 << 3;

/// The position of the core delta in [`ThreadCell::state`].
const CORE_DELTA_SHIFT: u32 = 32;

/// Two copies of `N` words. The parity of a version's update count selects one.
struct DoubleBuffer<const N: usize>([[AtomicU64; N]; 2]);

impl<const N: usize> Default for DoubleBuffer<N> {
    fn default() -> Self {
        Self(array::from_fn(|_| array::from_fn(|_| AtomicU64::new(0))))
    }
}

impl<const N: usize> DoubleBuffer<N> {
    #[inline]
    fn get_copy(&self, version: u32) -> &[AtomicU64; N] {
        &self.0[usize::from(version & ONE_UPDATE != 0)]
    }

    #[inline]
    fn load_copy(&self, version: u32) -> [u64; N] {
        (self.get_copy(version).each_ref()).map(|word| word.load(Ordering::Relaxed))
    }

    /// Fills the copy of the version after `version`, and returns that version for the caller to
    /// publish.
    #[inline]
    fn store_next_copy(&self, version: u32, values: [u64; N]) -> u32 {
        let next_version = version.wrapping_add(ONE_UPDATE);
        // A reader of an older version that sees any store also sees that version superseded.
        fence(Ordering::Release);
        for (word, value) in self.get_copy(next_version).iter().zip(values) {
            word.store(value, Ordering::Relaxed);
        }
        next_version
    }

    /// Returns a result of `load_state`, whose low 32 bits are a version, and that version's copy.
    fn read_copy(&self, load_state: impl Fn(Ordering) -> u64) -> (u64, [u64; N]) {
        // A retry means that the writer finished an update.
        loop {
            let state = load_state(Ordering::Acquire);
            let values = self.load_copy(state as u32);
            fence(Ordering::Acquire);
            if ((load_state(Ordering::Relaxed) ^ state) as u32) < ONE_UPDATE {
                return (state, values);
            }
        }
    }
}

/// The cores of running jobs that their workspace's quota does not count, as a wrapping sum.
#[derive(Default)]
pub(super) struct UncountedCores(AtomicU32);

impl UncountedCores {
    #[inline]
    pub(super) fn load(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    /// Only for the cell's writer.
    #[inline(always)]
    fn add_delta(&self, core_delta: i32) {
        if core_delta != 0 {
            let cores = self.load().wrapping_add_signed(core_delta);
            self.0.store(cores, Ordering::Relaxed);
        }
    }
}

/// A cell that only one thread writes. The clock is coarse, so a busy thread makes many changes at
/// the same time. Those need only one store each, and no new copy.
#[derive(Default)]
pub(super) struct ThreadCell {
    /// The sum of the core deltas at `time`, above the version.
    state: AtomicU64,
    /// The writer's copy of the current version's time.
    time: AtomicU64,
    pub(super) uncounted_cores: UncountedCores,
    /// The two words of the usage that excludes the core delta in `state`, and that delta's time.
    copies: DoubleBuffer<3>,
}

fn compute_thread_usage(state: u64, [low, high, time]: [u64; 3]) -> LinearUsage {
    let core_delta = (state >> CORE_DELTA_SHIFT) as i32;
    LinearUsage::from_words([low, high]) + LinearUsage::from_core_delta(core_delta, Nanos(time))
}

impl ThreadCell {
    /// Records that `core_delta` more cores run from `time` on.
    #[inline(always)]
    pub(super) fn add_cores(&self, core_delta: i32, uncounted_core_delta: i32, time: Nanos) {
        let change = i64::from(core_delta) << CORE_DELTA_SHIFT;
        let state = match (self.state.load(Ordering::Relaxed) as i64).checked_add(change) {
            Some(state) if self.time.load(Ordering::Relaxed) == time.0 => state,
            _ => i64::from(self.start_version(time)) + change,
        };
        self.uncounted_cores.add_delta(uncounted_core_delta);
        // Publishes the copy of a new version to readers.
        self.state.store(state as u64, Ordering::Release);
    }

    /// Fills the next copy with the current value and `time`. Returns its version, for the caller
    /// to publish.
    #[cold]
    fn start_version(&self, time: Nanos) -> u32 {
        let state = self.state.load(Ordering::Relaxed);
        let version = state as u32;
        let [low, high] = compute_thread_usage(state, self.copies.load_copy(version)).to_words();
        self.time.store(time.0, Ordering::Relaxed);
        self.copies.store_next_copy(version, [low, high, time.0])
    }

    pub(super) fn read_usage(&self) -> LinearUsage {
        let (state, copy) = self.copies.read_copy(|ordering| self.state.load(ordering));
        compute_thread_usage(state, copy)
    }
}

fn get_billing_bits(billing: Billing) -> u32 {
    2 << billing as u32
}

/// A list of cells that any thread may lock. Its length follows the number of concurrent writers.
pub(super) struct SharedCell {
    version: AtomicU32,
    pub(super) uncounted_cores: UncountedCores,
    copies: DoubleBuffer<2>,
    next: Lazy<SharedCell>,
}

impl SharedCell {
    pub(super) fn new() -> Self {
        Self {
            version: AtomicU32::new(0),
            uncounted_cores: UncountedCores::default(),
            copies: DoubleBuffer::default(),
            next: Lazy::new(),
        }
    }

    /// Adds `usage` to the first cell that is available, and returns that cell's update count.
    #[inline]
    pub(super) fn add_usage(
        &self,
        billing: Billing,
        usage: LinearUsage,
        uncounted_core_delta: i32,
    ) -> u32 {
        let mut cell = self;
        // Each cell that is skipped has another writer, or the other billing model.
        let version = loop {
            match cell.try_lock(billing) {
                Some(version) => break version,
                None => cell = cell.next.get_or_init(Self::new),
            }
        };
        let sum = LinearUsage::from_words(cell.copies.load_copy(version)) + usage;
        let version = cell.copies.store_next_copy(version, sum.to_words());
        cell.uncounted_cores.add_delta(uncounted_core_delta);
        // Publishes the copy to readers, and the cell to its next writer.
        cell.version.store(version, Ordering::Release);
        version / ONE_UPDATE
    }

    /// Returns the version without its lock bit, or `None` if the cell is locked or has the other
    /// billing model.
    #[inline]
    fn try_lock(&self, billing: Billing) -> Option<u32> {
        let unlocked = self.version.load(Ordering::Relaxed) & !LOCKED;
        let assigned = unlocked | get_billing_bits(billing);
        if assigned & BILLING_MASK == BILLING_MASK {
            return None;
        }
        let locked = assigned | LOCKED;
        let result =
            self.version
                .compare_exchange(unlocked, locked, Ordering::Acquire, Ordering::Relaxed);
        result.is_ok().then_some(assigned)
    }

    /// Returns this cell's billing model and usage.
    pub(super) fn read_usage(&self) -> (Billing, LinearUsage) {
        let (version, copy) = self
            .copies
            .read_copy(|ordering| self.version.load(ordering).into());
        let billing = match version as u32 & get_billing_bits(Billing::Autoscale) {
            0 => Billing::Capacity,
            _ => Billing::Autoscale,
        };
        (billing, LinearUsage::from_words(copy))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |cell| cell.next.get())
    }
}
