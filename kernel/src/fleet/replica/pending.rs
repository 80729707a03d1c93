//! The future of a job that waits for a share transfer, in the queue, or both in turn.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::fabric::{Job, QueuedJob, Refusal, Submission};
use crate::{Admission, Refused};

/// The result of submitting a job after its wait for a transfer.
pub type TransferResult = Result<Submission<'static>, Refusal>;

/// A future of a running job. Dropping it cancels the job.
#[must_use = "dropping it cancels the job"]
pub struct Pending<'a>(Stage<'a>);

enum Stage<'a> {
    Transfer(oneshot::Receiver<TransferResult>),
    Queue(QueuedJob<'a>),
}

impl<'a> Pending<'a> {
    pub(super) fn from_transfer(receiver: oneshot::Receiver<TransferResult>) -> Self {
        Self(Stage::Transfer(receiver))
    }

    pub(in crate::fleet) fn from_queued_job(job: QueuedJob<'a>) -> Self {
        Self(Stage::Queue(job))
    }
}

impl<'a> Future for Pending<'a> {
    type Output = Result<Job<'a>, Refusal>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let receiver = match &mut self.0 {
            Stage::Queue(job) => return Pin::new(job).poll(cx),
            Stage::Transfer(receiver) => receiver,
        };
        // The sender is dropped when the lease is lost.
        match ready!(Pin::new(receiver).poll(cx)).unwrap_or(Err(Refusal::LeaseLost))? {
            Admission::Running(job) if job.is_cancelled() => {
                Poll::Ready(Err(Refused::Cancelled.into()))
            }
            Admission::Running(job) => Poll::Ready(Ok(job)),
            Admission::Queued(job) => {
                self.0 = Stage::Queue(job);
                self.poll(cx)
            }
        }
    }
}

impl fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Stage::Transfer(_) => f.write_str("Pending(transfer)"),
            Stage::Queue(job) => write!(f, "Pending(job {})", job.id()),
        }
    }
}
