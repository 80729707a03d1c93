//! Merges the rows of all files into a history.

mod finish;
mod locations;
mod metrics;
mod workspaces;

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use self::locations::LocationTable;
use self::metrics::{MetricsState, TimeRange};
use self::workspaces::WorkspaceTable;
use super::dedup::{Listing, RowState, SharedSession};
use super::error::{ErrorKind, Limit, ReadError};
use super::job::Job;
use super::model::JobIds;
use super::note::{SkipReason, Skipped, record_skip};
use super::options::ReadOptions;
use super::row::{Identity, JobRow, JobSize, MAX_ROW_COUNT, Row};
use crate::memory::try_push;

const MAX_LISTED_CAPACITIES: usize = 20;

/// What the readers observed, for the history's notes.
#[derive(Default)]
pub struct ReadStats {
    pub is_dated: bool,
    pub has_assumed_utc: bool,
    pub repeated_hour_count: u64,
    pub unknown_operation_count: u64,
    duplicate_count: u64,
    possible_duplicate_count: u64,
    merged_session_count: u64,
    job_step_count: u64,
    other_capacity_count: u64,
}

#[derive(Default)]
pub struct Collector {
    pub options: ReadOptions,
    pub stats: ReadStats,
    row_count: u64,
    /// Indexed by row index until `finish_history`, like `states`.
    jobs: Vec<Job>,
    states: Vec<RowState>,
    ids: JobIds,
    listings: Vec<Listing>,
    /// The first row index of each file, and of each part of a concatenated file.
    export_starts: Vec<u32>,
    shared_sessions: Vec<SharedSession>,
    /// Whether each file has a job without an id.
    has_anonymous_jobs: Vec<bool>,
    hasher: RandomState,
    skipped: Vec<Skipped>,
    capacity_ids: BTreeSet<String>,
    has_selected_capacity: bool,
    workspaces: WorkspaceTable,
    locations: LocationTable,
    metrics: MetricsState,
    /// The times of the jobs that are not from Capacity Metrics.
    job_range: TimeRange,
}

impl Collector {
    pub fn new(options: ReadOptions) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn begin_file(&mut self, name: &str) {
        self.locations.files.push(name.to_owned());
        self.has_anonymous_jobs.push(false);
        self.begin_export();
    }

    /// Marks the start of an export, whose rows may repeat those of earlier exports.
    pub fn begin_export(&mut self) {
        let row_index = self.jobs.len() as u32;
        if self.export_starts.last() != Some(&row_index) {
            self.export_starts.push(row_index);
        }
    }

    /// Adds the row at `line` of the current file.
    pub fn add_row(&mut self, row: &Row, line: u64) -> Result<(), ReadError> {
        self.try_add_row(row, line)
            .map_err(|kind| kind.at_line(line))
    }

    fn try_add_row(&mut self, row: &Row, line: u64) -> Result<(), ErrorKind> {
        self.row_count += 1;
        if self.row_count > MAX_ROW_COUNT {
            return Err(Limit::RowCount.into());
        }
        match row {
            Row::JobStep => self.stats.job_step_count += 1,
            Row::Job(job) if self.select_capacity(job.capacity_id) => self.add_job(job, line)?,
            Row::OtherUsage(usage) if self.select_capacity(usage.capacity_id) => {
                if !self.check_repeated_operation(usage.row_hash)? {
                    self.metrics.add_usage(usage.time, usage.cu_seconds);
                }
            }
            Row::Job(_) | Row::OtherUsage(_) => self.stats.other_capacity_count += 1,
        }
        Ok(())
    }

    /// Records `capacity_id`, and returns `true` if its rows are read.
    fn select_capacity(&mut self, capacity_id: &str) -> bool {
        if capacity_id.is_empty() {
            return true;
        }
        if self.capacity_ids.len() < MAX_LISTED_CAPACITIES {
            self.capacity_ids.insert(capacity_id.to_lowercase());
        }
        let selected_id = self.options.capacity_id.as_deref();
        let is_selected = selected_id.is_none_or(|id| id.eq_ignore_ascii_case(capacity_id));
        self.has_selected_capacity |= is_selected;
        is_selected
    }

