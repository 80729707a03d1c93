//! Erases the backend's type, so that the pipeline is compiled once.

use std::pin::Pin;

use vcore::admission::{Admission, Admit, Demand, Denial};
use vcore::fabric::{OwnedJob, Refusal};
use vcore::overload::{OverloadControl, TrackedPermit};

/// Holds the cores of an admitted request.
pub(crate) type Job = TrackedPermit<OwnedJob>;

/// Holds a queue slot. Dropping it leaves the queue.
pub(crate) type QueuedJob = Pin<Box<dyn Future<Output = Result<Job, Refusal>> + Send>>;

/// An [`OverloadControl`] over any backend.
pub(crate) trait Admitter: Send + Sync {
    /// Runs, queues or refuses `demand`.
    fn submit_demand(&self, demand: &Demand<'_>) -> Result<Admission<Job, QueuedJob>, Denial>;
}

impl<A: Admit<Permit = OwnedJob>> Admitter for OverloadControl<A> {
    fn submit_demand(&self, demand: &Demand<'_>) -> Result<Admission<Job, QueuedJob>, Denial> {
        Ok(match self.request(demand)? {
            Admission::Running(job) => Admission::Running(job),
            Admission::Queued(wait) => Admission::Queued(Box::pin(wait)),
        })
    }
}
