//! Writes each job's outcome as CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use vcore::fabric::Cause;

use super::observer::{JobOutcome, Observer};
use crate::history::{History, Job};
use crate::memory::{OutOfMemory, try_reserve};
use crate::time::Micros;

/// An [`Observer`] that stores every outcome.
pub struct JobLog<'a> {
    history: &'a History,
    /// Indexed by [`Job::row_index`].
    outcomes: Vec<Option<JobOutcome>>,
}

#[derive(Serialize)]
struct CsvRow<'a> {
    id: Cow<'a, str>,
    workspace: Cow<'a, str>,
    kind: &'static str,
    cores: u32,
    submit: CsvTime,
    duration: f64,
    outcome: &'static str,
    cause: Option<&'static str>,
    wait_s: Option<f64>,
    start: Option<CsvTime>,
    end: Option<CsvTime>,
}

/// A time in the same form as in the history's files.
#[derive(Serialize)]
#[serde(untagged)]
enum CsvTime {
    Date(String),
    Seconds(f64),
}

impl<'a> JobLog<'a> {
    /// Creates an empty log for a replay of `history`.
    ///
    /// # Errors
    ///
    /// Returns an error if the outcomes do not fit in memory.
    pub fn new(history: &'a History) -> Result<Self, OutOfMemory> {
        let row_counts = history.jobs().iter().map(|job| job.row_index as usize + 1);
        let row_count = row_counts.max().unwrap_or(0);
        let mut outcomes = Vec::new();
        try_reserve(&mut outcomes, row_count)?;
        outcomes.resize(row_count, None);
        Ok(Self { history, outcomes })
    }

    /// Iterates over the jobs that have an outcome, in order of submission.
    pub fn iter_outcomes(&self) -> impl Iterator<Item = (&'a Job, JobOutcome)> {
        let jobs = self.history.jobs().iter();
        jobs.filter_map(|job| Some((job, self.outcomes[job.row_index as usize]?)))
    }

    /// Writes one row per job, in order of submission.
    ///
    /// # Errors
    ///
    /// Returns the error of `output`.
    pub fn write_csv(&self, output: impl Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(output);
        for (job, outcome) in self.iter_outcomes() {
            writer.serialize(self.build_row(job, outcome))?;
        }
        writer.flush()
    }

    fn build_row(&self, job: &Job, outcome: JobOutcome) -> CsvRow<'a> {
        let history = self.history;
        let format_time = |time: Micros| match history.is_dated() {
            true => CsvTime::Date(time.to_timestamp().to_string()),
            false => CsvTime::Seconds(time.as_secs_f64()),
        };
        let (outcome, cause, times) = match outcome {
            JobOutcome::Completed { wait, run_time } => ("completed", None, Some((wait, run_time))),
            JobOutcome::Rejected(cause @ (Cause::TooLarge | Cause::Expired)) => {
                (cause.name(), Some(cause), None)
            }
            JobOutcome::Rejected(cause) => ("rejected", Some(cause), None),
        };
        CsvRow {
            id: match history.get_job_id(job) {
                "" => (job.row_index + 1).to_string().into(),
                id => escape_csv_formula(id),
            },
            workspace: escape_csv_formula(&history.workspaces()[usize::from(job.workspace_index)]),
            kind: job.trigger.name(),
            cores: job.cores,
            submit: format_time(job.submit),
            duration: job.duration.as_secs_f64(),
            outcome,
            cause: cause.map(Cause::name),
            wait_s: times.map(|(wait, _)| wait.as_secs_f64()),
            start: times.map(|(wait, _)| format_time(job.submit + wait)),
            end: times.map(|(wait, run_time)| format_time(job.submit + wait + run_time)),
        }
    }
}

impl Observer for JobLog<'_> {
    fn on_outcome(&mut self, _now: Micros, job: &Job, outcome: JobOutcome) {
        self.outcomes[job.row_index as usize] = Some(outcome);
    }
}

/// Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
fn escape_csv_formula(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
        return format!("'{text}").into();
    }
    text.into()
}
