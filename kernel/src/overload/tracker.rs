//! The measurements of one job, and the controllers that receive them.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use atomic_waker::AtomicWaker;

use super::adaptive::{AdaptiveController, Sample};
use super::goodput::GoodputController;
use super::outcome::Outcome;
use crate::admission::{Demand, RunObserver};
use crate::gate::Priority;
use crate::sync::ShardedArc;
use crate::time::{Clock, Nanos};

/// The part of an `OverloadControl` that does not depend on its admitter's type.
pub(super) struct Controllers {
    pub clock: Clock,
    /// Indexed by priority, as each level has its own waits and often its own timeouts.
    pub goodput: Option<[GoodputController; Priority::ALL.len()]>,
    pub adaptive: Option<Arc<AdaptiveController>>,
    pub observer: Option<Box<dyn RunObserver>>,
}

impl Controllers {
    #[inline]
    pub fn get_goodput(&self, priority: Priority) -> Option<&GoodputController> {
        Some(&self.goodput.as_ref()?[priority as usize])
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Queued,
    /// The job holds its cores. `concurrency` is the cores in use at its start, its own included.
    Running {
        concurrency: u32,
    },
    /// The job was refused in the queue.
    Refused,
}

/// Follows one job through the queue and its run. A job has none unless it waits, the ceiling is
/// adaptive or its run is observed.
pub(super) struct Tracker {
    controllers: ShardedArc<Controllers>,
    /// The observer's index for this job.
    series_index: usize,
    cores: u32,
    priority: Priority,
    stage: Stage,
    /// When `stage` began.
    stage_time: Nanos,
    /// `None` if the job was not queued.
    wait_time: Option<Nanos>,
    /// `Some` while the job is queued under goodput control.
    overdue_waker: Option<Arc<AtomicWaker>>,
    has_outcome: bool,
    pub abandons_on_drop: bool,
    pub is_interrupted: bool,
}

impl Tracker {
    pub fn new(
        controllers: &ShardedArc<Controllers>,
        demand: &Demand<'_>,
        is_queued: bool,
    ) -> Box<Self> {
        let observer = controllers.observer.as_ref();
        let mut tracker = Box::new(Self {
            controllers: controllers.clone(),
            series_index: observer.map_or(0, |observer| observer.find_series_index(demand)),
            cores: demand.cores,
            priority: demand.priority,
            stage: Stage::Queued,
            stage_time: controllers.clock.read(),
            wait_time: None,
            overdue_waker: None,
            has_outcome: false,
            abandons_on_drop: false,
            is_interrupted: false,
        });
        if is_queued {
            tracker.record_enqueue();
        } else {
            tracker.start_run();
        }
        tracker
    }

    fn record_enqueue(&mut self) {
        self.overdue_waker = self
            .get_goodput()
            .map(|goodput| goodput.record_enqueue(self.stage_time));
        if let Some(adaptive) = &self.controllers.adaptive {
            adaptive.record_enqueue(self.cores);
        }
    }

    fn start_run(&mut self) {
        let adaptive = self.controllers.adaptive.as_ref();
        let concurrency = adaptive.map_or(0, |adaptive| adaptive.record_start(self.cores));
        self.stage = Stage::Running { concurrency };
    }

    pub fn record_dequeue(&mut self, is_granted: bool) {
        let (wait_time, now) = self.measure_stage();
        if let Some(goodput) = self.get_goodput() {
            goodput.record_dequeue(wait_time);
        }
        if let Some(adaptive) = &self.controllers.adaptive {
            adaptive.record_dequeue(self.cores);
        }
        (self.wait_time, self.stage_time) = (Some(wait_time), now);
        self.overdue_waker = None;
        self.stage = Stage::Refused;
        if is_granted {
            self.start_run();
        }
    }

    /// Whether the queued job has waited longer than a wait limit that was set after it was queued.
    /// `waker` is woken if that happens later.
    pub fn check_overdue(&self, waker: &Waker) -> bool {
        if let Some(overdue_waker) = &self.overdue_waker {
            overdue_waker.register(waker);
        }
        let read_clock = || self.controllers.clock.read();
        (self.get_goodput()).is_some_and(|goodput| goodput.is_overdue(self.stage_time, read_clock))
    }

    /// The time in the queue, so far or in total.
    pub fn get_wait_time(&self) -> Duration {
        match self.stage {
            Stage::Queued => self.measure_stage().0.into(),
            _ => self.wait_time.map_or(Duration::ZERO, Duration::from),
        }
    }

    /// Excludes the time since the grant from the run time.
    #[cfg(feature = "tower")]
    pub fn restart_run_time(&mut self) {
        self.stage_time = self.controllers.clock.read();
    }

    #[inline]
    pub fn needs_outcome(&self) -> bool {
        !self.has_outcome && (self.wait_time.is_some() || self.controllers.adaptive.is_some())
    }

    pub fn record_outcome(&mut self, outcome: Outcome) {
        let Stage::Running { concurrency } = self.stage else {
            return;
        };
        if !self.needs_outcome() || self.is_interrupted {
            return;
        }
        self.has_outcome = true;
        let (run_time, now) = self.measure_stage();
        let is_abandoned = outcome == Outcome::Abandoned;
        if let (Some(goodput), Some(wait_time)) = (self.get_goodput(), self.wait_time) {
            if is_abandoned {
                goodput.record_abandoned_run(wait_time, run_time, now);
            } else {
                goodput.record_completion(run_time);
            }
        }
        // A caller that spent most of its timeout in the queue says nothing about the backend.
        if let Some(adaptive) = &self.controllers.adaptive
            && !(is_abandoned && self.wait_time > Some(run_time))
        {
            adaptive.record_sample(&Sample {
                start_time: self.stage_time,
                end_time: now,
                cores: self.cores,
                concurrency,
                outcome,
            });
        }
    }

    fn get_goodput(&self) -> Option<&GoodputController> {
        self.controllers.get_goodput(self.priority)
    }

    /// Returns the time in the current stage, and the current time.
    fn measure_stage(&self) -> (Nanos, Nanos) {
        let now = self.controllers.clock.read();
        (now.saturating_sub(self.stage_time), now)
    }

    fn record_departure(&self) {
        if let Some(goodput) = self.get_goodput() {
            let (wait_time, now) = self.measure_stage();
            goodput.record_departure(wait_time, now);
        }
        if let Some(adaptive) = &self.controllers.adaptive {
            adaptive.record_dequeue(self.cores);
        }
    }

    fn record_release(&mut self) {
        if self.abandons_on_drop {
            self.record_outcome(Outcome::Abandoned);
        }
        if let Some(adaptive) = &self.controllers.adaptive {
            adaptive.record_release(self.cores);
        }
        if let Some(observer) = &self.controllers.observer {
            let run_time = self.measure_stage().0.into();
            observer.record_run(
                self.series_index,
                self.priority,
                run_time,
                self.is_interrupted,
            );
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        match self.stage {
            Stage::Queued => self.record_departure(),
            Stage::Running { .. } => self.record_release(),
            Stage::Refused => {}
        }
    }
}
