//! An admitter with its controllers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::adaptive::{AdaptiveCeiling, AdaptiveController};
use super::permit::TrackedPermit;
use super::tracker::{Controllers, Tracker};
use super::wait::TrackedWait;
use crate::admission::{Admission, Admit, Demand, Denial};
use crate::gate::Priority;
use crate::sync::ShardedArc;

/// A gate, a capacity or a fleet under feedback control. See the [module](super) for an example.
///
/// Goodput control is on by default, and the adaptive ceiling is off. Clones share the controllers,
/// so configure it before cloning it, and create only one for each admitter.
// One reference count covers all of it, because axum clones its services for each request.
#[derive(Clone)]
pub struct OverloadControl<A>(ShardedArc<Shared<A>>);

struct Shared<A> {
    admitter: A,
    controllers: ShardedArc<Controllers>,
    /// Whether a job that never waits is measured too, for the adaptive ceiling or for telemetry.
    tracks_every_job: bool,
}

pub(crate) type TrackedAdmission<A> =
    Admission<TrackedPermit<<A as Admit>::Permit>, TrackedWait<A>>;

impl<A: Admit> OverloadControl<A> {
    /// Puts `admitter` under goodput control.
    pub fn new(admitter: A) -> Self {
        Self::from_parts(admitter, true, None)
    }

    fn from_parts(
        admitter: A,
        has_goodput: bool,
        adaptive: Option<Arc<AdaptiveController>>,
    ) -> Self {
        let controllers = ShardedArc::new(Controllers {
            clock: admitter.get_clock(),
            goodput: has_goodput.then(Default::default),
            adaptive,
            observer: admitter.create_run_observer(),
        });
        Self(ShardedArc::new(Shared {
            admitter,
            tracks_every_job: controllers.adaptive.is_some() || controllers.observer.is_some(),
            controllers,
        }))
    }

    /// Turns goodput control on or off. While it is on, the longest wait shrinks when callers
    /// abandon jobs that waited, and recovers when they stop.
    #[must_use]
    pub fn goodput_control(self, is_enabled: bool) -> Self {
        let adaptive = self.0.controllers.adaptive.clone();
        Self::from_parts(self.admitter().clone(), is_enabled, adaptive)
    }

    /// Makes the usable part of the ceiling follow the backend's latency and failures. On a bare
    /// gate this takes over [`Gate::set_share`](crate::Gate::set_share). The whole ceiling is
    /// usable again once this control, its clones and its jobs have been dropped.
    #[must_use]
    pub fn adaptive(self, settings: AdaptiveCeiling) -> Self {
        let (admitter, has_goodput) = (
            self.admitter().clone(),
            self.0.controllers.goodput.is_some(),
        );
        let adaptive = AdaptiveController::new(settings, admitter.clone());
        Self::from_parts(admitter, has_goodput, Some(Arc::new(adaptive)))
    }

    /// The admitter. Jobs that are submitted directly to it are not tracked.
    #[inline]
    pub fn admitter(&self) -> &A {
        &self.0.admitter
    }

    /// Starts or queues a job, as [`Admit::request`] does. It never blocks.
    ///
    /// # Errors
    /// A limit refuses the job, or `demand.workspace` is invalid.
    #[inline(always)]
    pub fn request(&self, demand: &Demand<'_>) -> Result<TrackedAdmission<A>, Denial> {
        match self.try_start_untracked(demand) {
            Some(permit) => Ok(Admission::Running(permit)),
            None => self.request_tracked(demand.to_borrowed(), || None),
        }
    }

    /// [`Admit::try_start`], if a job that starts at once needs no tracker.
    #[inline(always)]
    pub(crate) fn try_start_untracked(
        &self,
        demand: &Demand<'_>,
    ) -> Option<TrackedPermit<A::Permit>> {
        if self.0.tracks_every_job {
            return None;
        }
        Some(TrackedPermit::new(self.admitter().try_start(demand)?, None))
    }

    /// [`request`](Self::request) without the attempt of `try_start_untracked`.
    /// `get_expiry` returns a further limit on the wait, and is not called on the fast path.
    #[inline(always)]
    pub(crate) fn request_tracked(
        &self,
        demand: Demand<'_>,
        get_expiry: impl FnOnce() -> Option<Duration>,
    ) -> Result<TrackedAdmission<A>, Denial> {
        if self.0.tracks_every_job {
            if let Some(adaptive) = &self.0.controllers.adaptive {
                adaptive.record_request(demand.cores);
            }
            if let Some(permit) = self.admitter().try_start(&demand) {
                return Ok(Admission::Running(self.track_run(permit, &demand)));
            }
        }
        self.request_slow(demand, get_expiry())
    }

    #[inline(never)]
    fn request_slow(
        &self,
        demand: Demand<'_>,
        expiry: Option<Duration>,
    ) -> Result<TrackedAdmission<A>, Denial> {
        let expiries = [expiry, self.get_wait_limit(demand.priority)];
        let demand = expiries.into_iter().flatten().fold(demand, Demand::expiry);
        Ok(match self.admitter().request(&demand)? {
            Admission::Running(permit) => Admission::Running(self.track_run(permit, &demand)),
            Admission::Queued(waiting) => {
                let tracker = Tracker::new(&self.0.controllers, &demand, true);
                Admission::Queued(TrackedWait::new(waiting, tracker))
            }
        })
    }

    #[inline(always)]
    fn track_run(&self, permit: A::Permit, demand: &Demand<'_>) -> TrackedPermit<A::Permit> {
        let create_tracker = || Tracker::new(&self.0.controllers, demand, false);
        TrackedPermit::new(permit, self.0.tracks_every_job.then(create_tracker))
    }

    /// The longest wait that goodput control now allows at `priority`, or `None` if it sets no limit.
    #[inline]
    pub fn get_wait_limit(&self, priority: Priority) -> Option<Duration> {
        let controllers = &self.0.controllers;
        let goodput = controllers.get_goodput(priority)?;
        Some(
            goodput
                .get_wait_limit(|| controllers.clock.read_coarse())?
                .into(),
        )
    }

    /// The cores that the adaptive ceiling now allows, or `None` if it is off.
    pub fn get_adaptive_limit(&self) -> Option<u32> {
        let limit = self.0.controllers.adaptive.as_ref()?.get_limit();
        Some(limit.min(self.admitter().snapshot().ceiling))
    }
}

impl<A> fmt::Debug for OverloadControl<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let controllers = &self.0.controllers;
        let adaptive_limit = controllers
            .adaptive
            .as_deref()
            .map(AdaptiveController::get_limit);
        f.debug_struct("OverloadControl")
            .field("goodput_control", &controllers.goodput.is_some())
            .field("adaptive_limit", &adaptive_limit)
            .finish_non_exhaustive()
    }
}
