//! The `replay`, `plan` and `sample` commands. The library's tests are in `planner/tests`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const FIXTURES: &str = "../planner/tests/planner/fixtures";

/// Returns a directory with a copy of each fixture.
fn copy_fixtures() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(FIXTURES).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), directory.path().join(entry.file_name())).unwrap();
    }
    directory
}

/// The command's standard input is `jobs.swf`.
fn create_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vcore"));
    command
        .args(arguments.split_whitespace())
        .current_dir(directory);
    command.stdin(File::open(directory.join("jobs.swf")).unwrap());
    command
}

fn run_command(directory: &TempDir, arguments: &str) -> Output {
    create_command(directory.path(), arguments)
        .output()
        .unwrap()
}

#[track_caller]
fn get_stdout(directory: &TempDir, arguments: &str) -> String {
    let output = run_command(directory, arguments);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn get_json(directory: &TempDir, arguments: &str) -> Value {
    serde_json::from_str(&get_stdout(directory, &format!("{arguments} --json"))).unwrap()
}

#[track_caller]
fn assert_fields(actual: &Value, expected: &Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "{field} in {actual:#}");
    }
}

#[test]
fn replay_json_merges_all_formats_and_stdin() {
    let arguments = "replay --sku F256 jobs.csv sessions.json - sessions.json --price 2";
    let result = get_json(&copy_fixtures(), arguments);
    let expected = json!({
        "jobs": 7, "completed": 7, "rejected": 0, "too_large": 0, "expired": 0, "skipped": 2,
        "duplicates": 3, "capacity": "F256", "price": 2.0, "wait_mean_s": 0.0, "peak_queue": 0,
        "skipped_by_reason": [
            {"reason": "no_duration", "rows": 2, "first": ["standard input:3", "sessions.json:20"]}
        ],
    });
    assert_fields(&result, &expected);
}

#[test]
fn replay_reading_flags_reach_reader() {
    let directory = copy_fixtures();
    for (arguments, vcore_hours) in [
        ("dst-autumn.csv --time-zone Europe/Berlin", 16.0 / 3.0),
        (
            "duration-dayfraction.csv --time-unit DAYS --duration-unit days",
            12.0,
        ),
        ("livy-two-capacities.json --capacity cap-dev", 32.0),
        ("sempy-livy.csv --default-cores 8", 12.0),
        ("livy-430.json --skip-refusals", 64.0),
        ("records.json --growth 200%", 24.0),
        ("records.json --other-workloads capacity-metrics.csv", 8.0),
    ] {
        let result = get_json(&directory, &format!("replay --sku F64 {arguments}"));
        assert!(
            (result["vcore_hours"].as_f64().unwrap() - vcore_hours).abs() < 1e-6,
            "{arguments}"
        );
    }
}

#[test]
fn replay_with_rules_or_current_sku_reports_baseline() {
    let directory = copy_fixtures();
    fs::write(
        directory.path().join("rules.toml"),
        "[capacity]\nsku = 'F16'\nworkspaces.sales.ceiling = 16",
    )
    .unwrap();
    let result = get_json(&directory, "replay typo-workspace.csv --config rules.toml");
    assert_eq!(
        (&result["lost"], &result["baseline"]["lost"]),
        (&json!(1), &json!(0))
    );
    let result = get_json(
        &directory,
        "replay typo-workspace.csv --sku F16 --current-sku F4",
    );
    assert_fields(
        &result["baseline"],
        &json!({"capacity": "F4", "too_large": 1}),
    );
    assert_eq!(
        get_json(&directory, "replay typo-workspace.csv --sku F16").get("baseline"),
        None
    );
}

#[test]
fn plan_json_has_both_pricings_and_current_sku() {
    let arguments =
        "plan steady-overload.csv --price 1 --reserved-price 0.5 --config typo-workspace.toml";
    let result = get_json(&copy_fixtures(), arguments);
    assert_fields(
        &result["recommended"],
        &json!({"kind": "sku", "sku": "F8", "pricing": "reserved", "variant": "overage"}),
    );
    assert_fields(
        &result["recommended_pay_as_you_go"],
        &json!({"kind": "autoscale", "base_sku": "F0", "max_cu": 9, "recommended_max_cu": 12}),
    );
    assert_fields(
        &result["current"][0],
        &json!({"sku": "F8", "fails_on": ["smoothing_debt"], "refused_from_day": 10}),
    );
    assert_fields(
        &result["trial"],
        &json!({"cost": 0.0, "cost_per_month": 0.0}),
    );
    assert!(result["notes"][0].as_str().unwrap().contains("\"Sale\""));
}

