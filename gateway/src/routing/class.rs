//! What a request demands of the capacity, and the headers that can override it.

use std::borrow::Cow;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use vcore::Priority;
use vcore::admission::Demand;
use vcore::fabric::Trigger;

/// The admission parameters of a request.
#[derive(Clone)]
pub struct Class {
    pub cores: u32,
    pub trigger: Trigger,
    pub workspace: Option<Arc<str>>,
    pub priority: Priority,
    /// Shortens the capacity's `expiry`.
    pub expiry: Option<Duration>,
    /// Overrides the gateway's `abandon_timeout`.
    pub abandon_timeout: Option<Duration>,
    /// `Some` if the route's protocol is Livy.
    pub spark_defaults: Option<SparkDefaults>,
    /// Shared by the requests of one route.
    pub run_time: Arc<RunTimeEstimate>,
}

impl Class {
    pub fn to_demand(&self) -> Demand<'_> {
        let mut demand = Demand::interactive(self.cores);
        demand.trigger = self.trigger;
        demand.workspace = self.workspace.as_deref().map(Cow::Borrowed);
        demand.priority = self.priority;
        demand.expiry = self.expiry;
        demand
    }
}

/// The size of a Spark job whose create request omits it.
#[derive(Clone, Copy)]
pub struct SparkDefaults {
    /// The cores of a job whose request has no size at all.
    pub total_cores: Option<u32>,
    pub driver_cores: u32,
    pub executor_cores: u32,
    pub executor_count: u32,
    pub max_executors: Option<u32>,
}

impl SparkDefaults {
    /// Saturates, so that a job that is too large is refused as such.
    pub fn compute_cores(
        &self,
        driver_cores: Option<u32>,
        executor_cores: Option<u32>,
        executor_count: Option<u32>,
    ) -> u32 {
        if let (None, Some(total)) = (
            driver_cores.or(executor_cores).or(executor_count),
            self.total_cores,
        ) {
            return total;
        }
        (executor_cores.unwrap_or(self.executor_cores))
            .saturating_mul(executor_count.unwrap_or(self.executor_count))
            .saturating_add(driver_cores.unwrap_or(self.driver_cores))
    }
}

/// An exponentially weighted moving average of the run time of a route's requests.
#[derive(Default)]
pub struct RunTimeEstimate {
    /// 0 before the first sample.
    mean_nanos: AtomicU64,
}

impl RunTimeEstimate {
    /// Gives `run_time` a weight of 1/8. A concurrent sample can be lost, which a mean tolerates.
    pub fn record_sample(&self, run_time: Duration) {
        let sample = u64::try_from(run_time.as_nanos()).unwrap_or(u64::MAX);
        let mean = match self.mean_nanos.load(Ordering::Relaxed) {
            0 => sample,
            mean => mean - mean / 8 + sample / 8,
        };
        self.mean_nanos.store(mean, Ordering::Relaxed);
    }

    pub fn get_mean(&self) -> Option<Duration> {
        let nanos = self.mean_nanos.load(Ordering::Relaxed);
        (nanos > 0).then(|| Duration::from_nanos(nanos))
    }
}

/// A request header that overrides one field of the class, if `trust_headers` lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrustedHeader {
    /// `x-vcore-cores`
    Cores,
    /// `x-vcore-kind`
    Kind,
    /// `x-vcore-workspace`
    Workspace,
    /// `x-vcore-priority`
    Priority,
}

impl TrustedHeader {
    pub(crate) fn from_name(name: &HeaderName) -> Option<Self> {
        [Self::Cores, Self::Kind, Self::Workspace, Self::Priority]
            .into_iter()
            .find(|header| header.as_str() == name.as_str())
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Cores => "x-vcore-cores",
            Self::Kind => "x-vcore-kind",
            Self::Workspace => "x-vcore-workspace",
            Self::Priority => "x-vcore-priority",
        }
    }

    pub(super) fn override_class(
        self,
        headers: &HeaderMap,
        class: &mut Class,
    ) -> anyhow::Result<()> {
        let mut values = headers.get_all(self.as_str()).into_iter();
        let Some(value) = values.next() else {
            return Ok(());
        };
        ensure!(values.next().is_none(), "duplicate header");
        let text = str::from_utf8(value.as_bytes())?;
        match self {
            Self::Cores => class.cores = text.parse::<NonZero<u32>>()?.get(),
            Self::Kind => class.trigger = text.parse()?,
            Self::Workspace => class.workspace = Some(text.into()),
            Self::Priority => class.priority = text.parse()?,
        }
        Ok(())
    }
}
