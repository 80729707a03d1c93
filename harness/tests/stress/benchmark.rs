//! Comparisons, open-loop load, interval logs and baselines.

use std::fs;
use std::path::Path;

use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};

use crate::{get_count, list_runs, read_results, run_stress};

fn get_number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn comparison_several_combinations_reports_each_with_spread() {
    let runs = list_runs("--limiter tokio,vcore,tokio --threads 2,1 --submissions 2k");
    let combinations: Vec<Value> = runs
        .iter()
        .map(|run| json!([run["limiter"], run["threads"]]))
        .collect();
    assert_eq!(
        json!(combinations),
        json!([["tokio", 1], ["vcore", 1], ["tokio", 2], ["vcore", 2]])
    );
    for run in runs {
        let spread = &run["spread"]["admitted_per_second"];
        assert_eq!(
            (&run["repeats"], &run["admitted_per_second"]),
            (&json!(3), &spread["median"])
        );
        assert!(get_number(&spread["min"]) < get_number(&spread["max"]));
    }
}

#[test]
fn peers_any_scenario_pass_audit_using_only_their_operations() {
    for flags in [
        "--scenario combined",
        "--scenario cancel-storm",
        "--tasks 20",
        "--scenario real-clock --queue-policy lifo",
    ] {
        let runs = list_runs(&format!("--limiter all --threads 2 --repeats 1 {flags}"));
        assert_eq!(runs.len(), 8);
        for run in &runs[2..] {
            assert!(
                run["audit"] == "passed" && get_count(run, "admitted_from_queue") > 0,
                "{run}"
            );
            assert_eq!(
                ["grown", "expired", "resizes"].map(|field| get_count(run, field)),
                [0; 3]
            );
        }
    }
}

#[test]
fn page_comparison_draws_every_limiter() {
    let directory = tempfile::tempdir().unwrap();
    read_results(
        directory.path(),
        "--limiter gate,asyncband --threads 1,2 --repeats 1 --report run.html",
    );
    let page = fs::read_to_string(directory.path().join("run.html")).unwrap();
    let figures: Vec<&str> = page.split("<figure").skip(1).collect();
    assert_eq!(figures.len(), 5);
    assert!(
        figures
            .iter()
            .all(|figure| figure.contains("gate<") && figure.contains("asyncband<"))
    );
}

#[test]
fn no_audit_completes_every_job_without_checkpoints() {
    for run in list_runs("--no-audit --limiter vcore,gate,tokio --repeats 1 --scenario combined") {
        assert_eq!(
            json!([
                run["audit"],
                run["checkpoints"],
                run["peak_cores"],
                run["submitted"]
            ]),
            json!(["skipped", 0, null, 5_000])
        );
    }
}

#[test]
fn duration_without_submissions_bounds_run() {
    for flags in ["", "--tasks 20", "--rate 1"] {
        let run = &list_runs(&format!("--duration 200ms {flags}"))[0];
        assert!((0.01..30.0).contains(&get_number(&run["seconds"])), "{run}");
    }
}

#[test]
fn rate_below_capacity_paces_arrivals() {
    for flags in ["--threads 2", "--tasks 5"] {
        let run = &list_runs(&format!(
            "--rate 2k --submissions 600 --scenario plenty {flags}"
        ))[0];
        assert!(get_number(&run["per_second"]) < 2_500.0, "{run}");
        assert_eq!(run["latency_ns"]["admit"]["samples"], 600);
    }
}

#[test]
fn rate_above_capacity_times_arrivals_from_due_time() {
    // Every job is due within 2 µs of the start, so latencies grow with the whole run, across rounds.
    let run = &list_runs("--rate 10G --submissions 20k --scenario plenty --threads 1")[0];
    let latencies = &run["latency_ns"];
    assert!(
        get_count(&latencies["admit"], "p50") > 2_000 * get_count(&latencies["release"], "p50"),
        "{run}"
    );
}

#[test]
fn rate_above_capacity_adds_note() {
    let output = run_stress(Path::new("."), "--rate 10G --limiter Gate --threads 1");
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("gate on 1 thread sustained "), "{text}");
}

