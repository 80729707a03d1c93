//! The parameters and the results of a simulation. Times are in seconds.

use std::ops::Range;

use fastrand::Rng;
use vcore::overload::AdaptiveCeiling;

/// A distribution of service times with a mean of 1.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Constant,
    Exponential,
    /// With a sigma of 0.5.
    LogNormal,
    /// One job in five takes 6 times as long as the others.
    Bimodal,
}

impl Distribution {
    pub const ALL: [Self; 4] = [
        Self::Constant,
        Self::Exponential,
        Self::LogNormal,
        Self::Bimodal,
    ];

    pub fn draw_sample(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Exponential => -(1.0 - rng.f64()).ln(),
            Self::LogNormal => {
                let radius = (2.0 * Self::Exponential.draw_sample(rng)).sqrt();
                let normal = radius * (std::f64::consts::TAU * rng.f64()).cos();
                (0.5 * normal - 0.125).exp()
            }
            Self::Bimodal if rng.u32(..5) == 0 => 3.0,
            Self::Bimodal => 0.5,
        }
    }
}

/// What happens to a running job when its caller leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abandonment {
    /// The work stops and the cores are released, as with an axum handler.
    CancelsWork,
    /// The work continues and keeps its cores, as behind the gateway.
    KeepsCores,
    /// The work continues but the cores are released, as with a client of a remote backend.
    ReleasesCores,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub duration: f64,
    /// Poisson arrivals a second.
    pub arrival_rate: f64,
    /// The cores on which the backend works. It queues the other jobs.
    pub backend_cores: u32,
    pub service_time: f64,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub ceiling: u32,
    pub queue_limit: u32,
    pub has_goodput_control: bool,
    pub adaptive: Option<AdaptiveCeiling>,
    pub distribution: Distribution,
    /// Each job draws its timeout and its size from these uniformly.
    pub timeouts: Vec<f64>,
    pub job_sizes: Vec<u32>,
    /// If not empty, the queue is fair, and the jobs of each size are a tenant of this weight.
    pub weights_by_size: Vec<(u32, u32)>,
    pub abandonment: Abandonment,
    /// Whether the backend fails the jobs that it has no cores for, instead of queueing them.
    pub backend_sheds_load: bool,
    /// The fraction of jobs that fail at any load.
    pub failure_rate: f64,
    pub phases: Vec<Phase>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            ceiling: 10,
            queue_limit: 1_000,
            has_goodput_control: true,
            adaptive: None,
            distribution: Distribution::Constant,
            timeouts: vec![1.0],
            job_sizes: vec![1],
            weights_by_size: Vec::new(),
            abandonment: Abandonment::KeepsCores,
            backend_sheds_load: false,
            failure_rate: 0.0,
            phases: Vec::new(),
        }
    }
}

/// A successful response that reached its caller in time.
pub struct Completion {
    pub time: f64,
    pub latency: f64,
    pub cores: u32,
}

#[derive(Default)]
pub struct Report {
    pub completions: Vec<Completion>,
    pub refusal_count: usize,
    /// The jobs that were queued and then refused.
    pub dequeue_refusal_count: usize,
    pub failure_count: usize,
    /// Whether goodput control ever set a wait limit.
    pub had_wait_limit: bool,
}

impl Report {
    fn iter_completions(&self, period: &Range<f64>) -> impl Iterator<Item = &Completion> {
        self.completions
            .iter()
            .filter(|completion| period.contains(&completion.time))
    }

    /// The cores of the completions, for each second of `period`.
    pub fn compute_goodput(&self, period: Range<f64>) -> f64 {
        let cores: u32 = self
            .iter_completions(&period)
            .map(|completion| completion.cores)
            .sum();
        f64::from(cores) / (period.end - period.start)
    }

    pub fn compute_p90_latency(&self, period: Range<f64>) -> f64 {
        let mut latencies: Vec<f64> = self
            .iter_completions(&period)
            .map(|completion| completion.latency)
            .collect();
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 9 / 10]
    }
}
