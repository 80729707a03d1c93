//! The result of a replay as sentences and tables.

use std::fmt;

use serde::Serialize;
use vcore::fabric::Cause;
use vcore_planner::replay::{ServiceLevel, Summary, WorkspaceSummary};

use super::labels::{describe_cause, describe_throttling, format_cost, format_range};
use crate::report::format::{
    format_count, format_decimal, format_percent, format_plural, format_seconds,
};
use crate::report::table::Table;

const MAX_LISTED_WORKSPACES: usize = 20;

/// The result of `vcore replay`. Displays as terminal output.
#[derive(Serialize)]
pub struct ReplayReport {
    /// The replay that the flags describe.
    #[serde(flatten)]
    pub summary: Summary,
    /// The replay to compare it with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
}

/// A replay of the same history on the current SKU, or without rules.
#[derive(Serialize)]
pub struct Baseline {
    /// A noun phrase for the capacity.
    pub label: String,
    /// The result.
    #[serde(flatten)]
    pub summary: Summary,
}

impl ReplayReport {
    pub(super) fn describe_outcome(&self) -> String {
        let outcomes = &self.summary.all.outcomes;
        format!(
            "{} over {} on {}: {} completed, {} lost ({}).",
            format_plural(outcomes.jobs, "job"),
            format_seconds(self.summary.input.span_s),
            self.summary.capacity,
            format_count(outcomes.completed),
            format_count(outcomes.lost),
            format_percent(outcomes.lost, outcomes.jobs),
        )
    }

    /// Names the workspace that held the most cores when jobs were refused.
    pub(super) fn describe_top_holder(&self) -> Option<String> {
        let workspaces = &self.summary.workspaces;
        let get_cores = |workspace: &WorkspaceSummary| workspace.mean_cores_at_refusals;
        let top = workspaces
            .iter()
            .max_by(|a, b| get_cores(a).total_cmp(&get_cores(b)))?;
        let total_cores: f64 = workspaces.iter().map(get_cores).sum();
        (workspaces.len() > 1 && total_cores > 0.0).then(|| {
            format!(
                "When jobs were refused, {:?} held the most cores: {:.0}% of those in use.",
                top.name,
                100.0 * get_cores(top) / total_cores
            )
        })
    }

    pub(super) fn list_remarks(&self) -> Vec<String> {
        let summary = &self.summary;
        let mut remarks = Vec::new();
        if let Some(Baseline {
            label,
            summary: baseline,
        }) = &self.baseline
        {
            remarks.push(format!(
                "On {label}: {} lost, a p95 background wait of {}, and a cost of {}.",
                format_count(baseline.all.outcomes.lost),
                format_seconds(baseline.background.wait_p95_s),
                format_cost(baseline.bill.cost),
            ));
        }
        if summary.throttled_hours.delayed_or_rejected > 0.0 {
            remarks.push(describe_throttling(
                &summary.capacity,
                summary.throttled_hours,
                "",
            ));
        }
        remarks.extend(summary.input.notes.iter().map(ToString::to_string));
        remarks
    }

    pub(super) fn build_kind_table(&self) -> Table {
        let summary = &self.summary;
        let mut columns = vec![
            ("All", &summary.all),
            ("Interactive", &summary.interactive),
            ("Background", &summary.background),
        ];
        columns.extend(
            self.baseline
                .iter()
                .map(|baseline| ("All, baseline", &baseline.summary.all)),
        );
        let mut table = Table::new(
            [""].into_iter()
                .chain(columns.iter().map(|(name, _)| *name)),
        );
        let mut add_row = |name: &str, format_cell: &dyn Fn(&ServiceLevel) -> String| {
            let cells = columns.iter().map(|(_, level)| format_cell(level));
            table.add_row([name.to_owned()].into_iter().chain(cells));
        };
        add_row("jobs", &|level| format_count(level.outcomes.jobs));
        add_row("completed", &|level| format_count(level.outcomes.completed));
        if summary.all.outcomes.slowed > 0 {
            add_row("  slowed by too few cores", &|level| {
                format_count(level.outcomes.slowed)
            });
        }
        for &cause in Cause::ALL.iter() {
            let get_count =
                |level: &ServiceLevel| level.outcomes.lost_by_cause.get(cause.name()).copied();
            if columns.iter().any(|(_, level)| get_count(level).is_some()) {
                add_row(describe_cause(cause), &|level| {
                    format_count(get_count(level).unwrap_or(0))
                });
            }
        }
        add_row("wait, mean", &|level| format_seconds(level.wait_mean_s));
        add_row("wait, p50", &|level| format_seconds(level.wait_p50_s));
        add_row("wait, p90", &|level| format_seconds(level.wait_p90_s));
        add_row("wait, p95", &|level| format_seconds(level.wait_p95_s));
        add_row("wait, p99", &|level| format_seconds(level.wait_p99_s));
        add_row("wait, longest", &|level| format_seconds(level.wait_max_s));
        table
    }

