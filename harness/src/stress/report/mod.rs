//! A benchmark's results as text, as JSON and as a page.

mod charts;
mod comparison;
mod single_run;
mod tables;

use anyhow::bail;
use serde::Serialize;
use vcore_verify::audit::{SAMPLE_INTERVAL, Verdict};

use super::baseline::{Baseline, Change};
use super::environment::Environment;
use super::plan::{Plan, is_vcore};
use super::scenario::Scenario;
use super::summary::Summary;
use crate::report::Page;
use crate::report::format::{format_compact, format_count, format_plural};

/// An open-loop run below this fraction of `--rate` gets a note.
const MIN_SUSTAINED_RATE: f64 = 0.9;
/// Below this many expected arrivals, chance alone can miss [`MIN_SUSTAINED_RATE`].
const MIN_EXPECTED_ARRIVALS: f64 = 2_000.0;

/// The results of a plan.
pub struct Report<'a> {
    plan: &'a Plan,
    summaries: Vec<Summary>,
    /// Empty without a baseline.
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct JsonDocument<'a> {
    #[serde(flatten)]
    results: JsonResults<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    baseline: &'a [Change],
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonResults<'a> {
    Single(&'a Summary),
    Several {
        runs: &'a [Summary],
        #[serde(flatten)]
        environment: &'a Environment,
    },
}

impl<'a> Report<'a> {
    /// Creates the report of `summaries`, which are not empty.
    pub fn new(plan: &'a Plan, summaries: Vec<Summary>, baseline: Option<&Baseline>) -> Self {
        let changes = baseline.map(|baseline| baseline.compare_runs(&summaries));
        Self {
            plan,
            summaries,
            changes: changes.unwrap_or_default(),
        }
    }

    /// Returns the value that `--json` prints.
    pub fn to_json(&self) -> impl Serialize {
        let results = match &self.summaries[..] {
            [summary] => JsonResults::Single(summary),
            runs => JsonResults::Several {
                runs,
                environment: self.get_environment(),
            },
        };
        JsonDocument {
            results,
            baseline: &self.changes,
        }
    }

    /// Returns the text for a terminal.
    pub fn render_text(&self) -> String {
        let mut blocks = vec![format!(
            "{}\n{}",
            self.format_settings(),
            self.get_environment()
        )];
        match &self.summaries[..] {
            [summary] => blocks.extend(single_run::render_blocks(summary)),
            summaries => blocks.push(comparison::create_table(summaries).to_string()),
        }
        if self.compute_verdict() == Verdict::Failed {
            blocks.push(tables::create_violation_table(&self.summaries).to_string());
        }
        let mut last_lines = self.list_notes();
        last_lines.push(self.format_verdict());
        if !self.changes.is_empty() {
            blocks.push(tables::create_baseline_table(&self.changes).to_string());
            last_lines.push(self.format_baseline_verdict());
        }
        blocks.push(last_lines.join("\n"));
        blocks.join("\n\n")
    }

    /// Returns the page of `--report`.
    ///
    /// # Errors
    /// A chart cannot be drawn.
    pub fn render_page(&self) -> anyhow::Result<Page> {
        let mut page = Page::new("vcore stress");
        page.add_paragraph(&self.format_settings());
        page.add_paragraph(&self.get_environment().to_string());
        match self.compute_verdict() {
            Verdict::Skipped => page.add_paragraph(&self.format_verdict()),
            verdict => page.add_verdict(verdict == Verdict::Passed, &self.format_verdict()),
        }
        if self.compute_verdict() == Verdict::Failed {
            page.add_table(
                "Violations",
                &tables::create_violation_table(&self.summaries),
            );
        }
        if !self.changes.is_empty() {
            page.add_verdict(
                self.count_regressions() == 0,
                &self.format_baseline_verdict(),
            );
            page.add_table("Baseline", &tables::create_baseline_table(&self.changes));
        }
        match &self.summaries[..] {
            [summary] => single_run::add_sections(&mut page, summary)?,
            summaries => comparison::add_sections(&mut page, self.plan, summaries)?,
        }
        let sampling = match self.plan.options.rate {
            Some(_) => "Every call is timed, an arrival from when it was due".to_owned(),
            None => format!("One call in {SAMPLE_INTERVAL} is timed"),
        };
        page.add_paragraph(&format!(
            "{sampling}. Each time includes one clock read. A release includes the grants that it \
             makes, and a wait lasts from queueing to starting."
        ));
        self.list_notes()
            .iter()
            .for_each(|note| page.add_paragraph(note));
        Ok(page)
    }

    /// Returns the error that makes the command exit non-zero.
    ///
    /// # Errors
    /// The audit failed, or a metric regressed.
    pub fn check_success(&self) -> anyhow::Result<()> {
        for summary in &self.summaries {
            if let Some(finding) = summary.findings.first() {
                bail!(
                    "the audit of {} failed with seed {}: {}",
                    summary.limiter,
                    summary.seed,
                    finding.first
                );
            }
        }
        if self.count_regressions() > 0 {
            bail!(
                "{} against --baseline",
                format_plural(self.count_regressions(), "regression")
            );
        }
        Ok(())
    }

