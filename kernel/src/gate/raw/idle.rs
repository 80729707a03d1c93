//! Waiting until no job is running or queued.
//!
//! An idle waiter is an entry in a second queue. While there is one, the gate stays in `Queued`
//! mode, so that every release dispatches, and the dispatcher that finds the gate idle wakes them.

use std::task::Waker;

use super::dispatch::Dispatcher;
use super::enqueue::QueuedJob;
use super::raw_gate::RawGate;
use crate::gate::queue::{MAX_LENGTH, PushedJob, QueueView, WaiterAttributes, WaiterQueue};
use crate::gate::state_word::Mode;

impl RawGate {
    pub(in crate::gate) fn is_idle(&self) -> bool {
        // A retry means that another thread changed the state word while the queue was read.
        loop {
            let (state, has_waiters) = Dispatcher::new(self).dispatch(0);
            if has_waiters || state.word.get_in_use() > 0 {
                return false;
            } else if self.state.load() == state.word {
                return true;
            }
        }
    }

    /// Has `waker` woken when a dispatcher next finds the gate idle.
    pub(in crate::gate) fn add_idle_waiter(&self, waker: Waker) -> QueuedJob {
        let queue = self
            .idle_waiters
            .get_or_init(|| WaiterQueue::new(MAX_LENGTH));
        let reservation = queue
            .try_reserve_slot(false)
            .expect("too many `wait_idle` futures");
        let attributes = WaiterAttributes::default();
        let PushedJob {
            ticket, receiver, ..
        } = QueueView::new(queue).push(reservation, attributes, Some(waker), &self.state);
        // A dispatcher may have missed the allocation of the queue. The new stamp fails its commit.
        // A retry means that another thread changed the state word.
        loop {
            let word = self.load_state().word;
            if self.try_restamp(word, word.with_mode(Mode::Queued)) {
                break;
            }
        }
        Dispatcher::new(self).dispatch(0);
        QueuedJob { ticket, receiver }
    }

    pub(in crate::gate) fn remove_idle_waiter(&self, waiter: QueuedJob) {
        let queue = self.idle_waiters.get().expect("a waiter was added");
        match QueueView::load(queue).remove(waiter.ticket) {
            Some(sender) => waiter.receiver.close_with_sender(sender),
            None => drop(waiter.receiver.close()),
        }
    }
}
