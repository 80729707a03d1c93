//! `vcore plan`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vcore::fabric::{Config, DEFAULT_PRICE, Sku};
use vcore_planner::Micros;
use vcore_planner::plan::{Goal, MAX_AUTOSCALE_CU, MaxLost, PlanOptions, create_plan};

use super::input::{HistoryArgs, parse_price};
use crate::cli::limits::{self, LimitArgs};
use crate::report::planner::{PlanReport, build_plan_page};
use crate::report::{self, OutputFile};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Maximum wait for 95% of the jobs that can be queued, such as 90s, 10m or 1h
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_time, allow_negative_numbers = true)]
    max_wait_p95: Micros,
    /// Maximum jobs that are refused or expire: a count such as 5, or a fraction such as 0.5%
    #[arg(
        long,
        value_name = "JOBS",
        default_value = "0",
        allow_negative_numbers = true
    )]
    max_lost: MaxLost,
    /// Pay-as-you-go price of a CU-hour; the default is US West 2's, in US dollars
    #[arg(long, default_value_t = DEFAULT_PRICE, value_parser = parse_price, allow_negative_numbers = true)]
    price: f64,
    /// Price of a reserved CU-hour [default: 40.5% off --price]
    #[arg(long, value_name = "PRICE", value_parser = parse_price, allow_negative_numbers = true)]
    reserved_price: Option<f64>,
    /// Smallest SKU that an option may have, such as F64 for Power BI's free viewers
    #[arg(long, value_name = "SKU")]
    min_sku: Option<Sku>,
    /// The F SKU beneath autoscale billing, unless other workloads or --min-sku need a larger one
    #[arg(long, value_name = "SKU", default_value = "F0", value_parser = parse_f_sku)]
    base_sku: Sku,
    /// Highest max CU that the subscription's quota allows for autoscale billing
    #[arg(long, value_name = "CU", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_AUTOSCALE_CU)))]
    quota_cu: Option<u32>,
    /// Interval at which the history repeats, such as 7d [default: its span, in whole days]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    period: Option<Micros>,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// Also write the answer, with charts, as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Compare the answer with this SKU [default: the SKU of --config]
    #[arg(help_heading = "What if", long, value_name = "SKU")]
    current_sku: Option<Sku>,
    /// Try this TOML file's queue policy and workspace rules on the SKUs that fail without them
    #[arg(help_heading = "What if", long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    history: HistoryArgs,
}

impl PlanArgs {
    fn load_options(&self) -> Result<PlanOptions> {
        let limit_args = LimitArgs {
            config: self.config.clone(),
            ..LimitArgs::default()
        };
        let config = limit_args.load_config()?;
        let configured_sku = config.sku.filter(|_| config.max_cu.is_none());
        let quota_cu = self.quota_cu.or(config.quota_cu);
        // With equal limits, any remaining difference from the defaults is a rule.
        let sku_args = LimitArgs {
            sku: Some(Sku::F2),
            ..LimitArgs::default()
        };
        let mut rules = sku_args.override_config(config);
        rules.quota_cu = None;
        let has_rules = rules != sku_args.override_config(Config::default());
        Ok(PlanOptions {
            goal: Goal {
                max_wait_p95: self.max_wait_p95,
                max_lost: self.max_lost,
            },
            price: self.price,
            reserved_price: self.reserved_price,
            base_sku: self.base_sku,
            min_sku: self.min_sku.unwrap_or(Sku::F0),
            quota_cu,
            current_sku: self.current_sku.or(configured_sku),
            rules: has_rules
                .then(|| limits::create_builder(&rules))
                .transpose()?,
            period: self.period,
        })
    }
}

pub fn run_plan(args: &PlanArgs) -> Result<()> {
    let options = args.load_options()?;
    let history = args.history.load_history(false)?;
    let inputs = args.history.iter_paths().chain(&args.config);
    let page_file = args
        .report
        .as_ref()
        .map(|path| OutputFile::create(path, inputs));
    let page_file = page_file.transpose()?;

    // The number of replays is not known in advance, so there is a counter and no bar.
    let style = ProgressStyle::with_template("Planning: {human_pos} replays in {elapsed}")?;
    let progress = ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let plan = create_plan(&history, &options, &|| progress.inc(1))?;
    drop(progress);

    let result = PlanReport {
        plan: &plan,
        options: &options,
        history: &history,
    };
    if let Some(file) = page_file {
        build_plan_page(result)?.save(file)?;
    }
    if args.json {
        return Ok(report::print_json(&result.to_json())?);
    }
    Ok(report::print_to_stdout(result)?)
}

fn parse_time(text: &str) -> Result<Micros, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Some(Micros::from_secs_f64(seconds)),
        _ => humantime::parse_duration(text).ok().map(Micros::from),
    }
    .ok_or("expected a time such as 90s, 10m or 1h")
}

fn parse_f_sku(text: &str) -> Result<Sku> {
    let sku: Sku = text.parse()?;
    ensure!(sku.is_f_sku(), "autoscale billing requires an F SKU");
    Ok(sku)
}
