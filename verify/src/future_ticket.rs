//! A ticket for limiters whose waiting acquisition is a future.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::limiter::{Limiter, Rejection, Submission};

/// A [`Limiter::Ticket`] that wraps a future, which queues the job when it is first polled.
pub struct FutureTicket<P> {
    future: Pin<Box<dyn Future<Output = Result<P, Rejection>> + Send>>,
    /// The registered waker, for polls that must not replace it.
    waker: Waker,
}

impl<P> FutureTicket<P> {
    /// Implements [`Limiter::submit`] by polling `future` once.
    pub fn submit<L: Limiter<Permit = P, Ticket = Self>>(
        waker: Option<&Waker>,
        future: impl Future<Output = Result<P, Rejection>> + Send + 'static,
    ) -> Submission<L> {
        let mut ticket = Self::new(future);
        match ticket.poll_outcome(waker) {
            Some(Ok(permit)) => Submission::Running(permit),
            Some(Err(rejection)) => Submission::Rejected(rejection),
            None => Submission::Queued(ticket),
        }
    }

    /// Wraps `future` without polling it.
    pub fn new(future: impl Future<Output = Result<P, Rejection>> + Send + 'static) -> Self {
        Self {
            future: Box::pin(future),
            waker: Waker::noop().clone(),
        }
    }

    /// Implements [`Limiter::poll_ticket`].
    pub fn poll_outcome(&mut self, waker: Option<&Waker>) -> Option<Result<P, Rejection>> {
        if let Some(waker) = waker {
            self.waker.clone_from(waker);
        }
        let mut context = Context::from_waker(&self.waker);
        match self.future.as_mut().poll(&mut context) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        }
    }
}
