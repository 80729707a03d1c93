//! The order of a comparison's runs, and the statistics of their repeats.

use serde::{Deserialize, Serialize};

/// Returns the contender index of each run, for `round_count` rounds in which every contender runs
/// once. The order rotates by one each round, so that drift in the machine's speed affects all
/// contenders equally.
pub fn interleave_runs(contender_count: usize, round_count: usize) -> impl Iterator<Item = usize> {
    (0..round_count).flat_map(move |round| {
        (0..contender_count).map(move |position| (position + round) % contender_count)
    })
}

/// The median and range of repeated measurements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// The median.
    pub median: f64,
    /// The lowest sample.
    pub min: f64,
    /// The highest sample.
    pub max: f64,
}

impl Spread {
    /// Summarizes `samples`.
    ///
    /// # Panics
    /// If `samples` is empty.
    pub fn from_samples(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        Self {
            median: compute_median(&mut samples),
            min: samples[0],
            max: samples[samples.len() - 1],
        }
    }
}

/// Sorts `samples` and returns their median.
///
/// # Panics
/// If `samples` is empty.
pub fn compute_median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleave_runs_each_round_rotates_order() {
        let order: Vec<usize> = interleave_runs(3, 3).collect();
        assert_eq!(order, [0, 1, 2, 1, 2, 0, 2, 0, 1]);
    }

    #[test]
    fn spread_even_sample_count_averages_middle_pair() {
        let Spread { median, min, max } = Spread::from_samples([9.0, 1.0, 4.0, 2.0]);
        assert_eq!((median, min, max), (3.0, 1.0, 9.0));
        assert_eq!(Spread::from_samples([9.0, 1.0, 4.0]).median, 4.0);
    }
}
