//! The adapter from a gate to the `Limiter` trait.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Backend;
use super::kernel::{
    self, Admission, ConfigError, Gate, GateBuilder, ManualClock, OwnedPermit, OwnedTicket, Refused,
};
use super::kit::{
    CancelHandle, Capabilities, Config, FutureTicket, JobOptions, Limiter, QueuePolicy, Rejection,
    Snapshot, Submission, ThreadEvent,
};

/// A [`Gate`] as a [`Limiter`]. It runs on a manual clock, or on the real one if
/// [`Config::background_timer`] is set.
pub struct GateLimiter {
    gate: Gate,
    clock: Option<ManualClock>,
    backend: Backend,
}

/// A job in the queue of a [`GateLimiter`].
pub enum GateTicket {
    /// From `Gate::submit_owned_with`.
    Submitted(OwnedTicket),
    /// From `Gate::admit_owned`, which queues the job together with its waker.
    Awaited(FutureTicket<OwnedPermit>),
}

impl GateLimiter {
    /// Builds a gate with `config`.
    ///
    /// # Errors
    /// A limit is above the gate's maximum.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Self::with_builder(config, |builder| builder)
    }

    /// Builds a gate with `config` and the settings that `customize` adds.
    ///
    /// # Errors
    /// A limit is above the gate's maximum.
    pub fn with_builder(
        config: &Config,
        customize: impl FnOnce(GateBuilder) -> GateBuilder,
    ) -> Result<Self, ConfigError> {
        let mut builder = Gate::builder(config.ceiling, config.queue_limit)
            .expiry(config.expiry)
            .overtaking(config.overtaking)
            .queue_policy(match config.queue_policy {
                QueuePolicy::Fifo => kernel::QueuePolicy::Fifo,
                QueuePolicy::Fair => kernel::QueuePolicy::Fair,
                QueuePolicy::Lifo => kernel::QueuePolicy::Lifo,
            });
        let clock = (!config.background_timer).then(ManualClock::new);
        if let Some(clock) = &clock {
            builder = builder.clock(clock);
        }
        Ok(Self {
            gate: customize(builder).build()?,
            clock,
            backend: Backend::default(),
        })
    }

    /// Returns the gate.
    pub fn get_gate(&self) -> &Gate {
        &self.gate
    }

    /// Converts a gate's refusal.
    #[inline]
    pub fn convert_refusal(refused: Refused) -> Rejection {
        #[allow(unreachable_patterns, reason = "`Refused` is non-exhaustive")]
        match refused {
            Refused::NoFreeCores { .. } => Rejection::NoFreeCores,
            Refused::QueueFull { .. } => Rejection::QueueFull,
            Refused::TooLarge { .. } => Rejection::TooLarge,
            Refused::Expired => Rejection::Expired,
            Refused::Cancelled => Rejection::Cancelled,
            Refused::Closed => Rejection::Closed,
            Refused::ZeroCores => Rejection::ZeroCores,
            Refused::Evicted => Rejection::Evicted,
            _ => Rejection::Other(refused.cause() as u8),
        }
    }

    /// Converts a job's options to the gate's.
    #[inline]
    pub fn convert_options(options: JobOptions) -> kernel::JobOptions {
        let converted = kernel::JobOptions::new()
            .priority(kernel::Priority::ALL[options.priority as usize])
            .tenant(options.tenant, options.weight);
        options
            .expiry
            .map_or(converted, |expiry| converted.expiry(expiry))
    }
}

impl Limiter for GateLimiter {
    type Permit = OwnedPermit;
    type Ticket = GateTicket;

    const CAPABILITIES: Capabilities = Capabilities::all();

    #[inline]
    fn try_acquire(&self, cores: u32) -> Result<OwnedPermit, Rejection> {
        self.gate
            .try_admit_owned(cores)
            .map_err(Self::convert_refusal)
    }

    #[inline]
    fn submit(&self, cores: u32, options: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        let mut ticket = if waker.is_some() && options == JobOptions::DEFAULT {
            let future = self.gate.admit_owned(cores);
            let future = async { future.await.map_err(Self::convert_refusal) };
            GateTicket::Awaited(FutureTicket::new(future))
        } else {
            match self
                .gate
                .submit_owned_with(cores, Self::convert_options(options))
            {
                Ok(Admission::Running(permit)) => return Submission::Running(permit),
                Ok(Admission::Queued(ticket)) => GateTicket::Submitted(ticket),
                Err(refused) => return Submission::Rejected(Self::convert_refusal(refused)),
            }
        };
        match waker.and_then(|_| self.poll_ticket(&mut ticket, waker)) {
            Some(Ok(permit)) => Submission::Running(permit),
            Some(Err(rejection)) => Submission::Rejected(rejection),
            None => Submission::Queued(ticket),
        }
    }

    fn poll_ticket(
        &self,
        ticket: &mut GateTicket,
        waker: Option<&Waker>,
    ) -> Option<Result<OwnedPermit, Rejection>> {
        let result = match (ticket, waker) {
            (GateTicket::Awaited(ticket), _) => return ticket.poll_outcome(waker),
            (GateTicket::Submitted(ticket), None) => ticket.try_wait()?,
            (GateTicket::Submitted(ticket), Some(waker)) => {
                match Pin::new(ticket).poll(&mut Context::from_waker(waker)) {
                    Poll::Ready(result) => result,
                    Poll::Pending => return None,
                }
            }
        };
        Some(result.map_err(Self::convert_refusal))
    }

    fn create_cancel_handle(&self, ticket: &GateTicket) -> Option<CancelHandle> {
        let GateTicket::Submitted(ticket) = ticket else {
            return None;
        };
        let handle = ticket.cancel_handle();
        Some(Arc::new(move || handle.cancel()))
    }

    fn cancel(&self, ticket: &GateTicket) -> bool {
        matches!(ticket, GateTicket::Submitted(ticket) if self.gate.cancel(ticket.id()))
    }

    fn try_grow(&self, permit: &mut OwnedPermit, cores: u32) -> Result<(), Rejection> {
        permit.try_grow(cores).map_err(Self::convert_refusal)
    }

    fn shrink(&self, permit: &mut OwnedPermit, cores: u32) {
        permit.shrink(cores);
    }

    fn set_ceiling(&self, ceiling: u32) {
        let result = self.gate.set_ceiling(ceiling);
        result.expect("`ceiling` is within the gate's maximum");
    }

    fn set_share(&self, share: u32) {
        self.gate.set_share(share);
    }

    fn set_queue_limit(&self, queue_limit: u32) {
        let result = self.gate.set_queue_limit(queue_limit);
        result.expect("`queue_limit` is within the gate's maximum");
    }

    fn close(&self) {
        self.gate.close();
    }

    fn read_clock(&self) -> Duration {
        self.gate.clock().now()
    }

    fn advance_clock(&self, duration: Duration) {
        match &self.clock {
            Some(clock) => clock.advance(duration),
            None => self.backend.advance_timer(duration),
        }
    }

    fn read_snapshot(&self) -> Snapshot {
        let snapshot = self.gate.snapshot();
        Snapshot {
            in_use: snapshot.in_use,
            queued: snapshot.queued,
            ceiling: snapshot.ceiling,
        }
    }

    fn handle_thread_event(&self, event: ThreadEvent) {
        self.backend.handle_thread_event(event);
    }
}
