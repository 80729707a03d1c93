//! Changing the ceiling or the share, and closing.

use super::dispatch::Dispatcher;
use super::raw_gate::RawGate;
use crate::gate::limits::Limits;
use crate::gate::queue::{OutcomeCode, QueueView};

impl RawGate {
    /// Puts `change(limits)` into effect, and completes the queued jobs that it affects. Returns
    /// the new limits, or `change`'s error.
    pub(in crate::gate) fn update_limits<E>(
        &self,
        change: impl Fn(Limits) -> Result<Limits, E>,
    ) -> Result<Limits, E> {
        // A retry means that another thread changed the limits first.
        let new = loop {
            // An earlier decrease is finished first, so that its oversized jobs are rejected even if this
            // call increases the ceiling.
            let current = self.finish_decrease();
            let new = change(current)?;
            if new == current || self.limits.try_propose(current, new) {
                break new;
            }
        };
        self.finish_decrease();
        Dispatcher::new(self).dispatch(0);
        Ok(new)
    }

    /// Returns limits that are in effect, and under which no queued job exceeds the ceiling.
    fn finish_decrease(&self) -> Limits {
        // A retry means that the oversized jobs are rejected, or that the limits have changed.
        loop {
            let limits = self.load_state().limits;
            if !limits.has_oversized_waiters() {
                return limits;
            }
            self.reject_oversized_waiters(limits);
        }
    }

    fn reject_oversized_waiters(&self, limits: Limits) {
        let ceiling = limits.get_ceiling();
        let view = QueueView::load(&self.queue);
        for waiter in (view.iter_waiters(0)).filter(|waiter| waiter.attributes.cores > ceiling) {
            // A job that was queued after a later increase is not subject to this decrease.
            if self.limits.load() != limits {
                return;
            }
            view.complete(waiter.ticket, OutcomeCode::from_exceeded_ceiling(ceiling));
        }
        self.limits.clear_oversized_flag(limits);
    }
}
