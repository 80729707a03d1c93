//! Fixtures, and helpers that read and replay them.

use std::fs::File;
use std::path::Path;

use vcore::fabric::{Capacity, Settings};
use vcore_planner::history::{
    ErrorKind, History, HistoryReader, ReadError, ReadOptions, SkipReason, ValueError,
};
use vcore_planner::replay::{Summary, replay_history};

pub const CSV: &str = include_str!("fixtures/jobs.csv");
pub const SWF: &str = include_str!("fixtures/jobs.swf");
pub const LIVY: &str = include_str!("fixtures/sessions.json");
/// 2025-02-01 08:00 UTC, the first submit time of `CSV` and `LIVY`.
pub const START: f64 = 1_738_396_800.0;
pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

/// Builds `ReadOptions` with the given optional fields set.
macro_rules! options {
    ($($field:ident: $value:expr),*) => {
        vcore_planner::history::ReadOptions { $($field: $value.into(),)* ..Default::default() }
    };
}
pub(crate) use options;

pub fn map_columns(mappings: &[&str]) -> ReadOptions {
    options!(columns: mappings.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>())
}

pub fn try_read(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<History, ReadError> {
    History::from_bytes("file", bytes.as_ref(), options)
}

#[track_caller]
pub fn read_history(bytes: impl AsRef<[u8]>) -> History {
    try_read(bytes, &options!(keep_ids: true)).unwrap()
}

#[track_caller]
pub fn read_error(bytes: impl AsRef<[u8]>) -> ReadError {
    try_read(bytes, &ReadOptions::default()).unwrap_err()
}

/// Returns the line and the cause of an invalid cell.
#[track_caller]
pub fn get_value_error(error: ReadError) -> (u64, ValueError) {
    match error.kind {
        ErrorKind::Value { cause, .. } => (error.line.unwrap(), cause),
        _ => panic!("expected an invalid cell: {error}"),
    }
}

pub fn open_fixtures(names: &[&str], options: ReadOptions) -> Result<HistoryReader, ReadError> {
    let mut reader = HistoryReader::new(options);
    for name in names {
        let path = Path::new("tests/planner/fixtures").join(name);
        reader.add_file(name, File::open(path).unwrap())?;
    }
    Ok(reader)
}

pub fn try_read_fixture(name: &str, options: ReadOptions) -> Result<History, ReadError> {
    open_fixtures(&[name], options)?.finish_history()
}

#[track_caller]
pub fn read_fixture(name: &str) -> History {
    try_read_fixture(name, ReadOptions::default()).unwrap()
}

#[track_caller]
pub fn replay_on(history: &History, settings: impl Into<Settings>) -> Summary {
    replay_history(history, Capacity::builder(settings), 1.0, &mut ()).unwrap()
}

/// Returns each job's submit time, duration and cores.
pub fn list_jobs(history: &History) -> Vec<(f64, f64, u32)> {
    let jobs = history.jobs().iter();
    jobs.map(|job| {
        (
            job.submit.as_secs_f64(),
            job.duration.as_secs_f64(),
            job.cores,
        )
    })
    .collect()
}

/// Returns each skip reason with its line numbers.
pub fn list_skipped(history: &History) -> Vec<(SkipReason, Vec<u64>)> {
    let entries = history.iter_skipped();
    entries
        .map(|entry| {
            (
                entry.reason,
                entry
                    .locations
                    .iter()
                    .map(|location| location.line)
                    .collect(),
            )
        })
        .collect()
}

/// Formats `(submit, duration, cores, kind)` rows as CSV.
pub fn format_csv<'a>(jobs: impl IntoIterator<Item = (u64, u64, u32, &'a str)>) -> String {
    let format_row =
        |(submit, duration, cores, kind)| format!("{submit},{duration},{cores},{kind}\n");
    "submit,duration,cores,kind\n".to_owned()
        + &jobs.into_iter().map(format_row).collect::<String>()
}

#[track_caller]
pub fn assert_close(actual: f64, expected: f64) {
    assert!(
        (actual - expected).abs() < 0.005_001,
        "expected {expected}, got {actual}"
    );
}

pub fn create_seeded_config(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
