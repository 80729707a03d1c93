//! Removing a job before it is granted.

use super::dispatch::Dispatcher;
use super::enqueue::QueuedJob;
use super::raw_gate::RawGate;
use crate::gate::queue::{OutcomeCode, QueueView, TicketNumber};

impl RawGate {
    /// Ends a job of `cores` for its owner, whether it is waiting, granted or rejected.
    pub(in crate::gate) fn abandon(&self, job: QueuedJob, cores: u32) {
        if job.receiver.peek().is_none() {
            let mut dispatcher = Dispatcher::new(self);
            dispatcher.view.refresh();
            if let Some(sender) = dispatcher.view.remove(job.ticket) {
                job.receiver.close_with_sender(sender);
                // With no core free, the next job cannot start either.
                let needs_policy = dispatcher.view.get_counter().needs_policy();
                let has_no_free_core = self.can_skip_dispatch(1);
                if needs_policy || !has_no_free_core || self.has_idle_waiters() {
                    dispatcher.dispatch(0);
                }
                return;
            }
        }
        if job.receiver.close() == Some(OutcomeCode::GRANTED.0) {
            self.release(cores);
        }
    }

    /// Cancels the job with ticket number `ticket`. Returns `true` if it was still waiting.
    pub(crate) fn cancel(&self, ticket: u64) -> bool {
        let mut dispatcher = Dispatcher::new(self);
        self.refresh_view(&mut dispatcher.view);
        let is_cancelled = (dispatcher.view).complete(TicketNumber(ticket), OutcomeCode::CANCELLED);
        if is_cancelled {
            dispatcher.dispatch(0);
        }
        is_cancelled
    }

    /// Returns `false` once the job has been granted, even if its ticket has not been notified yet.
    pub(crate) fn is_waiting(&self, ticket: u64) -> bool {
        let mut view = QueueView::new(&self.queue);
        self.refresh_view(&mut view);
        view.is_waiting(TicketNumber(ticket))
    }
}
