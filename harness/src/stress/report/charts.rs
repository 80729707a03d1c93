//! Latency against percentile.

use hdrhistogram::Histogram;

use crate::report::format::format_nanos;
use crate::report::{Axis, Chart};

const POINTS_PER_DECADE: u32 = 25;

/// Returns a chart with one curve for each named histogram. A name without one keeps its color, so
/// that the charts of one page agree.
pub fn create_latency_chart<'a>(
    title: &str,
    histograms: impl Iterator<Item = (&'a str, Option<&'a Histogram<u64>>)>,
) -> Chart {
    // The axis is 1 / (1 - quantile), so each decade adds a nine.
    let percentile_axis = Axis::log("percentile", |inverse_tail| {
        let precision = (inverse_tail.log10().round() as usize).saturating_sub(2);
        format!("{:.precision$}%", 100.0 - 100.0 / inverse_tail)
    });
    let chart = Chart::new(title, percentile_axis, Axis::log("latency", format_nanos));
    histograms.fold(chart, |chart, (name, histogram)| {
        chart.with_line(name, histogram.into_iter().flat_map(list_points))
    })
}

/// Returns the latency that one sample in N exceeds against N, up to the sample count.
fn list_points(histogram: &Histogram<u64>) -> impl Iterator<Item = (f64, f64)> {
    (0..=histogram.len().ilog10() * POINTS_PER_DECADE).map(|index| {
        let inverse_tail = 10_f64.powf(f64::from(index) / f64::from(POINTS_PER_DECADE));
        (
            inverse_tail,
            histogram.value_at_quantile(1.0 - 1.0 / inverse_tail) as f64,
        )
    })
}
