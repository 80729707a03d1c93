//! The gate's public interface.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use super::errors::{ConfigError, Refused};
use super::future::{AdmitFuture, IdleFuture};
use super::limits::Limits;
use super::options::JobOptions;
use super::permit::{OwnedPermit, Permit};
use super::raw::{RawGate, Snapshot};
use super::state_word::MAX_CORES;
use super::ticket::{Submitted, TicketId};
use crate::sync::ShardedArc;
use crate::time::Clock;

/// Decides whether a job runs, waits or is refused: a ceiling on the cores in use, and a bounded
/// queue whose jobs expire. No call takes a lock.
///
/// Clones are handles to the same gate. The [crate's page](crate) lists its guarantees.
///
/// ```
/// use vcore::{Gate, Refused, Submitted};
///
/// let gate = Gate::new(16, 1)?;
/// let running = gate.try_admit(12)?;
/// let Submitted::Queued(ticket) = gate.submit(8)? else { unreachable!() };
/// assert!(matches!(gate.submit(8), Err(Refused::QueueFull { .. })));
///
/// drop(running);
/// assert_eq!(ticket.wait()?.cores(), 8);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "Semaphore")]
pub struct Gate(pub(super) ShardedArc<RawGate>);

impl Gate {
    /// The highest ceiling.
    #[doc(alias = "MAX_PERMITS")]
    pub const MAX_CEILING: u32 = MAX_CORES;
    /// The highest queue limit that a gate can be built with.
    pub const MAX_QUEUE_LIMIT: u32 = 4_000_000;

