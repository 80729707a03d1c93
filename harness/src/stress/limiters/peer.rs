//! Any peer semaphore as a [`Limiter`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use vcore_comparison::Semaphore;
use vcore_verify::audit::AuditOptions;
use vcore_verify::{
    Capabilities, Config, FutureTicket, JobOptions, Limiter, Rejection, Submission,
};

pub struct PeerLimiter<S> {
    semaphore: S,
    /// Polling a pending future takes the peer's lock, so an unaudited run polls only after a
    /// wake-up, as an executor does. The auditor must see a grant before its wake-up.
    waits_for_wake: bool,
}

pub struct PeerTicket<Permit> {
    future: FutureTicket<Permit>,
    wake_flag: Option<Arc<WakeFlag>>,
}

struct WakeFlag {
    is_set: AtomicBool,
    inner_waker: Waker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::Release);
        self.inner_waker.wake_by_ref();
    }
}

impl<S: Semaphore> PeerLimiter<S> {
    pub fn new(config: &Config, options: &AuditOptions) -> Self {
        Self {
            semaphore: S::create(config.ceiling, config.queue_limit),
            waits_for_wake: !options.check_outcomes,
        }
    }
}

impl<S: Semaphore> Limiter for PeerLimiter<S> {
    type Permit = S::OwnedPermit;
    type Ticket = PeerTicket<S::OwnedPermit>;

    const CAPABILITIES: Capabilities = Capabilities::WEIGHTS.union(Capabilities::QUEUE);

    #[inline]
    fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection> {
        self.semaphore
            .try_acquire_owned(cores)
            .ok_or(Rejection::NoFreeCores)
    }

    #[inline]
    fn submit(&self, cores: u32, _: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        // Only a job that waits pays for the ticket's allocations.
        if let Some(permit) = self.semaphore.try_acquire_owned(cores) {
            return Submission::Running(permit);
        }
        let future = self.semaphore.acquire_owned(cores);
        let future = FutureTicket::new(async { future.await.ok_or(Rejection::Closed) });
        let mut ticket = PeerTicket {
            future,
            wake_flag: None,
        };
        match self.poll_ticket(&mut ticket, Some(waker.unwrap_or(Waker::noop()))) {
            Some(outcome) => outcome.map_or_else(Submission::Rejected, Submission::Running),
            None => Submission::Queued(ticket),
        }
    }

    #[inline]
    fn poll_ticket(
        &self,
        ticket: &mut Self::Ticket,
        waker: Option<&Waker>,
    ) -> Option<Result<Self::Permit, Rejection>> {
        match (waker, &ticket.wake_flag) {
            (Some(waker), _) if self.waits_for_wake => {
                let flag = Arc::new(WakeFlag {
                    is_set: AtomicBool::new(false),
                    inner_waker: waker.clone(),
                });
                ticket.wake_flag = Some(Arc::clone(&flag));
                ticket.future.poll_outcome(Some(&Waker::from(flag)))
            }
            (None, Some(flag)) if !flag.is_set.load(Ordering::Acquire) => None,
            _ => ticket.future.poll_outcome(waker),
        }
    }
}
