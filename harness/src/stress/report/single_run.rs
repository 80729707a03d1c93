//! The details of a report with one combination.

use vcore_verify::audit::LoadSample;

use super::charts::create_latency_chart;
use super::tables::format_rate_range;
use crate::report::format::{
    format_compact, format_count, format_nanos, format_percent, format_plural, format_seconds,
};
use crate::report::{Axis, Chart, Page, Table};
use crate::stress::latency::Percentiles;
use crate::stress::summary::Summary;

/// Returns the paragraphs of the terminal's text.
pub fn render_blocks(summary: &Summary) -> Vec<String> {
    let mut throughput = format!(
        "{} in {}: {} a second ({} admitted a second)",
        format_plural(summary.submitted, "submission"),
        format_seconds(summary.seconds),
        format_compact(summary.per_second),
        format_compact(summary.admitted_per_second),
    );
    throughput.extend(format_repeats(summary).map(|repeats| format!("\n{repeats}")));
    let mut blocks = vec![throughput, create_outcome_table(summary).to_string()];
    blocks.extend(
        (!summary.latency_ns.is_empty()).then(|| create_latency_table(summary).to_string()),
    );
    let peaks = format_peaks(summary)
        .map(|[cores, queue]| format!("Peaks seen: {cores} cores in use, {queue} jobs waiting"));
    let lines: Vec<String> = peaks
        .into_iter()
        .chain(list_activity_lines(summary))
        .collect();
    blocks.push(lines.join("\n"));
    blocks
}

pub fn add_sections(page: &mut Page, summary: &Summary) -> anyhow::Result<()> {
    let peaks =
        format_peaks(summary).map(|[cores, queue]| [("Peak cores", cores), ("Peak queue", queue)]);
    let metrics = [
        ("Submissions", format_count(summary.submitted)),
        ("Time", format_seconds(summary.seconds)),
        ("Submitted a second", format_compact(summary.per_second)),
    ];
    page.add_metrics(metrics.into_iter().chain(peaks.into_iter().flatten()));
    if let Some(repeats) = format_repeats(summary) {
        page.add_paragraph(&repeats);
    }
    if let Some(chart) = create_timeline_chart(summary, "Cores in use", "cores", |sample| {
        Some(sample.cores)
    }) {
        page.add_chart(&chart.with_limit("ceiling", summary.settings.ceiling.into()))?;
    }
    if let Some(chart) =
        create_timeline_chart(summary, "Jobs waiting", "jobs", |sample| sample.queued)
    {
        page.add_chart(&chart.with_limit("queue limit", summary.settings.queue_limit.into()))?;
    }
    let histograms = summary
        .latencies
        .0
        .iter()
        .map(|(operation, histogram)| (operation.get_name(), Some(histogram)));
    page.add_chart(&create_latency_chart("Latency", histograms))?;
    page.add_table("Latency percentiles", &create_latency_table(summary));
    page.add_table("Outcomes", &create_outcome_table(summary));
    list_activity_lines(summary)
        .iter()
        .for_each(|line| page.add_paragraph(line));
    Ok(())
}

fn format_repeats(summary: &Summary) -> Option<String> {
    let range = format_rate_range(summary)?;
    Some(format!(
        "Spread of {} repeats: {range} admitted a second",
        summary.repeats
    ))
}

/// Returns the peaks of the cores and of the queue, if the run was audited.
fn format_peaks(summary: &Summary) -> Option<[String; 2]> {
    let format_peak =
        |peak: u64, limit: u32| format!("{} of {}", format_count(peak), format_count(limit));
    let settings = &summary.settings;
    Some([
        format_peak(summary.peak_cores?, settings.ceiling),
        format_peak(summary.peak_queue?, settings.queue_limit),
    ])
}

fn list_activity_lines(summary: &Summary) -> Vec<String> {
    let [grown, denied, shrunk] =
        [summary.grown, summary.growth_denied, summary.shrunk].map(format_count);
    let mut lines = vec![format!(
        "Scaling: {grown} up, {denied} denied, {shrunk} down"
    )];
    if summary.resizes > 0 {
        lines.push(format!(
            "Limits: {} under load",
            format_plural(summary.resizes, "change")
        ));
    }
    if let Some(mean_cores) = summary.settings.load.and(summary.mean_cores) {
        let utilization =
            format_percent(mean_cores.round() as u64, summary.settings.ceiling.into());
        lines.push(format!(
            "Utilization: {utilization} of the ceiling on average"
        ));
    }
    lines
}

fn create_outcome_table(summary: &Summary) -> Table {
    let mut table = Table::new(["Outcome", "Jobs", "Share"]);
    let mut add_outcome = |name: &str, job_count: u64| {
        table.add_row([
            name,
            &format_count(job_count),
            &format_percent(job_count, summary.submitted),
        ]);
    };
    add_outcome(
        "admitted at once",
        summary.admitted - summary.admitted_from_queue,
    );
    add_outcome("admitted from the queue", summary.admitted_from_queue);
    for (cause, &job_count) in &summary.rejected_by_cause {
        add_outcome(&format!("rejected: {}", cause.replace('_', " ")), job_count);
    }
    add_outcome("expired", summary.expired);
    add_outcome("cancelled", summary.cancelled);
    table
}

fn create_latency_table(summary: &Summary) -> Table {
    let mut table = Table::new(["Latency", "p50", "p90", "p99", "p99.9", "max", "Samples"]);
    for (operation, histogram) in &summary.latencies.0 {
        let Percentiles {
            samples,
            p50,
            p90,
            p99,
            p999,
            max,
        } = histogram.into();
        let times = [p50, p90, p99, p999, max].map(|nanos| format_nanos(nanos as f64));
        let name = operation.get_name().to_owned();
        table.add_row(
            [name]
                .into_iter()
                .chain(times)
                .chain([format_count(samples)]),
        );
    }
    table
}

/// Returns `None` if no sample has the value.
fn create_timeline_chart(
    summary: &Summary,
    title: &str,
    unit: &str,
    get_value: fn(&LoadSample) -> Option<u32>,
) -> Option<Chart> {
    let create_point =
        |sample: &LoadSample| Some((sample.time.as_secs_f64(), f64::from(get_value(sample)?)));
    let points: Vec<_> = summary.timeline.iter().filter_map(create_point).collect();
    let time_axis = Axis::linear("time", |seconds| {
        format!("{} s", (seconds * 1e6).round() / 1e6)
    });
    (!points.is_empty())
        .then(|| Chart::new(title, time_axis, Axis::count(unit)).with_area("sampled", points))
}