    fn get_environment(&self) -> &Environment {
        &self.summaries[0].environment
    }

    fn format_settings(&self) -> String {
        let (plan, options) = (self.plan, &self.plan.options);
        let mut parts = vec![format!("{} scenario", plan.scenario)];
        parts.extend(
            plan.capacity
                .queue_policy
                .map(|policy| format!("{policy} queue")),
        );
        parts.extend(
            options
                .rate
                .map(|rate| format!("{} arrivals a second", format_compact(rate))),
        );
        parts.extend(
            options
                .load
                .map(|load| format!("{}% load", format_compact(load * 100.0))),
        );
        let tasks = options
            .task_count
            .map(|count| format_plural(count as u64, "task"));
        let limits = format!(
            "{}, queue of {}",
            format_plural(plan.limits.ceiling().into(), "core"),
            format_count(plan.limits.queue_limit())
        );
        let heading = if let [summary] = &self.summaries[..] {
            let threads = format_plural(summary.settings.threads as u64, "thread");
            parts.push(tasks.map_or(threads.clone(), |tasks| format!("{tasks} on {threads}")));
            format!("{} ({limits})", summary.settings.subject)
        } else {
            parts.extend(tasks);
            limits
        };
        parts.push(format!("seed {}", options.seed));
        parts.extend(
            (plan.repeat_count > 1).then(|| format!("median of {} repeats", plan.repeat_count)),
        );
        format!("{heading}: {}", parts.join(", "))
    }

    /// Returns what a reader must know to interpret the results.
    fn list_notes(&self) -> Vec<String> {
        let (plan, mut notes) = (self.plan, Vec::new());
        if cfg!(debug_assertions) {
            notes.push("This is a debug build: build with --release to measure speed.".to_owned());
        }
        if plan.limiters.iter().any(|&kind| !is_vcore(kind)) {
            if plan.scenario != Scenario::Plenty {
                notes.push("Peers do not scale, expire, resize or apply policies; --scenario plenty makes the same calls on all.".to_owned());
            }
            if plan.limiters.iter().any(|&kind| plan.is_capacity(kind)) {
                notes.push("vcore includes Fabric's rules, job table and meter; --bare runs the gate alone.".to_owned());
            }
        }
        notes.extend(self.summaries.iter().filter_map(describe_missed_rate));
        for &kind in plan.limiters.iter().filter(|_| plan.options.check_outcomes) {
            if let Some((checks, reason)) = plan.find_skipped_checks(kind) {
                let names: Vec<&str> = checks.iter().map(|check| check.get_name()).collect();
                notes.push(format!(
                    "Not checked on {kind}: {} ({reason}).",
                    names.join(", ")
                ));
            }
        }
        notes
    }

    /// Returns the worst verdict of all combinations.
    fn compute_verdict(&self) -> Verdict {
        let is_present = |verdict: &Verdict| {
            self.summaries
                .iter()
                .any(|summary| summary.verdict == *verdict)
        };
        [Verdict::Failed, Verdict::Inconclusive, Verdict::Skipped]
            .into_iter()
            .find(is_present)
            .unwrap_or(Verdict::Passed)
    }

    fn format_verdict(&self) -> String {
        let sum_field = |get_field: fn(&Summary) -> u64| self.summaries.iter().map(get_field).sum();
        match self.compute_verdict() {
            Verdict::Passed => {
                let checkpoints =
                    format_plural(sum_field(|summary| summary.checkpoints), "checkpoint");
                format!("Audit passed: 0 violations under load and at {checkpoints}")
            }
            Verdict::Failed => format!(
                "Audit FAILED: {}",
                format_plural(sum_field(|summary| summary.violations), "violation")
            ),
            Verdict::Inconclusive => {
                "Audit inconclusive: no job was admitted, so nothing was tested".to_owned()
            }
            Verdict::Skipped => "Audit skipped: --no-audit".to_owned(),
        }
    }

    fn count_regressions(&self) -> u64 {
        self.changes
            .iter()
            .filter(|change| change.regressed)
            .count() as u64
    }

    fn format_baseline_verdict(&self) -> String {
        format!(
            "Baseline: {}",
            format_plural(self.count_regressions(), "regression")
        )
    }
}

/// Returns a note if the run submitted far fewer jobs than `--rate` offered.
fn describe_missed_rate(summary: &Summary) -> Option<String> {
    let rate = summary.settings.rate?;
    let is_missed = summary.per_second < rate * MIN_SUSTAINED_RATE
        && rate * summary.seconds >= MIN_EXPECTED_ARRIVALS;
    is_missed.then(|| {
        format!(
            "{} on {} sustained {} of the {} arrivals a second of --rate.",
            summary.limiter,
            format_plural(summary.settings.threads as u64, "thread"),
            format_compact(summary.per_second),
            format_compact(rate)
        )
    })
}
