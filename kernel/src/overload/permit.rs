//! The permit of a job that was admitted through an `OverloadControl`.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::task::{Context, Poll};
use std::time::Duration;

use super::outcome::Outcome;
use super::tracker::Tracker;
use crate::admission::Hold;

/// The cores of a running job, and the means to report its [`Outcome`]. It dereferences to the
/// admitter's own permit. Dropping it releases the cores.
#[must_use = "dropping it releases the job's cores"]
pub struct TrackedPermit<P: Hold> {
    /// `drop` takes it, so it needs no drop glue, and the caller can keep the permit in registers.
    tracker: ManuallyDrop<Option<Box<Tracker>>>,
    permit: P,
}

impl<P: Hold> TrackedPermit<P> {
    #[inline(always)]
    pub(super) fn new(permit: P, tracker: Option<Box<Tracker>>) -> Self {
        let tracker = ManuallyDrop::new(tracker);
        Self { tracker, permit }
    }

    /// Reports the job's result at the time that its caller gets it, or leaves. Only the first call
    /// counts. A job that reports nothing does not influence the controllers.
    #[inline]
    pub fn record_outcome(&mut self, outcome: Outcome) {
        if let Some(tracker) = &mut *self.tracker
            && tracker.needs_outcome()
        {
            tracker.is_interrupted = self.permit.is_cancelled();
            tracker.record_outcome(outcome);
        }
    }

    /// Whether a controller uses the argument of [`record_outcome`](Self::record_outcome).
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn needs_outcome(&self) -> bool {
        self.tracker.as_deref().is_some_and(Tracker::needs_outcome)
    }

    /// Makes a drop with no earlier outcome count as [`Outcome::Abandoned`]. Call it in a future
    /// that is dropped when its caller leaves.
    #[inline]
    pub fn abandon_on_drop(&mut self) {
        if let Some(tracker) = &mut *self.tracker {
            tracker.abandons_on_drop = true;
        }
    }

    /// The time that the job was queued.
    #[inline]
    pub fn get_wait_time(&self) -> Duration {
        (self.tracker.as_deref()).map_or(Duration::ZERO, Tracker::get_wait_time)
    }

    /// Excludes the time since the grant from the run time.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn restart_run_time(&mut self) {
        if let Some(tracker) = &mut *self.tracker {
            tracker.restart_run_time();
        }
    }
}

impl<P: Hold> Drop for TrackedPermit<P> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(mut tracker) = self.tracker.take() {
            tracker.is_interrupted = self.permit.is_cancelled();
        }
    }
}

impl<P: Hold> Deref for TrackedPermit<P> {
    type Target = P;

    #[inline]
    fn deref(&self) -> &P {
        &self.permit
    }
}

impl<P: Hold> DerefMut for TrackedPermit<P> {
    #[inline]
    fn deref_mut(&mut self) -> &mut P {
        &mut self.permit
    }
}

impl<P: Hold> Hold for TrackedPermit<P> {
    const CANCELLABLE: bool = P::CANCELLABLE;

    #[inline]
    fn is_cancelled(&self) -> bool {
        self.permit.is_cancelled()
    }

    #[inline]
    fn poll_cancelled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.permit.poll_cancelled(context)
    }
}

impl<P: Hold + fmt::Debug> fmt::Debug for TrackedPermit<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TrackedPermit").field(&self.permit).finish()
    }
}
