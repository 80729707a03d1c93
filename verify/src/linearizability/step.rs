//! The atomic steps into which overlapping calls are split, and their effects on the model.
//!
//! No step allows a job above the ceiling, past the queue limit, out of order, or with two outcomes.

use std::time::Duration;

use super::relaxation::{Relaxation, may_have_queued};
use crate::config::JobOptions;
use crate::history::Call;
use crate::limiter::{Rejection, Snapshot};
use crate::model::{JobId, Model, Outcome, Waiter};

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// A call with every grant and rejection that it causes, on a quiescent model.
    Atomic(Call),
    /// A call's own effect and result. Its grants and rejections are internal transitions.
    Partial(Call, Relaxation),
    /// A submitted job reserves a queue slot, or starts at once.
    Reserve(Request, Relaxation),
    /// The job enters the queue, unless it has started.
    Enqueue(Request),
    /// Changes nothing, and requires a quiescent model.
    Quiesce,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    job: JobId,
    cores: u32,
    options: JobOptions,
}

impl Step {
    /// Returns whether the step leaves every state that accepts it unchanged.
    pub(super) fn is_read_only(&self) -> bool {
        match self {
            Self::Atomic(call) | Self::Partial(call, _) => matches!(
                call,
                Call::Poll { .. }
                    | Call::Snapshot(_)
                    | Call::Cancel {
                        was_queued: false,
                        ..
                    }
                    | Call::TryAcquire {
                        outcome: Outcome::Rejected(_),
                        ..
                    }
                    | Call::Submit {
                        outcome: Outcome::Rejected(Rejection::QueueFull),
                        ..
                    }
            ),
            Self::Quiesce => true,
            Self::Reserve(..) | Self::Enqueue(_) => false,
        }
    }

