//! The flags and the output of a single run.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::{get_count, list_runs, read_results, run_stress};

#[test]
fn json_default_run_has_peaks_and_environment() {
    let run = &list_runs("")[0];
    let counts =
        ["submitted", "peak_cores", "peak_queue", "violations"].map(|field| get_count(run, field));
    assert_eq!(counts, [5_000, 384, 64, 0]);
    assert!(run["per_second"].as_f64().unwrap() > 0.0);
    assert_eq!(run["version"], env!("CARGO_PKG_VERSION"));
    assert!(!run["cpu"].as_str().unwrap().is_empty());
    run["date"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
}

#[test]
fn capacity_flags_and_scenario_select_limits() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("f4.toml"), "[capacity]\nsku = 'F4'").unwrap();
    for (flags, expected) in [
        ("--sku f8", json!(["F8", 48, 8])),
        ("--sku F8 --bare", json!(["bare gate", 48, 8])),
        ("--sku F8 --limiter tokio", json!(["tokio", 48, 8])),
        ("--max-cu 10", json!(["autoscale at 10 CU", 20, 10])),
        ("--config f4.toml", json!(["F4", 24, 4])),
        (
            "--ceiling 7 --queue-limit 3",
            json!(["custom capacity", 7, 3]),
        ),
        ("--queue-limit 3", json!(["custom capacity", 384, 3])),
        ("--scenario plenty --tasks", json!(["F2048", 12_288, 2_048])),
        (
            "--scenario million-waiting --sku F2",
            json!(["custom capacity", 20, 1_000_000]),
        ),
    ] {
        let run = read_results(directory.path(), flags);
        assert_eq!(
            json!([run["subject"], run["ceiling"], run["queue_limit"]]),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn expiry_none_expires_no_job() {
    assert_ne!(list_runs("--expiry 24h")[0]["expired"], 0);
    for scenario in ["mixed", "deadline", "real-clock"] {
        assert_eq!(
            list_runs(&format!("--expiry none --scenario {scenario}"))[0]["expired"],
            0
        );
    }
}

#[test]
fn trace_file_provides_job_sizes() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("jobs.csv"),
        "submit,duration,cpus\n0,5,100\n1,5,100\n",
    )
    .unwrap();
    let flags = "--trace jobs.csv --column cores=cpus --scenario cancel-storm";
    assert_eq!(read_results(directory.path(), flags)["peak_cores"], 300);
}

#[test]
fn text_and_page_single_run_show_results() {
    let directory = tempfile::tempdir().unwrap();
    let output = run_stress(directory.path(), "--report run.html");
    assert!(output.status.success() && output.stderr.is_empty());
    let text = String::from_utf8(output.stdout).unwrap();
    let page = fs::read_to_string(directory.path().join("run.html")).unwrap();
    for expected in ["5,000", "384 of 384", "queue full", "p99.9", "Audit passed"] {
        assert!(
            text.contains(expected) && page.contains(expected),
            "{expected}"
        );
    }
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(
        !["src=", "href=", "url("]
            .iter()
            .any(|reference| page.contains(reference))
    );
}

#[test]
fn text_nothing_checked_does_not_report_pass() {
    for flags in [
        "--ceiling 0",
        "--no-audit",
        "--ceiling 0 --limiter vcore,tokio",
    ] {
        let text = String::from_utf8(run_stress(Path::new("."), flags).stdout).unwrap();
        assert!(
            text.contains("Audit") && !text.contains("passed"),
            "{flags}: {text}"
        );
    }
}

#[test]
fn invalid_flag_prints_one_line_naming_cause() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("empty.json"), "{}").unwrap();
    for (flags, expected_text) in [
        ("--sku F3", "F2048"),
        ("--threads 1,0", "--threads"),
        ("--tasks 10001", "--tasks"),
        ("--submissions 0", "--submissions"),
        ("--rate fast", "--rate"),
        ("--load 90", "--load"),
        ("--duration 10", "--duration"),
        ("--limiter vcore,std", "asyncband"),
        ("--scenario calm", "cancel-storm"),
        ("--scenario fair --queue-policy lifo", "--queue-policy"),
        ("--ceiling 4294967295", "ceiling"),
        ("--ceiling 4294967295 --limiter tokio", "ceiling"),
        ("--queue-limit 4294967295", "queue"),
        ("--trace absent.swf", "absent.swf"),
        ("--config absent.toml", "absent.toml"),
        ("--baseline absent.json", "absent.json"),
        ("--baseline empty.json", "empty.json"),
        ("--report absent/run.html", "absent/run.html"),
        ("--report same --hdr-log same", "--hdr-log"),
    ] {
        let output = run_stress(directory.path(), flags);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{flags}"
        );
        assert!(
            error.lines().count() == 1 && error.contains(expected_text),
            "{flags}: {error}"
        );
    }
}
