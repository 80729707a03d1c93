//! The limit that the backend's latency allows.
//!
//! By Little's law, a backend with `concurrency` cores in flight at `latency` is working on
//! `concurrency * baseline / latency` of them, where `baseline` is its latency with no queue. The
//! limit is a multiple of that, the gain. So it grows by the gain while the backend has no queue,
//! and settles where the latency is the gain times the baseline.
//!
//! The baseline is not an average of latencies under load, which would drift upwards with the limit
//! that it produces. It is measured in a probe: one window with a limit below the cores that the
//! backend works on. A baseline that is too high still falls in each probe, as the queue is shorter.

use super::baseline::{Baseline, Probe};
use super::window::{Bounds, OperatingPoint, Sample, Window};
use crate::overload::outcome::Outcome;
use crate::time::Nanos;

/// With fewer jobs in flight and the limit not reached, a high latency is not a backlog.
const MIN_BACKLOG_JOB_COUNT: f64 = 8.0;
/// The samples that a window needs for each unit of squared coefficient of variation. They give
/// standard errors of 18% in general and 12% in a shallow probe.
const SAMPLES_PER_VARIATION: f64 = 32.0;
const PROBE_SAMPLES_PER_VARIATION: f64 = 64.0;
/// A shorter probe could miss a minority of slow jobs.
const MIN_PROBE_SAMPLE_COUNT: f64 = 32.0;
/// A window with fewer latencies has almost only failures.
const MIN_LATENCY_COUNT: f64 = 12.0;
/// A latency or a concurrency within this factor of another is about the same.
const SIMILARITY_FACTOR: f64 = 1.15;
/// A probe's limit, as a fraction of the cores that the backend is estimated to work on.
const PROBE_FRACTION: f64 = 0.7;
/// A probe divides the concurrency by at most these: in general, and while the baseline comes from
/// the first, quickest jobs of a variable workload.
const MAX_PROBE_DEPTH: f64 = 9.0;
const MAX_FIRST_PROBE_DEPTH: f64 = 2.5;
/// A probe that divides the concurrency by more than this is slow to sample, and costs most of the
/// throughput. It needs only the precision of any other window.
const DEEP_PROBE_DEPTH: f64 = 4.0;
/// A probe with fewer jobs in flight is not repeated because the backend kept its throughput.
const MIN_REPEATED_PROBE_JOB_COUNT: f64 = 3.0;
/// The fraction of abandoned jobs above which timeouts hide the true latency.
const MAX_ABANDONED_RATE: f64 = 0.5;
/// The growth for each window in which the backend has no queue, if the gain gives less.
const MIN_GROWTH_FACTOR: f64 = 1.25;
/// The limit grows to at most this multiple of the mean concurrency, or to its initial value.
const MAX_HEADROOM_FACTOR: f64 = 3.0;

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Starting,
    /// The concurrency was still rising in the last window, and had this value.
    WarmingUp(f64),
    Tracking,
    Probing(Probe),
    /// The window after a probe, in which the backend's queue refills.
    Recovering,
}

#[derive(Default)]
pub(super) struct LatencyLimit {
    baseline: Baseline,
    phase: Phase,
    /// A moving average over about eight samples.
    recent_latency: f64,
}

impl LatencyLimit {
    /// In seconds: how long after a decrease the slow jobs from before it keep ending.
    pub fn get_settling_time(&self) -> f64 {
        2.0 * self.baseline.latency * self.baseline.get_relative_deviation()
    }

    /// Whether the caller left before even an unloaded backend would have responded.
    pub fn is_early_abandonment(&self, sample: &Sample) -> bool {
        sample.outcome == Outcome::Abandoned && sample.get_latency() < Some(self.baseline.latency)
    }

    pub fn detect_surge(&mut self, sample: &Sample) -> bool {
        if let Some(latency) = sample.get_latency() {
            self.recent_latency += (latency - self.recent_latency) / 8.0;
        }
        self.baseline.is_surge(self.recent_latency)
    }

    /// Whether `window` cannot wait for more samples.
    pub fn is_urgent(&self, window: &Window) -> bool {
        // Under overload, only the very first jobs see no queue.
        matches!(self.phase, Phase::Starting) || self.baseline.is_surge(window.get_mean_latency())
    }

    pub fn is_precise(&self, window: &Window) -> bool {
        let variation = self.baseline.get_expected_variation(window);
        let sample_count = match self.phase {
            Phase::Probing(probe) => {
                let depth = probe.origin.concurrency / window.get_operating_point().concurrency;
                let samples_per_variation = match depth > DEEP_PROBE_DEPTH {
                    true => SAMPLES_PER_VARIATION,
                    false => PROBE_SAMPLES_PER_VARIATION,
                };
                MIN_PROBE_SAMPLE_COUNT.max(samples_per_variation * variation)
            }
            _ => SAMPLES_PER_VARIATION * variation,
        };
        // A window shorter than a job would not show the effect of its own limit.
        window.sample_count >= sample_count && window.duration >= window.get_mean_latency()
    }

