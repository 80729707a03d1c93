//! A request that is queued, is refused, or waits for the inner service to be ready.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use tower_service::Service;

use super::grpc_timeout;
use super::permit::PermitSlot;
use super::responder::Responder;
use crate::Refused;
use crate::admission::{Admit, Denial};
use crate::overload::TrackedWait;

/// The gate's deadline starts slightly before the wait is first measured.
const DEADLINE_TOLERANCE: Duration = Duration::from_millis(1);

/// A request whose handler is not running. It is boxed, to keep the future small.
pub(super) enum SlowPathState<S: Service<Request<In>>, In, A: Admit> {
    /// The request is queued if `wait` is `Some`, and otherwise waits for `service` to be ready.
    Deferred {
        wait: Option<TrackedWait<A>>,
        service: S,
        request: Request<In>,
        shares_permit: bool,
    },
    Finished(Result<Response<Bytes>, S::Error>),
}

impl<S: Service<Request<In>> + Clone, In, A: Admit> SlowPathState<S, In, A> {
    #[cold]
    pub fn from_queued(
        service: &S,
        request: Request<In>,
        wait: TrackedWait<A>,
        shares_permit: bool,
    ) -> Box<Self> {
        Box::new(Self::Deferred {
            wait: Some(wait),
            service: service.clone(),
            request,
            shares_permit,
        })
    }

    #[cold]
    pub fn from_denied(request: Request<In>, denial: Denial, responder: &Responder) -> Box<Self> {
        let responder = responder.for_request(&request);
        let response = render_denial(&responder, &request, &denial, Duration::ZERO);
        Box::new(Self::Finished(Ok(response)))
    }

    #[cold]
    pub fn from_unready(
        service: &mut S,
        request: Request<In>,
        readiness: Poll<Result<(), S::Error>>,
    ) -> Box<Self> {
        Box::new(match readiness {
            Poll::Ready(Err(error)) => Self::Finished(Err(error)),
            _ => Self::Deferred {
                wait: None,
                // The instance that was polled has the reservation, so it goes with the request.
                service: mem::replace(service, service.clone()),
                request,
                shares_permit: false,
            },
        })
    }
}

impl<S: Service<Request<In>>, In, A: Admit> SlowPathState<S, In, A> {
    /// Ready once the handler can be called, or once the state is `Finished`.
    pub fn poll_start(
        &mut self,
        slot: &mut PermitSlot<A::Permit>,
        responder: &Responder,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        let Self::Deferred {
            wait,
            service,
            request,
            shares_permit,
        } = self
        else {
            return Poll::Ready(());
        };
        if let Some(queued) = wait {
            let wait_time = queued.get_wait_time();
            match ready!(Pin::new(queued).poll(context)) {
                Ok(permit) => {
                    *wait = None;
                    grpc_timeout::reduce(request.headers_mut(), permit.get_wait_time());
                    *slot = match shares_permit {
                        true => PermitSlot::from_shared(permit, request.extensions_mut()),
                        false => PermitSlot::from_exclusive(permit),
                    };
                }
                Err(refusal) => {
                    *self = Self::Finished(Ok(render_denial(
                        responder,
                        request,
                        &refusal.into(),
                        wait_time,
                    )));
                    return Poll::Ready(());
                }
            }
        }
        if slot.poll_cancelled(context).is_ready() {
            *self = Self::Finished(Ok(
                responder.render_denial(&Refused::Cancelled.into(), false)
            ));
        } else if let Err(error) = ready!(service.poll_ready(context)) {
            *self = Self::Finished(Err(error));
        }
        Poll::Ready(())
    }
}

fn render_denial<In>(
    responder: &Responder,
    request: &Request<In>,
    denial: &Denial,
    wait_time: Duration,
) -> Response<Bytes> {
    let is_deadline_exceeded = matches!(denial, Denial::Refused(refusal) if *refusal == Refused::Expired.into())
        && grpc_timeout::parse(request.headers())
            .is_some_and(|timeout| timeout <= wait_time + DEADLINE_TOLERANCE);
    responder.render_denial(denial, is_deadline_exceeded)
}
