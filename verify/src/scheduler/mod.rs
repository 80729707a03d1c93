//! The ways to interleave the threads of a script.

#[cfg(feature = "loom")]
pub mod loom;
#[cfg(feature = "shuttle")]
mod shuttle;
mod threads;

use std::collections::HashSet;
use std::sync::Arc;

use crate::config::Config;
use crate::history::History;
use crate::limiter::{Capabilities, Limiter};
use crate::recorder::{Environment, Recorder};
use crate::script::{Script, Shape};

/// How the threads of a script are interleaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheduler {
    /// One thread after another. It finds errors of logic, and differences of contract.
    Sequential,
    /// Operating system threads. The limiter needs no instrumentation.
    Threads,
    /// Random schedules, half uniform and half by probabilistic concurrency testing. The limiter
    /// must be built on shuttle's primitives.
    #[cfg(feature = "shuttle")]
    Shuttle {
        /// The number of schedules for each script.
        schedule_count: usize,
    },
    /// Every schedule and stale read up to a bound. The limiter must be built on loom's primitives.
    #[cfg(feature = "loom")]
    Loom {
        /// The maximum number of preemptions in one schedule.
        preemption_bound: usize,
    },
}

/// One script, and the means to build its limiter.
pub(crate) struct Trial<L> {
    pub(crate) create_limiter: Arc<dyn Fn(&Config) -> L + Send + Sync>,
    pub(crate) capabilities: Capabilities,
    pub(crate) script: Script,
    #[cfg_attr(not(feature = "shuttle"), expect(dead_code))]
    pub(crate) seed: u64,
    /// Multiplies the executions of a scheduler that samples.
    pub(crate) repeat_count: usize,
}

impl<L: Limiter> Trial<L> {
    fn start_recorder(&self, environment: Environment) -> Recorder<L> {
        let limiter = (self.create_limiter)(&self.script.config);
        Recorder::start_in(environment, self.capabilities, limiter, &self.script)
    }

    /// Runs whole threads in the given order.
    fn run_serially(
        &self,
        environment: Environment,
        order: impl Iterator<Item = usize>,
    ) -> History {
        let recorder = self.start_recorder(environment);
        order.for_each(|thread| recorder.run_thread(thread, &self.script.threads[thread]));
        recorder.finish()
    }
}

/// The distinct results of running something many times.
#[derive(Debug)]
pub struct Exploration<T> {
    /// The number of runs.
    pub execution_count: usize,
    /// Each distinct result.
    pub results: HashSet<T>,
}

impl<T> Default for Exploration<T> {
    fn default() -> Self {
        Self {
            execution_count: 0,
            results: HashSet::new(),
        }
    }
}

impl<T: Eq + std::hash::Hash> Exploration<T> {
    fn add_result(&mut self, result: T) {
        self.execution_count += 1;
        self.results.insert(result);
    }
}

impl Scheduler {
    /// Returns the size of the random scripts that this scheduler handles well.
    pub(crate) fn get_shape(self) -> Shape {
        let (setup_length, thread_count, concurrent_length) = match self {
            Self::Sequential => (10..=60, 0..=0, 0),
            #[cfg(feature = "loom")]
            Self::Loom { .. } => (2..=8, 2..=2, 4),
            _ => (2..=7, 4..=8, 16),
        };
        Shape {
            setup_length,
            thread_count,
            concurrent_length,
        }
    }

    pub(crate) fn run_trial<L: Limiter>(self, trial: Trial<L>) -> Exploration<History> {
        let mut exploration = Exploration::default();
        match self {
            Self::Sequential => {
                let order = 0..trial.script.threads.len();
                exploration.add_result(trial.run_serially(Environment::default(), order));
            }
            Self::Threads => {
                for _ in 0..trial.repeat_count {
                    exploration.add_result(threads::run_script(&trial));
                }
            }
            #[cfg(feature = "shuttle")]
            Self::Shuttle { schedule_count } => return shuttle::run_trial(trial, schedule_count),
            #[cfg(feature = "loom")]
            Self::Loom { preemption_bound } => return loom::run_trial(trial, preemption_bound),
        }
        exploration
    }
}
