//! Refusing a job. Under overload most calls end here, so the usual cases write no shared memory.

use super::raw_gate::{RawGate, State};
use crate::gate::errors::Refused;
use crate::gate::options::{JobOptions, Priority, QueuePolicy};
use crate::gate::policy::memo::{self, EvictionRank};
use crate::gate::queue::{QueueCounter, QueueView};
use crate::gate::state_word::{Mode, is_available};
use crate::time::ClockReader;

/// What the queue offers a job that cannot start.
pub(super) enum QueueCheck {
    HasFreeSlot,
    /// The queue is full. The job gets this refusal unless it evicts another.
    NeedsEviction(Refused),
    Refused(Refused),
}

impl RawGate {
    /// Returns the refusal of a submission that finds `counter` full, if that needs no dispatch.
    #[inline(never)]
    pub(super) fn try_refuse_submission(
        &self,
        counter: QueueCounter,
        cores: u32,
        options: &JobOptions,
    ) -> Option<Refused> {
        let state = match counter.is_empty() {
            true => (self.load_state_in(Mode::Idle))
                .filter(|state| !is_available(cores, state.get_free_cores())),
            false => self.load_blocked_state(),
        };
        match self.check_queue(state?, counter, cores, options) {
            QueueCheck::Refused(refused) => Some(refused),
            QueueCheck::HasFreeSlot | QueueCheck::NeedsEviction(_) => None,
        }
    }

    /// Returns the state if no queued job fits or is overdue, so that a dispatch would change
    /// nothing. Returns `None` if that is not certain.
    #[inline(always)]
    pub(super) fn load_blocked_state(&self) -> Option<State> {
        let state = self.load_state_in(Mode::Queued)?;
        let is_blocked = state.get_free_cores() == 0 || self.is_next_job_blocked(state);
        let clock = &mut ClockReader::new(&self.settings.clock);
        (is_blocked && !self.may_have_overdue_job(clock)).then_some(state)
    }

    /// Time or a removal can change a policy's choice, but the call that causes either dispatches.
    #[inline(never)]
    fn is_next_job_blocked(&self, state: State) -> bool {
        let view = QueueView::load(&self.queue);
        view.mark_granted_job(state.word);
        let next_job = match view.get_counter().needs_policy() {
            true => memo::load_next_job(&view),
            false => view.find_oldest(),
        };
        let blocked_sizes = state.get_free_cores() + 1..=state.limits.get_ceiling();
        next_job.is_some_and(|job| blocked_sizes.contains(&job.attributes.cores))
    }

    /// For a job that cannot start in `state`, which was loaded after `previous_counter`.
    #[inline(always)]
    pub(super) fn check_queue(
        &self,
        state: State,
        previous_counter: QueueCounter,
        cores: u32,
        options: &JobOptions,
    ) -> QueueCheck {
        if let Err(refused) = state.limits.validate_request(cores) {
            return QueueCheck::Refused(refused);
        }
        let counter = self.queue.load_counter();
        if !(counter.is_full() && counter.has_same_limit(previous_counter)) {
            return QueueCheck::HasFreeSlot;
        }
        let refusal = Refused::QueueFull {
            needed: cores,
            free: state.get_free_cores(),
            ceiling: state.limits.get_ceiling(),
            queued: counter.get_length(),
            queue_limit: counter.get_limit(),
        };
        match self.may_evict(counter, options) {
            true => QueueCheck::NeedsEviction(refusal),
            false => QueueCheck::Refused(refusal),
        }
    }

    /// Returns `false` if no queued job can rank below a job with `options`. A queue that is over a
    /// decreased limit only shrinks.
    #[inline(always)]
    fn may_evict(&self, counter: QueueCounter, options: &JobOptions) -> bool {
        let policy = self.settings.policy;
        let lowest_priority = if counter.needs_policy() {
            Priority::Low
        } else {
            Priority::Normal
        };
        (options.priority < lowest_priority || policy == QueuePolicy::Fair)
            && counter.get_length() == counter.get_limit()
            && !counter.is_empty()
            && !memo::has_no_victim(
                self.queue.load_version(counter),
                EvictionRank::new(policy, options),
            )
    }

    /// For a call that does not wait, and that needs `cores` in addition to `held_cores`.
    #[inline(always)]
    pub(super) fn describe_refusal(&self, state: State, cores: u32, held_cores: u32) -> Refused {
        match (state.limits).validate_request(held_cores.saturating_add(cores)) {
            Err(refused) => refused,
            Ok(()) => Refused::NoFreeCores {
                needed: cores,
                free: state.get_free_cores(),
                ceiling: state.limits.get_ceiling(),
                queued: self.queue.load_counter().get_length(),
            },
        }
    }
}
