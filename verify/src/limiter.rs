//! The interface through which every check drives a limiter.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::config::JobOptions;

bitflags::bitflags! {
    /// The optional operations of a [`Limiter`]. A check calls only those that are declared.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Capabilities: u32 {
        /// A job may request more than one core.
        const WEIGHTS = 1;
        /// [`Limiter::submit`] and [`Limiter::poll_ticket`].
        const QUEUE = 1 << 1;
        /// `submit` returns [`Rejection::QueueFull`] at [`Config::queue_limit`](crate::Config).
        const QUEUE_LIMIT = 1 << 2;
        /// Sizes of 0 or above the ceiling return [`Rejection::ZeroCores`] or
        /// [`Rejection::TooLarge`].
        const SIZE_VALIDATION = 1 << 3;
        /// [`Limiter::create_cancel_handle`] and [`Limiter::cancel`].
        const CANCEL = 1 << 4;
        /// [`Limiter::try_grow`].
        const GROW = 1 << 5;
        /// [`Limiter::shrink`].
        const SHRINK = 1 << 6;
        /// [`Limiter::set_ceiling`]. Requires `SIZE_VALIDATION`.
        const SET_CEILING = 1 << 7;
        /// [`Limiter::set_share`].
        const SET_SHARE = 1 << 8;
        /// [`Limiter::set_queue_limit`].
        const SET_QUEUE_LIMIT = 1 << 9;
        /// [`Limiter::close`].
        const CLOSE = 1 << 10;
        /// Queued jobs expire: [`Limiter::read_clock`] and [`Limiter::advance_clock`].
        const EXPIRY = 1 << 11;
        /// [`Limiter::read_snapshot`].
        const SNAPSHOT = 1 << 12;
        /// `submit` applies its [`JobOptions`].
        const JOB_OPTIONS = 1 << 13;
    }
}

impl Capabilities {
    /// Called in a `const` block, so that an adapter with an invalid set does not compile.
    pub(crate) const fn assert_consistent(self) {
        assert!(
            self.contains(Self::SIZE_VALIDATION) || !self.contains(Self::SET_CEILING),
            "SET_CEILING requires SIZE_VALIDATION; declare SET_SHARE if a job above a lowered limit \
             keeps waiting"
        );
    }
}

/// Why a job did not receive its cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// The cores are in use or reserved for queued jobs, and the call does not wait.
    NoFreeCores,
    /// The queue is at its limit.
    QueueFull,
    /// The job is larger than the ceiling.
    TooLarge,
    /// The job reached its deadline in the queue.
    Expired,
    /// A third party cancelled the queued job.
    Cancelled,
    /// The limiter is closed.
    Closed,
    /// The job requested 0 cores.
    ZeroCores,
    /// Another job took the job's slot in a full queue.
    Evicted,
    /// A limiter-specific cause, with a code that the adapter chooses. The sequential model
    /// never returns it.
    Other(u8),
}

/// The result of [`Limiter::submit`].
pub enum Submission<L: Limiter> {
    /// The job holds its cores.
    Running(L::Permit),
    /// The job is queued.
    Queued(L::Ticket),
    /// The job was rejected.
    Rejected(Rejection),
}

/// The counters that a limiter reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Snapshot {
    /// The cores of running jobs, and of granted tickets that have not been polled.
    pub in_use: u32,
    /// The number of queued jobs.
    pub queued: u32,
    /// The current ceiling.
    pub ceiling: u32,
}

/// Cancels one queued job from any thread. Returns `false` if the job had already left the queue.
pub type CancelHandle = Arc<dyn Fn() -> bool + Send + Sync>;

/// A change of the script thread that runs on the calling thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadEvent {
    /// The script thread with this index starts or resumes.
    Enter(usize),
    /// The script thread with this index is suspended, and may resume on another thread.
    Leave(usize),
    /// The script thread exits, and a new thread runs its remaining operations.
    Restart,
}

