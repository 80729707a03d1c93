//! A layer for any service, which admits in `poll_ready`.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::admission::{Admission, Admit, Demand, Denial, Hold};
use crate::overload::{AdaptiveCeiling, Outcome, OverloadControl, TrackedPermit, TrackedWait};
use crate::sync::poll_cooperatively;

type BoxError = Box<dyn Error + Send + Sync>;

/// Limits the concurrency of any service, clients included, in place of tower's `ConcurrencyLimitLayer`.
///
/// `poll_ready` is pending while the call is queued. A refusal makes that one call fail with
/// [`BackpressureError::Denied`], and the service stays usable. The cores are held from readiness
/// until the response future completes or is dropped.
///
/// ```
/// use vcore::Gate;
/// use vcore::tower::{BackpressureLayer, Demand};
///
/// // At most 16 calls of 4 cores at once, and 1,000 callers waiting.
/// let layer = BackpressureLayer::new(Gate::new(64, 1_000)?).demand(Demand::background(4));
/// # Ok::<(), vcore::ConfigError>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ConcurrencyLimitLayer")]
pub struct BackpressureLayer<A> {
    control: OverloadControl<A>,
    /// `None` is the default demand, which needs no reference count.
    demand: Option<Arc<Demand<'static>>>,
}

impl<A: Admit> BackpressureLayer<A> {
    /// Each call needs one core of `admitter`, and may be queued for it.
    pub fn new(admitter: A) -> Self {
        Self::with_control(OverloadControl::new(admitter))
    }

    /// [`new`](Self::new), for layers that share their controllers.
    pub fn with_control(control: OverloadControl<A>) -> Self {
        Self {
            control,
            demand: None,
        }
    }

    /// Sets the demand of every call. With an interactive one, the layer sheds load and never waits.
    #[must_use]
    pub fn demand(mut self, demand: Demand<'static>) -> Self {
        self.demand = Some(Arc::new(demand));
        self
    }

    /// See [`OverloadControl::goodput_control`]. It is on by default.
    #[must_use]
    pub fn goodput_control(mut self, is_enabled: bool) -> Self {
        self.control = self.control.goodput_control(is_enabled);
        self
    }

    /// See [`OverloadControl::adaptive`]. Every error of the inner service counts as a failure.
    #[must_use]
    pub fn adaptive(mut self, settings: AdaptiveCeiling) -> Self {
        self.control = self.control.adaptive(settings);
        self
    }

    /// The layer's controllers and admitter.
    pub fn control(&self) -> &OverloadControl<A> {
        &self.control
    }

    fn request_cores(&self) -> Reservation<A> {
        let default_demand = Demand::background(1);
        match self
            .control
            .request(self.demand.as_deref().unwrap_or(&default_demand))
        {
            Ok(Admission::Running(permit)) => Reservation::Admitted(permit),
            Ok(Admission::Queued(wait)) => Reservation::Queued(wait),
            Err(denial) => Reservation::Denied(denial),
        }
    }
}

impl<S, A: Admit> Layer<S> for BackpressureLayer<A> {
    type Service = Backpressure<S, A>;

    fn layer(&self, inner: S) -> Self::Service {
        Backpressure {
            inner,
            layer: self.clone(),
            reservation: Reservation::None,
        }
    }
}

impl<A> fmt::Debug for BackpressureLayer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackpressureLayer")
            .field("control", &self.control)
            .field("demand", &self.demand)
            .finish()
    }
}

/// The error of a [`Backpressure`] service.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackpressureError {
    /// The call was not admitted, and never reached the inner service.
    #[error(transparent)]
    Denied(Denial),
    /// The job was cancelled while the call ran, so the call may have had effects.
    #[error("the job was cancelled while it was running")]
    Interrupted,
    /// The inner service failed.
    #[error(transparent)]
    Service(BoxError),
}

/// The admission of the next call.
enum Reservation<A: Admit> {
    None,
    Queued(TrackedWait<A>),
    Admitted(TrackedPermit<A::Permit>),
    Denied(Denial),
}

