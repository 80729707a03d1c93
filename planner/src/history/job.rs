//! One job of a history.

use vcore::fabric::Trigger;

use crate::time::Micros;

/// A job that runs for `duration` on `cores`, and proportionally longer on fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    /// The submit time.
    pub submit: Micros,
    /// The run time on `cores`.
    pub duration: Micros,
    /// The requested VCores, at least 1.
    pub cores: u32,
    /// The VCores on which it can start, at most `cores`.
    pub min_cores: u32,
    /// The VCores that it may have used under dynamic allocation, at least `cores`.
    pub max_cores: u32,
    /// The VCores that one scale-up step adds.
    pub node_cores: u32,
    /// Determines whether it can be queued.
    pub trigger: Trigger,
    /// Whether the history records a refusal, so that `duration` is an estimate.
    pub is_recorded_refusal: bool,
    /// Its index in [`History::workspaces`](crate::history::History::workspaces).
    pub workspace_index: u16,
    /// Its index among the jobs of all files, in file order.
    pub row_index: u32,
}

impl Job {
    /// Returns `true` if no billing model queues this job.
    pub fn is_interactive(&self) -> bool {
        matches!(self.trigger, Trigger::Notebook | Trigger::Lakehouse)
    }

    /// Returns the VCore-hours that dynamic allocation may add to `cores` x `duration`.
    pub fn compute_extra_vcore_hours(&self) -> f64 {
        f64::from(self.max_cores - self.cores) * self.duration.as_hours()
    }
}
