//! The future of a job that was queued through an `OverloadControl`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::permit::TrackedPermit;
use super::tracker::Tracker;
use crate::Refused;
use crate::admission::Admit;
use crate::fabric::Refusal;

/// The future of a queued job's [`TrackedPermit`]. Dropping it cancels the job, and counts as a
/// caller that left the queue.
///
/// # Panics
/// If it is polled after completion.
#[must_use = "dropping it cancels the queued job"]
pub struct TrackedWait<A: Admit>(Option<(A::Waiting, Box<Tracker>)>);

impl<A: Admit> TrackedWait<A> {
    pub(super) fn new(waiting: A::Waiting, tracker: Box<Tracker>) -> Self {
        Self(Some((waiting, tracker)))
    }

    /// The time that the job has been queued so far, or zero after completion.
    pub fn get_wait_time(&self) -> Duration {
        (self.0.as_ref()).map_or(Duration::ZERO, |(_, tracker)| tracker.get_wait_time())
    }
}

impl<A: Admit> Future for TrackedWait<A> {
    type Output = Result<TrackedPermit<A::Permit>, Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        const COMPLETED: &str = "`TrackedWait` polled after completion";
        let (waiting, tracker) = self.0.as_mut().expect(COMPLETED);
        // A cut applies to the jobs that are already queued too. Otherwise their cores would go to
        // callers that are about to leave, for as long as the old limit.
        let result = match tracker.check_overdue(context.waker()) {
            true => None,
            false => Some(ready!(Pin::new(waiting).poll(context))),
        };
        let (waiting, mut tracker) = self.0.take().expect(COMPLETED);
        tracker.record_dequeue(matches!(result, Some(Ok(_))));
        Poll::Ready(match result {
            Some(Ok(permit)) => Ok(TrackedPermit::new(permit, Some(tracker))),
            Some(Err(refusal)) => Err(refusal.into()),
            None => {
                A::expire_waiting(waiting);
                Err(Refused::Expired.into())
            }
        })
    }
}

impl<A: Admit> fmt::Debug for TrackedWait<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrackedWait")
            .field("wait_time", &self.get_wait_time())
            .finish()
    }
}
