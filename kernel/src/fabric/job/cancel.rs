//! Cancellation of a job by its id.

use crate::fabric::state::CapacityState;
use crate::fabric::table::id::JobId;
use crate::fabric::table::slot::JobRecord;
use crate::fabric::table::state::{Phase, SlotState};

impl CapacityState {
    /// Returns `false` if there is no such job.
    pub(crate) fn cancel_job(&self, id: JobId) -> bool {
        if !self.table.mark_cancelled(id) {
            return false;
        }
        // Whoever moves the job to a later phase than this row's sees the mark, and acts on it.
        if let Some(row) = self.table.find_row(id) {
            let ticket = row.ticket_number;
            match row.state.get_phase() {
                Phase::Deferred => _ = self.deferred.gate.raw().cancel(ticket),
                Phase::Queued => _ = self.gate.raw().cancel(ticket),
                Phase::Granted => self.release_uncollected_job(id, row.record),
                Phase::Free | Phase::Promoted | Phase::Running => {}
            }
        }
        true
    }

    /// Removes a granted job that its owner has not collected, and releases its cores.
    pub(super) fn release_uncollected_job(&self, id: JobId, record: JobRecord) {
        let is_granted = |state: SlotState| state.get_phase() == Phase::Granted;
        if let Some(state) = self.table.try_remove(id, is_granted) {
            let (account, now) = (record.to_account(state.get_billing()), self.read_clock());
            self.release_cores(account, record.cores, now);
        }
    }
}