    fn check_repeated_operation(&mut self, row_hash: u64) -> Result<bool, ErrorKind> {
        let file_index = self.locations.get_current_file_index();
        let is_repeat = self.metrics.check_repeat(row_hash, file_index)?;
        self.stats.duplicate_count += u64::from(is_repeat);
        Ok(is_repeat)
    }

    fn add_job(&mut self, row: &JobRow, line: u64) -> Result<(), ErrorKind> {
        let file_index = self.locations.get_current_file_index();
        let Some(submit) = row.submit else {
            self.skip_row(SkipReason::NoSubmitTime, (file_index, line));
            return Ok(());
        };
        let end = submit + row.duration.unwrap_or_default();
        if let Identity::Operation(row_hash) = row.identity {
            if self.check_repeated_operation(row_hash)? {
                return Ok(());
            }
            self.metrics.export_range.include_time(submit);
            self.metrics.job_range.include_time(submit);
            self.metrics.job_range.include_time(end);
            self.metrics.job_file_index = file_index;
        } else {
            self.job_range.include_time(submit);
        }

        let is_session = matches!(row.identity, Identity::Session { .. });
        let is_refusal = row.is_refusal && !self.options.skip_refusals;
        let size = row.size.or(self.options.default_cores.map(JobSize::fixed));
        let state = match (row.duration, size) {
            _ if is_refusal => RowState::Complete,
            (None, _) => RowState::NoDuration,
            (_, None) if is_session => RowState::NoSize,
            (_, None | Some(JobSize { cores: 0, .. })) => RowState::ZeroCores,
            _ => RowState::Complete,
        };
        // An incomplete session is stored, because another listing may complete it.
        if !is_session && let Some(reason) = state.get_skip_reason() {
            self.skip_row(reason, (file_index, line));
            return Ok(());
        }
        let size = size.unwrap_or(JobSize::fixed(0));
        let job = Job {
            submit,
            duration: end - submit,
            cores: size.cores,
            min_cores: size.min_cores,
            max_cores: size.max_cores,
            node_cores: size.node_cores,
            trigger: row.trigger,
            is_recorded_refusal: is_refusal,
            workspace_index: match state {
                RowState::Complete => self.workspaces.intern_name(row.workspace)?,
                _ => 0,
            },
            row_index: self.jobs.len() as u32,
        };
        self.record_identity(row, &job)?;
        self.locations.record_row(job.row_index, line)?;
        if self.options.keep_ids {
            self.ids.push_id(row.id)?;
        }
        try_push(&mut self.states, state)?;
        Ok(try_push(&mut self.jobs, job)?)
    }

    fn record_identity(&mut self, row: &JobRow, job: &Job) -> Result<(), ErrorKind> {
        let row_index = job.row_index;
        if let Some((application_id, start)) = row.application {
            let session = SharedSession {
                key: self.hasher.hash_one((application_id, row.workspace)),
                row_index,
                start,
            };
            try_push(&mut self.shared_sessions, session)?;
        }
        let key = match row.identity {
            Identity::Operation(_) => return Ok(()),
            _ if row.id.is_empty() => {
                self.has_anonymous_jobs[self.locations.get_current_file_index()] = true;
                return Ok(());
            }
            Identity::Session { attempt } => self.hasher.hash_one((row.id.to_lowercase(), attempt)),
            Identity::Fields => {
                let fields = (row.id, job.submit, job.workspace_index, job.cores);
                self.hasher.hash_one(fields)
            }
        };
        let listing = Listing {
            key,
            row_index,
            completeness: [row.duration.is_some(), row.size.is_some(), row.has_ended],
            is_session: row.identity != Identity::Fields,
        };
        Ok(try_push(&mut self.listings, listing)?)
    }

    fn skip_row(&mut self, reason: SkipReason, (file_index, line): (usize, u64)) {
        let file = &self.locations.files[file_index];
        record_skip(&mut self.skipped, reason, file, line);
    }
}
