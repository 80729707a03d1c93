//! `vcore replay`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;
use vcore::fabric::{Capacity, CapacityBuilder, Config, DEFAULT_PRICE, Sku};
use vcore_planner::Micros;
use vcore_planner::history::{History, Job};
use vcore_planner::replay::{JobLog, JobOutcome, Load, Observer, Timeline, replay_history};

use super::input::{HistoryArgs, parse_price};
use crate::cli::limits::{self, LimitArgs};
use crate::report::planner::{Baseline, ReplayReport, build_replay_page};
use crate::report::{self, OutputFile};

/// The number of jobs per update of the progress bar.
const PROGRESS_STEP: u64 = 1 << 14;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// Price of a CU-hour, which varies by region; the default is US West 2's, in US dollars
    #[arg(long, default_value_t = DEFAULT_PRICE, value_parser = parse_price, allow_negative_numbers = true)]
    price: f64,
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
    /// Also write each job's outcome to this CSV file
    #[arg(long, value_name = "FILE.csv")]
    jobs_out: Option<PathBuf>,
    /// Also write a self-contained page that shows who causes the refusals, and when
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Compare the result with this SKU, without a queue policy or workspace rules
    #[arg(help_heading = "What if", long, value_name = "SKU")]
    current_sku: Option<Sku>,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run_replay(args: &ReplayArgs) -> Result<()> {
    let config = args.limits.load_config()?;
    let builder = limits::create_builder(&config)?;
    let baseline_builder = create_baseline_builder(&config, args.current_sku)?;
    let history = args.history.load_history(args.jobs_out.is_some())?;
    let iter_inputs = || args.history.iter_paths().chain(&args.limits.config);
    let jobs_file = args
        .jobs_out
        .as_ref()
        .map(|path| OutputFile::create(path, iter_inputs()));
    let jobs_file = jobs_file.transpose()?;
    let protected_paths = iter_inputs().chain(&args.jobs_out);
    let page_file = args
        .report
        .as_ref()
        .map(|path| OutputFile::create(path, protected_paths));
    let page_file = page_file.transpose()?;

    let mut recorder = Recorder::new(&history);
    recorder.job_log = jobs_file
        .as_ref()
        .map(|_| JobLog::new(&history))
        .transpose()?;
    recorder.timeline = page_file.as_ref().map(|_| Timeline::new(&history));
    let summary = replay_history(&history, builder, args.price, &mut recorder)?;
    recorder.progress.finish_and_clear();
    let replay_baseline = |(builder, label)| -> Result<Baseline> {
        let summary = replay_history(&history, builder, args.price, &mut Recorder::new(&history))?;
        Ok(Baseline { label, summary })
    };
    let baseline = baseline_builder.map(replay_baseline).transpose()?;
    let result = ReplayReport { summary, baseline };

    if let Some((file, job_log)) = jobs_file.zip(recorder.job_log) {
        file.write(|file| Ok(job_log.write_csv(file)?))?;
    }
    if let Some((file, timeline)) = page_file.zip(recorder.timeline) {
        build_replay_page(&result, &history, &timeline)?.save(file)?;
    }
    if args.json {
        return Ok(report::print_json(&result)?);
    }
    Ok(report::print_to_stdout(result)?)
}

/// Returns the capacity to compare with and its label, if the flags describe a what-if.
fn create_baseline_builder(
    config: &Config,
    current_sku: Option<Sku>,
) -> Result<Option<(CapacityBuilder, String)>> {
    let mut baseline = config.clone();
    baseline.workspaces.clear();
    baseline.default_workspace_rules = None;
    baseline.queue_policy = None;
    baseline.overtaking = None;
    let builder = limits::create_builder(&baseline)?;
    Ok(match current_sku {
        Some(sku) => Some((builder.limits(sku), format!("the current {sku}"))),
        None if baseline != *config => {
            Some((builder, "the same capacity without the rules".to_owned()))
        }
        None => None,
    })
}

/// Updates the progress bar, and forwards events to the outputs that were requested.
struct Recorder<'a> {
    progress: ProgressBar,
    job_count: u64,
    job_log: Option<JobLog<'a>>,
    timeline: Option<Timeline>,
}

impl Recorder<'_> {
    fn new(history: &History) -> Self {
        Self {
            progress: report::create_progress_bar("Replaying", history.jobs().len() as u64),
            job_count: 0,
            job_log: None,
            timeline: None,
        }
    }
}

impl Observer for Recorder<'_> {
    fn on_outcome(&mut self, now: Micros, job: &Job, outcome: JobOutcome) {
        self.job_count += 1;
        if self.job_count.is_multiple_of(PROGRESS_STEP) {
            self.progress.set_position(self.job_count);
        }
        if let Some(job_log) = &mut self.job_log {
            job_log.on_outcome(now, job, outcome);
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.on_outcome(now, job, outcome);
        }
    }

    fn on_cores_changed(&mut self, job: &Job, delta: i64) {
        if let Some(timeline) = &mut self.timeline {
            timeline.on_cores_changed(job, delta);
        }
    }

    fn on_load(&mut self, now: Micros, load: Load, capacity: &Capacity) {
        if let Some(timeline) = &mut self.timeline {
            timeline.on_load(now, load, capacity);
        }
    }

    fn get_next_sample_time(&self) -> Option<Micros> {
        self.timeline.as_ref()?.get_next_sample_time()
    }
}
