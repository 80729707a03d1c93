//! Adding a job to the queue.

use std::task::Waker;

use super::acquire::AcquireResult;
use super::dispatch::Dispatcher;
use super::raw_gate::{GateRef, RawGate, State};
use super::refuse::QueueCheck;
use crate::gate::errors::Refused;
use crate::gate::options::{JobOptions, Priority, QueuePolicy};
use crate::gate::policy::PolicyIndex;
use crate::gate::policy::memo::{self, EvictionRank};
use crate::gate::queue::{OutcomeCode, PushedJob, QueueCounter, TicketNumber, WaiterAttributes};
use crate::gate::state_word::Mode;
use crate::sync::oneshot::Receiver;
use crate::time::{ClockReader, Nanos};

/// The owner's side of a queued job.
pub(in crate::gate) struct QueuedJob {
    pub(in crate::gate) ticket: TicketNumber,
    pub(in crate::gate) receiver: Receiver,
}

/// The result of a submission that was not refused.
pub(in crate::gate) enum SubmitResult {
    Acquired,
    Queued(QueuedJob),
}

impl RawGate {
    /// Acquires `cores`, or queues the job. `waker` is woken when a queued job completes.
    #[inline(always)]
    pub(in crate::gate) fn submit(
        gate: &GateRef<'_>,
        cores: u32,
        options: &JobOptions,
        waker: Option<&Waker>,
    ) -> Result<SubmitResult, Refused> {
        if gate.try_acquire_fast(cores) {
            return Ok(SubmitResult::Acquired);
        }
        let counter = gate.queue.load_counter();
        if counter.is_full()
            && let Some(refused) = gate.try_refuse_submission(counter, cores, options)
        {
            return Err(refused);
        }
        Self::submit_slow(gate, counter, cores, options, waker)
    }

    fn submit_slow(
        gate: &GateRef<'_>,
        counter: QueueCounter,
        cores: u32,
        options: &JobOptions,
        waker: Option<&Waker>,
    ) -> Result<SubmitResult, Refused> {
        let mut dispatcher = Dispatcher::new(gate);
        let mut should_skip_acquire = gate.should_skip_acquire(counter, cores);
        // A retry means that another thread reserved or released a slot, or changed the limit.
        let refusal = loop {
            let check = if std::mem::take(&mut should_skip_acquire) {
                Some(QueueCheck::HasFreeSlot)
            } else {
                gate.acquire_or_check_queue(&mut dispatcher, cores, options)
            };
            let refusal = match check {
                None => return Ok(SubmitResult::Acquired),
                Some(QueueCheck::HasFreeSlot) => None,
                Some(QueueCheck::NeedsEviction(refusal)) => Some(refusal),
                Some(QueueCheck::Refused(refusal)) => break refusal,
            };
            // Cloning can panic, so it is done before a slot is held.
            let waker = waker.cloned();
            let reservation = match refusal {
                None => gate.queue.try_reserve_slot(gate.needs_policy(options)),
                Some(refusal) => match gate.evict_job(&mut dispatcher, options) {
                    None if dispatcher.view.get_counter().is_full() => break refusal,
                    reservation => reservation,
                },
            };
            if let Some(reservation) = reservation {
                return Self::enqueue(gate, &mut dispatcher, reservation, cores, options, waker);
            }
        };
        // If the timer thread could not start, only refused submissions may be left to try again.
        if gate.has_expiring_jobs() {
            Self::schedule_timer(gate, &mut dispatcher, Nanos::NEVER);
        }
        Err(refusal)
    }

    /// Returns `None` if `cores` were acquired.
    #[inline(never)]
    fn acquire_or_check_queue(
        &self,
        dispatcher: &mut Dispatcher<'_>,
        cores: u32,
        options: &JobOptions,
    ) -> Option<QueueCheck> {
        let counter = self.queue.load_counter();
        match self.acquire_or_reject(dispatcher, cores, false) {
            AcquireResult::Acquired => None,
            AcquireResult::Rejected(state) => {
                Some(self.check_queue(state, counter, cores, options))
            }
        }
    }

    /// Returns `true` if other jobs are queued and `cores` is valid, so that `submit` can skip the
    /// attempt to acquire. A stale `true` is safe, because `enqueue` dispatches after the push.
    #[inline]
    fn should_skip_acquire(&self, counter: QueueCounter, cores: u32) -> bool {
        let state = State {
            word: self.state.load(),
            limits: self.limits.load(),
        };
        state.word.is_in(Mode::Queued)
            && !counter.is_full()
            && (!counter.is_empty() || cores > state.get_free_cores())
            && state.limits.validate_request(cores).is_ok()
    }

    #[inline]
    fn needs_policy(&self, options: &JobOptions) -> bool {
        self.settings.policy != QueuePolicy::Fifo
            || options.priority != Priority::Normal
            || options.has_own_expiry(self.settings.expiry)
    }

