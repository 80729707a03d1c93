//! `vcore sample`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use vcore_planner::sample::{MAX_DAY_COUNT, write_sample};

use crate::report::OutputFile;

#[derive(clap::Args)]
pub struct SampleArgs {
    /// Write the CSV to this file instead of standard output
    #[arg(long, short, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// The same seed gives the same jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Length of the history
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DAY_COUNT)))]
    days: u32,
}

pub fn run_sample(args: &SampleArgs) -> Result<()> {
    let Some(path) = &args.out else {
        return Ok(write_sample(args.seed, args.days, io::stdout().lock())?);
    };
    OutputFile::create(path, [])?.write(|file| Ok(write_sample(args.seed, args.days, file)?))
}
