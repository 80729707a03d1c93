//! The page of a replay: who causes the refusals, and when.

use std::cmp::Reverse;

use anyhow::Result;
use vcore_planner::history::History;
use vcore_planner::replay::{Timeline, TimelineSlice};

use super::labels::format_cost;
use super::replay_text::ReplayReport;
use super::timeline_charts::TimelineCharts;
use crate::report::format::{format_count, format_seconds};
use crate::report::page::Page;
use crate::report::table::Table;

const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MAX_LISTED_INTERVALS: usize = 10;

/// Builds the page for `vcore replay --report`.
pub fn build_replay_page(
    report: &ReplayReport,
    history: &History,
    timeline: &Timeline,
) -> Result<Page> {
    let (summary, charts) = (&report.summary, TimelineCharts { history, timeline });
    let outcomes = &summary.all.outcomes;
    let mut page = Page::new("Who causes the 430s, and when?");
    let sentences: Vec<String> = [report.describe_outcome()]
        .into_iter()
        .chain(report.describe_top_holder())
        .collect();
    page.add_verdict(outcomes.lost == 0, &sentences.join(" "));
    page.add_metrics([
        ("Jobs lost", format_count(outcomes.lost)),
        (
            "Interactive jobs lost",
            format_count(summary.interactive.outcomes.lost),
        ),
        (
            "p95 background wait",
            format_seconds(summary.background.wait_p95_s),
        ),
        ("Cost", format_cost(summary.bill.cost)),
    ]);
    report
        .list_remarks()
        .iter()
        .for_each(|remark| page.add_paragraph(remark));
    page.add_chart(&charts.build_cores_chart("Cores by workspace".to_owned(), summary.ceiling))?;

    let has_refusals = outcomes.lost > outcomes.too_large;
    if let Some(grid) = summary
        .refusals_by_weekday_and_hour
        .filter(|_| has_refusals)
    {
        let heading = format!("Refusals by weekday and hour ({})", charts.get_zone_name());
        let rows: Vec<_> = WEEKDAYS.into_iter().zip(grid).collect();
        page.add_heatmap(&heading, &rows);
    }
    page.add_table("Workspaces", &report.build_workspace_table());
    if has_refusals {
        let width = format_seconds(timeline.slice_width.as_secs_f64());
        let heading = format!("Who held the cores in the worst intervals of {width}");
        page.add_table(&heading, &build_interval_table(&charts));
    }
    page.add_table("Outcomes and waits", &report.build_kind_table());
    for chart in
        charts.build_backlog_charts(&format!("on {}", summary.capacity), summary.queue_limit)
    {
        page.add_chart(&chart)?;
    }
    Ok(page)
}

fn build_interval_table(charts: &TimelineCharts) -> Table {
    let mut slices: Vec<_> = charts
        .timeline
        .slices
        .iter()
        .filter(|slice| slice.refusal_count > 0)
        .collect();
    slices.sort_by_key(|slice| Reverse(slice.refusal_count));
    let mut table =
        Table::new(["From", "Refusals", "Mean VCores held at those refusals"]).with_text_column(2);
    for slice in slices.into_iter().take(MAX_LISTED_INTERVALS) {
        let holders = describe_holders(slice, &charts.timeline.series_names);
        table.add_row([
            charts.format_time(slice.start),
            format_count(slice.refusal_count),
            holders,
        ]);
    }
    table
}

fn describe_holders(slice: &TimelineSlice, names: &[String]) -> String {
    let mut holders: Vec<_> = slice.refusal_cores_by_series.iter().zip(names).collect();
    holders.retain(|(core_sum, _)| **core_sum > 0);
    holders.sort_by_key(|(core_sum, _)| Reverse(**core_sum));
    let format_holder = |(core_sum, name): &(&u64, &String)| {
        format!(
            "{name} {}",
            format_count(core_sum.div_ceil(slice.refusal_count))
        )
    };
    match holders.iter().map(format_holder).collect::<Vec<_>>() {
        phrases if phrases.is_empty() => "none".to_owned(),
        phrases => phrases.join(", "),
    }
}