    pub fn compute_limit(&mut self, window: &Window, bounds: Bounds, now: Nanos) -> f64 {
        if window.get_latency_count() < MIN_LATENCY_COUNT {
            return bounds.current;
        }
        self.recent_latency = self.baseline.latency;
        let point = window.get_operating_point();
        let phase = std::mem::replace(&mut self.phase, Phase::Tracking);
        if self.warm_up(phase, window, bounds) {
            return bounds.current;
        }
        if window.get_abandoned_rate() > MAX_ABANDONED_RATE {
            // The latency is the callers' timeout. The true one is longer, and is assumed to be double.
            self.baseline.lower_latency(point.latency / 3.0);
            return self.start_probe(
                OperatingPoint {
                    latency: 2.0 * point.latency,
                    ..point
                },
                now,
            );
        }
        match phase {
            Phase::Probing(probe) => self.finish_probe(probe, window, now),
            Phase::Recovering => self.track_baseline(window, bounds),
            _ if self.is_saturated(window, bounds) && self.baseline.is_probe_due(point, now) => {
                self.start_probe(point, now)
            }
            _ => self.track_baseline(window, bounds),
        }
    }

    /// Sets the initial baseline, and returns `true` while the limit should stay as it is.
    ///
    /// The first window has too few slow jobs. If the concurrency levels off below the limit, the
    /// backend keeps up, and that later window is a better baseline.
    fn warm_up(&mut self, phase: Phase, window: &Window, bounds: Bounds) -> bool {
        let (point, is_reached) = (
            window.get_operating_point(),
            window.has_reached(bounds.current),
        );
        match phase {
            Phase::Starting => self.baseline.latency = point.latency,
            Phase::WarmingUp(_) if is_reached => {}
            Phase::WarmingUp(previous) if point.concurrency < SIMILARITY_FACTOR * previous => {
                self.baseline.latency = point.latency;
                return false;
            }
            Phase::WarmingUp(_) => {}
            _ => return false,
        }
        self.baseline.raise_variation(window);
        if !is_reached {
            self.phase = Phase::WarmingUp(point.concurrency);
        }
        !is_reached
    }

    fn is_saturated(&self, window: &Window, bounds: Bounds) -> bool {
        let (point, target_latency) = (
            window.get_operating_point(),
            self.baseline.get_target_latency(),
        );
        if window.has_reached(bounds.current) {
            return point.latency > 0.8 * target_latency;
        }
        point.latency > target_latency
            && point.concurrency >= MIN_BACKLOG_JOB_COUNT * window.get_mean_job_cores()
    }

    /// The limit for a backend that has the throughput of `point`.
    fn compute_target(&self, point: OperatingPoint) -> f64 {
        point.get_throughput() * self.baseline.get_target_latency()
    }

    fn track_baseline(&mut self, window: &Window, bounds: Bounds) -> f64 {
        let (point, is_reached) = (
            window.get_operating_point(),
            window.has_reached(bounds.current),
        );
        self.baseline.raise_variation(window);
        let upper_latency = point.latency * (1.25 + self.baseline.get_relative_deviation());
        if upper_latency < self.baseline.latency {
            // The backend has become faster, and may still have a queue.
            self.baseline
                .lower_latency(point.latency.midpoint(upper_latency));
        }
        let target = self.compute_target(point).min(2.0 * point.concurrency);
        if self.is_saturated(window, bounds) {
            // Half a step, so that the noise of one window does not cause a surge in the next.
            let is_damped = is_reached && !self.baseline.is_surge(point.latency);
            return if is_damped {
                target.midpoint(point.concurrency)
            } else {
                target
            };
        }
        let mut limit = target.max(bounds.current);
        if point.latency < SIMILARITY_FACTOR * self.baseline.latency {
            // Bursts need a limit well above the mean concurrency.
            let headroom_limit = MAX_HEADROOM_FACTOR * point.concurrency;
            let max_limit = match is_reached {
                true => headroom_limit,
                false if headroom_limit < bounds.current => bounds.initial,
                false => bounds.current,
            };
            limit = limit.max(max_limit.min(MIN_GROWTH_FACTOR * bounds.current + 0.5));
        }
        limit
    }

    fn start_probe(&mut self, origin: OperatingPoint, start_time: Nanos) -> f64 {
        self.phase = Phase::Probing(Probe { origin, start_time });
        let is_biased = !self.baseline.has_been_probed && self.baseline.variation > 0.25;
        let max_depth = if is_biased {
            MAX_FIRST_PROBE_DEPTH
        } else {
            MAX_PROBE_DEPTH
        };
        let working_cores = origin.get_throughput() * self.baseline.latency;
        (PROBE_FRACTION * working_cores).max(origin.concurrency / max_depth)
    }

    fn finish_probe(&mut self, probe: Probe, window: &Window, now: Nanos) -> f64 {
        let (point, origin) = (window.get_operating_point(), probe.origin);
        if point.latency > SIMILARITY_FACTOR * origin.latency
            && self.baseline.is_surge(point.latency)
        {
            // The latency rose as the limit fell, so the backend changed during the probe.
            return self.start_probe(point, now).max(point.concurrency / 2.0);
        }
        let was_too_high = self.baseline.apply_probe(probe, window, now);
        if was_too_high
            && point.concurrency >= MIN_REPEATED_PROBE_JOB_COUNT * window.get_mean_job_cores()
            && point.get_throughput() > 0.8 * origin.get_throughput()
        {
            // The backend kept its throughput, so it still has a queue.
            return self
                .start_probe(point, now)
                .min(point.concurrency / 2.0 + 1.0);
        }
        self.phase = Phase::Recovering;
        // After timeouts, the throughput of `origin` is a guess that the probe may have exceeded.
        self.compute_target(origin).max(self.compute_target(point))
    }
}
