//! A queued job, and what the auditor knows about it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Instant;

use super::state::AuditState;
use crate::audit::report::Check;
use crate::{Capabilities, Limiter, Rejection};

/// The result of a ticket.
pub type Outcome<L> = Result<<L as Limiter>::Permit, Rejection>;

/// Returns the limiter's time in nanoseconds, or 0 if it has no clock.
#[inline]
pub fn read_nanos<L: Limiter>(limiter: &L) -> u64 {
    if L::CAPABILITIES.contains(Capabilities::EXPIRY) {
        limiter.read_clock().as_nanos() as u64
    } else {
        0
    }
}

/// A queued job's size and position. Times are nanoseconds on the limiter's clock.
#[derive(Clone, Copy)]
pub struct JobRecord {
    pub cores: u32,
    pub class: u8,
    /// Taken after the job had queued.
    pub sequence_number: u64,
    /// Jobs with a sequence number below this had queued before this job was submitted.
    pub predecessor_count: u64,
    /// A lower bound of the submission time.
    pub earliest_submit_time: u64,
    /// An upper bound of the submission time.
    pub latest_submit_time: u64,
    pub expiry: u64,
}

impl JobRecord {
    /// Returns `true` if this job certainly queued before `other`.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.sequence_number < other.predecessor_count
    }

    pub fn get_latest_deadline(&self) -> u64 {
        self.latest_submit_time.saturating_add(self.expiry)
    }
}

pub struct QueuedJob<L: Limiter> {
    pub ticket: L::Ticket,
    pub record: JobRecord,
    /// The result of the job's cancellation, if there was one.
    pub cancel_result: Option<bool>,
    pub waker: Option<Arc<RecordingWaker>>,
}

pub enum PollResult<L: Limiter> {
    Ready(Outcome<L>),
    Pending,
    /// Another thread may be about to wake the ticket, so it was not polled.
    NotPolled,
}

impl<L: Limiter> QueuedJob<L> {
    /// Polls the ticket. `is_at_rest` means that no other call is in flight.
    #[inline]
    pub fn poll_ticket(
        &mut self,
        limiter: &L,
        state: &AuditState,
        is_at_rest: bool,
    ) -> PollResult<L> {
        let awaits_wake = self.waker.as_ref().is_some_and(|waker| !waker.was_woken());
        if awaits_wake && !is_at_rest {
            return PollResult::NotPolled;
        }
        let Some(outcome) = limiter.poll_ticket(&mut self.ticket, None) else {
            return PollResult::Pending;
        };
        if awaits_wake {
            state.record_violation(
                Check::WakeUp,
                "a ticket completed and its waker was not woken",
            );
        }
        PollResult::Ready(outcome)
    }

    /// Polls the ticket with a waker that records its call and forwards it to `inner_waker`.
    /// `wait_start` begins a latency sample, unless the job already has one.
    pub fn register_waker(
        &mut self,
        limiter: &L,
        inner_waker: &Waker,
        wait_start: Option<Instant>,
    ) -> Option<Outcome<L>> {
        let waker = Arc::new(RecordingWaker {
            was_woken: AtomicBool::new(false),
            inner_waker: inner_waker.clone(),
            wait_start: self.get_wait_start().or(wait_start),
        });
        self.waker = Some(Arc::clone(&waker));
        limiter.poll_ticket(&mut self.ticket, Some(&Waker::from(waker)))
    }

    /// Returns when the job queued, if its wait is being timed.
    pub fn get_wait_start(&self) -> Option<Instant> {
        self.waker.as_ref()?.wait_start
    }

    /// Checks that the job could end with `rejection`, or start if that is `None`.
    pub fn check_outcome(&self, limiter: &L, state: &AuditState, rejection: Option<Rejection>) {
        let record = &self.record;
        match (rejection, self.cancel_result == Some(true)) {
            (None, false) | (Some(Rejection::Cancelled), true) => {}
            (Some(Rejection::TooLarge), false) if record.cores > state.min_ceiling => {}
            (Some(Rejection::Evicted), false) => {
                if !state.classes.is_evictable(record.class.into()) {
                    state.record_violation(
                        Check::Eviction,
                        "a job of the highest priority in use was evicted",
                    );
                }
            }
            (Some(Rejection::Expired), false) => {
                let deadline = record.earliest_submit_time.saturating_add(record.expiry);
                let early_nanos = deadline.saturating_sub(read_nanos(limiter));
                if early_nanos > 0 {
                    let message =
                        format_args!("a job expired at least {early_nanos} ns before its deadline");
                    state.record_violation(Check::Expiry, message);
                }
            }
            _ => {
                let outcome = rejection.map_or(Ok(record.cores), Err);
                let message = format_args!(
                    "a queued job ended with {outcome:?}, and its cancel result was {:?}",
                    self.cancel_result
                );
                state.record_violation(Check::OneOutcome, message);
            }
        }
    }
}

pub struct RecordingWaker {
    was_woken: AtomicBool,
    inner_waker: Waker,
    wait_start: Option<Instant>,
}

impl RecordingWaker {
    #[inline]
    fn was_woken(&self) -> bool {
        self.was_woken.load(Ordering::Acquire)
    }
}

impl Wake for RecordingWaker {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Release);
        self.inner_waker.wake_by_ref();
    }
}
