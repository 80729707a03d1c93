//! Latency distributions.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;
use vcore_verify::audit::{LatencySample, TimedOperation};

/// A histogram in nanoseconds for each operation that has been timed.
#[derive(Debug, Default)]
pub struct Latencies(pub BTreeMap<TimedOperation, Histogram<u64>>);

impl Latencies {
    pub fn record_samples(&mut self, samples: &[LatencySample]) {
        let create_histogram = || Histogram::new(3).expect("3 significant digits are valid");
        for sample in samples {
            let histogram = self
                .0
                .entry(sample.operation)
                .or_insert_with(create_histogram);
            histogram
                .record(sample.nanos)
                .expect("the histogram grows to fit any latency");
        }
    }

    /// Returns the percentiles of each operation, by its name.
    pub fn compute_percentiles(&self) -> BTreeMap<&'static str, Percentiles> {
        let histograms = self.0.iter();
        histograms
            .map(|(operation, histogram)| (operation.get_name(), histogram.into()))
            .collect()
    }
}

/// Points of one latency distribution, in nanoseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub samples: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl From<&Histogram<u64>> for Percentiles {
    fn from(histogram: &Histogram<u64>) -> Self {
        Self {
            samples: histogram.len(),
            p50: histogram.value_at_quantile(0.5),
            p90: histogram.value_at_quantile(0.9),
            p99: histogram.value_at_quantile(0.99),
            p999: histogram.value_at_quantile(0.999),
            max: histogram.max(),
        }
    }
}
