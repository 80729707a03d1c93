//! The flags of `vcore stress`, and the defaults that depend on other flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use vcore::fabric::{Config, Expiry};
use vcore_verify::audit::AuditOptions;

use super::values::{self, ListItem, MAX_SUBMISSIONS};
use crate::cli::limits::{self, LimitArgs};
use crate::cli::planner::ReadArgs;
use crate::report::{self, OutputFile};
use crate::stress::{LimiterKind, Plan, Scenario, count_processors};

const DEFAULT_SUBMISSIONS: u64 = 10_000_000;
const DEFAULT_OPEN_LOOP_DURATION: Duration = Duration::from_secs(5);

const LOAD_HEADING: &str = "Load";
const COMPARISON_HEADING: &str = "Comparison";
const OUTPUT_HEADING: &str = "Output";

#[derive(clap::Args)]
#[command(
    after_help = "The capacity is F64 unless given. Counts can be written like 1M or 1e6.\n\n\
    Examples:\n  \
    vcore stress --limiter all --threads sweep --scenario plenty --load 90% --no-audit --duration 1s\n  \
    vcore stress --rate 200k --load 90% --duration 10s"
)]
pub struct StressArgs {
    /// The shape of the load
    #[arg(help_heading = LOAD_HEADING, long, value_name = "NAME", value_enum, ignore_case = true, default_value_t)]
    scenario: Scenario,
    /// The number of jobs in each run [default: 10M, unless --duration or --rate is given]
    #[arg(help_heading = LOAD_HEADING, long, value_name = "N", value_parser = values::parse_submissions)]
    submissions: Option<u64>,
    /// End each run after this time, such as 10s [default with --rate: 5s]
    #[arg(help_heading = LOAD_HEADING, long, value_name = "TIME", value_parser = values::parse_duration)]
    duration: Option<Duration>,
    /// Open-loop random arrivals per second, each timed from when it was due
    #[arg(help_heading = LOAD_HEADING, long, value_name = "N", value_parser = values::parse_rate)]
    rate: Option<f64>,
    /// Run jobs for long enough to offer this part of the ceiling, such as 90%
    #[arg(help_heading = LOAD_HEADING, long, value_name = "PERCENT", value_parser = values::parse_load)]
    load: Option<f64>,
    /// Thread counts, such as 1,2,4, or sweep [default: the processor count]
    #[arg(help_heading = LOAD_HEADING, long, value_name = "N", value_delimiter = ',', value_parser = values::parse_threads)]
    threads: Vec<ListItem<usize>>,
    /// Submit from async tasks that share the threads [N: 1000 unless given]
    #[arg(help_heading = LOAD_HEADING, long, value_name = "N", value_parser = values::parse_tasks)]
    #[arg(num_args = 0..=1, default_missing_value = "1000")]
    tasks: Option<usize>,
    /// Draw job sizes from a history, in any format that replay reads
    #[arg(help_heading = LOAD_HEADING, long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Seeds the load; on one thread, the same seed gives the same outcomes
    #[arg(help_heading = LOAD_HEADING, long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// The limiters to run, separated by commas
    #[arg(help_heading = COMPARISON_HEADING, long, value_name = "NAME", default_value = "vcore")]
    #[arg(value_delimiter = ',', ignore_case = true, value_parser = values::create_limiter_parser())]
    limiter: Vec<ListItem<LimiterKind>>,
    /// Run vcore as a bare gate, without Fabric's rules, job table and meter
    #[arg(help_heading = COMPARISON_HEADING, long)]
    bare: bool,
    /// Turn the auditor off, to time the limiter alone
    #[arg(help_heading = COMPARISON_HEADING, long)]
    no_audit: bool,
    /// Runs of each combination [default: 1; 3 with several combinations; 5 with --baseline]
    #[arg(help_heading = COMPARISON_HEADING, long, value_name = "N", value_parser = values::parse_repeats)]
    repeats: Option<usize>,
    /// Exit non-zero on a regression against this output of --json
    #[arg(help_heading = COMPARISON_HEADING, long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// How much worse than the baseline's worst repeat the best repeat may be
    /// [default: 10%; 30% if either has fewer than 3 repeats]
    #[arg(help_heading = COMPARISON_HEADING, long, value_name = "PERCENT", requires = "baseline")]
    #[arg(value_parser = values::parse_tolerance)]
    pub tolerance: Option<f64>,

