//! The flags that select, read and modify a history.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;
use strum::VariantNames;
use vcore_planner::history::{
    ColumnMapping, DateOrder, DecimalMark, DurationUnit, History, HistoryReader, OtherWorkloads,
    ReadOptions, TimeUnit,
};

use crate::report;

const WHAT_IF_HEADING: &str = "What if";
const MAX_PRICE: f64 = 1e6;
const MAX_OTHER_CU: f64 = 1e6;
const MAX_GROWTH_PERCENT: f64 = 10_000.0;

/// The files of a history and the changes to apply to it.
#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Change the number of jobs by this percentage, such as 30% or -10%
    #[arg(help_heading = WHAT_IF_HEADING, long, value_name = "PERCENT", value_parser = parse_growth, allow_hyphen_values = true)]
    growth: Option<f64>,
    /// A constant load of Power BI and other workloads on the same capacity
    #[arg(help_heading = WHAT_IF_HEADING, long, value_name = "CU", value_parser = parse_other_cu, allow_negative_numbers = true)]
    other_cu: Option<f64>,
    /// Take other workloads from this Capacity Metrics export, and ignore its Spark rows; may be repeated
    #[arg(help_heading = WHAT_IF_HEADING, long, value_name = "FILE")]
    other_workloads: Vec<PathBuf>,
    /// CSV, .xlsx, JSON records, Livy session lists or SWF logs, gzipped or not; - is standard input
    #[arg(required = true, value_name = "FILE", help_heading = None)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    read: ReadArgs,
}

impl HistoryArgs {
    pub fn iter_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().chain(&self.other_workloads)
    }

    pub fn load_history(&self, keep_ids: bool) -> Result<History> {
        let options = ReadOptions {
            keep_ids,
            ..self.read.to_options()
        };
        let mut history = read_files(&self.files, options.clone())?.finish_history()?;
        if !self.other_workloads.is_empty() {
            // The column mappings and the units describe the job files.
            let options = ReadOptions {
                columns: Vec::new(),
                time_unit: None,
                duration_unit: None,
                ..options
            };
            let reader = read_files(&self.other_workloads, options)?;
            history.add_other_workloads(reader.finish_other_workloads()?);
        }
        history.add_other_workloads(OtherWorkloads::from_constant_cu(
            self.other_cu.unwrap_or(0.0),
        ));
        if let Some(percent) = self.growth {
            history.apply_growth(percent)?;
        }
        Ok(history)
    }
}

/// The flags that resolve what a file leaves ambiguous.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the history")]
pub struct ReadArgs {
    /// Read a column from another header, such as cores=processors_req; may be repeated
    #[arg(long = "column", value_name = "NAME=HEADER")]
    columns: Vec<ColumnMapping>,
    /// VCores of the jobs that have no size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    default_cores: Option<u32>,
    /// Zone of the times that have no offset, and of the report, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
    /// Order of day and month in a date such as 01/02/2025, if no date in the file determines it
    #[arg(long, value_name = "ORDER", ignore_case = true, value_parser = create_enum_parser::<DateOrder>())]
    date_order: Option<DateOrder>,
    /// Decimal mark of a number such as 1,200, if no number in the file determines it
    #[arg(long, value_name = "MARK", ignore_case = true, value_parser = create_enum_parser::<DecimalMark>())]
    decimal_mark: Option<DecimalMark>,
    /// Unit of numeric submit, start and end times; days is a spreadsheet's serial date [default: seconds]
    #[arg(long, value_name = "UNIT", ignore_case = true, value_parser = create_enum_parser::<TimeUnit>())]
    time_unit: Option<TimeUnit>,
    /// Unit of numeric durations, and of the first field of 45:00 [default: the header's, else seconds]
    #[arg(long, value_name = "UNIT", ignore_case = true, value_parser = create_enum_parser::<DurationUnit>())]
    duration_unit: Option<DurationUnit>,
    /// Read only the rows of this capacity, if the files have several
    #[arg(long = "capacity", value_name = "ID")]
    capacity_id: Option<String>,
    /// Keep jobs whose date is far from all others
    #[arg(long)]
    keep_outliers: bool,
    /// Skip recorded 430s instead of replaying them as demand
    #[arg(long)]
    skip_refusals: bool,
}

impl ReadArgs {
    /// Reads and merges `paths`, with a progress bar. The path `-` is standard input.
    pub fn read_history(&self, paths: &[PathBuf]) -> Result<History> {
        Ok(read_files(paths, self.to_options())?.finish_history()?)
    }

    fn to_options(&self) -> ReadOptions {
        ReadOptions {
            columns: self.columns.clone(),
            default_cores: self.default_cores,
            date_order: self.date_order,
            decimal_mark: self.decimal_mark,
            time_unit: self.time_unit,
            duration_unit: self.duration_unit,
            time_zone: self.time_zone.clone(),
            capacity_id: self.capacity_id.clone(),
            keep_outliers: self.keep_outliers,
            skip_refusals: self.skip_refusals,
            keep_ids: false,
        }
    }
}

fn read_files(paths: &[PathBuf], options: ReadOptions) -> Result<HistoryReader> {
    let metadata = paths.iter().filter_map(|path| path.metadata().ok());
    let progress = report::create_progress_bar("Reading", metadata.map(|file| file.len()).sum());
    let mut reader = HistoryReader::new(options);
    for path in paths {
        if path == Path::new("-") {
            reader.add_file("standard input", io::stdin())?;
        } else {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            reader.add_file(&name, progress.wrap_read(file))?;
        }
    }
    Ok(reader)
}

fn create_enum_parser<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

/// Requires the percent sign, because `1.3` could be a factor.
fn parse_growth(text: &str) -> Result<f64, String> {
    let percent = text
        .strip_suffix('%')
        .and_then(|number| number.trim().parse().ok());
    let percent = percent.filter(|percent| *percent > -100.0 && *percent <= MAX_GROWTH_PERCENT);
    percent.ok_or_else(|| {
        format!("expected a percentage above -100% and up to {MAX_GROWTH_PERCENT}%, such as 30%")
    })
}

fn parse_other_cu(text: &str) -> Result<f64, String> {
    let cu = text
        .parse()
        .ok()
        .filter(|cu| (0.0..=MAX_OTHER_CU).contains(cu));
    cu.ok_or_else(|| format!("expected a number from 0 to {MAX_OTHER_CU}"))
}

pub fn parse_price(text: &str) -> Result<f64, String> {
    let price = text
        .parse()
        .ok()
        .filter(|price| *price > 0.0 && *price <= MAX_PRICE);
    price.ok_or_else(|| format!("expected a number above 0 and up to {MAX_PRICE}, such as 0.18"))
}