    #[inline(always)]
    fn enqueue(
        gate: &GateRef<'_>,
        dispatcher: &mut Dispatcher<'_>,
        reservation: QueueCounter,
        cores: u32,
        options: &JobOptions,
        waker: Option<Waker>,
    ) -> Result<SubmitResult, Refused> {
        let attributes = gate.create_attributes(&mut dispatcher.clock, cores, options);
        let PushedJob {
            ticket,
            receiver,
            was_withdrawn,
        } = (dispatcher.view).push(reservation, attributes, waker, &gate.state);
        // A fair queue's index must see each job's weight, and a LIFO queue needs a timer entry.
        if !was_withdrawn
            && gate.settings.policy == QueuePolicy::Fifo
            && gate.can_skip_dispatch(cores)
            && !gate.needs_timer_or_expiry(&mut dispatcher.clock, attributes.deadline)
        {
            return Ok(SubmitResult::Queued(QueuedJob { ticket, receiver }));
        }
        let job = QueuedJob { ticket, receiver };
        Self::dispatch_after_push(gate, dispatcher, job, &attributes)
    }

    /// Returns `true` if a queued job of `cores` is valid and does not fit, and the next release
    /// will dispatch. The caller has already changed the queue, so that release sees the change.
    #[inline(always)]
    pub(super) fn can_skip_dispatch(&self, cores: u32) -> bool {
        self.load_state_in(Mode::Queued).is_some_and(|state| {
            state.limits.validate_request(cores).is_ok() && cores > state.get_free_cores()
        })
    }

    #[inline(never)]
    fn dispatch_after_push(
        gate: &GateRef<'_>,
        dispatcher: &mut Dispatcher<'_>,
        QueuedJob { ticket, receiver }: QueuedJob,
        attributes: &WaiterAttributes,
    ) -> Result<SubmitResult, Refused> {
        let cores = attributes.cores;
        // A call that did not see this job may have released cores or decreased the ceiling.
        let (state, _) = dispatcher.dispatch(0);
        if let Err(refused) = state.limits.validate_request(cores)
            && let Some(sender) = dispatcher.view.remove(ticket)
        {
            receiver.close_with_sender(sender);
            dispatcher.dispatch(0);
            return Err(refused);
        }
        if let Some(code) = receiver.peek() {
            receiver.close();
            return OutcomeCode(code)
                .to_result(cores)
                .map(|()| SubmitResult::Acquired);
        }
        let timer_deadline = match gate.settings.policy {
            QueuePolicy::Lifo => {
                PolicyIndex::compute_lifo_switch_time(Nanos(attributes.policy_key))
            }
            QueuePolicy::Fifo | QueuePolicy::Fair => Nanos::NEVER,
        }
        .min(attributes.deadline);
        if timer_deadline != Nanos::NEVER {
            Self::schedule_timer(gate, dispatcher, timer_deadline);
        }
        Ok(SubmitResult::Queued(QueuedJob { ticket, receiver }))
    }

    #[inline]
    fn create_attributes(
        &self,
        clock: &mut ClockReader<'_>,
        cores: u32,
        options: &JobOptions,
    ) -> WaiterAttributes {
        WaiterAttributes {
            cores,
            weight: options.weight,
            priority: options.priority,
            has_own_expiry: options.has_own_expiry(self.settings.expiry),
            deadline: match options.is_expiry_absolute {
                true => options
                    .expiry
                    .min(clock.compute_deadline(self.settings.expiry)),
                false => clock.compute_deadline(options.expiry.min(self.settings.expiry)),
            },
            policy_key: match self.settings.policy {
                QueuePolicy::Lifo => self.settings.clock.read().0,
                QueuePolicy::Fifo | QueuePolicy::Fair => options.tenant,
            },
        }
    }

    /// Evicts the job that the policy ranks lowest, if it ranks below a job with `options`, and
    /// returns its slot.
    #[cold]
    fn evict_job(
        &self,
        dispatcher: &mut Dispatcher<'_>,
        options: &JobOptions,
    ) -> Option<QueueCounter> {
        // A retry means that another thread completed the victim first.
        loop {
            dispatcher.view.refresh();
            if !dispatcher.view.get_counter().is_full() {
                return None;
            }
            let (index, view) = dispatcher.synchronize_index();
            let Some(victim) = index.select_victim(view, options) else {
                let rank = EvictionRank::new(self.settings.policy, options);
                memo::record_no_victim(view, rank);
                return None;
            };
            // The jobs that rank below `victim` may have left since the queue was found full.
            if !view.is_still_full() {
                dispatcher.view.refresh();
                return None;
            }
            index.remove_job(victim);
            if let Some(reservation) = view.evict(victim.ticket) {
                return Some(reservation);
            }
        }
    }
}
