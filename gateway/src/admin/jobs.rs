//! The entries of `GET /jobs`.

use serde::{Deserialize, Serialize};
use vcore::Priority;
use vcore::fabric::JobInfo;

/// One running or queued job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRow {
    /// The argument of `DELETE /jobs/ID`.
    pub id: String,
    /// `running`, `queued` or `cancelled`.
    pub state: String,
    /// 1 for the head of the queue.
    #[serde(rename = "place")]
    pub queue_position: Option<u32>,
    /// The cores that the job holds or waits for.
    pub cores: u32,
    /// The job's kind.
    pub trigger: String,
    /// `critical`, `high`, `normal` or `low`.
    #[serde(default)]
    pub priority: Priority,
    /// The workspace that is billed.
    pub workspace: String,
    /// Seconds since the job was submitted.
    #[serde(rename = "age_s")]
    pub age_seconds: f64,
    /// The id of a Livy job. Sessions that share an application have theirs joined by commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub livy_id: Option<String>,
    /// The name of a Livy job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl From<JobInfo> for JobRow {
    fn from(job: JobInfo) -> Self {
        let state = match job.place {
            _ if job.cancelled => "cancelled",
            Some(_) => "queued",
            None => "running",
        };
        Self {
            id: job.id.to_string(),
            state: state.to_owned(),
            queue_position: job.place,
            cores: job.cores,
            trigger: job.trigger.to_string(),
            priority: job.priority,
            workspace: job.workspace,
            age_seconds: job.age.as_secs_f64(),
            livy_id: None,
            name: None,
        }
    }
}
