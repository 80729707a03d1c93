//! Tells the random peaks of a steady load from a change of the load.
//!
//! With short jobs, a peak ends before a transfer could arrive. Shares that follow such peaks cost
//! writes, and take headroom from replicas whose own peaks come next.

use std::time::Duration;

/// The time constant of the moving averages.
const AVERAGING_TIME: Duration = Duration::from_secs(3);

/// A deviation is random if the replica's own jobs release as many cores in this time.
const RELEASE_TIME: Duration = Duration::from_millis(200);

/// The expected peak is this many standard deviations above the mean.
const PEAK_DEVIATIONS: f64 = 2.5;

/// Above this mean utilization of a share, a peak lasts long enough to be worth a transfer.
const MAX_UTILIZATION: f64 = 2.0 / 3.0;

/// Exponential moving averages of one replica's cores in use.
#[derive(Debug, Default)]
pub struct LoadStatistics {
    last_used: u32,
    last_sample_time: Duration,
    mean: f64,
    variance: f64,
    /// In cores a second. It is a lower bound, because a start hides a release in the same sample.
    release_rate: f64,
}

impl LoadStatistics {
    pub fn add_sample(&mut self, used: u32, now: Duration) {
        let elapsed = now.saturating_sub(self.last_sample_time);
        let decay = (-elapsed.div_duration_f64(AVERAGING_TIME)).exp();
        let deviation = f64::from(used) - self.mean;
        let released = f64::from(self.last_used.saturating_sub(used));
        self.mean += (1.0 - decay) * deviation;
        self.variance = decay * self.variance + (1.0 - decay) * deviation.powi(2);
        self.release_rate = decay * self.release_rate + released / AVERAGING_TIME.as_secs_f64();
        (self.last_used, self.last_sample_time) = (used, now);
    }

    /// The largest deviation of the demand, in cores, that counts as random within a share of `limit`.
    pub fn compute_tolerance(&self, limit: u32) -> u32 {
        match self.mean < MAX_UTILIZATION * f64::from(limit) {
            true => (self.release_rate * RELEASE_TIME.as_secs_f64()) as u32,
            false => 0,
        }
    }

    /// Moves `recent_peak` towards the expected peak, by at most `tolerance` and at most doubling it.
    pub fn smooth_peak(&self, recent_peak: u32, tolerance: u32) -> u32 {
        let expected_peak = (self.mean + PEAK_DEVIATIONS * self.variance.sqrt()) as u32;
        let max_peak = recent_peak.saturating_add(tolerance.min(recent_peak));
        expected_peak.clamp(recent_peak.saturating_sub(tolerance), max_peak)
    }
}
