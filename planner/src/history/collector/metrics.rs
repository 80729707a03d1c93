//! The state that only Capacity Metrics exports need.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::history::other_workloads::OtherWorkloads;
use crate::memory::OutOfMemory;
use crate::time::Micros;

/// The first and the last of a set of times.
#[derive(Clone, Copy, Default)]
pub struct TimeRange(Option<(Micros, Micros)>);

impl TimeRange {
    pub fn include_time(&mut self, time: Micros) {
        let (first, last) = self.0.unwrap_or((time, time));
        self.0 = Some((first.min(time), last.max(time)));
    }

    pub fn overlaps(self, other: Self) -> bool {
        let ranges = self.0.zip(other.0);
        ranges.is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
    }
}

#[derive(Default)]
pub struct MetricsState {
    /// The index of the first file that has each row hash.
    first_files: HashMap<u64, usize>,
    /// The CU-hours of other workloads, by hours since the epoch.
    hourly_usage: BTreeMap<u64, f64>,
    /// The times of all rows.
    pub export_range: TimeRange,
    /// The times of the Spark rows, including their run times.
    pub job_range: TimeRange,
    /// The index of the last file that has a Spark row.
    pub job_file_index: usize,
}

impl MetricsState {
    /// Returns `true` if an earlier file has this row. Equal rows of one file are distinct.
    pub fn check_repeat(&mut self, row_hash: u64, file_index: usize) -> Result<bool, OutOfMemory> {
        let byte_count = 2 * self.first_files.len() * size_of::<(u64, usize)>();
        let result = self.first_files.try_reserve(1);
        result.map_err(|_| OutOfMemory { byte_count })?;
        Ok(*self.first_files.entry(row_hash).or_insert(file_index) != file_index)
    }

    pub fn add_usage(&mut self, time: Micros, cu_seconds: f64) {
        self.export_range.include_time(time);
        *self
            .hourly_usage
            .entry(time.0 / Micros::HOUR.0)
            .or_default() += cu_seconds / 3600.0;
    }

    pub fn sum_cu_hours(&self) -> f64 {
        self.hourly_usage.values().sum()
    }

    /// Returns `None` if no Capacity Metrics row was read.
    pub fn into_other_workloads(self) -> Option<OtherWorkloads> {
        let (first, last) = self.export_range.0?;
        let hours = (first.0 / Micros::HOUR.0, last.0 / Micros::HOUR.0);
        Some(OtherWorkloads::from_hourly_usage(hours, self.hourly_usage))
    }
}
