//! The settings of a run.

use std::num::NonZero;
use std::time::Duration;

use super::report::Check;

/// How the demand for cores changes during a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadShape {
    /// Rises from idle to overload and falls again, up to three times. A quarter of the jobs do not
    /// wait, and jobs grow, shrink, expire and are cancelled.
    #[default]
    Mixed,
    /// A fifth of the ceiling, so that every job starts immediately.
    Light,
    /// The jobs of [`Mixed`](Self::Mixed), in overload throughout.
    Saturation,
    /// Overload in which a worker cancels all its queued jobs whenever the queue is full.
    CancelStorm,
    /// Overload in which every queued job eventually runs.
    Backlog,
}

/// The load of a run. A setting for which the limiter has no capability is ignored.
#[derive(Clone, Debug)]
pub struct AuditOptions {
    /// The number of threads that call the limiter. The default is the processor count, at least 2.
    pub thread_count: usize,
    /// Submits from this many tokio tasks, which share the threads. Needs the `tokio` feature.
    pub task_count: Option<usize>,
    /// The run ends after this many submissions. The default is one million.
    pub submissions: u64,
    /// The run also ends after this time.
    pub duration: Option<Duration>,
    /// Seeds every random choice. On one thread and a manual clock it determines all outcomes.
    pub seed: u64,
    /// How the demand changes.
    pub shape: LoadShape,
    /// Job sizes to draw from, in cores. If empty, sizes are 1 to 128.
    pub job_sizes: Vec<u32>,
    /// Open-loop Poisson arrivals per second. If `None`, workers submit as fast as they can.
    pub rate: Option<f64>,
    /// The offered load as a fraction of the ceiling. Jobs then run for exponentially distributed
    /// times, in place of the demand of `shape`.
    pub load: Option<f64>,
    /// Whether the run advances the limiter's clock, so that jobs expire.
    pub expire_jobs: bool,
    /// Whether jobs have random priorities.
    pub use_priorities: bool,
    /// Whether half of the jobs have their own, shorter expiry.
    pub use_deadlines: bool,
    /// Whether the ceiling and the queue limit change under load, down to a quarter.
    pub resize_limits: bool,
    /// Whether outcomes are checked. Turn it off to time the limiter without the auditor.
    pub check_outcomes: bool,
    /// Checks that the limiter's contract does not include, such as [`Check::Order`] for an unfair
    /// semaphore.
    pub skipped_checks: Vec<Check>,
    /// How late a [background timer](crate::Config::background_timer) may expire a job. The default
    /// of 10 s allows for a heavily loaded machine.
    pub timer_tolerance: Duration,
    /// Called on each new thread with its index, for example to pin it to a processor.
    pub on_thread_start: fn(usize),
}

impl Default for AuditOptions {
    fn default() -> Self {
        Self {
            thread_count: count_processors().max(2),
            task_count: None,
            submissions: 1_000_000,
            duration: None,
            seed: 1,
            shape: LoadShape::Mixed,
            job_sizes: Vec::new(),
            rate: None,
            load: None,
            expire_jobs: true,
            use_priorities: true,
            use_deadlines: true,
            resize_limits: true,
            check_outcomes: true,
            skipped_checks: Vec::new(),
            timer_tolerance: Duration::from_secs(10),
            on_thread_start: |_| (),
        }
    }
}

impl AuditOptions {
    /// Returns the number of threads or tasks that submit jobs.
    pub(super) fn count_workers(&self) -> usize {
        self.task_count.unwrap_or(self.thread_count)
    }

    /// Returns the requirement that the first invalid option fails.
    pub(super) fn find_invalid_option(&self) -> Option<&'static str> {
        let is_positive = |value: f64| value.is_finite() && value > 0.0;
        let requirements = [
            (self.thread_count > 0, "thread_count must be at least 1"),
            (self.task_count != Some(0), "task_count must be at least 1"),
            (self.submissions > 0, "submissions must be at least 1"),
            (
                self.duration != Some(Duration::ZERO),
                "duration must be above 0",
            ),
            (!self.job_sizes.contains(&0), "job_sizes must not contain 0"),
            (
                self.rate.is_none_or(is_positive),
                "rate must be finite and above 0",
            ),
            (
                self.load.is_none_or(is_positive),
                "load must be finite and above 0",
            ),
        ];
        let failed = requirements.into_iter().find(|(is_met, _)| !is_met);
        failed.map(|(_, requirement)| requirement)
    }
}

pub(super) fn count_processors() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
