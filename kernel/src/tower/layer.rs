//! The HTTP layer, and the service that requests the cores of each request.

use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, Request, Response, Uri};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::body::ResponseBody;
use super::future::ResponseFuture;
use super::grpc_timeout;
use super::permit::PermitSlot;
use super::rejection::RefusalStatus;
use super::responder::{Rejection, Responder};
use crate::admission::{Admission, Admit, Demand, Denial};
use crate::fabric::Billing;
use crate::overload::{AdaptiveCeiling, OverloadControl, TrackedAdmission};
use crate::sync::ShardedArc;

/// The parts of a request that it is classified by. It borrows them, to avoid moving the request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Head<'a> {
    /// The method.
    pub method: &'a Method,
    /// The target as the client sent it, not normalized.
    pub uri: &'a Uri,
    /// The headers.
    pub headers: &'a HeaderMap,
    /// The values that outer layers have added, such as the caller's identity.
    pub extensions: &'a Extensions,
}

/// Admits, queues or refuses each HTTP request to the services that it wraps.
#[derive(Clone)]
pub struct AdmissionLayer<A, F> {
    control: OverloadControl<A>,
    classify: F,
    responder: Responder,
    shares_permit: bool,
}

impl<A: Admit, F> AdmissionLayer<A, F> {
    /// `classify` returns a request's demand, or `None` to exempt it.
    ///
    /// A queued request waits until the shortest of `admitter`'s expiry, its demand's expiry, its
    /// `grpc-timeout` and the limit of [goodput control](Self::goodput_control).
    pub fn new(admitter: A, classify: F) -> Self
    where
        F: Fn(Head<'_>) -> Option<Demand<'_>> + Clone,
    {
        Self::with_control(OverloadControl::new(admitter), classify)
    }

    /// [`new`](Self::new), for layers that share their controllers but not their `classify`.
    pub fn with_control(control: OverloadControl<A>, classify: F) -> Self
    where
        F: Fn(Head<'_>) -> Option<Demand<'_>> + Clone,
    {
        Self {
            control,
            classify,
            responder: Responder::default(),
            shares_permit: false,
        }
    }

    /// Sets the HTTP status of a refusal, and with it the body's format. The default is Fabric's 430.
    #[must_use]
    pub fn status(mut self, status: RefusalStatus) -> Self {
        self.responder.format.status = status;
        self
    }

    /// Sets `Retry-After` for refusals whose duration is unknown. The default is 1 s.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.responder.format = self.responder.format.retry_after(delay);
        self
    }

    /// Passes each response that the layer itself creates through `hook`, which may edit or replace it.
    #[must_use]
    pub fn map_rejection(
        mut self,
        hook: impl Fn(Rejection<'_>, Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.responder.hook = Some(ShardedArc::new(Box::new(hook)));
        self
    }

    /// Puts a [`PermitHandle`](super::PermitHandle) in each admitted request's extensions, by which
    /// its handler can scale or retain the permit. This allocates for each request.
    #[must_use]
    pub fn share_permit(mut self) -> Self {
        self.shares_permit = true;
        self
    }

    /// See [`OverloadControl::goodput_control`]. It is on by default.
    #[must_use]
    pub fn goodput_control(mut self, is_enabled: bool) -> Self {
        self.control = self.control.goodput_control(is_enabled);
        self
    }

    /// See [`OverloadControl::adaptive`]. The latency is the time to the response's head, and a
    /// failure is an error or a response that [`Outcome`](crate::overload::Outcome) classifies so.
    #[must_use]
    pub fn adaptive(mut self, settings: AdaptiveCeiling) -> Self {
        self.control = self.control.adaptive(settings);
        self
    }

    /// The layer's controllers and admitter.
    pub fn control(&self) -> &OverloadControl<A> {
        &self.control
    }

    /// Returns `None` if the request needs [`request_cores`](Self::request_cores).
    #[inline(always)]
    fn try_start(&self, demand: &Demand<'_>) -> Option<PermitSlot<A::Permit>> {
        if self.shares_permit {
            return None;
        }
        (self.control.try_start_untracked(demand)).map(PermitSlot::from_exclusive)
    }

    #[inline(never)]
    fn request_cores(
        &self,
        demand: Demand<'_>,
        headers: &HeaderMap,
    ) -> Result<TrackedAdmission<A>, Denial> {
        // Autoscale billing queues every trigger that is ever queued.
        let may_queue = demand.trigger.queues(Billing::Autoscale);
        let get_timeout = || may_queue.then(|| grpc_timeout::parse(headers)).flatten();
        self.control.request_tracked(demand, get_timeout)
    }
}

impl<S, A: Clone, F: Clone> Layer<S> for AdmissionLayer<A, F> {
    type Service = AdmissionService<S, A, F>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        AdmissionService { inner, layer }
    }
}

impl<A, F> fmt::Debug for AdmissionLayer<A, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdmissionLayer")
            .field("control", &self.control)
            .field("format", &self.responder.format)
            .field("shares_permit", &self.shares_permit)
            .finish_non_exhaustive()
    }
}

/// A service behind an [`AdmissionLayer`]. A refusal is a response, never an error.
///
/// It is always ready. The inner service's readiness is awaited after admission, so that a queued
/// or refused request reserves nothing in it.
#[derive(Clone)]
pub struct AdmissionService<S, A, F> {
    inner: S,
    layer: AdmissionLayer<A, F>,
}

impl<S, A, F, In, Out> Service<Request<In>> for AdmissionService<S, A, F>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    A: Admit,
    F: Fn(Head<'_>) -> Option<Demand<'_>>,
    Out: Body,
{
    type Response = Response<ResponseBody<Out, A::Permit>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, In, A>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let layer = &self.layer;
        let demand = (layer.classify)(Head {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
        });
        let (inner, responder) = (&mut self.inner, &layer.responder);
        let slot = match demand {
            None => PermitSlot::EMPTY,
            Some(demand) => match layer.try_start(&demand) {
                Some(slot) => slot,
                None => match layer.request_cores(demand, request.headers()) {
                    Ok(Admission::Running(permit)) if layer.shares_permit => {
                        return *ResponseFuture::from_shared(inner, request, permit, responder);
                    }
                    Ok(Admission::Running(permit)) => PermitSlot::from_exclusive(permit),
                    Ok(Admission::Queued(wait)) => {
                        let shares_permit = layer.shares_permit;
                        return ResponseFuture::from_queued(
                            inner,
                            request,
                            wait,
                            shares_permit,
                            responder,
                        );
                    }
                    Err(denial) => return ResponseFuture::from_denied(request, denial, responder),
                },
            },
        };
        ResponseFuture::from_admitted(inner, request, slot, responder)
    }
}

impl<S: fmt::Debug, A, F> fmt::Debug for AdmissionService<S, A, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdmissionService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}
