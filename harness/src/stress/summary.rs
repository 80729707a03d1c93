//! The results of one combination, as `--json` prints them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vcore::fabric::Cause;
use vcore_comparison::runner::Spread;
use vcore_verify::Rejection;
use vcore_verify::audit::{AuditReport, LoadSample, Verdict};

use super::environment::Environment;
use super::latency::{Latencies, Percentiles};
use super::limiters::convert_cause;
use super::plan::{LimiterKind, Plan, RunSettings};

/// The results of one run, and the spread over the repeats of its combination. `docs/stress.md`
/// describes the fields.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub(super) limiter: &'static str,
    #[serde(flatten)]
    pub(super) settings: RunSettings,
    pub(super) seed: u64,
    pub(super) submitted: u64,
    pub(super) admitted: u64,
    pub(super) rejected: u64,
    pub(super) expired: u64,
    pub(super) cancelled: u64,
    pub(super) admitted_from_queue: u64,
    pub(super) rejected_by_cause: BTreeMap<&'static str, u64>,
    pub(super) queued: u64,
    pub(super) grown: u64,
    pub(super) growth_denied: u64,
    pub(super) shrunk: u64,
    pub(super) resizes: u64,
    pub(super) peak_cores: Option<u64>,
    pub(super) peak_queue: Option<u64>,
    pub(super) mean_cores: Option<f64>,
    pub(super) seconds: f64,
    pub(super) per_second: f64,
    pub(super) admitted_per_second: f64,
    pub(super) latency_ns: BTreeMap<&'static str, Percentiles>,
    pub(super) repeats: usize,
    pub(super) spread: BTreeMap<Metric, Spread>,
    #[serde(rename = "audit", serialize_with = "serialize_verdict")]
    pub(super) verdict: Verdict,
    pub(super) checkpoints: u64,
    pub(super) violations: u64,
    pub(super) findings: Vec<Finding>,
    #[serde(flatten)]
    pub(super) environment: Environment,
    #[serde(skip)]
    pub(super) kind: LimiterKind,
    #[serde(skip)]
    pub(super) latencies: Latencies,
    #[serde(skip)]
    pub(super) timeline: Vec<LoadSample>,
}

/// The violations of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub count: u64,
    pub first: String,
}

/// A measurement whose spread over the repeats is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    PerSecond,
    AdmittedPerSecond,
    AdmitP99Ns,
}

impl Summary {
    pub(super) fn new(
        plan: &Plan,
        (kind, thread_count): (LimiterKind, usize),
        report: AuditReport,
        latencies: Latencies,
        environment: Environment,
    ) -> Self {
        let counts = &report.counts;
        let rejected_by_cause: BTreeMap<_, _> = Cause::ALL
            .into_iter()
            .filter(|cause| !matches!(cause, Cause::Expired | Cause::Cancelled))
            .map(|cause| (cause.name(), counts.count_rejections(convert_cause(cause))))
            .filter(|&(_, job_count)| job_count > 0)
            .collect();
        let (seconds, is_audited) = (
            report.elapsed.as_secs_f64(),
            report.verdict != Verdict::Skipped,
        );
        let sampled_cores: f64 = report
            .timeline
            .iter()
            .map(|sample| f64::from(sample.cores))
            .sum();
        let findings = report.violations.iter().map(|violation| Finding {
            check: violation.check.get_name(),
            count: violation.count,
            first: violation.first.clone(),
        });
        Self {
            limiter: kind.into(),
            settings: plan.create_settings(kind, thread_count),
            seed: plan.options.seed,
            submitted: counts.submitted,
            admitted: counts.count_admitted(),
            rejected: rejected_by_cause.values().sum(),
            expired: counts.count_rejections(Rejection::Expired),
            cancelled: counts.count_rejections(Rejection::Cancelled),
            admitted_from_queue: counts.admitted_from_queue,
            rejected_by_cause,
            queued: counts.queued,
            grown: counts.grown,
            growth_denied: counts.growth_denied,
            shrunk: counts.shrunk,
            resizes: counts.resizes,
            peak_cores: is_audited.then_some(report.peak_cores),
            peak_queue: is_audited.then(|| estimate_peak_queue(&report, plan)),
            mean_cores: (!report.timeline.is_empty())
                .then(|| sampled_cores / report.timeline.len() as f64),
            seconds,
            per_second: counts.submitted as f64 / seconds,
            admitted_per_second: counts.count_admitted() as f64 / seconds,
            latency_ns: latencies.compute_percentiles(),
            repeats: 1,
            spread: BTreeMap::new(),
            verdict: report.verdict,
            checkpoints: report.checkpoint_count,
            violations: report
                .violations
                .iter()
                .map(|violation| violation.count)
                .sum(),
            findings: findings.collect(),
            environment,
            kind,
            latencies,
            timeline: report.timeline,
        }
    }

    /// Returns the repeat that failed the audit, or else the one with the median admission rate,
    /// with the spread of all `repeats`.
    pub(super) fn merge_repeats(mut repeats: Vec<Self>) -> Self {
        let compute_spread = |metric: Metric| {
            let samples: Option<Vec<f64>> = repeats
                .iter()
                .map(|repeat| repeat.get_metric(metric))
                .collect();
            Some((metric, Spread::from_samples(samples?)))
        };
        let metrics = [
            Metric::PerSecond,
            Metric::AdmittedPerSecond,
            Metric::AdmitP99Ns,
        ];
        let (spread, repeat_count) = (
            metrics.into_iter().filter_map(compute_spread).collect(),
            repeats.len(),
        );
        repeats.sort_by(|a, b| a.admitted_per_second.total_cmp(&b.admitted_per_second));
        let failed_index = repeats
            .iter()
            .position(|repeat| repeat.verdict == Verdict::Failed);
        Self {
            repeats: repeat_count,
            spread,
            ..repeats.swap_remove(failed_index.unwrap_or(repeat_count / 2))
        }
    }

    fn get_metric(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::PerSecond => Some(self.per_second),
            Metric::AdmittedPerSecond => Some(self.admitted_per_second),
            Metric::AdmitP99Ns => self
                .latency_ns
                .get("admit")
                .map(|percentiles| percentiles.p99 as f64),
        }
    }
}

/// The auditor counts the whole queue only at checkpoints, so the load samples can show more.
fn estimate_peak_queue(report: &AuditReport, plan: &Plan) -> u64 {
    let samples = report.timeline.iter().filter_map(|sample| sample.queued);
    let sampled_peak = samples.max().unwrap_or(0).min(plan.limits.queue_limit());
    let min_peak = report.counts.queued.min(1).max(sampled_peak.into());
    report.peak_queue.max(min_peak)
}

/// Returns the name of `verdict` in results.
pub fn get_verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Failed => "failed",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Skipped => "skipped",
    }
}

fn serialize_verdict<S: serde::Serializer>(
    verdict: &Verdict,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(get_verdict_name(*verdict))
}
