//! A run's progress, and samples of its load.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::audit::auditor::AuditState;
use crate::audit::options::AuditOptions;
use crate::audit::report::LoadSample;
use crate::mutex::lock_mutex;
use crate::{Capabilities, Limiter};

/// The number of samples in a run of any length.
const SAMPLE_COUNT: f64 = 400.0;

pub struct Timeline {
    pub start: Instant,
    submissions: u64,
    duration: Option<Duration>,
    next_sample_index: AtomicU64,
    samples: Mutex<Vec<LoadSample>>,
}

impl Timeline {
    pub fn start_run(options: &AuditOptions) -> Self {
        Self {
            start: Instant::now(),
            submissions: options.submissions,
            duration: options.duration,
            next_sample_index: AtomicU64::new(0),
            samples: Mutex::default(),
        }
    }

    /// Returns the completed fraction of the run after `position` submissions.
    pub fn compute_progress(&self, position: u64) -> f64 {
        let by_time = self.duration.map_or(0.0, |duration| {
            self.start.elapsed().div_duration_f64(duration)
        });
        by_time
            .max(position as f64 / self.submissions as f64)
            .min(1.0)
    }

    /// Takes a sample if one is due at `progress`.
    pub fn sample_load<L: Limiter>(&self, progress: f64, limiter: &L, state: &AuditState) {
        let index = (progress * SAMPLE_COUNT) as u64;
        let advance_index = |next_index| (index >= next_index).then_some(index + 1);
        if self
            .next_sample_index
            .try_update(Ordering::Relaxed, Ordering::Relaxed, advance_index)
            .is_err()
        {
            return;
        }
        let (cores, queued) = if L::CAPABILITIES.contains(Capabilities::SNAPSHOT) {
            let snapshot = limiter.read_snapshot();
            (snapshot.in_use, Some(snapshot.queued))
        } else if state.is_enabled {
            (state.get_cores(), None)
        } else {
            return;
        };
        let mut samples = lock_mutex(&self.samples);
        samples.push(LoadSample {
            time: self.start.elapsed(),
            cores,
            queued,
        });
    }

    pub fn take_samples(&self) -> Vec<LoadSample> {
        std::mem::take(&mut lock_mutex(&self.samples))
    }
}
