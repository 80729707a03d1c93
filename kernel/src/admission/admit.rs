//! The traits of an admitter and of its permits.

use std::error::Error;
use std::task::{Context, Poll};
use std::time::Duration;

use super::demand::Demand;
use super::denial::Denial;
use crate::fabric::refusal::Refusal;
use crate::fabric::usage::core_time::Usage;
use crate::gate::{Admission, Priority, Snapshot};
use crate::time::Clock;

/// A cheap handle to an admitter: a [`Gate`](crate::Gate), a [`Capacity`](crate::fabric::Capacity)
/// or a fleet.
///
/// An implementation that wraps another admitter must forward the provided methods too.
pub trait Admit: Clone + Send + Sync + 'static {
    /// Holds the cores of a running job.
    type Permit: Hold;
    /// The future of a queued job. Dropping it cancels the job.
    type Waiting: Future<Output = Result<Self::Permit, Self::Refusal>> + Send + Unpin + 'static;
    /// Why a queued job did not start.
    type Refusal: Into<Refusal> + Error + Send + Sync + 'static;

    /// Starts or queues a job. It never blocks.
    ///
    /// # Errors
    /// A limit refuses the job, or `demand.workspace` is invalid.
    fn request(
        &self,
        demand: &Demand<'_>,
    ) -> Result<Admission<Self::Permit, Self::Waiting>, Denial>;

    /// The fast path of [`request`](Self::request): starts the job if that is cheap, and passes no
    /// queued job. `None` is not a refusal, and the caller then calls `request`.
    #[inline]
    fn try_start(&self, demand: &Demand<'_>) -> Option<Self::Permit> {
        let _ = demand;
        None
    }

    /// The cores in use, the queue length and their limits.
    fn snapshot(&self) -> Snapshot;

    /// The usage of this process, if it is metered.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// The clock by which queued jobs expire.
    fn get_clock(&self) -> Clock {
        Clock::real()
    }

    /// Admits only up to `cores` of the ceiling; `u32::MAX` removes the limit. A job larger than
    /// `cores` is not refused as too large. The adaptive ceiling calls this, and has no effect on
    /// an admitter that does not implement it.
    fn set_usable_cores(&self, cores: u32) {
        let _ = cores;
    }

    /// Removes a job that has exceeded its wait limit. Unlike a drop, telemetry counts it as expired.
    fn expire_waiting(waiting: Self::Waiting) {
        drop(waiting);
    }

    /// Returns the observer of the runs of all accepted jobs, if telemetry needs one.
    fn create_run_observer(&self) -> Option<Box<dyn RunObserver>> {
        None
    }
}

/// The cores of a running job. Dropping it releases them.
pub trait Hold: Send + Unpin + 'static {
    /// Whether a third party can cancel the job. If `false`, the methods below are never needed.
    const CANCELLABLE: bool = false;

    /// Whether the job has been cancelled.
    #[inline]
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Ready once the job has been cancelled.
    #[inline]
    fn poll_cancelled(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

/// Receives the end of each job's run. See [`Admit::create_run_observer`].
pub trait RunObserver: Send + Sync {
    /// Returns the `series_index` that [`record_run`](Self::record_run) gets for an accepted job.
    fn find_series_index(&self, demand: &Demand<'_>) -> usize;

    /// A job released its cores after `run_time`. `is_interrupted` is `true` if a third party
    /// cancelled it while it ran.
    fn record_run(
        &self,
        series_index: usize,
        priority: Priority,
        run_time: Duration,
        is_interrupted: bool,
    );
}
