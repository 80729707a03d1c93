//! The details of a report with several combinations.

use vcore_verify::audit::TimedOperation;

use super::charts::create_latency_chart;
use super::tables::format_rate_range;
use crate::report::format::{format_compact, format_nanos, format_percent, format_plural};
use crate::report::{Axis, Chart, Page, Table};
use crate::stress::plan::Plan;
use crate::stress::summary::{Summary, get_verdict_name};

/// Returns a table with one row for each combination.
pub fn create_table(summaries: &[Summary]) -> Table {
    let header = [
        "Limiter",
        "Threads",
        "Admitted/s",
        "Spread",
        "Admitted",
        "Admit p50",
        "p99",
        "p99.9",
        "Audit",
    ];
    let mut table = Table::new(header).with_text_column(8);
    for summary in summaries {
        let latencies = summary.latency_ns.get(TimedOperation::Admit.get_name());
        let [p50, p99, p999] = latencies.map_or_else(
            || ["-"; 3].map(str::to_owned),
            |latencies| {
                [latencies.p50, latencies.p99, latencies.p999]
                    .map(|nanos| format_nanos(nanos as f64))
            },
        );
        table.add_row([
            summary.limiter,
            &summary.settings.threads.to_string(),
            &format_compact(summary.admitted_per_second),
            &format_rate_range(summary).unwrap_or_else(|| "-".to_owned()),
            &format_percent(summary.admitted, summary.submitted),
            &p50,
            &p99,
            &p999,
            get_verdict_name(summary.verdict),
        ]);
    }
    table
}

pub fn add_sections(page: &mut Page, plan: &Plan, summaries: &[Summary]) -> anyhow::Result<()> {
    page.add_chart(&create_throughput_chart(plan, summaries))?;
    // Several limiters are compared at the highest thread count, and one limiter at all of them.
    let max_thread_count = plan.thread_counts.iter().copied().max().unwrap_or_default();
    let format_threads = |thread_count: usize| format_plural(thread_count as u64, "thread");
    let (suffix, curves): (String, Vec<(String, &Summary)>) = if plan.limiters.len() > 1 {
        let selected = summaries
            .iter()
            .filter(|summary| summary.settings.threads == max_thread_count);
        (
            format_threads(max_thread_count),
            selected
                .map(|summary| (summary.limiter.to_owned(), summary))
                .collect(),
        )
    } else {
        let curves = summaries
            .iter()
            .map(|summary| (format_threads(summary.settings.threads), summary));
        (summaries[0].limiter.to_owned(), curves.collect())
    };
    for operation in [
        TimedOperation::Admit,
        TimedOperation::Release,
        TimedOperation::Queue,
        TimedOperation::Wait,
    ] {
        let histograms = curves
            .iter()
            .map(|(name, summary)| (name.as_str(), summary.latencies.0.get(&operation)));
        if histograms.clone().any(|(_, histogram)| histogram.is_some()) {
            let title = format!("Latency: {}, {suffix}", operation.get_name());
            page.add_chart(&create_latency_chart(&title, histograms))?;
        }
    }
    page.add_table("Results", &create_table(summaries));
    Ok(())
}

fn create_throughput_chart(plan: &Plan, summaries: &[Summary]) -> Chart {
    let chart = Chart::new(
        "Throughput",
        Axis::count("threads"),
        Axis::linear("admitted a second", format_compact),
    );
    plan.limiters.iter().fold(chart, |chart, &kind| {
        let runs = summaries.iter().filter(|summary| summary.kind == kind);
        let points =
            runs.map(|summary| (summary.settings.threads as f64, summary.admitted_per_second));
        if plan.thread_counts.len() > 1 {
            chart.with_line(kind.to_string(), points)
        } else {
            chart.with_points(kind.to_string(), points)
        }
    })
}
