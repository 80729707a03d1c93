//! A lock-free running total of usage, running jobs included.
//!
//! A meter is a sum of cells, each of which has one writer at a time. It starts as one inline
//! shared cell. A writer that finds a shared cell locked uses the next one, so no writer waits. A
//! busy meter gets a cell for each thread, which needs no read-modify-write.

use std::sync::atomic::Ordering;

use super::cell::{SharedCell, ThreadCell};
use super::core_time::CoreTime;
use super::linear::LinearUsage;
use crate::fabric::billing::Billing;
use crate::sync::{AtomicBool, AtomicU32, IS_MODEL, Lazy, PerThread, ThreadIndex};
use crate::time::Nanos;

/// The number of updates of a shared cell after which its meter counts as busy.
const SHARDING_THRESHOLD: u32 = if IS_MODEL { 8 } else { 1024 };

/// The sum of a meter's cells.
#[derive(Clone, Copy, Default)]
pub(crate) struct MeterReading {
    pub(crate) capacity: LinearUsage,
    pub(crate) autoscale: LinearUsage,
    /// Whether it was read from one cell, and so is a value that the meter held.
    pub(crate) is_atomic: bool,
}

struct Shards {
    /// For each thread, a cell for each billing model.
    cells: PerThread<[ThreadCell; 2]>,
    /// `false` once no uncounted job runs, which lets a quota check skip the cells.
    may_have_uncounted_cores: AtomicBool,
}

impl Shards {
    #[inline(always)]
    fn record_uncounted_delta(&self, core_delta: i32) {
        if core_delta > 0 && !self.may_have_uncounted_cores.load(Ordering::Relaxed) {
            // Publishes the cell's count to `count_uncounted_cores`.
            self.may_have_uncounted_cores.store(true, Ordering::Release);
        }
    }
}

/// Limits how many meters of one capacity get per-thread cells, which are never freed.
pub(crate) struct ShardingBudget(AtomicU32);

impl ShardingBudget {
    pub(crate) fn new() -> Self {
        Self(AtomicU32::new(1024))
    }

    fn try_consume(&self) -> bool {
        let decrement = |count: u32| count.checked_sub(1);
        let result = self
            .0
            .try_update(Ordering::Relaxed, Ordering::Relaxed, decrement);
        result.is_ok()
    }
}

pub(crate) struct Meter {
    shards: Lazy<Shards>,
    shared: SharedCell,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            shards: Lazy::new(),
            shared: SharedCell::new(),
        }
    }
}

impl Meter {
    pub(crate) fn enable_sharding(&self) {
        self.shards.get_or_init(|| Shards {
            cells: PerThread::default(),
            may_have_uncounted_cores: AtomicBool::new(true),
        });
    }

    /// Records that `core_delta` more cores run from `time` on. `uncounted_core_delta` is the part
    /// of them that their workspace's quota does not count.
    #[inline(always)]
    pub(crate) fn record_cores(
        &self,
        billing: Billing,
        core_delta: i32,
        uncounted_core_delta: i32,
        time: Nanos,
        budget: &ShardingBudget,
    ) {
        if let Some(shards) = self.shards.get()
            && let Some(cells) = shards.cells.get_current()
        {
            cells[billing as usize].add_cores(core_delta, uncounted_core_delta, time);
            shards.record_uncounted_delta(uncounted_core_delta);
        } else {
            self.record_cores_slow(billing, core_delta, uncounted_core_delta, time, budget);
        }
    }

    /// [`record_cores`](Self::record_cores) for a thread that has no cells of its own yet.
    #[inline(never)]
    fn record_cores_slow(
        &self,
        billing: Billing,
        core_delta: i32,
        uncounted_core_delta: i32,
        time: Nanos,
        budget: &ShardingBudget,
    ) {
        let shards = self.shards.get();
        if let Some(shards) = shards
            && let Some(thread) = ThreadIndex::get_current()
        {
            let cells = shards.cells.get_or_init(thread, Default::default);
            cells[billing as usize].add_cores(core_delta, uncounted_core_delta, time);
        } else {
            let usage = LinearUsage::from_core_delta(core_delta, time);
            let update_count = self.shared.add_usage(billing, usage, uncounted_core_delta);
            // `add_offset` also counts as an update, so the threshold can be passed without this call.
            if update_count.is_multiple_of(SHARDING_THRESHOLD)
                && shards.is_none()
                && budget.try_consume()
            {
                self.enable_sharding();
            }
        }
        if let Some(shards) = shards {
            shards.record_uncounted_delta(uncounted_core_delta);
        }
    }

    /// Adds usage that no job of this capacity caused.
    pub(crate) fn add_offset(&self, billing: Billing, usage: CoreTime) {
        self.shared
            .add_usage(billing, LinearUsage::from_offset(usage), 0);
    }

    fn iter_thread_cells(&self) -> impl Iterator<Item = &[ThreadCell; 2]> {
        self.shards
            .get()
            .into_iter()
            .flat_map(|shards| shards.cells.iter())
    }

    pub(crate) fn read(&self) -> MeterReading {
        let mut sums = [LinearUsage::default(); 2];
        let mut cell_count = 0;
        for (billing, usage) in self.shared.iter().map(SharedCell::read_usage) {
            sums[billing as usize] += usage;
            cell_count += 1;
        }
        for cells in self.iter_thread_cells() {
            for (sum, cell) in sums.iter_mut().zip(cells) {
                *sum += cell.read_usage();
            }
            cell_count += cells.len();
        }
        let [capacity, autoscale] = sums;
        MeterReading {
            capacity,
            autoscale,
            is_atomic: cell_count == 1,
        }
    }

    /// Returns the cores of the running jobs that the workspace's quota does not count. A job whose
    /// start races with the workspace's first limit can be missed.
    #[inline]
    pub(crate) fn count_uncounted_cores(&self) -> u32 {
        let Some(shards) = self.shards.get() else {
            return self.sum_uncounted_cores();
        };
        let flag = &shards.may_have_uncounted_cores;
        if !flag.load(Ordering::Acquire) {
            return 0;
        }
        if let cores @ 1.. = self.sum_uncounted_cores() {
            return cores;
        }
        // Sums again, for a job that started meanwhile and found the flag still set.
        flag.swap(false, Ordering::SeqCst);
        let cores = self.sum_uncounted_cores();
        if cores > 0 {
            flag.store(true, Ordering::Release);
        }
        cores
    }

    fn sum_uncounted_cores(&self) -> u32 {
        let mut cores = 0_u32;
        for cell in self.shared.iter() {
            cores = cores.wrapping_add(cell.uncounted_cores.load());
        }
        if let Some(shards) = self.shards.get() {
            for cell in shards.cells.iter().flatten() {
                cores = cores.wrapping_add(cell.uncounted_cores.load());
            }
        }
        cores.cast_signed().max(0) as u32
    }
}