#[test]
fn reports_are_self_contained_and_escape_names() {
    let directory = copy_fixtures();
    let sample = get_stdout(&directory, "sample --days 3").replace("analytics", "<script>");
    fs::write(directory.path().join("sample.csv"), sample).unwrap();
    for (arguments, min_chart_count) in [("plan", 3), ("replay --sku F16", 3)] {
        let text = get_stdout(
            &directory,
            &format!("{arguments} sample.csv --report page.html"),
        );
        let page = fs::read_to_string(directory.path().join("page.html")).unwrap();
        assert!(page.contains(text.lines().next().unwrap()));
        assert!(page.matches("<svg").count() >= min_chart_count);
        assert!(page.contains("&lt;script&gt;") && page.contains("March 2025"));
        assert!(
            !["<script", "src=", "href="]
                .iter()
                .any(|markup| page.contains(markup))
        );
    }
}

#[test]
fn invalid_input_gives_one_line_that_names_flag_or_file() {
    let directory = copy_fixtures();
    for (arguments, expected) in [
        ("replay jobs.csv", "--sku"),
        ("replay absent.csv --sku F2", "absent.csv"),
        ("replay . --sku F2", "directory"),
        ("replay jobs.csv --sku F2 --price NaN", "--price"),
        ("replay jobs.csv --sku F2 --column size=x", "--column"),
        (
            "replay jobs.csv --sku F2 --time-zone Mars/Olympus",
            "--time-zone",
        ),
        ("replay jobs.csv --sku F2 --growth 1.3", "--growth"),
        (
            "replay jobs.csv --sku F2 --jobs-out no/out.csv",
            "no/out.csv",
        ),
        ("replay duration-ms.csv --sku F2", "--duration-unit"),
        ("replay serial-whole-days.csv --sku F2", "--time-unit"),
        ("replay livy-two-capacities.json --sku F2", "--capacity"),
        ("plan sempy-livy.csv", "--default-cores"),
        ("plan jobs.csv --max-lost 101%", "--max-lost"),
        ("plan jobs.csv --max-wait-p95 -1", "--max-wait-p95"),
        ("plan jobs.csv --base-sku P1", "--base-sku"),
        ("plan jobs.csv --period 1d", "--period"),
        ("sample --days 0", "--days"),
    ] {
        let output = run_command(&directory, arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(expected),
            "{arguments}: {message}"
        );
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[cfg(unix)]
#[test]
fn output_path_equal_to_input_is_refused() {
    let directory = copy_fixtures();
    fs::hard_link(
        directory.path().join("jobs.csv"),
        directory.path().join("link.csv"),
    )
    .unwrap();
    for (arguments, input) in [
        (
            "replay jobs.csv --config typo-workspace.toml --jobs-out typo-workspace.toml",
            "typo-workspace.toml",
        ),
        ("replay jobs.csv --sku F2 --jobs-out link.csv", "jobs.csv"),
        ("replay jobs.csv --sku F2 --report ./jobs.csv", "jobs.csv"),
        ("plan - --report jobs.swf", "jobs.swf"),
        (
            "plan jobs.csv --other-workloads capacity-metrics.csv --report capacity-metrics.csv",
            "capacity-metrics.csv",
        ),
        (
            "stress --submissions 1 --trace jobs.csv --report jobs.csv",
            "jobs.csv",
        ),
    ] {
        assert_eq!(
            run_command(&directory, arguments).status.code(),
            Some(1),
            "{arguments}"
        );
        let [actual, expected] = [directory.path(), Path::new(FIXTURES)]
            .map(|parent| fs::read(parent.join(input)).unwrap());
        assert_eq!(actual, expected, "{arguments}");
    }
}

#[test]
fn closed_pipe_does_not_change_exit_status() {
    for (arguments, expected_status) in [
        ("sample", 0),
        ("stress --submissions 1 --trace jobs.swf", 0),
        ("replay absent.csv --sku F2", 1),
        ("replay jobs.csv --sku F3", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = create_command(Path::new(FIXTURES), arguments);
        let status = command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status();
        assert_eq!(status.unwrap().code(), Some(expected_status), "{arguments}");
    }
}
