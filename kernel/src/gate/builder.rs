//! Building a gate.

use std::time::Duration;

use super::errors::ConfigError;
use super::handle::Gate;
use super::options::QueuePolicy;
use super::raw::{RawGate, Settings};
use crate::sync::ShardedArc;
use crate::time::{Clock, Nanos};

const DEFAULT_EXPIRY: Duration = Duration::from_hours(24);
/// The queue limit of any gate can be raised to this.
const DEFAULT_MAX_QUEUE_LIMIT: u32 = 4096;

impl Gate {
    /// Creates a FIFO gate whose queued jobs expire after 24 hours.
    ///
    /// # Errors
    /// `ceiling` exceeds [`Self::MAX_CEILING`], or `queue_limit` exceeds [`Self::MAX_QUEUE_LIMIT`].
    #[inline]
    pub fn new(ceiling: u32, queue_limit: u32) -> Result<Self, ConfigError> {
        Self::builder(ceiling, queue_limit).build()
    }

    /// Returns a builder for a gate with other settings.
    #[inline]
    pub fn builder(ceiling: u32, queue_limit: u32) -> GateBuilder {
        let settings = Settings {
            clock: Clock::real(),
            expiry: DEFAULT_EXPIRY.into(),
            max_queue_limit: 0,
            policy: QueuePolicy::Fifo,
            allows_overtaking: false,
            allows_sharding: true,
        };
        GateBuilder {
            ceiling,
            queue_limit,
            settings,
        }
    }
}

/// The settings of a gate to be built. See [`Gate::builder`].
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the gate"]
pub struct GateBuilder {
    ceiling: u32,
    queue_limit: u32,
    settings: Settings,
}

impl GateBuilder {
    /// Sets how long a job may wait, from its submission. The default is 24 hours. On the real
    /// clock, an expiry of ten seconds or more is accurate to 10 ms, and a shorter one is exact.
    pub fn expiry(mut self, expiry: Duration) -> Self {
        self.settings.expiry = expiry.into();
        self
    }

    /// Lets jobs wait indefinitely, unless they have an expiry of their own.
    pub fn no_expiry(mut self) -> Self {
        self.settings.expiry = Nanos::NEVER;
        self
    }

    /// Sets the clock by which jobs expire. The default is the real one.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.settings.clock = clock.into();
        self
    }

    /// Sets the order in which jobs of one priority are granted. The default is FIFO.
    pub fn queue_policy(mut self, policy: QueuePolicy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Lets `try_admit` and `try_grow` take free cores while jobs are queued. It is off by default,
    /// as it can starve a large job at the head of the queue.
    pub fn overtaking(mut self, allowed: bool) -> Self {
        self.settings.allows_overtaking = allowed;
        self
    }

    /// Allows [`Gate::set_queue_limit`] to go as high as `limit`. It can always go to 4,096, or to
    /// twice the initial limit.
    pub fn max_queue_limit(mut self, limit: u32) -> Self {
        self.settings.max_queue_limit = limit;
        self
    }

    /// Sets whether a heavily used gate may divide its free cores among per-CPU shards, its
    /// *lanes*. It is on by default, and changes no result. Turn it off under a sandbox that kills the process for
    /// Linux's `membarrier` call; one that only denies the call is handled.
    pub fn lanes(mut self, allowed: bool) -> Self {
        self.settings.allows_sharding = allowed;
        self
    }

    /// Builds the gate.
    ///
    /// # Errors
    /// A limit exceeds [`Gate::MAX_CEILING`] or [`Gate::MAX_QUEUE_LIMIT`].
    #[inline]
    pub fn build(self) -> Result<Gate, ConfigError> {
        let Self {
            ceiling,
            queue_limit,
            mut settings,
        } = self;
        ConfigError::check_ceiling(ceiling)?;
        ConfigError::check_queue_limit(
            queue_limit.max(settings.max_queue_limit),
            Gate::MAX_QUEUE_LIMIT,
        )?;
        settings.max_queue_limit = (settings.max_queue_limit)
            .max(2 * queue_limit)
            .max(DEFAULT_MAX_QUEUE_LIMIT);
        let gate = ShardedArc::new(RawGate::new(ceiling, queue_limit, settings));
        gate.settings.clock.subscribe(|| gate.downgrade());
        Ok(Gate(gate))
    }
}
