//! The settings of a limiter and of a job.

use std::time::Duration;

/// The settings that a check builds a limiter with.
///
/// A limiter ignores the fields for which it has no [capability](crate::Capabilities).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// The maximum number of cores in use. A semaphore calls them permits.
    pub ceiling: u32,
    /// The maximum number of queued jobs.
    pub queue_limit: u32,
    /// How long a job may stay queued.
    pub expiry: Duration,
    /// Whether `try_acquire` and `try_grow` may take free cores while jobs are queued.
    pub overtaking: bool,
    /// The order in which queued jobs of one priority are granted.
    pub queue_policy: QueuePolicy,
    /// Whether a background timer expires jobs. An overdue job may then stay queued until the
    /// next `advance_clock`.
    pub background_timer: bool,
}

impl Config {
    /// The default value of [`expiry`](Self::expiry).
    pub const DEFAULT_EXPIRY: Duration = Duration::from_secs(2);

    /// Returns the settings of a strict FIFO limiter.
    pub const fn new(ceiling: u32, queue_limit: u32) -> Self {
        Self {
            ceiling,
            queue_limit,
            expiry: Self::DEFAULT_EXPIRY,
            overtaking: false,
            queue_policy: QueuePolicy::Fifo,
            background_timer: false,
        }
    }
}

/// Under [`QueuePolicy::Lifo`], a priority is served newest first once its oldest job is this old.
pub(crate) const CONGESTION_DELAY: Duration = Duration::from_millis(100);

/// The order in which queued jobs of one priority are granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QueuePolicy {
    /// Oldest first.
    #[default]
    Fifo,
    /// Tenants receive cores in proportion to their weights.
    Fair,
    /// Oldest first until the queue is congested, then newest first.
    Lifo,
}

impl QueuePolicy {
    /// Every policy.
    pub const ALL: [Self; 3] = [Self::Fifo, Self::Fair, Self::Lifo];
}

/// The priority of a queued job. The smallest value is granted first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// The highest priority.
    Critical,
    /// Above the default.
    High,
    /// The default.
    #[default]
    Normal,
    /// The lowest priority.
    Low,
}

impl Priority {
    /// Every priority, highest first.
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Normal, Self::Low];
}

/// The settings of one job. A limiter without
/// [`Capabilities::JOB_OPTIONS`](crate::Capabilities::JOB_OPTIONS) only receives the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobOptions {
    /// The job's priority.
    pub priority: Priority,
    /// How long the job may stay queued, if that is shorter than [`Config::expiry`].
    pub expiry: Option<Duration>,
    /// The tenant's key, for [`QueuePolicy::Fair`].
    pub tenant: u64,
    /// The tenant's weight, at least 1.
    pub weight: u32,
}

impl JobOptions {
    /// Normal priority, the limiter's expiry, and tenant 0 with weight 1.
    pub const DEFAULT: Self = Self {
        priority: Priority::Normal,
        expiry: None,
        tenant: 0,
        weight: 1,
    };
}

impl Default for JobOptions {
    fn default() -> Self {
        Self::DEFAULT
    }
}
