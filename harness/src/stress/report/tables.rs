//! The tables that a report of any number of combinations can have.

use vcore_comparison::runner::Spread;

use crate::report::Table;
use crate::report::format::{format_compact, format_count, format_nanos};
use crate::stress::baseline::Change;
use crate::stress::summary::{Metric, Summary};

/// Formats the range of the repeats' admission rates, if there are several.
pub fn format_rate_range(summary: &Summary) -> Option<String> {
    let Spread { min, max, .. } = summary.spread[&Metric::AdmittedPerSecond];
    (summary.repeats > 1).then(|| format!("{} to {}", format_compact(min), format_compact(max)))
}

pub fn create_violation_table(summaries: &[Summary]) -> Table {
    let header = ["Limiter", "Threads", "Check", "Violations", "First seen"];
    let mut table = Table::new(header).with_text_column(2).with_text_column(4);
    for summary in summaries {
        for finding in &summary.findings {
            table.add_row([
                summary.limiter,
                &summary.settings.threads.to_string(),
                finding.check,
                &format_count(finding.count),
                &finding.first,
            ]);
        }
    }
    table
}

pub fn create_baseline_table(changes: &[Change]) -> Table {
    let header = [
        "Limiter", "Threads", "Metric", "Baseline", "Current", "Change", "Result",
    ];
    let mut table = Table::new(header).with_text_column(2).with_text_column(6);
    for change in changes {
        let (name, format_value): (_, fn(f64) -> String) = match change.metric {
            Metric::PerSecond => ("submitted/s", format_compact),
            Metric::AdmittedPerSecond => ("admitted/s", format_compact),
            Metric::AdmitP99Ns => ("admit p99", format_nanos),
        };
        let (baseline, current) = (change.baseline.median, change.current.median);
        table.add_row([
            change.limiter,
            &change.threads.to_string(),
            name,
            &format_value(baseline),
            &format_value(current),
            &if baseline > 0.0 {
                format!("{:+.1}%", 100.0 * (current / baseline - 1.0))
            } else {
                "-".to_owned()
            },
            if change.regressed { "REGRESSED" } else { "ok" },
        ]);
    }
    table
}