    /// Starts a job now or not at all. It passes no queued job, unless overtaking is on.
    ///
    /// # Errors
    /// `cores` is zero, exceeds the ceiling or is not free, or the gate is closed.
    #[inline(always)]
    #[doc(alias("try_acquire", "try_acquire_many"))]
    pub fn try_admit(&self, cores: u32) -> Result<Permit<'_>, Refused> {
        self.0.try_acquire(cores)?;
        Ok(Permit::new(self.0.borrow(), cores))
    }

    /// [`Self::try_admit`], for a permit that outlives this borrow.
    ///
    /// # Errors
    /// Those of [`Self::try_admit`].
    #[inline(always)]
    #[doc(alias("try_acquire_owned", "try_acquire_many_owned"))]
    pub fn try_admit_owned(&self, cores: u32) -> Result<OwnedPermit, Refused> {
        self.0.try_acquire(cores)?;
        Ok(Permit::new(self.0.to_counted(), cores))
    }

    /// Starts a job if that is cheap. It never overtakes, and `None` is not a refusal.
    #[inline(always)]
    pub(crate) fn try_admit_fast(&self, cores: u32) -> Option<Permit<'_>> {
        (self.0.try_acquire_fast(cores)).then(|| Permit::new(self.0.borrow(), cores))
    }

    /// [`Self::try_admit_fast`], for a permit that outlives this borrow.
    #[inline(always)]
    pub(crate) fn try_admit_fast_owned(&self, cores: u32) -> Option<OwnedPermit> {
        (self.0.try_acquire_fast(cores)).then(|| Permit::new(self.0.to_counted(), cores))
    }

    /// Starts a job if it fits and none is queued, and otherwise queues it. It does not block.
    ///
    /// # Errors
    /// The queue is full, `cores` is zero or exceeds the ceiling, or the gate is closed.
    #[inline(always)]
    pub fn submit(&self, cores: u32) -> Result<Submitted<'_>, Refused> {
        let result = RawGate::submit(&self.0, cores, const { &JobOptions::new() }, None)?;
        Ok(Submitted::new(self.0.borrow(), cores, result))
    }

    /// [`Self::submit`], for a permit or ticket that outlives this borrow.
    ///
    /// # Errors
    /// Those of [`Self::submit`].
    #[inline(always)]
    pub fn submit_owned(&self, cores: u32) -> Result<Submitted<'static>, Refused> {
        let result = RawGate::submit(&self.0, cores, const { &JobOptions::new() }, None)?;
        Ok(Submitted::new(self.0.to_counted(), cores, result))
    }

    /// [`Self::submit`] with a priority, an expiry or a tenant. If the queue is full, the job may
    /// evict one that ranks below it.
    ///
    /// # Errors
    /// Those of [`Self::submit`].
    #[inline(always)]
    pub fn submit_with(&self, cores: u32, options: JobOptions) -> Result<Submitted<'_>, Refused> {
        let result = RawGate::submit(&self.0, cores, &options, None)?;
        Ok(Submitted::new(self.0.borrow(), cores, result))
    }

    /// [`Self::submit_with`], for a permit or ticket that outlives this borrow.
    ///
    /// # Errors
    /// Those of [`Self::submit`].
    #[inline(always)]
    pub fn submit_owned_with(
        &self,
        cores: u32,
        options: JobOptions,
    ) -> Result<Submitted<'static>, Refused> {
        let result = RawGate::submit(&self.0, cores, &options, None)?;
        Ok(Submitted::new(self.0.to_counted(), cores, result))
    }

    /// Submits a job when first polled, and waits for it. Dropping the future cancels the job.
    ///
    /// # Errors
    /// Those of [`Self::submit`] and of [`Ticket::wait`](super::Ticket::wait).
    #[inline]
    #[doc(alias("acquire", "acquire_many"))]
    pub fn admit(&self, cores: u32) -> AdmitFuture<'_> {
        self.admit_with(cores, JobOptions::new())
    }

    /// [`Self::admit`], for a future and a permit that outlive this borrow.
    #[inline]
    #[doc(alias("acquire_owned", "acquire_many_owned"))]
    pub fn admit_owned(&self, cores: u32) -> AdmitFuture<'static> {
        self.admit_owned_with(cores, JobOptions::new())
    }

    /// [`Self::admit`] with a priority, an expiry or a tenant.
    #[inline]
    pub fn admit_with(&self, cores: u32, options: JobOptions) -> AdmitFuture<'_> {
        AdmitFuture::new(self.0.borrow(), cores, options)
    }

    /// [`Self::admit_with`], for a future and a permit that outlive this borrow.
    #[inline]
    pub fn admit_owned_with(&self, cores: u32, options: JobOptions) -> AdmitFuture<'static> {
        AdmitFuture::new(self.0.to_counted(), cores, options)
    }

    /// Cancels a queued job. Returns `false` if it is not waiting in this gate's queue.
    pub fn cancel(&self, id: TicketId) -> bool {
        id.queue_id == self.0.queue.get_id() && self.0.cancel(id.number)
    }

    /// Returns `true` if the job is waiting in this gate's queue.
    pub fn is_waiting(&self, id: TicketId) -> bool {
        id.queue_id == self.0.queue.get_id() && self.0.is_waiting(id.number)
    }

    /// Changes the ceiling. After a decrease, running jobs keep their cores, and queued jobs that
    /// are now too large are refused.
    ///
    /// # Errors
    /// `ceiling` exceeds [`Self::MAX_CEILING`].
    pub fn set_ceiling(&self, ceiling: u32) -> Result<(), ConfigError> {
        self.update_ceiling(|_| ceiling).map(drop)
    }

    /// Adds `change` to the ceiling in one atomic step, stopping at zero, and returns the new
    /// ceiling. A decrease acts as in [`Self::set_ceiling`].
    ///
    /// # Errors
    /// The result would exceed [`Self::MAX_CEILING`].
    #[doc(alias("add_permits", "forget_permits"))]
    pub fn adjust_ceiling(&self, change: i32) -> Result<u32, ConfigError> {
        self.update_ceiling(|ceiling| ceiling.saturating_add_signed(change))
    }

    fn update_ceiling(&self, change: impl Fn(u32) -> u32) -> Result<u32, ConfigError> {
        let update = |limits: Limits| {
            let ceiling = change(limits.get_ceiling());
            ConfigError::check_ceiling(ceiling).map(|()| limits.with_ceiling(ceiling))
        };
        self.0.update_limits(update).map(Limits::get_ceiling)
    }

    /// Admits only up to `share` cores, for example where several gates divide one ceiling. A job's
    /// size is still checked against the ceiling, so a job larger than `share` waits for an
    /// increase. `u32::MAX` removes the share.
    pub fn set_share(&self, share: u32) {
        let Ok(_) = (self.0).update_limits::<Infallible>(|limits| Ok(limits.with_share(share)));
    }

    /// Changes the queue limit. After a decrease, queued jobs stay queued.
    ///
    /// # Errors
    /// `limit` exceeds this gate's [`max_queue_limit`](super::GateBuilder::max_queue_limit).
    pub fn set_queue_limit(&self, limit: u32) -> Result<(), ConfigError> {
        ConfigError::check_queue_limit(limit, self.0.settings.max_queue_limit)?;
        self.0.queue.set_limit(limit);
        Ok(())
    }

    /// Refuses every queued and later job, permanently. Running jobs keep their cores.
    pub fn close(&self) {
        let Ok(_) = (self.0).update_limits::<Infallible>(|limits| Ok(limits.to_closed()));
    }

    /// Returns `true` if [`Self::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Returns the cores that are not in use, within the ceiling and the share. While jobs are
    /// queued, a new job cannot take them unless overtaking is on.
    #[doc(alias = "available_permits")]
    pub fn available_cores(&self) -> u32 {
        let snapshot = self.snapshot();
        snapshot.share.saturating_sub(snapshot.in_use)
    }

    /// Returns a future that completes when it finds no job running or queued. It does not stop new
    /// jobs, so [`close`](Self::close) the gate first to drain it.
    ///
    /// ```
    /// let gate = vcore::Gate::new(8, 0)?;
    /// let permit = gate.try_admit_owned(8)?;
    /// std::thread::spawn(move || drop(permit));
    /// gate.close();
    /// gate.wait_idle().wait(); // or `.await`
    /// assert_eq!(gate.snapshot().in_use, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_idle(&self) -> IdleFuture<'_> {
        IdleFuture::new(self.0.borrow())
    }

    /// Returns the gate's state. On a heavily used gate it reads one cache line for each CPU.
    pub fn snapshot(&self) -> Snapshot {
        self.0.take_snapshot()
    }

    /// Returns when the next queued job expires, on [the gate's clock](Self::clock).
    pub fn next_deadline(&self) -> Option<Duration> {
        self.0.find_next_deadline().map(Duration::from)
    }

    /// Returns the clock by which jobs expire.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.0.settings.clock
    }

    /// Returns the gate beneath the permits and tickets.
    #[inline(always)]
    pub(crate) fn raw(&self) -> &RawGate {
        &self.0
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.snapshot()).finish()
    }
}