    /// Print the results as one JSON object
    #[arg(help_heading = OUTPUT_HEADING, long)]
    pub json: bool,
    /// Also write a self-contained HTML page with charts
    #[arg(help_heading = OUTPUT_HEADING, long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also write the latencies as an HdrHistogram interval log
    #[arg(help_heading = OUTPUT_HEADING, long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,

    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl StressArgs {
    pub fn create_plan(&self) -> anyhow::Result<Plan> {
        let capacity = self.create_capacity_config()?;
        let builder = limits::create_builder(&capacity)?;
        let limits = builder.settings().limits;
        // The peers do not validate their limits.
        builder.build()?;

        let (limiters, thread_counts) = (self.list_limiters(), self.list_thread_counts());
        let default_repeat_count = match limiters.len() * thread_counts.len() {
            _ if self.baseline.is_some() => 5,
            1 => 1,
            _ => 3,
        };
        let is_unbounded_open_loop = self.rate.is_some() && self.submissions.is_none();
        let duration = self
            .duration
            .or(is_unbounded_open_loop.then_some(DEFAULT_OPEN_LOOP_DURATION));
        let options = AuditOptions {
            task_count: self.tasks,
            submissions: self
                .submissions
                .unwrap_or(duration.map_or(DEFAULT_SUBMISSIONS, |_| MAX_SUBMISSIONS)),
            duration,
            seed: self.seed,
            job_sizes: self.read_job_sizes()?,
            rate: self.rate,
            load: self.load,
            expire_jobs: capacity.expiry != Some(Expiry::Never),
            check_outcomes: !self.no_audit,
            ..self.scenario.create_options()
        };
        Ok(Plan {
            scenario: self.scenario,
            capacity,
            limits,
            is_bare: self.bare,
            limiters,
            thread_counts,
            repeat_count: self.repeats.unwrap_or(default_repeat_count),
            options,
        })
    }

    /// Creates the files of `--report` and `--hdr-log`.
    pub fn create_output_files(&self) -> anyhow::Result<(Option<OutputFile>, Option<OutputFile>)> {
        let inputs = || {
            self.trace
                .iter()
                .chain(&self.limits.config)
                .chain(&self.baseline)
        };
        let create_page_file = |path| OutputFile::create(path, inputs()).context("--report");
        let create_log_file =
            |path| OutputFile::create(path, inputs().chain(&self.report)).context("--hdr-log");
        Ok((
            self.report.as_deref().map(create_page_file).transpose()?,
            self.hdr_log.as_deref().map(create_log_file).transpose()?,
        ))
    }

    /// Returns the capacity that was asked for, with the scenario's defaults.
    fn create_capacity_config(&self) -> anyhow::Result<Config> {
        let mut config = self.limits.load_config()?;
        if let Some(policy) = self.scenario.get_queue_policy() {
            let flag_policy = self.limits.queue_policy.unwrap_or(policy);
            ensure!(
                flag_policy == policy,
                "--scenario {} cannot be used with --queue-policy {flag_policy}",
                self.scenario
            );
            config.queue_policy = Some(policy);
        }
        let default_sku = self.scenario.get_default_sku();
        if !config.has_limits() {
            config.sku = Some(default_sku);
        }
        if let Some(queue_limit) = config
            .queue_limit
            .take()
            .or(self.scenario.get_default_queue_limit())
        {
            // No SKU has this queue limit, so the limits become custom ones with the same ceiling.
            let ceiling = if config.has_limits() {
                limits::create_builder(&config)?.settings().limits.ceiling()
            } else {
                default_sku.max_vcores()
            };
            config = config.with_overrides(&Config {
                ceiling: Some(ceiling),
                queue_limit: Some(queue_limit),
                ..Config::default()
            });
        }
        Ok(config)
    }

    /// Returns the limiters in the given order, without duplicates.
    fn list_limiters(&self) -> Vec<LimiterKind> {
        let mut limiters = Vec::new();
        for &kind in self.limiter.iter().flat_map(|item| &item.0) {
            if !limiters.contains(&kind) {
                limiters.push(kind);
            }
        }
        if self.bare && limiters.contains(&LimiterKind::Vcore) {
            limiters.retain(|&kind| kind != LimiterKind::Gate);
        }
        limiters
    }

    /// Returns the thread counts in ascending order, without duplicates.
    fn list_thread_counts(&self) -> Vec<usize> {
        let mut thread_counts: Vec<usize> = self
            .threads
            .iter()
            .flat_map(|item| &item.0)
            .copied()
            .collect();
        thread_counts.sort_unstable();
        thread_counts.dedup();
        if thread_counts.is_empty() {
            thread_counts.push(count_processors());
        }
        thread_counts
    }

    fn read_job_sizes(&self) -> anyhow::Result<Vec<u32>> {
        if self.trace.is_none() {
            return Ok(Vec::new());
        }
        let history = self.read.read_history(self.trace.as_slice())?;
        history.notes().iter().for_each(report::print_to_stderr);
        Ok(history.jobs().iter().map(|job| job.cores).collect())
    }
}