    pub(super) fn split_call(call: Call, relaxation: Relaxation) -> Vec<Self> {
        match call {
            Call::Submit {
                job,
                cores,
                options,
                outcome,
            } if may_have_queued(outcome, relaxation.is_reconfiguring) => {
                let request = Request {
                    job,
                    cores,
                    options,
                };
                vec![
                    Self::Reserve(request, relaxation.clone()),
                    Self::Enqueue(request),
                    Self::Partial(Call::Poll { job, outcome }, relaxation),
                ]
            }
            call => vec![Self::Partial(call, relaxation)],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct State {
    pub(super) model: Model,
    /// The jobs between `Reserve` and `Enqueue`, with the time of `Reserve`, sorted by ID.
    reservations: Vec<(JobId, Duration)>,
}

impl State {
    pub(super) fn new(model: Model) -> Self {
        Self {
            model,
            reservations: Vec::new(),
        }
    }

    /// Calls `visit` with each state that `step` can lead to.
    pub(super) fn apply_step(&self, step: &Step, mut visit: impl FnMut(Self)) {
        let mut next = self.clone();
        let is_valid = match step {
            Step::Atomic(call) => self.model.is_quiescent() && apply_atomic(&mut next.model, *call),
            Step::Partial(call, relaxation) => apply_partial(&mut next.model, *call, relaxation),
            Step::Reserve(request, relaxation) => {
                return self.reserve_slot(*request, relaxation, visit);
            }
            Step::Quiesce => self.model.is_quiescent(),
            Step::Enqueue(request) => next.enqueue_job(*request),
        };
        if is_valid {
            visit(next);
        }
    }

    /// Calls `visit` with each state that one due grant or rejection leads to.
    pub(super) fn apply_internal_transitions(&self, mut visit: impl FnMut(Self)) {
        let model = &self.model;
        for waiter in model.queue.get_waiters() {
            let rejections = [
                (Rejection::Closed, model.is_closed),
                (Rejection::TooLarge, waiter.cores > model.config.ceiling),
                (
                    Rejection::Expired,
                    waiter.get_earliest_deadline() <= model.now,
                ),
            ];
            for (rejection, _) in rejections.into_iter().filter(|&(_, is_due)| is_due) {
                let mut next = self.clone();
                next.model.reject_job(waiter.job, rejection);
                visit(next);
            }
        }
        let candidates = model.queue.list_next(model.now);
        for waiter in candidates
            .iter()
            .filter(|waiter| model.is_grantable(waiter))
        {
            let mut next = self.clone();
            next.model.grant_waiter(waiter);
            visit(next);
        }
    }

    fn reserve_slot(&self, request: Request, relaxation: &Relaxation, mut visit: impl FnMut(Self)) {
        let Request {
            job,
            cores,
            options,
        } = request;
        let model = &self.model;
        match model.check_request(cores, 0, false) {
            Ok(()) => {
                let mut next = self.clone();
                next.model.in_use += cores;
                next.model.outcomes.insert(job, Outcome::Granted);
                visit(next);
            }
            Err(Rejection::NoFreeCores) => {}
            Err(rejection) if relaxation.is_reconfiguring => {
                let mut next = self.clone();
                next.model
                    .outcomes
                    .insert(job, Outcome::Rejected(rejection));
                visit(next);
            }
            Err(_) => return,
        }
        let mut next = self.clone();
        next.reservations.push((job, model.now));
        next.reservations.sort_unstable();
        let reserved_count = self.reservations.len() as u32;
        if !model.is_queue_full(reserved_count) {
            visit(next.clone());
        }
        if model.is_queue_full(reserved_count.max(relaxation.queue_slots))
            && let Some(victim) = model.find_victim(options)
        {
            next.model.reject_job(victim, Rejection::Evicted);
            visit(next);
        }
    }

    fn enqueue_job(
        &mut self,
        Request {
            job,
            cores,
            options,
        }: Request,
    ) -> bool {
        if let Some(index) = self.reservations.iter().position(|it| it.0 == job) {
            let waiter = Waiter {
                earliest_submission: self.reservations.remove(index).1,
                ..self.model.create_waiter(job, cores, options)
            };
            self.model.queue.push_waiter(waiter);
        }
        true
    }
}

/// Returns whether the model gives `call` its recorded result.
fn apply_atomic(model: &mut Model, call: Call) -> bool {
    match call {
        Call::TryAcquire {
            cores,
            held_cores,
            outcome,
            ..
        } => {
            return model.try_acquire(cores, held_cores) == outcome;
        }
        Call::Submit {
            job,
            cores,
            options,
            outcome,
        } => {
            return model.submit(job, cores, options) == outcome;
        }
        Call::Poll { job, outcome } => return model.get_outcome(job) == outcome,
        Call::Cancel { job, was_queued } => return model.cancel(job) == was_queued,
        Call::Snapshot(snapshot) => {
            let expected = Snapshot {
                in_use: model.in_use,
                queued: model.get_queue_length(),
                ceiling: model.config.ceiling,
            };
            return snapshot == expected;
        }
        Call::DropTicket { job, cores } => model.drop_ticket(job, cores),
        Call::Release { cores, .. } if cores <= model.in_use => model.release(cores),
        Call::SetCeiling(ceiling) => model.set_ceiling(ceiling),
        Call::SetShare(share) => model.set_share(share),
        Call::SetQueueLimit(queue_limit) => model.set_queue_limit(queue_limit),
        Call::Close => model.close(),
        Call::AdvanceClock(duration) => model.advance_clock(duration),
        Call::Release { .. } | Call::LostWakeUp(_) | Call::DataRace(_) => return false,
    }
    true
}

/// Returns whether `call` may have its recorded result, and applies its own effect only.
fn apply_partial(model: &mut Model, call: Call, relaxation: &Relaxation) -> bool {
    match call {
        Call::TryAcquire {
            cores,
            held_cores,
            outcome,
            ..
        } => {
            if outcome != Outcome::Rejected(Rejection::NoFreeCores) {
                return model.try_acquire(cores, held_cores) == outcome;
            }
            let may_overtake = model.config.overtaking;
            let result = check_worst_case(model, cores, held_cores, may_overtake, relaxation);
            return Outcome::from_result(&result) == outcome;
        }
        Call::Submit {
            cores,
            options,
            outcome,
            ..
        } => {
            return may_reject_submission(model, cores, options, outcome, relaxation);
        }
        Call::Poll { job, outcome } => {
            let may_be_in_flight = outcome == Outcome::Queued && relaxation.queue_slots > 0;
            return model.get_outcome(job) == outcome || may_be_in_flight;
        }
        Call::Cancel { job, was_queued } => {
            return model.reject_job(job, Rejection::Cancelled) == was_queued;
        }
        Call::Snapshot(snapshot) => return model.config.ceiling == snapshot.ceiling,
        Call::SetCeiling(ceiling) => {
            // The previous decrease must have rejected its jobs first.
            let old_ceiling = std::mem::replace(&mut model.config.ceiling, ceiling);
            return model.queue.get_waiters().iter().all(|waiter| {
                waiter.cores <= old_ceiling || relaxation.unswept_jobs.contains(&waiter.job)
            });
        }
        Call::DropTicket { job, cores } if model.get_outcome(job) == Outcome::Granted => {
            model.in_use -= cores;
        }
        Call::DropTicket { job, .. } => _ = model.reject_job(job, Rejection::Cancelled),
        Call::Release { cores, .. } if cores <= model.in_use => model.in_use -= cores,
        Call::SetShare(share) => model.share = share,
        Call::SetQueueLimit(queue_limit) => model.set_queue_limit(queue_limit),
        Call::Close => model.is_closed = true,
        Call::AdvanceClock(duration) => model.now += duration,
        Call::Release { .. } | Call::LostWakeUp(_) | Call::DataRace(_) => return false,
    }
    true
}

/// Returns the result of a request if the calls in flight hold all that `relaxation` allows.
fn check_worst_case(
    model: &Model,
    cores: u32,
    held_cores: u32,
    may_overtake: bool,
    relaxation: &Relaxation,
) -> Result<(), Rejection> {
    model.check_request(cores, held_cores, may_overtake)?;
    let free_cores = model.get_free_cores().saturating_sub(relaxation.cores);
    let is_blocked = !may_overtake && relaxation.arriving_cores > free_cores;
    match cores > free_cores || is_blocked {
        true => Err(Rejection::NoFreeCores),
        false => Ok(()),
    }
}

fn may_reject_submission(
    model: &Model,
    cores: u32,
    options: JobOptions,
    outcome: Outcome,
    relaxation: &Relaxation,
) -> bool {
    let Err(rejection) = check_worst_case(model, cores, 0, false, relaxation) else {
        return false;
    };
    if outcome != Outcome::Rejected(Rejection::QueueFull) {
        return outcome == Outcome::Rejected(rejection) && rejection != Rejection::NoFreeCores;
    }
    model.is_queue_full(relaxation.queue_slots)
        && (relaxation.queue_slots > 0 || model.find_victim(options).is_none())
        && (rejection == Rejection::NoFreeCores || relaxation.is_reconfiguring)
}
