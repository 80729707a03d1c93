//! The backend's latency with no queue, and how far that estimate can be trusted.

use std::time::Duration;

use super::window::{OperatingPoint, Window, compute_seconds};
use crate::time::Nanos;

/// The gain for constant latencies, and for those whose deviation is at least their mean. Noisy
/// estimates need more margin, and a queue adds less to percentiles that are already long.
const GAIN_RANGE: (f64, f64) = (1.5, 2.0);
/// A surge is a latency above this multiple of its target.
const SURGE_FACTOR: f64 = 1.5;
/// Bounds the length of a window for heavy-tailed latencies.
const MAX_VARIATION: f64 = 6.0;
/// The time between probes, as a multiple of a probe's duration. So they cost 1% of the throughput.
const PROBE_INTERVAL_FACTOR: f64 = 30.0;
/// A probe is due early if the throughput has changed by this factor since the last one.
const THROUGHPUT_CHANGE_FACTOR: f64 = 2.0;
/// A change by a smaller factor may be noise.
const NOISE_FACTOR: f64 = 1.35;
/// A confirmed baseline is averaged with a measurement within this factor, and replaced by any other.
const MAX_AVERAGED_CHANGE_FACTOR: f64 = 1.6;

/// A window with a limit below the cores that the backend works on.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// The window before the probe, in which the backend was saturated.
    pub origin: OperatingPoint,
    pub start_time: Nanos,
}

/// The conditions under which the baseline needs no probe.
#[derive(Clone, Copy)]
struct Confirmation {
    throughput: f64,
    end_time: Nanos,
}

#[derive(Default)]
pub(super) struct Baseline {
    /// In seconds, or 0 before the first window.
    pub latency: f64,
    /// The squared coefficient of variation of the latencies.
    pub variation: f64,
    pub has_been_probed: bool,
    confirmation: Option<Confirmation>,
}

impl Baseline {
    /// The latency that the limit aims at, as a multiple of the baseline.
    fn get_gain(&self) -> f64 {
        let (min_gain, max_gain) = GAIN_RANGE;
        min_gain + (max_gain - min_gain) * self.variation.min(1.0)
    }

    pub fn get_target_latency(&self) -> f64 {
        self.get_gain() * self.latency
    }

    /// The standard deviation, as a fraction of the mean, up to 1.
    pub fn get_relative_deviation(&self) -> f64 {
        self.variation.sqrt().min(1.0)
    }

    pub fn is_surge(&self, latency: f64) -> bool {
        // Heavy tails raise short averages without any change in the backend.
        let factor = SURGE_FACTOR * self.variation.max(1.0).sqrt();
        self.latency > 0.0 && latency > factor * self.get_target_latency()
    }

    pub fn is_probe_due(&self, point: OperatingPoint, now: Nanos) -> bool {
        self.confirmation.is_none_or(|confirmation| {
            let change_factor =
                compute_change_factor(confirmation.throughput, point.get_throughput());
            now >= confirmation.end_time || change_factor > THROUGHPUT_CHANGE_FACTOR
        })
    }

    /// A queue and a short window both hide variation, so only a probe lowers it.
    pub fn raise_variation(&mut self, window: &Window) {
        self.variation = self.variation.max(window.get_variation().min(1.0));
    }

    /// Lowers the baseline, and makes a probe due, if `latency` is less.
    pub fn lower_latency(&mut self, latency: f64) {
        if latency < self.latency {
            (self.latency, self.confirmation) = (latency, None);
        }
    }

    /// Takes the measurement of a probe. Returns `true` if it was significantly below the baseline.
    pub fn apply_probe(&mut self, probe: Probe, window: &Window, now: Nanos) -> bool {
        let (previous, measured) = (self.latency, window.get_mean_latency());
        let throughput = probe.origin.get_throughput();
        let change_factor = compute_change_factor(previous, measured);
        // A higher throughput may come from a faster backend, whose old baseline is of no use.
        let is_comparable =
            |confirmation: Confirmation| throughput < confirmation.throughput * NOISE_FACTOR;
        let is_averaged = change_factor < MAX_AVERAGED_CHANGE_FACTOR
            && self.confirmation.is_some_and(is_comparable);
        let is_confirmed = is_averaged || change_factor < NOISE_FACTOR;

        self.latency = if is_averaged {
            previous.midpoint(measured)
        } else {
            measured
        };
        self.variation = self
            .variation
            .midpoint(window.get_variation())
            .min(MAX_VARIATION);
        self.has_been_probed = true;
        let interval = compute_seconds(probe.start_time, now) * PROBE_INTERVAL_FACTOR;
        let end_time = now.saturating_add(Duration::from_secs_f64(interval).into());
        self.confirmation = is_confirmed.then_some(Confirmation {
            throughput,
            end_time,
        });
        !is_confirmed && measured < previous
    }

    /// The variation that determines how many samples `window` needs.
    pub fn get_expected_variation(&self, window: &Window) -> f64 {
        self.variation
            .max(window.get_variation())
            .min(MAX_VARIATION)
    }
}

fn compute_change_factor(before: f64, after: f64) -> f64 {
    (before / after).max(after / before)
}
