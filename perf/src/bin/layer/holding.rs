//! tower's `ConcurrencyLimit`, made to hold its permit until the response body ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;
use tower::Service;

/// Like the stock layer, it takes a permit from a `PollSemaphore` in `poll_ready`.
pub struct HoldingLimit<S> {
    inner: S,
    semaphore: PollSemaphore,
    permit: Option<OwnedSemaphorePermit>,
}

impl<S> HoldingLimit<S> {
    pub fn new(inner: S, limit: usize) -> Self {
        Self {
            inner,
            semaphore: PollSemaphore::new(Arc::new(Semaphore::new(limit))),
            permit: None,
        }
    }
}

impl<S: Clone> Clone for HoldingLimit<S> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            semaphore: self.semaphore.clone(),
            permit: None,
        }
    }
}

impl<S: Service<In, Response = Response<Out>>, In, Out> Service<In> for HoldingLimit<S> {
    type Response = Response<Holding<Out>>;
    type Error = S::Error;
    type Future = Holding<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if self.permit.is_none() {
            self.permit = ready!(self.semaphore.poll_acquire(cx));
        }
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: In) -> Self::Future {
        let (inner, permit) = (self.inner.call(request), self.permit.take());
        Holding { inner, permit }
    }
}

pin_project! {
    /// A future that hands its permit to the body, or that body.
    pub struct Holding<T> {
        #[pin]
        inner: T,
        permit: Option<OwnedSemaphorePermit>,
    }
}

impl<F: Future<Output = Result<Response<Out>, E>>, Out, E> Future for Holding<F> {
    type Output = Result<Response<Holding<Out>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let outcome = ready!(this.inner.poll(cx));
        let permit = this.permit.take();
        Poll::Ready(outcome.map(|response| response.map(|inner| Holding { inner, permit })))
    }
}

impl<B: Body> Body for Holding<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.inner.as_mut().poll_frame(cx));
        if frame.is_none() || this.inner.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }
}
