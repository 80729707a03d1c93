//! A tracked Spark application.

use std::time::{Instant, SystemTime};

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use vcore::fabric::{OwnedJob, Trigger};

use super::protocol::Collection;
use crate::proxy::Job;

/// The version of [`SavedJob`], in the journal and in a fleet's job records.
pub const FORMAT: u32 = 1;

/// Identifies a job within this process. Later jobs have greater keys.
pub type JobKey = u64;

/// An `Authorization` header, or none.
pub type Credential = Option<HeaderValue>;

/// What survives a restart. It has no credential and no request body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedJob {
    pub collection: Collection,
    /// Empty until the create is answered. High-concurrency sessions of one application have several.
    pub ids: Vec<String>,
    pub name: Option<String>,
    pub application_id: Option<String>,
    pub session_tag: Option<String>,
    pub cores: u32,
    pub trigger: Trigger,
    pub workspace: String,
    pub submit_time: SystemTime,
    pub start_time: SystemTime,
}

/// The cores of a job.
pub enum Permit {
    Admitted(Job),
    Restored(OwnedJob),
}

impl Permit {
    pub fn get_job(&self) -> &OwnedJob {
        match self {
            Self::Admitted(job) => job,
            Self::Restored(job) => job,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The create request is in flight.
    Creating,
    /// The response was lost. The job is searched for in lists until this deadline.
    Unconfirmed(Instant),
    Running,
    /// Fabric has accepted a delete, which completes later.
    Stopping,
}

pub struct TrackedJob {
    pub saved: SavedJob,
    pub phase: Phase,
    /// `None` for a high-concurrency session that is expected to share an application.
    pub permit: Option<Permit>,
    pub credential: Credential,
    /// The last credential with which a client read this job. It replaces one that has expired.
    pub spare_credential: Credential,
}

impl TrackedJob {
    pub fn new(
        saved: SavedJob,
        phase: Phase,
        permit: Option<Permit>,
        credential: Credential,
    ) -> Self {
        Self {
            saved,
            phase,
            permit,
            credential,
            spare_credential: None,
        }
    }
}
