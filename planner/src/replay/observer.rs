//! The events of a replay.

use vcore::fabric::{Capacity, Cause};

use crate::history::Job;
use crate::time::Micros;

/// The result of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobOutcome {
    /// The job ran to its end.
    Completed {
        /// The time from its submission to its start.
        wait: Micros,
        /// Its duration, or more if it ran on fewer cores than it requested.
        run_time: Micros,
    },
    /// The job never ran.
    Rejected(Cause),
}

impl JobOutcome {
    /// Returns `true` if the job was rejected because of other jobs, and not because of its size.
    pub fn is_contention(self) -> bool {
        matches!(self, Self::Rejected(cause) if cause != Cause::TooLarge)
    }
}

/// The occupancy of a capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The VCores in use.
    pub cores: u32,
    /// The number of queued jobs.
    pub queue_length: u32,
}

impl Load {
    /// Returns the maximum of each field.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            cores: self.cores.max(other.cores),
            queue_length: self.queue_length.max(other.queue_length),
        }
    }
}

/// Receives the events of a replay. `now` counts from the start of the history.
///
/// `()` ignores all events, and a pair of observers forwards them to both.
pub trait Observer {
    /// Called before each job is submitted.
    fn on_submit(&mut self, _capacity: &Capacity) {}

    /// Called once per job, as soon as its outcome is known.
    fn on_outcome(&mut self, _now: Micros, _job: &Job, _outcome: JobOutcome) {}

    /// Called when `job` acquires (`delta > 0`) or releases cores.
    fn on_cores_changed(&mut self, _job: &Job, _delta: i64) {}

    /// Called after each event.
    fn on_load(&mut self, _now: Micros, _load: Load, _capacity: &Capacity) {}

    /// Returns the next time at which to call [`on_load`](Self::on_load) without an event.
    fn get_next_sample_time(&self) -> Option<Micros> {
        None
    }
}

impl Observer for () {}

impl<A: Observer, B: Observer> Observer for (A, &mut B) {
    fn on_submit(&mut self, capacity: &Capacity) {
        self.0.on_submit(capacity);
        self.1.on_submit(capacity);
    }

    fn on_outcome(&mut self, now: Micros, job: &Job, outcome: JobOutcome) {
        self.0.on_outcome(now, job, outcome);
        self.1.on_outcome(now, job, outcome);
    }

    fn on_cores_changed(&mut self, job: &Job, delta: i64) {
        self.0.on_cores_changed(job, delta);
        self.1.on_cores_changed(job, delta);
    }

    fn on_load(&mut self, now: Micros, load: Load, capacity: &Capacity) {
        self.0.on_load(now, load, capacity);
        self.1.on_load(now, load, capacity);
    }

    fn get_next_sample_time(&self) -> Option<Micros> {
        let times = [self.0.get_next_sample_time(), self.1.get_next_sample_time()];
        times.into_iter().flatten().min()
    }
}