#[test]
fn load_with_briefly_queued_jobs_reports_nonzero_peak_queue() {
    let run = &list_runs(
        "--scenario plenty --bare --ceiling 400 --queue-limit 64 --load 60% --threads 1",
    )[0];
    assert!(get_count(run, "queued") > 0, "{run}");
    assert!(get_count(run, "peak_queue") > 0, "{run}");
}

#[test]
fn load_below_ceiling_uses_that_fraction() {
    for (flags, expected) in [
        ("--load 30%", 0.3),
        ("--load 80% --tasks 10", 0.8),
        ("--load 50% --rate 1M", 0.5),
    ] {
        let run = &list_runs(&format!(
            "--scenario plenty --bare --ceiling 2000 --threads 1 --submissions 30k {flags}"
        ))[0];
        let utilization = get_number(&run["mean_cores"]) / 2_000.0;
        assert!(
            (utilization - expected).abs() < 0.05,
            "{flags}: {utilization}"
        );
    }
}

#[test]
fn hdr_log_intervals_hold_every_sample() {
    let directory = tempfile::tempdir().unwrap();
    let run = read_results(directory.path(), "--threads 2 --hdr-log run.hlog");
    let log = fs::read(directory.path().join("run.hlog")).unwrap();
    let count_admit_samples = |entry| match entry {
        Ok(LogEntry::Interval(interval)) if interval.tag().unwrap().as_str() == "vcore.2.admit" => {
            let bytes = base64::Engine::decode(
                &base64::prelude::BASE64_STANDARD,
                interval.encoded_histogram(),
            )
            .unwrap();
            Deserializer::new()
                .deserialize::<u64, _>(&mut &bytes[..])
                .unwrap()
                .len()
        }
        entry => entry.map(|_| 0).unwrap(),
    };
    let sample_count: u64 = IntervalLogIterator::new(&log)
        .map(count_admit_samples)
        .sum();
    assert_eq!(
        sample_count,
        get_count(&run["latency_ns"]["admit"], "samples")
    );
}

/// Returns the fields of a `--json` object without repeats, for one thread.
fn create_baseline_run(rate: f64) -> Value {
    json!({
        "subject": "F64", "scenario": "mixed", "ceiling": 384, "queue_limit": 64, "threads": 1, "tasks": null,
        "per_second": rate, "admitted_per_second": rate,
    })
}

#[test]
fn baseline_fails_only_beyond_spread_and_tolerance() {
    let directory = tempfile::tempdir().unwrap();
    let mut noisy_run = create_baseline_run(1e12);
    let spread = json!({"median": 1e12, "min": 1.0, "max": 1e12});
    (noisy_run["repeats"], noisy_run["spread"]) = (
        json!(3),
        json!({"per_second": spread, "admitted_per_second": spread}),
    );
    for (baseline, is_regression) in [
        (create_baseline_run(1.0), false),
        (create_baseline_run(1e12), true),
        (json!({"runs": [create_baseline_run(1e12)]}), true),
        (noisy_run, false),
    ] {
        fs::write(directory.path().join("base.json"), baseline.to_string()).unwrap();
        let output = run_stress(
            directory.path(),
            "--threads 1 --submissions 500 --baseline base.json --json",
        );
        let results: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.success(), !is_regression, "{baseline}");
        assert_eq!(results["baseline"][0]["regressed"], is_regression);
    }
}

#[test]
fn baseline_own_output_in_utf16_matches_same_settings_only() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--limiter gate,tokio --threads 1 --load 33.3% --submissions 500";
    let text = format!("\u{feff}{}", read_results(directory.path(), flags));
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(directory.path().join("base.json"), bytes).unwrap();
    let output = run_stress(
        directory.path(),
        &format!("{flags} --baseline base.json --json"),
    );
    let results: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(results["baseline"].as_array().unwrap().len(), 4);

    let output = run_stress(
        directory.path(),
        &format!("{flags} --baseline base.json --no-audit"),
    );
    assert!(!output.status.success() && output.stdout.is_empty());
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(
        error.ends_with("the closest has no_audit false instead of true\n"),
        "{error}"
    );
}
