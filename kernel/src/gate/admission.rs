//! The result of a submission that was not refused.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::sync;

/// A job that was not refused: it holds its cores, or it is queued for them.
///
/// Await it, or [`wait`](Self::wait) for it, to get the permit in either case.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let gate = vcore::Gate::new(8, 4)?;
/// let permit = gate.submit(8)?.await?;
/// assert_eq!(permit.cores(), 8);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping it releases the job's cores or cancels the queued job"]
pub enum Admission<P, Q> {
    /// The job holds its cores until this permit is dropped.
    Running(P),
    /// The job is queued. This is a future of its permit.
    Queued(Q),
}

impl<P, E, Q: Future<Output = Result<P, E>> + Unpin> Admission<P, Q> {
    /// Returns the permit, blocking the thread while the job is queued.
    ///
    /// # Errors
    /// The queued job expired, was cancelled or was refused.
    #[inline]
    pub fn wait(self) -> Result<P, E> {
        match self {
            Self::Running(permit) => Ok(permit),
            Self::Queued(queued) => sync::block_on(queued),
        }
    }
}

impl<P, E, Q: Future<Output = Result<P, E>> + Unpin> IntoFuture for Admission<P, Q> {
    type Output = Result<P, E>;
    type IntoFuture = AdmissionFuture<P, Q>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        AdmissionFuture(Some(self))
    }
}

/// The future of an [`Admission`].
///
/// # Panics
/// If it is polled after completion.
#[derive(Debug)]
#[must_use = "dropping it releases the job's cores or cancels the queued job"]
pub struct AdmissionFuture<P, Q>(Option<Admission<P, Q>>);

// The permit is never pinned.
impl<P, Q: Unpin> Unpin for AdmissionFuture<P, Q> {}

impl<P, E, Q: Future<Output = Result<P, E>> + Unpin> Future for AdmissionFuture<P, Q> {
    type Output = Result<P, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Admission::Queued(queued)) = &mut self.0 {
            return Pin::new(queued).poll(context);
        }
        sync::poll_cooperatively(context, |_| match self.0.take() {
            Some(Admission::Running(permit)) => Poll::Ready(Ok(permit)),
            _ => panic!("`AdmissionFuture` polled after completion"),
        })
    }
}
