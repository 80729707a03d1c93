//! Causing a dispatch when a deadline passes. The dispatch expires the jobs.

use super::dispatch::Dispatcher;
use super::raw_gate::{GateRef, RawGate};
use crate::gate::options::QueuePolicy;
use crate::gate::policy::memo;
use crate::sync::ArcInner;
use crate::time::{ClockReader, Nanos, TimerCallback};

impl RawGate {
    /// Returns the earliest deadline of a waiting job.
    pub(in crate::gate) fn find_next_deadline(&self) -> Option<Nanos> {
        let mut dispatcher = Dispatcher::new(self);
        self.refresh_view(&mut dispatcher.view);
        find_next_deadline(&mut dispatcher)
    }

    /// Returns `false` if no job is overdue, and a job with `deadline` needs no timer entry.
    #[inline(always)]
    pub(super) fn needs_timer_or_expiry(
        &self,
        clock: &mut ClockReader<'_>,
        deadline: Nanos,
    ) -> bool {
        if deadline == Nanos::NEVER || !self.settings.clock.is_real() {
            return clock.has_reached(deadline);
        }
        // The entry is overdue if another gate's waker is holding up the timer thread.
        (self.timer.get_scheduled_time())
            .is_none_or(|time| time > deadline || clock.has_reached(time))
    }

    /// A manual clock expires jobs itself, before the call that advances it returns.
    #[inline]
    pub(super) fn may_have_overdue_job(&self, clock: &mut ClockReader<'_>) -> bool {
        self.settings.clock.is_real()
            && match self.timer.get_scheduled_time() {
                Some(time) => clock.has_reached(time),
                None => self.has_expiring_jobs(),
            }
    }

    #[inline]
    pub(super) fn has_expiring_jobs(&self) -> bool {
        let counter = self.queue.load_counter();
        let may_have_own_expiry =
            || counter.needs_policy() && !memo::has_no_deadline(self.queue.load_version(counter));
        !counter.is_empty() && (self.settings.expiry != Nanos::NEVER || may_have_own_expiry())
    }

    /// Makes sure that the timer will dispatch by `deadline`, and by that of every earlier job.
    #[inline]
    pub(super) fn schedule_timer(
        gate: &GateRef<'_>,
        dispatcher: &mut Dispatcher<'_>,
        deadline: Nanos,
    ) {
        if gate.settings.clock.is_real() && !gate.timer.is_scheduled_by(deadline) {
            std::hint::cold_path();
            gate.refresh_view(&mut dispatcher.view);
            let time = gate
                .find_next_timer_event(dispatcher, gate.settings.clock.read())
                .map_or(deadline, |time| time.min(deadline));
            if time == Nanos::NEVER {
                memo::record_no_deadline(&dispatcher.view);
            } else {
                gate.timer.schedule(time, gate.downgrade());
            }
        }
    }

    /// Returns the next time at which a dispatch can have another result than it had at `now`.
    #[inline(never)]
    fn find_next_timer_event(&self, dispatcher: &mut Dispatcher<'_>, now: Nanos) -> Option<Nanos> {
        let deadline = find_next_deadline(dispatcher);
        let switch_time = (self.settings.policy == QueuePolicy::Lifo)
            .then(|| dispatcher.synchronize_index().0.find_lifo_switch_time(now));
        deadline.into_iter().chain(switch_time.flatten()).min()
    }
}

/// No job without an expiry of its own expires before the oldest job does.
fn find_next_deadline(dispatcher: &mut Dispatcher<'_>) -> Option<Nanos> {
    let mut deadline = dispatcher.view.find_oldest()?.attributes.deadline;
    if dispatcher.view.get_counter().needs_policy() {
        let (index, view) = dispatcher.synchronize_index();
        deadline = index
            .peek_deadline(view)
            .map_or(deadline, |(own, _)| own.min(deadline));
    }
    (deadline != Nanos::NEVER).then_some(deadline)
}

impl TimerCallback for ArcInner<RawGate> {
    fn on_deadline(&self) -> Option<u64> {
        let dispatch = || {
            let mut dispatcher = Dispatcher::new(self);
            // With nothing queued, open shards are left open.
            (!self.queue.load_counter().is_empty()).then(|| {
                dispatcher.dispatch(0);
                dispatcher
            })
        };
        if self.settings.clock.is_real() {
            self.timer
                .run_callback(|now| self.find_next_timer_event(&mut dispatch()?, now))
        } else {
            dispatch();
            None
        }
    }
}
