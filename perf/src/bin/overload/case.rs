//! The description of one experiment. Times are in seconds.

use std::ops::Range;

use fastrand::Rng;
use vcore::{Priority, QueuePolicy};

/// A distribution with a mean of 1.
#[derive(Clone, Copy)]
pub enum Distribution {
    Constant,
    Exponential,
}

impl Distribution {
    pub fn draw_sample(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Exponential => -(1.0 - rng.f64()).ln(),
        }
    }

    pub fn get_p90(self) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Exponential => std::f64::consts::LN_10,
        }
    }
}

/// Poisson arrivals of one class of request. Its path is its index in [`Case::streams`].
#[derive(Clone, Copy)]
pub struct Stream {
    pub rate: f64,
    pub cores: u32,
    pub priority: Priority,
    pub workspace: &'static str,
    /// `None` leaves the workspace unconfigured.
    pub weight: Option<u32>,
}

impl Stream {
    pub fn new(rate: f64) -> Self {
        Self {
            rate,
            cores: 1,
            priority: Priority::Normal,
            workspace: "default",
            weight: None,
        }
    }
}

/// The backend until `end_time`.
#[derive(Clone, Copy)]
pub struct Phase {
    pub end_time: f64,
    pub worker_count: u32,
    pub service_time: f64,
}

/// One line of results: the requests of a stream, or of all, that arrived in `period`.
#[derive(Clone)]
pub struct Selection {
    pub label: &'static str,
    pub stream: Option<usize>,
    pub period: Range<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Aimd,
    Vegas,
    Gradient2,
}

/// What protects the backend.
#[derive(Clone, Copy, PartialEq)]
pub enum Limiter {
    Layer,
    Gateway,
    LoadShed,
    ConcurrencyLimit,
    HaProxy,
    TowerAcc(Algorithm),
    TowerResilience(Algorithm),
}

impl Limiter {
    pub fn format_name(self) -> String {
        let get_name = |algorithm| match algorithm {
            Algorithm::Aimd => "AIMD",
            Algorithm::Vegas => "Vegas",
            Algorithm::Gradient2 => "Gradient2",
        };
        match self {
            Self::Layer => "vcore layer".into(),
            Self::Gateway => "vcore gateway".into(),
            Self::LoadShed => "ConcurrencyLimit + LoadShed".into(),
            Self::ConcurrencyLimit => "ConcurrencyLimit".into(),
            Self::HaProxy => "HAProxy".into(),
            Self::TowerAcc(algorithm) => format!("tower-acc {}", get_name(algorithm)),
            Self::TowerResilience(algorithm) => {
                format!("tower-resilience-adaptive {}", get_name(algorithm))
            }
        }
    }
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    /// The offered load as a multiple of the capacity, if the case is a point of the chart.
    pub chart_load: Option<f64>,
    pub limiters: Vec<Limiter>,
    pub ceiling: u32,
    pub queue_limit: u32,
    pub queue_policy: QueuePolicy,
    /// Also makes the backend's work continue after its caller leaves, as a database's does.
    pub is_adaptive: bool,
    pub streams: Vec<Stream>,
    pub timeout: f64,
    pub distribution: Distribution,
    pub phases: Vec<Phase>,
    pub selections: Vec<Selection>,
}

impl Case {
    pub fn get_duration(&self) -> f64 {
        self.phases.last().map_or(0.0, |phase| phase.end_time)
    }

    pub fn get_phase(&self, time: f64) -> Phase {
        let index = self.phases.partition_point(|phase| phase.end_time <= time);
        self.phases[index.min(self.phases.len() - 1)]
    }

    pub fn compute_total_rate(&self) -> f64 {
        self.streams.iter().map(|stream| stream.rate).sum()
    }
}
