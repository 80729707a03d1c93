//! The running jobs, ordered by end time.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use vcore::fabric::{self, Cause};

use crate::history::Job;
use crate::time::Micros;

/// One submission of a job. A plan submits each job once per period.
#[derive(Clone, Copy)]
pub struct Submitted<'a> {
    pub job: &'a Job,
    pub time: Micros,
    pub period_index: u32,
}

/// A job that will not scale up again. The job that ends first is the greatest.
pub struct FixedSizeJob<'a> {
    pub end: Micros,
    pub job: &'a Job,
    pub handle: fabric::Job<'a>,
}

impl Ord for FixedSizeJob<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.end.cmp(&self.end)
    }
}

impl PartialOrd for FixedSizeJob<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for FixedSizeJob<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.end == other.end
    }
}

impl Eq for FixedSizeJob<'_> {}

/// A job that has just started, or that holds fewer cores than it requested.
pub struct ScalingJob<'a> {
    pub submitted: Submitted<'a>,
    pub handle: fabric::Job<'a>,
    pub start: Micros,
    /// The end time at the current size.
    pub end: Micros,
}

/// Returns the time that `new_cores` need for the work that `old_cores` do in `time`.
pub fn rescale_time(time: Micros, old_cores: u32, new_cores: u32) -> Micros {
    if old_cores == new_cores {
        return time;
    }
    let micros = (u128::from(time.0) * u128::from(old_cores)).div_ceil(new_cores.into());
    // Far above the time limit, and safe to add to.
    Micros(micros.min(u128::from(u64::MAX / 2)) as u64)
}

/// The undersized jobs. A job's sequence number is its position in the order of starts.
#[derive(Default)]
pub struct ScalingSet<'a> {
    jobs: BTreeMap<u64, ScalingJob<'a>>,
    by_end: BTreeSet<(Micros, u64)>,
    by_workspace: BTreeSet<(u16, u64)>,
    /// The oldest job of each workspace that is not suspended.
    candidates: BTreeSet<u64>,
}

impl<'a> ScalingSet<'a> {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Inserts `job`, and resumes its workspace.
    pub fn insert_job(&mut self, sequence_number: u64, job: ScalingJob<'a>) {
        let workspace_index = job.submitted.job.workspace_index;
        self.suspend_workspace(workspace_index);
        self.by_workspace.insert((workspace_index, sequence_number));
        self.resume_workspace(workspace_index);
        self.by_end.insert((job.end, sequence_number));
        self.jobs.insert(sequence_number, job);
    }

    /// Removes a job, and resumes its workspace.
    pub fn remove_job(&mut self, sequence_number: u64) -> ScalingJob<'a> {
        let job = self.jobs.remove(&sequence_number);
        let job = job.expect("the job is in the set");
        let workspace_index = job.submitted.job.workspace_index;
        self.by_end.remove(&(job.end, sequence_number));
        self.by_workspace
            .remove(&(workspace_index, sequence_number));
        self.candidates.remove(&sequence_number);
        self.resume_workspace(workspace_index);
        job
    }

    /// Hides a workspace that is at its own limit from [`Self::peek_candidate`], so that an event
    /// elsewhere does not visit its jobs.
    pub fn suspend_workspace(&mut self, workspace_index: u16) {
        if let Some(sequence_number) = self.find_oldest_job(workspace_index) {
            self.candidates.remove(&sequence_number);
        }
    }

    /// Reverses [`Self::suspend_workspace`].
    pub fn resume_workspace(&mut self, workspace_index: u16) {
        if let Some(sequence_number) = self.find_oldest_job(workspace_index) {
            self.candidates.insert(sequence_number);
        }
    }

    /// Returns the earliest end time and that job's sequence number.
    pub fn peek_first_end(&self) -> Option<(Micros, u64)> {
        self.by_end.first().copied()
    }

    /// Returns the oldest job whose workspace is not suspended, and its sequence number.
    pub fn peek_candidate(&self) -> Option<(u64, &'a Job)> {
        let sequence_number = *self.candidates.first()?;
        Some((sequence_number, self.jobs[&sequence_number].submitted.job))
    }

    fn find_oldest_job(&self, workspace_index: u16) -> Option<u64> {
        let keys = (workspace_index, 0)..=(workspace_index, u64::MAX);
        let &(_, sequence_number) = self.by_workspace.range(keys).next()?;
        Some(sequence_number)
    }
}

/// Scales `handle` up towards the size of `job`. Returns what keeps it below that size.
pub fn scale_up_job(handle: &mut fabric::Job, job: &Job) -> Option<Cause> {
    let missing_nodes = (job.cores - handle.cores()).div_ceil(job.node_cores);
    handle.scale_up(missing_nodes).err()?;
    handle.scale_up_fully();
    handle.scale_up(1).err().map(|refusal| refusal.cause())
}
