//! The page of a plan: the answer, cost against waiting, and the load over time.

use anyhow::Result;
use vcore_planner::plan::{Candidate, JobFilter, Plan, Setup, Variant, record_timeline};

use super::labels::format_hours;
use super::plan_text::{
    PlanReport, describe_verdict, format_monthly_cost, iter_pay_as_you_go, list_failure_phrases,
};
use super::timeline_charts::TimelineCharts;
use crate::report::axis::Axis;
use crate::report::chart::Chart;
use crate::report::format::{format_compact, format_count, format_seconds};
use crate::report::page::Page;
use crate::report::table::Table;

/// Builds the page for `vcore plan --report`.
pub fn build_plan_page(report: PlanReport) -> Result<Page> {
    let plan = report.plan;
    let best = plan.find_recommended();
    let featured = best.unwrap_or_else(|| plan.find_closest());
    let mut page = Page::new("Which Fabric capacity serves these Spark jobs?");
    page.add_verdict(best.is_some(), &report.list_answer_sentences().join(" "));
    page.add_metrics([
        ("Cost a month", format_monthly_cost(featured)),
        ("p95 wait", format_seconds(featured.service.wait_p95_s)),
        ("Jobs lost", format_count(featured.service.outcomes.lost)),
        (
            "Throttled a month",
            format_hours(featured.throttled_hours_per_month.delayed_or_rejected),
        ),
    ]);
    report
        .list_remarks()
        .iter()
        .for_each(|remark| page.add_paragraph(remark));
    page.add_table("Every option, cheapest first", &report.build_option_table());
    page.add_chart(&build_cost_chart(report))?;
    if plan.candidates.iter().any(|candidate| !candidate.serves) {
        page.add_table("Why options fail", &build_failure_table(plan));
    }
    let comparison = select_comparison(plan).filter(|other| !other.has_same_capacities(featured));
    for candidate in [featured].into_iter().chain(comparison) {
        add_timeline_charts(&mut page, report, candidate)?;
    }
    page.add_list("Assumptions", &report.list_assumptions());
    Ok(page)
}

/// Plots each option at its lowest cost, up to the first SKU that serves.
fn build_cost_chart(report: PlanReport) -> Chart {
    let mut candidates: Vec<&Candidate> = Vec::new();
    for candidate in &report.plan.candidates {
        let is_sku = matches!(candidate.setup, Setup::Sku { .. });
        // Failing mixes and variants would cover the labels of their SKUs.
        let is_relevant = candidate.serves || is_sku && candidate.variant == Variant::Standard;
        if is_relevant
            && !candidates
                .iter()
                .any(|other| other.has_same_capacities(candidate))
        {
            candidates.push(candidate);
        }
        if is_sku && candidate.serves {
            break;
        }
    }
    let to_point = |candidate: &Candidate| {
        (
            candidate.cost_per_month,
            candidate.service.wait_p95_s / 60.0,
        )
    };
    let format_label = |candidate: &Candidate| match candidate.setup {
        Setup::Sku { sku } if candidate.variant == Variant::Overage => format!("{sku} overage"),
        Setup::Sku { sku } if candidate.variant == Variant::Rules => format!("{sku} rules"),
        Setup::Sku { sku } => sku.to_string(),
        Setup::Autoscale { .. } => "autoscale".to_owned(),
        Setup::Mix { sku, .. } => format!("{sku} mix"),
    };
    let (serving, failing): (Vec<&Candidate>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.serves);
    let x_axis = Axis::log("lowest cost a month", format_compact);
    let y_axis = Axis::linear("p95 wait, minutes", format_compact);
    Chart::new("Cost against waiting", x_axis, y_axis)
        .with_points("serves", serving.into_iter().map(to_point))
        .with_points("fails", failing.into_iter().map(to_point))
        .with_labels(
            candidates
                .iter()
                .map(|candidate| (format_label(candidate), to_point(candidate))),
        )
        .with_limit(
            "wait goal",
            report.options.goal.max_wait_p95.as_secs_f64() / 60.0,
        )
}

fn build_failure_table(plan: &Plan) -> Table {
    let mut table = Table::new(["Option", "Result of one period"]).with_text_column(1);
    for candidate in iter_pay_as_you_go(&plan.candidates).filter(|candidate| !candidate.serves) {
        table.add_row([
            candidate.name.clone(),
            list_failure_phrases(candidate).join("; "),
        ]);
    }
    table
}

/// Returns the current SKU, else the largest SKU that fails, else the smallest that serves.
fn select_comparison(plan: &Plan) -> Option<&Candidate> {
    let mut skus = iter_pay_as_you_go(&plan.candidates).filter(|candidate| {
        matches!(candidate.setup, Setup::Sku { .. }) && candidate.variant == Variant::Standard
    });
    let largest_failing = skus.clone().filter(|candidate| !candidate.serves).last();
    plan.current.first().or(largest_failing).or(skus.next())
}

fn add_timeline_charts(page: &mut Page, report: PlanReport, candidate: &Candidate) -> Result<()> {
    let history = report.history;
    for (limits, filter) in candidate.setup.list_capacities() {
        let detail = match filter {
            JobFilter::Scheduled => "scheduled work".to_owned(),
            JobFilter::AdHoc => "ad hoc work".to_owned(),
            _ => describe_verdict(candidate),
        };
        let suffix = format!("on {} ({detail}), first period", candidate.name);
        let timeline =
            &record_timeline(history, report.options, (limits, filter), candidate.variant)?;
        let charts = TimelineCharts { history, timeline };
        page.add_chart(&charts.build_cores_chart(format!("Cores {suffix}"), limits.ceiling()))?;
        for chart in charts.build_backlog_charts(&suffix, limits.queue_limit()) {
            page.add_chart(&chart)?;
        }
    }
    Ok(())
}