    pub(super) fn build_workspace_table(&self) -> Table {
        let workspaces = &self.summary.workspaces;
        let baseline = self.baseline.as_ref().map(|baseline| &baseline.summary);
        let outcomes = &self.summary.all.outcomes;
        let has_refusals = outcomes.lost > outcomes.too_large;
        let mut header = vec!["Workspace", "Jobs", "Lost"];
        header.extend(baseline.map(|_| "Lost, baseline"));
        header.push("CU-hours");
        header.extend(has_refusals.then_some("Mean VCores held at refusals"));
        let mut table = Table::new(header);
        for workspace in workspaces.iter().take(MAX_LISTED_WORKSPACES) {
            let outcomes = &workspace.outcomes;
            let mut row = vec![
                workspace.name.clone(),
                format_count(outcomes.jobs),
                format_count(outcomes.lost),
            ];
            let mut baseline_workspaces = baseline.iter().flat_map(|summary| &summary.workspaces);
            let counterpart = baseline_workspaces.find(|other| other.name == workspace.name);
            row.extend(counterpart.map(|other| format_count(other.outcomes.lost)));
            row.push(format_decimal(workspace.cu_hours, 2));
            row.extend(has_refusals.then(|| format_decimal(workspace.mean_cores_at_refusals, 1)));
            table.add_row(row);
        }
        if let omitted_count @ 1.. = workspaces.len().saturating_sub(MAX_LISTED_WORKSPACES) {
            table.add_row([format!(
                "and {} more, in --json",
                format_count(omitted_count as u64)
            )]);
        }
        table
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        let cores = [summary.peak_cores, summary.ceiling]
            .map(format_count)
            .join(" of ");
        let queue = [summary.peak_queue, summary.queue_limit]
            .map(format_count)
            .join(" of ");
        writeln!(f, "Peak   {cores} VCores, {queue} queued")?;
        let vcore_hours = format_range(summary.vcore_hours, summary.vcore_hours_max);
        let cu_hours = format_range(
            summary.cu_hours,
            summary.vcore_hours_max / f64::from(vcore::fabric::VCORES_PER_CU),
        );
        writeln!(f, "Use    {vcore_hours} VCore-hours, {cu_hours} CU-hours")?;
        let bill = summary.bill;
        write!(
            f,
            "Cost   {} at {} a CU-hour",
            format_range(bill.cost, bill.cost_max),
            summary.price
        )?;
        let fixed_cost = format_cost(bill.fixed_cost);
        if bill.fixed_cost > 0.0 && bill.usage_cost > 0.0 {
            write!(
                f,
                ": {} for the jobs, {fixed_cost} for the SKU beneath",
                format_cost(bill.usage_cost)
            )?;
        } else if bill.overage_cost > 0.0 {
            write!(
                f,
                ": {fixed_cost} for the SKU, {} for overage",
                format_cost(bill.overage_cost)
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.describe_outcome())?;
        for sentence in self
            .describe_top_holder()
            .into_iter()
            .chain(self.list_remarks())
        {
            writeln!(f, "{sentence}")?;
        }
        writeln!(f, "\n{}\n", self.build_kind_table())?;
        if self.summary.workspaces.len() > 1 {
            writeln!(f, "{}\n", self.build_workspace_table())?;
        }
        self.write_totals(f)
    }
}
