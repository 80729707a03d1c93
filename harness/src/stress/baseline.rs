//! Comparison with the `--json` output of an earlier run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vcore_comparison::runner::Spread;

use super::plan::{Plan, RunSettings};
use super::summary::{Metric, Summary};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// With fewer repeats than this on either side, their range says little about the noise.
const MIN_REPEAT_COUNT: usize = 3;
const DEFAULT_TOLERANCE: f64 = 0.1;
const FEW_REPEATS_TOLERANCE: f64 = 0.3;

/// The runs of an earlier benchmark.
pub struct Baseline {
    runs: Vec<BaselineRun>,
    tolerance: Option<f64>,
}

#[derive(Deserialize)]
struct BaselineRun {
    #[serde(flatten)]
    settings: RunSettings,
    per_second: f64,
    admitted_per_second: f64,
    #[serde(default)]
    repeats: usize,
    #[serde(default)]
    spread: BTreeMap<Metric, Spread>,
}

/// One metric of one combination beside its baseline.
#[derive(Debug, Serialize)]
pub struct Change {
    pub limiter: &'static str,
    pub threads: usize,
    pub metric: Metric,
    pub baseline: Spread,
    pub current: Spread,
    pub tolerance: f64,
    pub regressed: bool,
}

impl Baseline {
    /// Reads the file at `path`. `tolerance` replaces the default fraction by which results may
    /// be worse.
    ///
    /// # Errors
    /// The file cannot be read, is not `--json` output, or lacks one of the combinations of `plan`.
    pub fn read_file(path: &Path, plan: &Plan, tolerance: Option<f64>) -> anyhow::Result<Self> {
        let read_baseline = || {
            let baseline = Self {
                runs: read_runs(path)?,
                tolerance,
            };
            for (kind, thread_count) in plan.list_combinations() {
                let settings = plan.create_settings(kind, thread_count);
                ensure!(
                    baseline.find_run(&settings).is_some(),
                    "no run matches {kind} with --threads {thread_count}{}",
                    baseline.describe_closest_run(&settings)
                );
            }
            Ok(baseline)
        };
        read_baseline().with_context(|| format!("--baseline {}", path.display()))
    }

    /// Compares each summary with its run in the baseline. A metric has regressed if its best repeat
    /// is worse than the baseline's worst by more than the tolerance.
    pub(super) fn compare_runs(&self, summaries: &[Summary]) -> Vec<Change> {
        let mut changes = Vec::new();
        for summary in summaries {
            let Some(run) = self.find_run(&summary.settings) else {
                continue;
            };
            let has_enough_repeats = run.repeats.min(summary.repeats) >= MIN_REPEAT_COUNT;
            let default_tolerance = if has_enough_repeats {
                DEFAULT_TOLERANCE
            } else {
                FEW_REPEATS_TOLERANCE
            };
            let tolerance = self.tolerance.unwrap_or(default_tolerance);
            // At a fixed rate a slower limiter shows in the latency, which is too noisy to compare
            // without repeats.
            let compares_latency = summary.settings.rate.is_some() && has_enough_repeats;
            for (&metric, &current) in &summary.spread {
                let Some(baseline) = run.get_spread(metric) else {
                    continue;
                };
                let regressed = match metric {
                    Metric::AdmitP99Ns if !compares_latency => continue,
                    Metric::AdmitP99Ns => current.min > baseline.max * (1.0 + tolerance),
                    Metric::PerSecond | Metric::AdmittedPerSecond => {
                        current.max < baseline.min * (1.0 - tolerance)
                    }
                };
                let (limiter, threads) = (summary.limiter, summary.settings.threads);
                changes.push(Change {
                    limiter,
                    threads,
                    metric,
                    baseline,
                    current,
                    tolerance,
                    regressed,
                });
            }
        }
        changes
    }

    /// Lists the JSON fields in which the most similar run differs from `settings`.
    fn describe_closest_run(&self, settings: &RunSettings) -> String {
        let list_differences = |run: &BaselineRun| -> Vec<String> {
            let (expected, actual) = (json!(settings), json!(run.settings));
            let fields = expected.as_object().into_iter().flatten();
            fields
                .filter(|&(name, value)| actual[name] != *value)
                .map(|(name, value)| format!("{name} {} instead of {value}", actual[name]))
                .collect()
        };
        let closest = self.runs.iter().map(list_differences).min_by_key(Vec::len);
        closest.map_or_else(String::new, |differences| {
            format!("; the closest has {}", differences.join(", "))
        })
    }

    fn find_run(&self, settings: &RunSettings) -> Option<&BaselineRun> {
        self.runs.iter().find(|run| run.settings == *settings)
    }
}

impl BaselineRun {
    fn get_spread(&self, metric: Metric) -> Option<Spread> {
        match metric {
            _ if self.repeats > 1 => self.spread.get(&metric).copied(),
            Metric::PerSecond => Some(Spread::from_samples([self.per_second])),
            Metric::AdmittedPerSecond => Some(Spread::from_samples([self.admitted_per_second])),
            Metric::AdmitP99Ns => None,
        }
    }
}

fn read_runs(path: &Path) -> anyhow::Result<Vec<BaselineRun>> {
    const EXPECTED: &str = "expected the output of `vcore stress --json`";
    // PowerShell's `>` writes UTF-16 with a byte order mark.
    let reader = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?);
    let text = io::read_to_string(reader.take(MAX_FILE_BYTES + 1)).context(EXPECTED)?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "the file is larger than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let mut document: Value = serde_json::from_str(&text).context(EXPECTED)?;
    let runs = match document.get_mut("runs") {
        Some(runs) => runs.take(),
        None => Value::Array(vec![document]),
    };
    serde_json::from_value(runs).context(EXPECTED)
}
