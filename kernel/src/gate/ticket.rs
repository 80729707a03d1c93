//! A queued job, as its owner and third parties hold it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::admission::Admission;
use super::errors::Refused;
use super::permit::Permit;
use super::queue::{OutcomeCode, TicketNumber};
use super::raw::{GateRef, QueuedJob, RawGate, SubmitResult};
use crate::sync::oneshot::Receiver;
use crate::sync::{self, CompletionCallback, Listener, WeakRef};

/// The [`Admission`] of a job on a [`Gate`](super::Gate).
pub type Submitted<'gate> = Admission<Permit<'gate>, Ticket<'gate>>;

impl<'gate> Submitted<'gate> {
    #[inline(always)]
    pub(super) fn new(gate: GateRef<'gate>, cores: u32, result: SubmitResult) -> Self {
        match result {
            SubmitResult::Acquired => Self::Running(Permit::new(gate, cores)),
            SubmitResult::Queued(job) => Self::Queued(Ticket::new(gate, job, cores)),
        }
    }

    /// [`Admission::wait`], for `timeout` at most.
    ///
    /// # Errors
    /// Those of [`Ticket::wait_timeout`].
    pub fn wait_timeout(self, timeout: Duration) -> Result<Permit<'gate>, Refused> {
        match self {
            Self::Running(permit) => Ok(permit),
            Self::Queued(ticket) => ticket.wait_timeout(timeout),
        }
    }
}

/// Identifies a queued job. The ids of one gate increase in order of arrival, and no id is ever
/// reused, by that gate or by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TicketId {
    pub(super) queue_id: u64,
    pub(super) number: u64,
}

impl fmt::Display for TicketId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.queue_id, self.number)
    }
}

/// A job in the queue. Await it under any executor, or [`wait`](Self::wait) for it.
///
/// The job is granted, expires or is refused whether or not the ticket is polled. The ticket then
/// keeps the outcome, and no longer occupies a queue slot.
///
/// # Cancel safety
/// Dropping the ticket cancels the job. If it had been granted, its cores are released.
///
/// # Panics
/// If it is awaited or waited for after it has returned its outcome.
#[must_use = "dropping a ticket cancels its job"]
pub struct Ticket<'gate> {
    id: TicketId,
    cores: u32,
    /// `None` once the outcome has been returned.
    pending: Option<(GateRef<'gate>, Receiver)>,
}

/// A ticket that keeps its gate alive, so that it can move into a task or a thread.
pub type OwnedTicket = Ticket<'static>;

impl<'gate> Ticket<'gate> {
    #[inline]
    fn new(gate: GateRef<'gate>, job: QueuedJob, cores: u32) -> Self {
        Self {
            id: TicketId {
                queue_id: gate.queue.get_id(),
                number: job.ticket.0,
            },
            cores,
            pending: Some((gate, job.receiver)),
        }
    }

    /// Returns the job's id, for [`Gate::cancel`](super::Gate::cancel).
    pub fn id(&self) -> TicketId {
        self.id
    }

    /// Returns the number by which the raw gate knows the job. It is positive and below 2^63.
    pub(crate) fn number(&self) -> u64 {
        self.id.number
    }

    /// Returns the cores that the job requested.
    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// Returns a handle by which a third party can cancel the job.
    pub fn cancel_handle(&self) -> CancelHandle {
        let gate = self.pending.as_ref().map(|(gate, _)| gate.downgrade());
        CancelHandle {
            gate: gate.unwrap_or_default(),
            id: self.id,
        }
    }

    /// Blocks the thread until the job has an outcome.
    ///
    /// # Errors
    /// The job expired, was cancelled or evicted, the ceiling fell below its size, or the gate closed.
    pub fn wait(mut self) -> Result<Permit<'gate>, Refused> {
        self.try_wait().unwrap_or_else(|| sync::block_on(self))
    }

    /// [`Self::wait`], for `timeout` at most. It is measured in real time, on any clock.
    ///
    /// # Errors
    /// Those of [`Self::wait`]. If `timeout` elapses, the job is cancelled and the error is
    /// [`Refused::Expired`].
    pub fn wait_timeout(self, timeout: Duration) -> Result<Permit<'gate>, Refused> {
        sync::block_on_with_timeout(self, timeout).unwrap_or(Err(Refused::Expired))
    }

    /// Returns the outcome if there is one. It is returned once; later calls return `None`.
    #[inline]
    pub fn try_wait(&mut self) -> Option<Result<Permit<'gate>, Refused>> {
        let code = self.pending.as_ref()?.1.peek()?;
        self.take_outcome(code)
    }

    /// Has `callback` notified in place of a waker. Returns `false` if the job has its outcome.
    pub(crate) fn set_callback(&mut self, callback: Arc<dyn CompletionCallback>) -> bool {
        let create_listener = || Listener::Callback(callback);
        let pending = self.pending.as_mut();
        pending.is_some_and(|(_, receiver)| receiver.poll(create_listener).is_none())
    }

    /// Returns the same job as a ticket that keeps its gate alive.
    pub(crate) fn into_owned(mut self) -> OwnedTicket {
        Ticket {
            id: self.id,
            cores: self.cores,
            pending: (self.pending.take()).map(|(gate, receiver)| (gate.to_counted(), receiver)),
        }
    }

    /// Polls outside the task's cooperative budget.
    #[inline(always)]
    pub(super) fn poll_outcome(
        &mut self,
        context: &Context<'_>,
    ) -> Poll<Result<Permit<'gate>, Refused>> {
        let (_, receiver) = self
            .pending
            .as_mut()
            .expect("`Ticket` polled after completion");
        let code = receiver.poll(|| Listener::Waker(context.waker().clone()));
        let outcome = code.and_then(|code| self.take_outcome(code));
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    #[inline(always)]
    fn take_outcome(&mut self, code: u32) -> Option<Result<Permit<'gate>, Refused>> {
        let (gate, receiver) = self.pending.take()?;
        receiver.close();
        let result = OutcomeCode(code).to_result(self.cores);
        Some(result.map(|()| Permit::new(gate, self.cores)))
    }
}

impl<'gate> Future for Ticket<'gate> {
    type Output = Result<Permit<'gate>, Refused>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        sync::poll_cooperatively(context, |context| self.poll_outcome(context))
    }
}

impl Drop for Ticket<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((gate, receiver)) = self.pending.take() {
            let ticket = TicketNumber(self.id.number);
            gate.abandon(QueuedJob { ticket, receiver }, self.cores);
        }
    }
}

impl fmt::Debug for Ticket<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("id", &self.id)
            .field("cores", &self.cores)
            .finish_non_exhaustive()
    }
}

/// Cancels one queued job from anywhere. It keeps neither the job nor the gate alive.
#[derive(Clone, Debug)]
pub struct CancelHandle {
    gate: WeakRef<RawGate>,
    id: TicketId,
}

impl CancelHandle {
    /// Cancels the job, whose ticket then returns [`Refused::Cancelled`]. Returns `false` if the
    /// job was no longer waiting.
    pub fn cancel(&self) -> bool {
        (self.gate.upgrade()).is_some_and(|gate| gate.cancel(self.id.number))
    }
}
