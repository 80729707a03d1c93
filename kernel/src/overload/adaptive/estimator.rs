//! Groups samples into windows, and computes a limit from each. It is sequential and reads no clock.

use super::error_limit::ErrorLimit;
use super::latency_limit::LatencyLimit;
use super::window::{Bounds, Sample, Window, compute_seconds};
use crate::time::Nanos;

const MIN_SAMPLE_COUNT: f64 = 16.0;
/// In seconds. It bounds how often the admitter's limit changes.
const MIN_WINDOW_DURATION: f64 = 0.02;
/// After a decrease to less than this fraction of the limit, the backend's queue must drain.
const LARGE_DECREASE_RATIO: f64 = 0.8;

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Measuring,
    /// The limit was lowered at this time, and no job that started later has ended.
    Draining(Nanos),
    /// The first such job ended at this time. Slow jobs from before the decrease are still ending.
    Settling(Nanos),
}

#[derive(Default)]
pub(super) struct Estimator {
    stage: Stage,
    window: Window,
    /// Whether `window` began at a surge in latency.
    is_surge: bool,
    latency_limit: LatencyLimit,
    error_limit: ErrorLimit,
}

impl Estimator {
    /// Returns `true` if the window is complete.
    pub fn add_sample(&mut self, sample: &Sample) -> bool {
        if self.latency_limit.is_early_abandonment(sample) || !self.advance_stage(sample) {
            return false;
        }
        // The samples from before a surge would dilute it.
        if self.latency_limit.detect_surge(sample) && !self.is_surge {
            (self.window, self.is_surge) = (Window::default(), true);
        }
        let window = &mut self.window;
        window.add_sample(sample);
        if window.sample_count < MIN_SAMPLE_COUNT || window.duration < MIN_WINDOW_DURATION {
            return false;
        }
        self.latency_limit.is_urgent(window)
            || self.error_limit.is_severe(window)
            || (self.latency_limit.is_precise(window) && self.error_limit.is_precise(window))
    }

    /// Returns whether `sample` belongs to the window.
    fn advance_stage(&mut self, sample: &Sample) -> bool {
        if let Stage::Draining(decrease_time) = self.stage
            && sample.start_time >= decrease_time
        {
            self.stage = Stage::Settling(sample.end_time);
        }
        if let Stage::Settling(start_time) = self.stage
            && compute_seconds(start_time, sample.end_time)
                >= self.latency_limit.get_settling_time()
        {
            self.stage = Stage::Measuring;
        }
        matches!(self.stage, Stage::Measuring)
    }

    /// Returns the new limit, and starts the next window.
    pub fn close_window(&mut self, bounds: Bounds, now: Nanos) -> u32 {
        let window = std::mem::take(&mut self.window);
        self.is_surge = false;
        let limit = self.latency_limit.compute_limit(&window, bounds, now);
        let limit = self.error_limit.adjust_limit(limit, &window, bounds);
        let limit = limit.round().min(bounds.max).max(bounds.min);
        if limit < bounds.current * LARGE_DECREASE_RATIO {
            self.stage = Stage::Draining(now);
        }
        limit as u32
    }
}