/// A concurrency limiter, such as a semaphore, a bulkhead or an admission queue.
///
/// Only [`try_acquire`](Self::try_acquire) is required. Each other method belongs to one of the
/// [`Capabilities`], and its default panics.
#[allow(unused_variables, reason = "the defaults name their parameters")]
pub trait Limiter: Sized + Send + Sync + 'static {
    /// A running job. Dropping it releases its cores.
    type Permit: Send + 'static;
    /// A queued job. Dropping it cancels the job, or releases its cores if it was granted.
    /// Use [`FutureTicket`](crate::FutureTicket) for an async limiter, or `()` with no queue.
    type Ticket: Send + 'static;

    /// The optional operations that the limiter implements.
    const CAPABILITIES: Capabilities;

    /// Acquires `cores` without waiting.
    ///
    /// # Errors
    /// The cause of the rejection.
    fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection>;

    /// Acquires `cores`, or queues the job. It must not block. If the job is queued, `waker` must
    /// be woken when it leaves the queue.
    fn submit(&self, cores: u32, options: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        panic_unimplemented("submit")
    }

    /// Returns the job's outcome, or `None` while it is queued. `Some(waker)` replaces the
    /// registered waker and `None` keeps it. It is not called again after an outcome.
    fn poll_ticket(
        &self,
        ticket: &mut Self::Ticket,
        waker: Option<&Waker>,
    ) -> Option<Result<Self::Permit, Rejection>> {
        panic_unimplemented("poll_ticket")
    }

    /// Returns a handle that cancels the job, or `None` if this ticket has none.
    fn create_cancel_handle(&self, ticket: &Self::Ticket) -> Option<CancelHandle> {
        panic_unimplemented("create_cancel_handle")
    }

    /// Cancels the job as a third party. Returns `false` if it had already left the queue.
    fn cancel(&self, ticket: &Self::Ticket) -> bool {
        self.create_cancel_handle(ticket)
            .is_some_and(|cancel_job| cancel_job())
    }

    /// Adds `cores` to `permit` without waiting.
    ///
    /// # Errors
    /// The cause of the rejection. `permit` is unchanged.
    fn try_grow(&self, permit: &mut Self::Permit, cores: u32) -> Result<(), Rejection> {
        panic_unimplemented("try_grow")
    }

    /// Releases `cores` of `permit`, which holds more than that.
    fn shrink(&self, permit: &mut Self::Permit, cores: u32) {
        panic_unimplemented("shrink")
    }

    /// Changes the ceiling. Running jobs keep their cores, and queued jobs above it are rejected.
    fn set_ceiling(&self, ceiling: u32) {
        panic_unimplemented("set_ceiling")
    }

    /// Limits the cores in use to `share`. Job sizes are still validated against the ceiling.
    fn set_share(&self, share: u32) {
        panic_unimplemented("set_share")
    }

    /// Changes the queue limit. Queued jobs stay queued.
    fn set_queue_limit(&self, queue_limit: u32) {
        panic_unimplemented("set_queue_limit")
    }

    /// Rejects every queued and later job.
    fn close(&self) {
        panic_unimplemented("close")
    }

    /// Returns the time on the limiter's clock, which starts at zero.
    fn read_clock(&self) -> Duration {
        panic_unimplemented("read_clock")
    }

    /// Advances the limiter's clock, and expires the overdue jobs before it returns.
    fn advance_clock(&self, duration: Duration) {
        panic_unimplemented("advance_clock")
    }

    /// Returns the limiter's counters.
    fn read_snapshot(&self) -> Snapshot {
        panic_unimplemented("read_snapshot")
    }

    /// Lets a limiter with simulated thread-local state follow the script's threads. It needs no
    /// capability, and does nothing by default.
    fn handle_thread_event(&self, event: ThreadEvent) {}
}

#[cold]
#[track_caller]
fn panic_unimplemented(method: &str) -> ! {
    panic!("`Limiter::{method}` is not implemented, but `CAPABILITIES` declares it")
}
