//! A history in memory.

use jiff::tz::TimeZone;

use super::job::Job;
use super::note::{Note, Skipped};
use super::other_workloads::OtherWorkloads;
use crate::memory::{OutOfMemory, try_push, try_reserve};
use crate::time::Micros;

/// Numeric times from here on (September 2001) are taken for Unix times.
pub(super) const MIN_UNIX_TIME: Micros = Micros::from_secs(1_000_000_000);

/// At least one job, in order of submission.
#[derive(Clone, Debug)]
pub struct History {
    pub(super) jobs: Vec<Job>,
    pub(super) workspaces: Vec<String>,
    pub(super) ids: JobIds,
    pub(super) notes: Vec<Note>,
    pub(super) is_dated: bool,
    pub(super) time_zone: TimeZone,
    pub(super) other_workloads: OtherWorkloads,
}

impl History {
    /// The jobs by submit time, ties in file order.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// The workspace names, indexed by [`Job::workspace_index`].
    pub fn workspaces(&self) -> &[String] {
        &self.workspaces
    }

    /// Remarks on how the rows were read.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The usage of the workloads that share the capacity with Spark.
    pub fn other_workloads(&self) -> &OtherWorkloads {
        &self.other_workloads
    }

    /// The first submit time.
    pub fn start(&self) -> Micros {
        self.jobs[0].submit
    }

    /// Returns `true` if the files had dates, so that times count from the Unix epoch.
    pub fn is_dated(&self) -> bool {
        self.is_dated
    }

    /// Returns the zone in which to display times, if they are dates or Unix times.
    pub fn get_calendar_zone(&self) -> Option<&TimeZone> {
        (self.is_dated || self.start() >= MIN_UNIX_TIME).then_some(&self.time_zone)
    }

    /// Returns the time from the first submission to the last end, if no job waits.
    pub fn compute_span(&self) -> Micros {
        let ends = self.jobs.iter().map(|job| job.submit + job.duration);
        ends.fold(self.start(), Micros::max) - self.start()
    }

    /// Returns the job's id, or `""` if it has none or `keep_ids` was not set.
    pub fn get_job_id(&self, job: &Job) -> &str {
        self.ids.get_id(job.row_index)
    }

    /// Iterates over the skipped rows, grouped by reason.
    pub fn iter_skipped(&self) -> impl Iterator<Item = &Skipped> {
        self.notes.iter().filter_map(|note| match note {
            Note::Skipped(skipped) => Some(skipped),
            _ => None,
        })
    }

    /// Returns the number of rows that repeat another row's job.
    pub fn get_duplicate_count(&self) -> u64 {
        let counts = self.notes.iter().map(|note| match note {
            Note::Duplicates(count) => *count,
            _ => 0,
        });
        counts.sum()
    }

    /// Adds the usage of workloads that share the capacity with Spark.
    pub fn add_other_workloads(&mut self, usage: OtherWorkloads) {
        self.other_workloads.add_usage(usage);
    }

    /// Returns a copy in which each job uses its `max_cores`, or `None` if no job would change.
    pub(crate) fn to_max_allocation(&self) -> Result<Option<Self>, OutOfMemory> {
        if self.jobs.iter().all(|job| job.max_cores == job.cores) {
            return Ok(None);
        }
        let mut jobs = Vec::new();
        try_reserve(&mut jobs, self.jobs.len())?;
        jobs.extend(self.jobs.iter().map(|job| Job {
            cores: job.max_cores,
            ..*job
        }));
        Ok(Some(Self {
            jobs,
            workspaces: self.workspaces.clone(),
            ids: JobIds::default(),
            notes: Vec::new(),
            is_dated: self.is_dated,
            time_zone: self.time_zone.clone(),
            other_workloads: self.other_workloads.clone(),
        }))
    }
}

/// The jobs' ids in one buffer, indexed by [`Job::row_index`].
#[derive(Clone, Debug, Default)]
pub(super) struct JobIds {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl JobIds {
    pub fn push_id(&mut self, id: &str) -> Result<(), OutOfMemory> {
        try_push(&mut self.offsets, self.bytes.len())?;
        try_reserve(&mut self.bytes, id.len())?;
        self.bytes.extend_from_slice(id.as_bytes());
        Ok(())
    }

    pub fn get_count(&self) -> u32 {
        self.offsets.len() as u32
    }

    fn get_id(&self, row_index: u32) -> &str {
        let get_offset = |index: usize| *self.offsets.get(index).unwrap_or(&self.bytes.len());
        let range = get_offset(row_index as usize)..get_offset(row_index as usize + 1);
        str::from_utf8(&self.bytes[range]).expect("each range is one pushed string")
    }
}
