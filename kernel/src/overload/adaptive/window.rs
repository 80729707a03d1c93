//! The inputs of the estimator: samples, and their statistics over one window.

use std::time::Duration;

use crate::overload::outcome::Outcome;
use crate::time::Nanos;

/// Latencies are raised to this, in seconds. Below it, scheduling noise exceeds any queueing.
const MIN_LATENCY: f64 = 0.001;

/// One job's run.
pub(in crate::overload) struct Sample {
    pub start_time: Nanos,
    pub end_time: Nanos,
    pub cores: u32,
    /// The cores in use when the job started, its own included.
    pub concurrency: u32,
    pub outcome: Outcome,
}

impl Sample {
    /// In seconds. A failure has none, as it may be arbitrarily fast.
    pub(super) fn get_latency(&self) -> Option<f64> {
        let latency = compute_seconds(self.start_time, self.end_time).max(MIN_LATENCY);
        (self.outcome != Outcome::Failed).then_some(latency)
    }
}

/// The limit during a window, and the range for the next one, in cores.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub current: f64,
    pub min: f64,
    pub max: f64,
    /// An underused limit returns to this.
    pub initial: f64,
}

/// The means of one window.
#[derive(Clone, Copy)]
pub(super) struct OperatingPoint {
    pub concurrency: f64,
    pub latency: f64,
}

impl OperatingPoint {
    /// In cores a second.
    pub fn get_throughput(self) -> f64 {
        self.concurrency / self.latency
    }
}

/// Sums over consecutive samples. Times are in seconds, and concurrencies in cores.
#[derive(Default)]
pub(super) struct Window {
    pub sample_count: f64,
    pub failure_count: f64,
    abandoned_count: f64,
    pub duration: f64,
    start_time: Option<Nanos>,
    latency_sum: f64,
    latency_square_sum: f64,
    concurrency_sum: f64,
    failure_concurrency_sum: f64,
    core_sum: f64,
    /// The highest concurrency that a second job like the sampled one would have caused.
    peak_demand: f64,
}

impl Window {
    pub fn add_sample(&mut self, sample: &Sample) {
        let (cores, concurrency) = (f64::from(sample.cores), f64::from(sample.concurrency));
        let start_time = *self.start_time.get_or_insert(sample.end_time);
        self.duration = compute_seconds(start_time, sample.end_time);
        self.sample_count += 1.0;
        self.concurrency_sum += concurrency;
        self.core_sum += cores;
        self.peak_demand = self.peak_demand.max(concurrency + cores);
        self.abandoned_count += f64::from(sample.outcome == Outcome::Abandoned);
        match sample.get_latency() {
            Some(latency) => {
                self.latency_sum += latency;
                self.latency_square_sum += latency * latency;
            }
            None => {
                self.failure_count += 1.0;
                self.failure_concurrency_sum += concurrency;
            }
        }
    }

    pub fn get_latency_count(&self) -> f64 {
        (self.sample_count - self.failure_count).max(1.0)
    }

    pub fn get_mean_latency(&self) -> f64 {
        (self.latency_sum / self.get_latency_count()).max(MIN_LATENCY)
    }

    /// The squared coefficient of variation of the latencies.
    pub fn get_variation(&self) -> f64 {
        let mean_square = self.latency_square_sum / self.get_latency_count();
        (mean_square / self.get_mean_latency().powi(2) - 1.0).max(0.0)
    }

    pub fn get_abandoned_rate(&self) -> f64 {
        self.abandoned_count / self.sample_count
    }

    fn get_mean_concurrency(&self) -> f64 {
        self.concurrency_sum / self.sample_count
    }

    pub fn get_operating_point(&self) -> OperatingPoint {
        OperatingPoint {
            concurrency: self.get_mean_concurrency(),
            latency: self.get_mean_latency(),
        }
    }

    /// The mean concurrency at which the failed jobs started.
    pub fn get_failure_concurrency(&self) -> f64 {
        self.failure_concurrency_sum / self.failure_count
    }

    pub fn get_mean_job_cores(&self) -> f64 {
        self.core_sum / self.sample_count
    }

    pub fn get_failure_rate(&self) -> f64 {
        self.failure_count / self.sample_count
    }

    pub fn has_reached(&self, limit: f64) -> bool {
        self.peak_demand > limit
    }
}

pub(super) fn compute_seconds(start_time: Nanos, end_time: Nanos) -> f64 {
    Duration::from(end_time.saturating_sub(start_time)).as_secs_f64()
}
