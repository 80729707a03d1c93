//! Listing and cancelling jobs, as in Fabric's Monitoring hub.

use std::collections::HashMap;
use std::time::Duration;

use super::handle::Capacity;
use crate::Priority;
use crate::fabric::table::id::JobId;
use crate::fabric::table::slot::JobRow;
use crate::fabric::table::state::Phase;
use crate::fabric::trigger::Trigger;

/// One entry of [`Capacity::jobs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct JobInfo {
    /// The argument of [`Capacity::cancel`].
    pub id: JobId,
    /// The name of its workspace.
    pub workspace: String,
    /// What started it.
    pub trigger: Trigger,
    /// The priority that it was submitted with.
    pub priority: Priority,
    /// The cores that it holds, or waits for.
    pub cores: u32,
    /// The time since it was submitted.
    pub age: Duration,
    /// Its position in the queue, where 1 is next. `None` if it is running.
    pub place: Option<u32>,
    /// Whether it was cancelled, and its owner has not yet dropped it.
    pub cancelled: bool,
}

impl Capacity {
    /// The running jobs from the oldest, then the queued jobs in the order in which they would be
    /// granted now. Jobs that wait for their workspace's `max_running_cores` come last.
    ///
    /// This neither waits for a job nor delays one. Each entry was true at some moment of the call,
    /// and a job that existed throughout is listed once.
    pub fn jobs(&self) -> Vec<JobInfo> {
        let state = self.get_state();
        let rows = self.list_rows_in_order();
        let running_count = rows.partition_point(|row| !row.state.is_waiting());
        // Read after the rows, so that none of those is newer.
        let (now, epoch) = (state.read_clock(), state.load_settings().get_epoch());
        let describe_job = |(index, row): (usize, JobRow)| JobInfo {
            id: row.id,
            workspace: state.workspaces[row.record.workspace_index]
                .get_name()
                .to_owned(),
            trigger: row.record.trigger,
            priority: row.record.priority,
            cores: row.record.cores,
            age: now.saturating_sub(row.record.submit_time).into(),
            place: index
                .checked_sub(running_count)
                .map(|jobs_ahead| jobs_ahead as u32 + 1),
            cancelled: row.state.is_cancelled(epoch),
        };
        rows.into_iter().enumerate().map(describe_job).collect()
    }

    fn list_rows_in_order(&self) -> Vec<JobRow> {
        let state = self.get_state();
        let mut rows: Vec<JobRow> = state.table.iter_rows().collect();
        // Read after the rows, so a ticket that is missing has left the queue since.
        let ticket_numbers = state.gate.raw().list_in_grant_order();
        let positions: HashMap<u64, u64> = ticket_numbers.into_iter().zip(0..).collect();
        rows.sort_by_cached_key(|row| {
            let position = match row.state.get_phase() {
                Phase::Queued => (
                    1,
                    positions
                        .get(&row.ticket_number)
                        .copied()
                        .unwrap_or(u64::MAX),
                ),
                Phase::Promoted => (2, 0),
                Phase::Deferred => (3, row.record.priority as u64),
                Phase::Free | Phase::Granted | Phase::Running => (0, 0),
            };
            (position, row.record.submit_time, row.ticket_number, row.id)
        });
        rows
    }

    /// The cores that the next job in the capacity's queue waits for. It reads the whole table.
    pub fn head_cores(&self) -> Option<u32> {
        let mut rows = self.list_rows_in_order().into_iter();
        let head = rows.find(|row| row.state.get_phase() == Phase::Queued)?;
        Some(head.record.cores)
    }

    /// Cancels a job, and returns `false` if this capacity has no such job.
    ///
    /// A queued job leaves the queue at once, and a granted job that its owner has not collected
    /// releases its cores at once. A running job is [notified](crate::fabric::Job::cancelled), and
    /// its cores are released when its owner drops it.
    pub fn cancel(&self, id: JobId) -> bool {
        self.get_state().cancel_job(id)
    }
}
