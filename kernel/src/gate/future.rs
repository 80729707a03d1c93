//! The futures that a gate returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::errors::Refused;
use super::options::JobOptions;
use super::permit::Permit;
use super::raw::{GateRef, QueuedJob, RawGate};
use super::ticket::{Submitted, Ticket};
use crate::sync::{self, Listener};

/// The future of [`Gate::admit`](super::Gate::admit). It submits its job when first polled.
///
/// # Cancel safety
/// Dropping it cancels the job. If the job had been granted, its cores are released.
///
/// # Panics
/// If it is polled after completion.
#[must_use = "the job is not submitted until the future is polled"]
#[doc(alias = "Acquire")]
pub struct AdmitFuture<'gate>(AdmitState<'gate>);

enum AdmitState<'gate> {
    Unsubmitted {
        gate: GateRef<'gate>,
        cores: u32,
        options: JobOptions,
    },
    Queued(Ticket<'gate>),
    Complete,
}

impl<'gate> AdmitFuture<'gate> {
    #[inline]
    pub(super) fn new(gate: GateRef<'gate>, cores: u32, options: JobOptions) -> Self {
        Self(AdmitState::Unsubmitted {
            gate,
            cores,
            options,
        })
    }

    #[inline(always)]
    fn poll_outcome(&mut self, context: &Context<'_>) -> Poll<Result<Permit<'gate>, Refused>> {
        if let AdmitState::Queued(ticket) = &mut self.0 {
            return ticket.poll_outcome(context);
        }
        let AdmitState::Unsubmitted {
            gate,
            cores,
            options,
        } = std::mem::replace(&mut self.0, AdmitState::Complete)
        else {
            panic!("`AdmitFuture` polled after completion");
        };
        // Queuing the waker with the job saves the two atomic writes of a later registration.
        let result = RawGate::submit(&gate, cores, &options, Some(context.waker()))?;
        match Submitted::new(gate, cores, result) {
            Submitted::Running(permit) => Poll::Ready(Ok(permit)),
            Submitted::Queued(ticket) => {
                self.0 = AdmitState::Queued(ticket);
                Poll::Pending
            }
        }
    }
}

impl<'gate> Future for AdmitFuture<'gate> {
    type Output = Result<Permit<'gate>, Refused>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        sync::poll_cooperatively(
            context,
            #[inline(always)]
            |context| self.poll_outcome(context),
        )
    }
}

impl fmt::Debug for AdmitFuture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdmitFuture").finish_non_exhaustive()
    }
}

/// The future of [`Gate::wait_idle`](super::Gate::wait_idle).
#[must_use = "await it, or call `wait`"]
pub struct IdleFuture<'gate> {
    gate: GateRef<'gate>,
    waiter: Option<QueuedJob>,
}

impl<'gate> IdleFuture<'gate> {
    pub(super) fn new(gate: GateRef<'gate>) -> Self {
        Self { gate, waiter: None }
    }

    /// Blocks the thread until the gate is idle.
    pub fn wait(self) {
        sync::block_on(self);
    }

    fn poll_idle(&mut self, context: &Context<'_>) -> Poll<()> {
        if let Some(waiter) = &mut self.waiter
            && (waiter
                .receiver
                .poll(|| Listener::Waker(context.waker().clone())))
            .is_none()
        {
            return Poll::Pending;
        }
        // The notification may be for an idle instant before this future was created.
        self.remove_waiter();
        if self.gate.is_idle() {
            return Poll::Ready(());
        }
        self.waiter = Some(self.gate.add_idle_waiter(context.waker().clone()));
        Poll::Pending
    }

    fn remove_waiter(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            self.gate.remove_idle_waiter(waiter);
        }
    }
}

impl Future for IdleFuture<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        sync::poll_cooperatively(context, |context| self.poll_idle(context))
    }
}

impl Drop for IdleFuture<'_> {
    fn drop(&mut self) {
        self.remove_waiter();
    }
}

impl fmt::Debug for IdleFuture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdleFuture").finish_non_exhaustive()
    }
}
