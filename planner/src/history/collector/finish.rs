//! Builds the history from the collected rows, once all files are read.

use std::mem;
use std::ops::Range;

use jiff::tz::TimeZone;

use super::Collector;
use crate::history::dedup::{self, RowState};
use crate::history::error::{ErrorKind, ReadError};
use crate::history::job::Job;
use crate::history::model::{History, MIN_UNIX_TIME};
use crate::history::note::{Note, SkipReason};
use crate::history::other_workloads::OtherWorkloads;
use crate::history::outliers::find_inlier_range;
use crate::history::refusals::estimate_refused_jobs;
use crate::time::Micros;

impl Collector {
    pub fn finish_other_workloads(self) -> Result<OtherWorkloads, ReadError> {
        // The export is usually filtered to one capacity, and then has no such column.
        if !self.capacity_ids.is_empty() {
            self.check_capacities()?;
        }
        let error =
            ReadError::from(ErrorKind::NotMetrics).in_file(&self.locations.files.join(", "));
        self.metrics.into_other_workloads().ok_or(error)
    }

    pub fn finish_history(mut self) -> Result<History, ReadError> {
        self.check_capacities()?;
        if self.metrics.job_range.overlaps(self.job_range) {
            let file = &self.locations.files[self.metrics.job_file_index];
            return Err(ReadError::from(ErrorKind::OverlappingMetrics).in_file(file));
        }
        let (listings, sessions) = (
            mem::take(&mut self.listings),
            mem::take(&mut self.shared_sessions),
        );
        self.stats.duplicate_count +=
            dedup::remove_duplicates(listings, &self.export_starts, &self.jobs, &mut self.states);
        self.stats.merged_session_count =
            dedup::merge_shared_sessions(sessions, &mut self.jobs, &mut self.states);
        self.remove_incomplete_rows()?;
        if self.jobs.is_empty() {
            let notes = self.list_notes();
            let files = self.locations.files;
            return Err(ErrorKind::NoJobs { files, notes }.into());
        }
        self.jobs
            .sort_unstable_by_key(|job| (job.submit, job.row_index));
        self.remove_outliers();
        if self.jobs.iter().any(|job| job.is_recorded_refusal) {
            estimate_refused_jobs(&mut self.jobs)?;
        }
        self.count_possible_duplicates();
        Ok(History {
            notes: self.list_notes(),
            jobs: self.jobs,
            workspaces: self.workspaces.names,
            ids: self.ids,
            is_dated: self.stats.is_dated,
            time_zone: self.options.time_zone.unwrap_or(TimeZone::UTC),
            other_workloads: self.metrics.into_other_workloads().unwrap_or_default(),
        })
    }

    fn check_capacities(&self) -> Result<(), ErrorKind> {
        let ids: Vec<String> = self.capacity_ids.iter().cloned().collect();
        match self.options.capacity_id {
            None if ids.len() > 1 => Err(ErrorKind::MultipleCapacities(ids)),
            Some(_) if !self.has_selected_capacity => Err(ErrorKind::UnknownCapacity(ids)),
            _ => Ok(()),
        }
    }

    fn remove_incomplete_rows(&mut self) -> Result<(), ReadError> {
        let mut states = mem::take(&mut self.states);
        let mut rows = self.jobs.iter().zip(&states);
        let has_run_times =
            rows.any(|(job, &state)| state == RowState::Complete && !job.is_recorded_refusal);
        for (row_index, state) in (0..).zip(&mut states) {
            // Without a job that ran, a refusal's duration cannot be estimated.
            if *state == RowState::Complete && !has_run_times {
                *state = RowState::NoDuration;
            }
            if *state == RowState::NoSize {
                let (file_index, line) = self.locations.locate_row(row_index);
                let error = ErrorKind::MissingSessionSize.at_line(line);
                return Err(error.in_file(&self.locations.files[file_index]));
            }
            if let Some(reason) = state.get_skip_reason() {
                self.skip_row(reason, self.locations.locate_row(row_index));
            }
        }
        self.jobs
            .retain(|job| states[job.row_index as usize] == RowState::Complete);
        Ok(())
    }

    fn remove_outliers(&mut self) {
        let Range { start, end } = find_inlier_range(&self.jobs);
        let has_dates = self.stats.is_dated || self.jobs[start].submit >= MIN_UNIX_TIME;
        let has_run_times = self.jobs[start..end]
            .iter()
            .any(|job| !job.is_recorded_refusal);
        if self.options.keep_outliers || !has_dates || !has_run_times {
            return;
        }
        for index in (0..start).chain(end..self.jobs.len()) {
            let location = self.locations.locate_row(self.jobs[index].row_index);
            self.skip_row(SkipReason::Outlier, location);
        }
        self.jobs.truncate(end);
        self.jobs.drain(..start);
    }

    fn count_possible_duplicates(&mut self) {
        if self.locations.files.len() < 2 {
            return;
        }
        self.stats.possible_duplicate_count = dedup::count_possible_duplicates(&self.jobs, |job| {
            let (file_index, _) = self.locations.locate_row(job.row_index);
            self.has_anonymous_jobs[file_index].then_some(file_index)
        });
    }

    fn list_notes(&self) -> Vec<Note> {
        type CreateNote = fn(u64) -> Note;
        let count_jobs =
            |predicate: fn(&&Job) -> bool| self.jobs.iter().filter(predicate).count() as u64;
        let stats = &self.stats;
        let counts: [(CreateNote, u64); _] = [
            (Note::Duplicates, stats.duplicate_count),
            (Note::PossibleDuplicates, stats.possible_duplicate_count),
            (Note::MergedSessions, stats.merged_session_count),
            (Note::JobSteps, stats.job_step_count),
            (Note::OtherCapacities, stats.other_capacity_count),
            (
                Note::RecordedRefusals,
                count_jobs(|job| job.is_recorded_refusal),
            ),
            (
                Note::DynamicAllocation,
                count_jobs(|job| job.max_cores > job.cores),
            ),
            (Note::UnknownOperations, stats.unknown_operation_count),
            (Note::RepeatedHour, stats.repeated_hour_count),
        ];
        let mut notes: Vec<Note> = self.skipped.iter().cloned().map(Note::Skipped).collect();
        let nonzero_counts = counts.into_iter().filter(|(_, count)| *count > 0);
        notes.extend(nonzero_counts.map(|(create_note, count)| create_note(count)));
        let other_cu_hours = self.metrics.sum_cu_hours();
        notes.extend((other_cu_hours > 0.0).then_some(Note::OtherWorkloads(other_cu_hours)));
        notes.extend(stats.has_assumed_utc.then_some(Note::AssumedUtc));
        let is_in_1970 = |job: &Job| job.submit < Micros(365 * Micros::DAY.0);
        if stats.is_dated && self.jobs.first().is_some_and(is_in_1970) {
            notes.push(Note::MixedEpochs);
        }
        notes
    }
}
