//! One request, from its admission to the head of its response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use http::response::Parts;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::ResponseBody;
use super::permit::PermitSlot;
use super::responder::Responder;
use super::slow_path::SlowPathState;
use crate::admission::{Admit, Denial, Hold};
use crate::overload::{Outcome, TrackedPermit, TrackedWait};
use crate::sync::poll_cooperatively;

pin_project! {
    /// The response of an [`AdmissionService`](super::AdmissionService).
    ///
    /// Dropping it releases the request's cores, or removes the request from the queue.
    pub struct ResponseFuture<S, In, A>
    where
        S: Service<Request<In>>,
        A: Admit,
    {
        // First, so that it is dropped before its cores are released.
        #[pin]
        handler: Option<S::Future>,
        slot: PermitSlot<A::Permit>,
        slow_path: Option<Box<SlowPathState<S, In, A>>>,
        responder: Responder,
    }
}

// Requests and responses are large, and each extra move of one costs as much as an admission. So
// the path of a request that runs at once is fully inlined. The other paths return only a box to it,
// which lets the compiler build the future in its final location.
impl<S: Service<Request<In>> + Clone, In, A: Admit> ResponseFuture<S, In, A> {
    /// `slot` is empty for an exempt request.
    #[inline(always)]
    pub(super) fn from_admitted(
        service: &mut S,
        request: Request<In>,
        slot: PermitSlot<A::Permit>,
        responder: &Responder,
    ) -> Self {
        // If it is pending, it is polled again with the task's waker.
        let readiness = service.poll_ready(&mut Context::from_waker(Waker::noop()));
        if !matches!(readiness, Poll::Ready(Ok(()))) {
            let responder = responder.for_request(&request);
            let state = SlowPathState::from_unready(service, request, readiness);
            return Self::from_slow_path(state, slot, responder);
        }
        // Once the handler runs, only a cancellation causes a rejection.
        let responder = match A::Permit::CANCELLABLE && slot.has_permit() {
            true => responder.for_request(&request),
            false => Responder::default(),
        };
        Self {
            handler: Some(service.call(request)),
            slot,
            slow_path: None,
            responder,
        }
    }

    #[inline(never)]
    pub(super) fn from_shared(
        service: &mut S,
        mut request: Request<In>,
        permit: TrackedPermit<A::Permit>,
        responder: &Responder,
    ) -> Box<Self> {
        let slot = PermitSlot::from_shared(permit, request.extensions_mut());
        Box::new(Self::from_admitted(service, request, slot, responder))
    }

    #[inline(always)]
    pub(super) fn from_queued(
        service: &S,
        request: Request<In>,
        wait: TrackedWait<A>,
        shares_permit: bool,
        responder: &Responder,
    ) -> Self {
        let responder = responder.for_request(&request);
        let state = SlowPathState::from_queued(service, request, wait, shares_permit);
        Self::from_slow_path(state, PermitSlot::EMPTY, responder)
    }

    #[inline(always)]
    pub(super) fn from_denied(request: Request<In>, denial: Denial, responder: &Responder) -> Self {
        let state = SlowPathState::from_denied(request, denial, responder);
        Self::from_slow_path(state, PermitSlot::EMPTY, Responder::default())
    }

    #[inline(always)]
    fn from_slow_path(
        state: Box<SlowPathState<S, In, A>>,
        slot: PermitSlot<A::Permit>,
        responder: Responder,
    ) -> Self {
        Self {
            handler: None,
            slot,
            slow_path: Some(state),
            responder,
        }
    }
}

impl<S: Service<Request<In>>, In, A: Admit> ResponseFuture<S, In, A> {
    /// Whether the request has been admitted and still holds its cores.
    pub fn holds_cores(&self) -> bool {
        self.slot.has_permit()
    }
}

impl<S, In, Out, A> ResponseFuture<S, In, A>
where
    S: Service<Request<In>, Response = Response<Out>>,
    A: Admit,
    Out: Body,
{
    /// Polls a request whose handler has not been called, or whose job has been cancelled.
    #[cold]
    fn poll_slow_path(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        // A caller that retries refusals in a loop must yield too.
        ready!(poll_cooperatively(context, |_| Poll::Ready(())));
        let mut this = self.as_mut().project();
        if let Some(state) = this.slow_path {
            ready!(state.poll_start(this.slot, this.responder, context));
        }
        let result = match this.slow_path.take().map(|state| *state) {
            Some(SlowPathState::Deferred {
                mut service,
                request,
                ..
            }) => {
                this.handler.set(Some(service.call(request)));
                return self.poll(context);
            }
            Some(SlowPathState::Finished(result)) => result,
            None => Ok(this.responder.render_interrupted()),
        };
        this.handler.set(None);
        this.slot.record_outcome(Outcome::Failed);
        this.slot.release_permit();
        Poll::Ready(result.map(|response| response.map(ResponseBody::from)))
    }
}

/// Handles a response whose outcome may be needed, or whose body is empty. The tuple is a copy, so
/// the caller's response needs no stack slot.
#[inline(never)]
fn complete_response<B: Body, P: Hold>(
    (head, body): (Parts, B),
    slot: &mut PermitSlot<P>,
) -> Response<ResponseBody<B, P>> {
    let response = Response::from_parts(head, body);
    if slot.may_need_outcome() {
        slot.record_outcome(Outcome::from_response(&response));
    }
    if response.body().is_end_stream() {
        slot.release_permit();
    }
    response.map(|body| ResponseBody::new(body, slot.take_permit()))
}

impl<S, In, Out, A> Future for ResponseFuture<S, In, A>
where
    S: Service<Request<In>, Response = Response<Out>>,
    A: Admit,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out, A::Permit>>, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        if let Some(handler) = this.handler.as_pin_mut()
            && !this.slot.is_cancelled()
        {
            match handler.poll(context) {
                Poll::Ready(Ok(response)) => {
                    let (head, body) = response.into_parts();
                    if this.slot.may_need_outcome() || body.is_end_stream() {
                        return Poll::Ready(Ok(complete_response((head, body), this.slot)));
                    }
                    let body = ResponseBody::new(body, this.slot.take_permit());
                    return Poll::Ready(Ok(Response::from_parts(head, body)));
                }
                Poll::Ready(Err(error)) => {
                    this.slot.record_outcome(Outcome::Failed);
                    this.slot.release_permit();
                    return Poll::Ready(Err(error));
                }
                Poll::Pending => ready!(this.slot.poll_cancelled(context)),
            }
        }
        self.poll_slow_path(context)
    }
}

impl<S: Service<Request<In>>, In, A: Admit> fmt::Debug for ResponseFuture<S, In, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture")
            .field("holds_cores", &self.holds_cores())
            .finish_non_exhaustive()
    }
}
