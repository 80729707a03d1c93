//! `vcore stress`, through the built binary.

mod benchmark;
mod command;
mod scenarios;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

/// Runs `vcore stress` in `directory`, with few submissions unless `flags` bounds the run.
fn run_stress(directory: &Path, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vcore"));
    command.current_dir(directory).arg("stress");
    if !flags.contains("--submissions") && !flags.contains("--duration") {
        command.arg("--submissions=5k");
    }
    command.args(flags.split_whitespace()).output().unwrap()
}

/// Returns the JSON of a successful run.
fn read_results(directory: &Path, flags: &str) -> Value {
    let output = run_stress(directory, &format!("--json {flags}"));
    assert!(
        output.status.success(),
        "{flags}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Returns the object of each combination, after checking that it accounts for every job.
fn list_runs(flags: &str) -> Vec<Value> {
    let results = read_results(Path::new("."), flags);
    let runs = results["runs"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![results]);
    for run in &runs {
        let outcomes =
            ["admitted", "rejected", "expired", "cancelled"].map(|field| get_count(run, field));
        assert_eq!(
            outcomes.iter().sum::<u64>(),
            get_count(run, "submitted"),
            "{flags}: {run}"
        );
    }
    runs
}

fn get_count(run: &Value, field: &str) -> u64 {
    run[field]
        .as_u64()
        .unwrap_or_else(|| panic!("{field} is not a count in {run}"))
}
