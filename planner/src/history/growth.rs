//! Scales the number of jobs, for what-if replays.

use super::error::{Limit, ReadError};
use super::job::Job;
use super::model::History;
use super::note::Note;
use super::row::MAX_ROW_COUNT;
use crate::memory::try_push;
use crate::time::Micros;

/// A copy is submitted within this time of its original, so that it keeps the daily pattern.
const MAX_SHIFT: Micros = Micros::from_secs(30 * 60);

impl History {
    /// Changes the number of jobs of each workspace by `percent`, which is above -100.
    ///
    /// Jobs are selected evenly over time and then copied or removed. The result is deterministic.
    ///
    /// # Errors
    ///
    /// Returns an error if the result exceeds the row limit or the available memory.
    pub fn apply_growth(&mut self, percent: f64) -> Result<(), ReadError> {
        let factor = 1.0 + percent / 100.0;
        if self.jobs.len() as f64 * factor > MAX_ROW_COUNT as f64 {
            return Err(Limit::RowCount.into());
        }
        let (first, last) = (self.start(), self.jobs[self.jobs.len() - 1].submit);
        let mut row_index = self.jobs.iter().map(|job| job.row_index).max().unwrap_or(0);
        // Ids of removed rows may follow the last job's, and a copy must not inherit one.
        row_index = row_index.max(self.ids.get_count());
        let mut random = fastrand::Rng::with_seed(1);
        let mut remainders = vec![0.5; self.workspaces.len()];
        let mut jobs = Vec::new();
        for job in &self.jobs {
            // The jitter prevents aliasing with a periodic schedule.
            let remainder = &mut remainders[usize::from(job.workspace_index)];
            *remainder += factor.fract();
            let has_extra = *remainder >= 0.5 + random.f64() && factor.fract() > 0.0;
            *remainder -= f64::from(has_extra);
            let count = factor as u32 + u32::from(has_extra);
            if count > 0 {
                try_push(&mut jobs, *job)?;
            }
            for _ in 1..count {
                let earliest = job.submit.saturating_sub(MAX_SHIFT).max(first);
                let latest = (job.submit + MAX_SHIFT).min(last);
                let submit = Micros(random.u64(earliest.0..=latest.0));
                row_index += 1;
                let copy = Job {
                    submit,
                    row_index,
                    ..*job
                };
                try_push(&mut jobs, copy)?;
            }
        }
        if jobs.is_empty() {
            jobs.push(self.jobs[0]);
        }
        jobs.sort_unstable_by_key(|job| (job.submit, job.row_index));
        self.jobs = jobs;
        self.notes.push(Note::Growth(percent));
        Ok(())
    }
}
