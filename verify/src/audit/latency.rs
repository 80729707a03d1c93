//! Latency samples of the limiter's calls.

use std::time::{Duration, Instant};

use fastrand::Rng;

/// In a closed-loop run, one call in this many is timed, because a clock read costs more than most
/// calls. An open-loop run times every call.
pub const SAMPLE_INTERVAL: u32 = 64;

/// What a latency sample measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimedOperation {
    /// A submission that started the job.
    Admit,
    /// A submission that was rejected.
    Refuse,
    /// A submission that queued the job.
    Queue,
    /// A cancellation of a queued job.
    Cancel,
    /// A release, with the grants that it makes.
    Release,
    /// The time from queueing until the job's owner collects its permit.
    Wait,
}

impl TimedOperation {
    /// Returns the name in lower case.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Admit => "admit",
            Self::Refuse => "refuse",
            Self::Queue => "queue",
            Self::Cancel => "cancel",
            Self::Release => "release",
            Self::Wait => "wait",
        }
    }
}

/// One timed operation.
#[derive(Clone, Copy, Debug)]
pub struct LatencySample {
    /// What was timed.
    pub operation: TimedOperation,
    /// The latency, which includes one clock read.
    pub nanos: u64,
}

/// Takes one worker's samples.
pub(super) struct LatencySampler {
    rng: Rng,
    /// The sample interval, a power of two, minus 1.
    interval_mask: u32,
    /// How long after its due time the current open-loop arrival is submitted.
    pub arrival_delay: Duration,
    /// The samples since the last checkpoint.
    pub samples: Vec<LatencySample>,
}

impl LatencySampler {
    pub fn new(rng: Rng, is_open_loop: bool) -> Self {
        Self {
            rng,
            interval_mask: if is_open_loop { 0 } else { SAMPLE_INTERVAL - 1 },
            arrival_delay: Duration::ZERO,
            samples: Vec::new(),
        }
    }

    /// Returns the current time if the next call is to be timed.
    #[inline]
    pub fn start_sample(&mut self) -> Option<Instant> {
        (self.rng.u32(..) & self.interval_mask == 0).then(Instant::now)
    }

    /// [`Self::start_sample`] for an arrival, which is timed from when it was due.
    #[inline]
    pub fn start_arrival_sample(&mut self) -> Option<Instant> {
        self.start_sample().map(|now| now - self.arrival_delay)
    }

    #[inline]
    pub fn finish_sample(&mut self, operation: TimedOperation, start: Option<Instant>) {
        if let Some(start) = start {
            let nanos = start.elapsed().as_nanos() as u64;
            self.samples.push(LatencySample { operation, nanos });
        }
    }
}
