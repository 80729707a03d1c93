//! Finds the rows that describe the same job or the same Spark application.

use std::cmp::Reverse;

use super::job::Job;
use super::note::SkipReason;
use crate::time::Micros;

/// What is known of a stored row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowState {
    Complete,
    NoDuration,
    ZeroCores,
    /// A Livy session without its size fields.
    NoSize,
    /// A duplicate, or a session that was merged into another.
    Removed,
}

impl RowState {
    pub fn get_skip_reason(self) -> Option<SkipReason> {
        match self {
            Self::NoDuration => Some(SkipReason::NoDuration),
            Self::ZeroCores => Some(SkipReason::NoCores),
            Self::Complete | Self::NoSize | Self::Removed => None,
        }
    }
}

/// A row that has an id, and the hash of its identity.
pub struct Listing {
    pub key: u64,
    pub row_index: u32,
    /// Has a duration, has a size, has ended. The greatest listing of a job is kept.
    pub completeness: [bool; 3],
    pub is_session: bool,
}

/// A high-concurrency session. Sessions with equal keys are one application.
pub struct SharedSession {
    pub key: u64,
    pub row_index: u32,
    pub start: Micros,
}

/// Marks the listings that repeat a job as removed, and returns their number.
///
/// `export_starts` has the first row index of each export. Rows of one export are distinct even
/// if their keys are equal, as the tasks of a job array are. Livy sessions are the exception.
pub fn remove_duplicates(
    mut listings: Vec<Listing>,
    export_starts: &[u32],
    jobs: &[Job],
    states: &mut [RowState],
) -> u64 {
    if export_starts.len() < 2 {
        listings.retain(|listing| listing.is_session);
    }
    listings.sort_unstable_by_key(|listing| (listing.key, listing.row_index));
    let find_export =
        |listing: &Listing| export_starts.partition_point(|start| *start <= listing.row_index);
    let is_same_export =
        |a: &Listing, b: &Listing| !a.is_session && find_export(a) == find_export(b);
    let rank_export = |rows: &&[Listing]| {
        let first = &rows[0];
        let duration = jobs[first.row_index as usize].duration;
        (
            rows.len(),
            first.completeness,
            duration,
            Reverse(first.row_index),
        )
    };
    let mut duplicate_count = 0;
    for group in listings
        .chunk_by(|a, b| a.key == b.key)
        .filter(|group| group.len() > 1)
    {
        let best_rows = group
            .chunk_by(is_same_export)
            .max_by_key(rank_export)
            .unwrap_or_default();
        let other_exports = group
            .chunk_by(is_same_export)
            .filter(|rows| rows[0].row_index != best_rows[0].row_index);
        for duplicate in other_exports.flatten() {
            states[duplicate.row_index as usize] = RowState::Removed;
        }
        duplicate_count += (group.len() - best_rows.len()) as u64;
    }
    duplicate_count
}

/// Merges the sessions of each application into its first, which then runs from the first start
/// to the last end at the largest size. Returns the number of sessions removed.
pub fn merge_shared_sessions(
    mut sessions: Vec<SharedSession>,
    jobs: &mut [Job],
    states: &mut [RowState],
) -> u64 {
    sessions.retain(|session| {
        let state = states[session.row_index as usize];
        matches!(state, RowState::Complete | RowState::NoSize)
    });
    sessions.sort_unstable_by_key(|session| (session.key, session.start, session.row_index));
    let mut merged_count = 0;
    for group in sessions.chunk_by(|a, b| a.key == b.key) {
        let first_index = group[0].row_index as usize;
        for session in &group[1..] {
            let index = session.row_index as usize;
            let (first, other) = (jobs[first_index], jobs[index]);
            let elapsed = session.start + other.duration - group[0].start;
            let largest = if other.cores > first.cores {
                other
            } else {
                first
            };
            jobs[first_index] = Job {
                submit: first.submit.min(other.submit),
                duration: first.duration.max(elapsed),
                trigger: first.trigger,
                row_index: first.row_index,
                ..largest
            };
            if states[index] == RowState::Complete {
                states[first_index] = RowState::Complete;
            }
            states[index] = RowState::Removed;
            merged_count += 1;
        }
    }
    merged_count
}

/// Counts the sorted `jobs` that equal a job in another file. `get_file_index` returns `None`
/// for a job that has an id.
pub fn count_possible_duplicates(
    jobs: &[Job],
    get_file_index: impl Fn(&Job) -> Option<usize>,
) -> u64 {
    let mut duplicate_count = 0;
    let mut first_files = foldhash::HashMap::default();
    let groups = jobs.chunk_by(|a, b| a.submit == b.submit);
    for group in groups.filter(|group| group.len() > 1) {
        first_files.clear();
        for job in group {
            if let Some(file_index) = get_file_index(job) {
                let key = (job.duration, job.cores, job.trigger, job.workspace_index);
                let first_file = *first_files.entry(key).or_insert(file_index);
                duplicate_count += u64::from(first_file != file_index);
            }
        }
    }
    duplicate_count
}
