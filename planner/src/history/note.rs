//! Remarks on how the rows of a history were read.

use std::fmt;

use serde::{Serialize, Serializer};

use super::names::quote_text;

const MAX_SAMPLE_LOCATIONS: usize = 5;

/// A line of an input file. Serializes as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file's name.
    pub file: String,
    /// The line number, from 1.
    pub line: u64,
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}:{}", self.file, self.line))
    }
}

/// Why a row is not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// It has no submit time.
    NoSubmitTime,
    /// It has no run time: the job never started, or has not ended.
    NoDuration,
    /// Its cores are missing or zero.
    NoCores,
    /// Its submit time is far from those of the other jobs.
    Outlier,
}

/// The rows that were skipped for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    /// The reason.
    pub reason: SkipReason,
    /// The number of rows.
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// The locations of the first five.
    #[serde(rename = "first")]
    pub locations: Vec<Location>,
}

/// Counts a row in the entry for `reason`.
pub(super) fn record_skip(entries: &mut Vec<Skipped>, reason: SkipReason, file: &str, line: u64) {
    let index = entries.iter().position(|entry| entry.reason == reason);
    let entry = match index {
        Some(index) => &mut entries[index],
        None => entries.push_mut(Skipped {
            reason,
            row_count: 0,
            locations: Vec::new(),
        }),
    };
    entry.row_count += 1;
    if entry.locations.len() < MAX_SAMPLE_LOCATIONS {
        let file = file.to_owned();
        entry.locations.push(Location { file, line });
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            SkipReason::NoSubmitTime => "without a submit time",
            SkipReason::NoDuration => "without a run time",
            SkipReason::NoCores => "without cores",
            SkipReason::Outlier => {
                "with an outlier date, far from all other jobs (--keep-outliers includes outliers)"
            }
        };
        let noun = if self.row_count == 1 { "row" } else { "rows" };
        write!(f, "Skipped {} {noun} {reason}", self.row_count)?;
        let mut previous_file = None;
        for Location { file, line } in &self.locations {
            match previous_file.replace(file) {
                None => write!(f, ": {file} line {line}")?,
                Some(previous) if previous == file => write!(f, ", {line}")?,
                Some(_) => write!(f, "; {file} line {line}")?,
            }
        }
        let has_more = self.row_count > self.locations.len() as u64;
        f.write_str(if has_more { " and more." } else { "." })
    }
}

/// A fact about the input that affects the result. Displays and serializes as one sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Note {
    /// Rows that are not replayed.
    Skipped(Skipped),
    /// The number of rows that repeat another row's job.
    Duplicates(u64),
    /// The number of jobs without an id that equal a job in another file.
    PossibleDuplicates(u64),
    /// The number of high-concurrency sessions that were merged into another session.
    MergedSessions(u64),
    /// The number of `sacct` rows that are steps of a job.
    JobSteps(u64),
    /// The number of rows that belong to other capacities.
    OtherCapacities(u64),
    /// The number of recorded refusals that are replayed with an estimated duration.
    RecordedRefusals(u64),
    /// The number of jobs with dynamic allocation.
    DynamicAllocation(u64),
    /// The number of rows whose operation name gives no trigger.
    UnknownOperations(u64),
    /// The CU-hours of other workloads in a Capacity Metrics export.
    OtherWorkloads(f64),
    /// Times without an offset were read as UTC.
    AssumedUtc,
    /// The number of times in the hour that is repeated when daylight saving time ends.
    RepeatedHour(u64),
    /// Some files have dates, and others have seconds from 0.
    MixedEpochs,
    /// The percentage by which the number of jobs was changed.
    Growth(f64),
    /// The capacity has rules for this workspace, which no job uses.
    UnmatchedWorkspace(String),
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, count) = match self {
            Self::Skipped(skipped) => return skipped.fmt(f),
            Self::Duplicates(count) => ("Duplicate rows, counted once", count),
            Self::PossibleDuplicates(count) => (
                "Jobs that equal a job in another file, and are counted again as they have no id",
                count,
            ),
            Self::MergedSessions(count) => (
                "High-concurrency sessions merged into the application that they share",
                count,
            ),
            Self::JobSteps(count) => ("Job steps, counted as part of their job", count),
            Self::OtherCapacities(count) => ("Rows of other capacities, ignored", count),
            Self::RecordedRefusals(count) => (
                "Recorded refusals (430), replayed as demand with the median run time of similar jobs",
                count,
            ),
            Self::DynamicAllocation(count) => (
                "Jobs with dynamic allocation, whose usage and cost are a range",
                count,
            ),
            Self::UnknownOperations(count) => (
                "Jobs with an unknown operation name, replayed as background jobs",
                count,
            ),
            Self::RepeatedHour(count) => (
                "Times in a repeated hour, read as the first occurrence that fits the job",
                count,
            ),
            Self::OtherWorkloads(cu_hours) => {
                return write!(f, "Other workloads in the export: {cu_hours:.2} CU-hours.");
            }
            Self::AssumedUtc => {
                return f.write_str("Times without an offset were read as UTC (--time-zone).");
            }
            Self::MixedEpochs => {
                return f.write_str("Dates are mixed with plain seconds, which count from 1970.");
            }
            Self::UnmatchedWorkspace(name) => {
                let name = quote_text(name);
                return write!(
                    f,
                    "Warning: no job has the workspace {name}, so its rules have no effect."
                );
            }
            Self::Growth(percent) => {
                return write!(
                    f,
                    "The number of jobs is changed by {percent:+}% (--growth)."
                );
            }
        };
        write!(f, "{label}: {count}.")
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
