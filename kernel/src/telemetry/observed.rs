//! An admitter that reports each job's outcome exactly once.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::recorder::{EventRecorder, QueuedRecord};
use crate::admission::{Admission, Admit, Demand, Denial};
use crate::fabric::{Refusal, Usage};
use crate::sync::{ShardedArc, block_on_with_timeout};
use crate::{Clock, Refused, Snapshot};

/// A gate, a capacity or a fleet whose outcomes are counted and traced.
///
/// ```
/// use vcore::Gate;
/// use vcore::admission::{Admit, Demand};
/// use vcore::telemetry::Observed;
///
/// let gate = Observed::new("search", Gate::new(8, 0)?);
/// let running = gate.request(&Demand::interactive(8))?;
/// assert!(gate.request(&Demand::interactive(1)).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Observed<A> {
    inner: A,
    pub(super) recorder: ShardedArc<EventRecorder>,
}

impl<A: Admit> Observed<A> {
    /// `name` is the `gate` label of each metric, and the `gate` field of each event.
    pub fn new(name: &str, inner: A) -> Self {
        let recorder = ShardedArc::new(EventRecorder::new(name, &inner));
        Self { inner, recorder }
    }

    /// Sets how many named workspaces get a `workspace` label of their own: the first `count` that
    /// have a job accepted. The rest share the label `_other`. The default is 32.
    #[cfg(feature = "metrics")]
    #[must_use]
    pub fn max_workspace_labels(mut self, count: u16) -> Self {
        let mut recorder = EventRecorder::new(&self.recorder.name, &self.inner);
        recorder.registry = super::registry::Registry::new(&recorder.name, count.into());
        self.recorder = ShardedArc::new(recorder);
        self
    }

    /// The admitter. Jobs that are submitted directly to it show in the gauges but not in the counters.
    pub fn inner(&self) -> &A {
        &self.inner
    }
}

impl<A: Admit> Admit for Observed<A> {
    type Permit = A::Permit;
    type Waiting = ObservedWait<A>;
    type Refusal = Refusal;

    #[inline]
    fn request(
        &self,
        demand: &Demand<'_>,
    ) -> Result<Admission<A::Permit, ObservedWait<A>>, Denial> {
        match self.inner.request(demand) {
            Ok(Admission::Running(permit)) => {
                self.recorder.record_admission(demand);
                Ok(Admission::Running(permit))
            }
            Ok(Admission::Queued(waiting)) => Ok(Admission::Queued(ObservedWait {
                waiting,
                record: Some(self.recorder.record_enqueue(demand)),
                recorder: self.recorder.clone(),
            })),
            Err(denial) => {
                self.recorder.record_denial(demand, &denial);
                Err(denial)
            }
        }
    }

    #[inline(always)]
    fn try_start(&self, demand: &Demand<'_>) -> Option<A::Permit> {
        let permit = self.inner.try_start(demand)?;
        self.recorder.record_admission(demand);
        Some(permit)
    }

    fn snapshot(&self) -> Snapshot {
        self.inner.snapshot()
    }

    fn usage(&self) -> Option<Usage> {
        self.inner.usage()
    }

    fn get_clock(&self) -> Clock {
        self.inner.get_clock()
    }

    fn set_usable_cores(&self, cores: u32) {
        self.inner.set_usable_cores(cores);
    }

    fn expire_waiting(mut waiting: ObservedWait<A>) {
        waiting.record_unstarted(Refused::Expired);
    }

    #[cfg(feature = "metrics")]
    fn create_run_observer(&self) -> Option<Box<dyn crate::admission::RunObserver>> {
        Some(Box::new(self.recorder.clone()))
    }
}

impl<A> fmt::Debug for Observed<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Observed")
            .field(&self.recorder.name)
            .finish()
    }
}

/// The future of a job in an [`Observed`] queue. Dropping it counts as a cancellation, unless the
/// job has already been refused.
#[must_use = "dropping it cancels the queued job"]
pub struct ObservedWait<A: Admit> {
    waiting: A::Waiting,
    /// Taken when the outcome is recorded.
    record: Option<QueuedRecord>,
    recorder: ShardedArc<EventRecorder>,
}

impl<A: Admit> ObservedWait<A> {
    /// Records the job's own refusal if it has one, and otherwise `default_refusal`.
    fn record_unstarted(&mut self, default_refusal: Refused) {
        let Some(record) = self.record.take() else {
            return;
        };
        // A plain poll would be pending if the task's cooperative budget is used up.
        let refusal = match block_on_with_timeout(&mut self.waiting, Duration::ZERO) {
            Some(Err(refusal)) => refusal.into(),
            Some(Ok(_)) | None => default_refusal.into(),
        };
        self.recorder
            .record_dequeue(record, Some(&Denial::Refused(refusal)));
    }
}

impl<A: Admit> Future for ObservedWait<A> {
    type Output = Result<A::Permit, Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.waiting).poll(context)).map_err(Into::into);
        if let Some(record) = self.record.take() {
            let denial = result.as_ref().err().copied().map(Denial::Refused);
            self.recorder.record_dequeue(record, denial.as_ref());
        }
        Poll::Ready(result)
    }
}

impl<A: Admit> Drop for ObservedWait<A> {
    fn drop(&mut self) {
        self.record_unstarted(Refused::Cancelled);
    }
}

impl<A: Admit> fmt::Debug for ObservedWait<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObservedWait").finish_non_exhaustive()
    }
}