/// A service behind a [`BackpressureLayer`]. A clone starts with no cores.
///
/// # Panics
/// `call` panics unless `poll_ready` has returned `Ready(Ok(()))` since the last call.
#[doc(alias = "ConcurrencyLimit")]
pub struct Backpressure<S, A: Admit> {
    inner: S,
    layer: BackpressureLayer<A>,
    reservation: Reservation<A>,
}

impl<S, A: Admit> Backpressure<S, A> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Returns the inner service, and releases any cores that `poll_ready` reserved.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, A, Request> Service<Request> for Backpressure<S, A>
where
    S: Service<Request, Error: Into<BoxError>>,
    A: Admit,
{
    type Response = S::Response;
    type Error = BackpressureError;
    type Future = BackpressureFuture<S::Future, A::Permit>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BackpressureError>> {
        // A permit that was cancelled before its call is replaced, as nothing has run under it.
        if matches!(&self.reservation, Reservation::Admitted(permit) if permit.is_cancelled()) {
            self.reservation = Reservation::None;
        }
        if let Reservation::None = self.reservation {
            self.reservation = self.layer.request_cores();
        }
        if let Reservation::Queued(wait) = &mut self.reservation {
            self.reservation = match ready!(Pin::new(wait).poll(context)) {
                Ok(permit) => Reservation::Admitted(permit),
                Err(refusal) => Reservation::Denied(refusal.into()),
            };
        }
        // An error from `poll_ready` would tell the caller to discard the service, so `call` reports it.
        if let Reservation::Denied(_) = self.reservation {
            return Poll::Ready(Ok(()));
        }
        self.inner.poll_ready(context).map_err(|error| {
            self.reservation = Reservation::None;
            BackpressureError::Service(error.into())
        })
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match mem::replace(&mut self.reservation, Reservation::None) {
            Reservation::Admitted(mut permit) => {
                permit.restart_run_time();
                permit.abandon_on_drop();
                BackpressureFuture {
                    inner: Some(self.inner.call(request)),
                    permit: Some(permit),
                    denial: None,
                }
            }
            Reservation::Denied(denial) => BackpressureFuture {
                inner: None,
                permit: None,
                denial: Some(denial),
            },
            Reservation::None | Reservation::Queued(_) => {
                panic!(
                    "`Backpressure::call` requires a preceding `poll_ready` that returned `Ready`"
                )
            }
        }
    }
}

impl<S: Clone, A: Admit> Clone for Backpressure<S, A> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, A: Admit> fmt::Debug for Backpressure<S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backpressure")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}

pin_project! {
    /// The response of a [`Backpressure`] service. Dropping it releases the call's cores.
    pub struct BackpressureFuture<F, P>
    where
        P: Hold,
    {
        // First, so that it is dropped before its cores are released.
        #[pin]
        inner: Option<F>,
        permit: Option<TrackedPermit<P>>,
        denial: Option<Denial>,
    }
}

impl<F, T, E, P> Future for BackpressureFuture<F, P>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
    P: Hold,
{
    type Output = Result<T, BackpressureError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (Some(inner), Some(permit)) = (this.inner.as_mut().as_pin_mut(), this.permit.as_mut())
        else {
            // A caller that retries refusals in a loop must yield too.
            ready!(poll_cooperatively(context, |_| Poll::Ready(())));
            let denial = this
                .denial
                .take()
                .expect("`BackpressureFuture` polled after completion");
            return Poll::Ready(Err(BackpressureError::Denied(denial)));
        };
        let result = match permit.poll_cancelled(context) {
            Poll::Ready(()) => Err(BackpressureError::Interrupted),
            Poll::Pending => ready!(inner.poll(context))
                .map_err(|error| BackpressureError::Service(error.into())),
        };
        permit.record_outcome(if result.is_ok() {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        });
        this.inner.set(None);
        *this.permit = None;
        Poll::Ready(result)
    }
}

impl<F, P: Hold> fmt::Debug for BackpressureFuture<F, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackpressureFuture")
            .field("denial", &self.denial)
            .finish_non_exhaustive()
    }
}
