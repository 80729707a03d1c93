//! Cores by workspace, queue length, debt and refusals over time, downsampled for a chart.

use vcore::fabric::Capacity;

use super::observer::{JobOutcome, Load, Observer};
use crate::history::{History, Job};
use crate::time::Micros;

const MAX_SLICE_COUNT: u64 = 400;
/// The slice widths below a day. Wider slices are whole days.
const SLICE_WIDTHS_S: [u64; 12] = [
    1, 10, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200,
];
/// The largest workspaces get a series each. The rest share the last.
const MAX_SERIES_COUNT: usize = 7;

/// One interval of a [`Timeline`]. The vectors are indexed like [`Timeline::series_names`].
#[derive(Clone, Debug)]
pub struct TimelineSlice {
    /// Its start, from the start of the history.
    pub start: Micros,
    /// The maximum cores and queue length.
    pub peak: Load,
    /// The VCores of each series at the moment of `peak.cores`.
    pub peak_cores_by_series: Vec<u32>,
    /// The smoothing debt at `start`, in hours of the capacity.
    pub debt_hours: f64,
    /// The number of jobs that were rejected or expired.
    pub refusal_count: u64,
    /// The VCores of each series, summed over those refusals.
    pub refusal_cores_by_series: Vec<u64>,
}

/// An [`Observer`] that records at most 400 slices.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The workspaces in descending order of requested usage. The last may stand for several.
    pub series_names: Vec<String>,
    /// The length of a slice.
    pub slice_width: Micros,
    /// The slices. The last also has the events after its end.
    pub slices: Vec<TimelineSlice>,
    end: Micros,
    /// The series index of each workspace.
    series_indexes: Vec<usize>,
    cores_by_series: Vec<u32>,
}

impl Timeline {
    /// Creates an empty timeline for the span of `history`.
    pub fn new(history: &History) -> Self {
        let names = history.workspaces();
        let mut usage = vec![0.0; names.len()];
        for job in history.jobs() {
            usage[usize::from(job.workspace_index)] +=
                f64::from(job.cores) * job.duration.as_hours();
        }
        let mut ranking: Vec<usize> = (0..names.len()).collect();
        ranking.sort_by(|&a, &b| usage[b].total_cmp(&usage[a]));
        let mut series_indexes = vec![0; names.len()];
        for (rank, &index) in ranking.iter().enumerate() {
            series_indexes[index] = rank.min(MAX_SERIES_COUNT - 1);
        }
        let top_indexes = ranking.iter().take(MAX_SERIES_COUNT);
        let mut series_names: Vec<String> =
            top_indexes.map(|&index| names[index].clone()).collect();
        if names.len() > MAX_SERIES_COUNT {
            series_names[MAX_SERIES_COUNT - 1] =
                format!("{} others", names.len() - MAX_SERIES_COUNT + 1);
        }
        let end = history.compute_span();
        Self {
            cores_by_series: vec![0; series_names.len()],
            series_names,
            slice_width: select_slice_width(end),
            slices: Vec::new(),
            end,
            series_indexes,
        }
    }
}

fn select_slice_width(span: Micros) -> Micros {
    let min_width = Micros(span.0 / MAX_SLICE_COUNT + 1);
    let mut widths = SLICE_WIDTHS_S.into_iter().map(Micros::from_secs);
    let whole_days = Micros(min_width.0.next_multiple_of(Micros::DAY.0));
    widths
        .find(|width| *width >= min_width)
        .unwrap_or(whole_days)
}

impl Observer for Timeline {
    fn on_outcome(&mut self, _now: Micros, _job: &Job, outcome: JobOutcome) {
        if let Some(slice) = self.slices.last_mut().filter(|_| outcome.is_contention()) {
            slice.refusal_count += 1;
            for (sum, &cores) in slice
                .refusal_cores_by_series
                .iter_mut()
                .zip(&self.cores_by_series)
            {
                *sum += u64::from(cores);
            }
        }
    }

    fn on_cores_changed(&mut self, job: &Job, delta: i64) {
        let cores =
            &mut self.cores_by_series[self.series_indexes[usize::from(job.workspace_index)]];
        *cores = (i64::from(*cores) + delta) as u32;
    }

    fn on_load(&mut self, now: Micros, load: Load, capacity: &Capacity) {
        if self.get_next_sample_time() == Some(now) {
            self.slices.push(TimelineSlice {
                start: now,
                peak: load,
                peak_cores_by_series: self.cores_by_series.clone(),
                debt_hours: Micros::from(capacity.debt().owed_time).as_hours(),
                refusal_count: 0,
                refusal_cores_by_series: vec![0; self.series_names.len()],
            });
        } else if let Some(slice) = self.slices.last_mut() {
            if load.cores > slice.peak.cores {
                slice.peak_cores_by_series.clone_from(&self.cores_by_series);
            }
            slice.peak = slice.peak.max(load);
        }
    }

    fn get_next_sample_time(&self) -> Option<Micros> {
        Some(Micros(self.slices.len() as u64 * self.slice_width.0)).filter(|time| *time <= self.end)
    }
}
