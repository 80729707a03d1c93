//! One parsed row, in the form that all formats share.

use vcore::fabric::Trigger;

use crate::time::Micros;

pub const MAX_ROW_COUNT: u64 = 200_000_000;

/// The VCores of a job. See the fields of the same names in [`Job`](crate::history::Job).
#[derive(Clone, Copy, Debug)]
pub struct JobSize {
    pub cores: u32,
    pub min_cores: u32,
    pub max_cores: u32,
    pub node_cores: u32,
}

impl JobSize {
    pub fn fixed(cores: u32) -> Self {
        Self {
            cores,
            min_cores: cores,
            max_cores: cores,
            node_cores: 1,
        }
    }
}

/// What determines whether two rows are the same job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The id, the submit time, the workspace and the cores, in different exports.
    Fields,
    /// The `livyId` and this attempt number. A later listing may complete the session.
    Session { attempt: u32 },
    /// This hash of a Capacity Metrics row, which exports of adjacent timepoints repeat.
    Operation(u64),
}

pub struct JobRow<'a> {
    pub submit: Option<Micros>,
    pub duration: Option<Micros>,
    pub size: Option<JobSize>,
    pub trigger: Trigger,
    pub workspace: &'a str,
    pub id: &'a str,
    pub capacity_id: &'a str,
    pub identity: Identity,
    pub has_ended: bool,
    pub is_refusal: bool,
    /// The application id and the start time of a high-concurrency session.
    pub application: Option<(&'a str, Micros)>,
}

/// An operation of another workload, from a Capacity Metrics export.
pub struct UsageRow<'a> {
    pub time: Micros,
    pub cu_seconds: f64,
    pub capacity_id: &'a str,
    pub row_hash: u64,
}

pub enum Row<'a> {
    Job(JobRow<'a>),
    OtherUsage(UsageRow<'a>),
    /// A step of a Slurm job, which the job's own row includes.
    JobStep,
}
