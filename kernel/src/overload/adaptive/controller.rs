//! Connects the estimator to an admitter, without making any thread wait for another.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::CachePadded;

use super::estimator::Estimator;
use super::job_sizes::JobSizes;
use super::settings::AdaptiveCeiling;
use super::window::{Bounds, Sample};
use crate::admission::Admit;

/// The default initial limit, in jobs. It is low enough that a small backend has a short backlog.
const INITIAL_JOB_COUNT: u32 = 64;

/// The object-safe part of [`Admit`] that the controller uses.
trait Actuator: Send + Sync {
    fn get_ceiling(&self) -> u32;
    fn apply_limit(&self, cores: u32);
}

impl<A: Admit> Actuator for A {
    fn get_ceiling(&self) -> u32 {
        self.snapshot().ceiling
    }

    fn apply_limit(&self, cores: u32) {
        self.set_usable_cores(cores);
    }
}

pub(in crate::overload) struct AdaptiveController {
    settings: AdaptiveCeiling,
    actuator: Box<dyn Actuator>,
    /// The estimator's output, or 0 before the first request.
    estimated_limit: AtomicU32,
    /// The limit that the admitter has, or 0 before the first request.
    applied_limit: AtomicU32,
    /// The admitter's ceiling when it was last read.
    ceiling: AtomicU32,
    job_sizes: JobSizes,
    running_cores: CachePadded<AtomicU32>,
    /// Only ever tried: a sample that finds it locked is skipped, which biases no statistic.
    estimator: CachePadded<Mutex<Estimator>>,
}

impl AdaptiveController {
    pub fn new(settings: AdaptiveCeiling, admitter: impl Admit) -> Self {
        Self {
            settings,
            estimated_limit: AtomicU32::new(0),
            applied_limit: AtomicU32::new(0),
            ceiling: AtomicU32::new(admitter.get_ceiling()),
            actuator: Box::new(admitter),
            job_sizes: JobSizes::default(),
            running_cores: CachePadded::default(),
            estimator: CachePadded::default(),
        }
    }

    /// Returns `u32::MAX` before the first request.
    pub fn get_limit(&self) -> u32 {
        match self.applied_limit.load(Ordering::SeqCst) {
            0 => u32::MAX,
            limit => limit,
        }
    }

    /// Raises the limit to `cores` if it is lower, so that the job can run.
    pub fn record_request(&self, cores: u32) {
        if cores > self.ceiling.load(Ordering::Relaxed) {
            let ceiling = self.actuator.get_ceiling();
            self.ceiling.store(ceiling, Ordering::Relaxed);
            if cores > ceiling {
                return;
            }
        }
        self.job_sizes.record_request(cores);
        self.ensure_limit_fits(cores);
    }

    pub fn record_enqueue(&self, cores: u32) {
        self.job_sizes.record_enqueue(cores);
        self.ensure_limit_fits(cores);
    }

    pub fn record_dequeue(&self, cores: u32) {
        self.job_sizes.record_dequeue(cores);
    }

    /// Returns the running cores, `cores` included.
    pub fn record_start(&self, cores: u32) -> u32 {
        self.running_cores.fetch_add(cores, Ordering::Relaxed) + cores
    }

    pub fn record_release(&self, cores: u32) {
        self.running_cores.fetch_sub(cores, Ordering::Relaxed);
    }

    pub fn record_sample(&self, sample: &Sample) {
        let Ok(mut estimator) = self.estimator.try_lock() else {
            return;
        };
        if !estimator.add_sample(sample) {
            return;
        }
        self.job_sizes.start_window();
        let ceiling = self.actuator.get_ceiling();
        self.ceiling.store(ceiling, Ordering::Relaxed);
        let bounds = Bounds {
            current: self.get_limit().min(ceiling).into(),
            min: self.get_min_limit().into(),
            max: ceiling.into(),
            initial: self.get_initial_limit(sample.cores).into(),
        };
        let limit = estimator.close_window(bounds, sample.end_time);
        self.estimated_limit.store(limit, Ordering::SeqCst);
        // Applying a limit runs wakers, whose panic must not poison the lock.
        drop(estimator);
        self.apply_limit();
    }

    fn ensure_limit_fits(&self, cores: u32) {
        if cores > self.applied_limit.load(Ordering::SeqCst) {
            let initial_limit = self.get_initial_limit(cores);
            // It fails for every request but the first.
            let _ = (self.estimated_limit).compare_exchange(
                0,
                initial_limit,
                Ordering::SeqCst,
                Ordering::SeqCst,
            );
            self.apply_limit();
        }
    }

    fn get_initial_limit(&self, job_cores: u32) -> u32 {
        let default_limit = job_cores.saturating_mul(INITIAL_JOB_COUNT);
        self.settings.initial_cores.unwrap_or(default_limit).max(1)
    }

    fn get_min_limit(&self) -> u32 {
        self.settings.min_cores.max(self.job_sizes.get_max_cores())
    }

    fn apply_limit(&self) {
        let compute_limit = || {
            self.estimated_limit
                .load(Ordering::SeqCst)
                .max(self.get_min_limit())
        };
        let mut limit = compute_limit();
        // A retry means that another thread changed an input, and this thread may have overwritten
        // the limit that it applied.
        loop {
            self.applied_limit.store(limit, Ordering::SeqCst);
            self.actuator.apply_limit(limit);
            let latest = compute_limit();
            if latest == limit {
                return;
            }
            limit = latest;
        }
    }
}

impl Drop for AdaptiveController {
    fn drop(&mut self) {
        if *self.applied_limit.get_mut() != 0 {
            self.actuator.apply_limit(u32::MAX);
        }
    }
}
