//! Each scenario exercises what it names, on the real kernel, which passes the audit.

use std::fs;

use serde_json::Value;

use crate::{get_count, list_runs, read_results};

/// Runs on a capacity and on a gate, from threads and from tasks.
fn audit_all_interfaces(flags: &str) -> Vec<Value> {
    let run_with = |workers| {
        list_runs(&format!(
            "--limiter vcore,gate --repeats 1 --threads 3 {workers} {flags}"
        ))
    };
    let runs: Vec<Value> = ["", "--tasks 40"].into_iter().flat_map(run_with).collect();
    assert!(runs.iter().all(|run| run["audit"] == "passed"), "{flags}");
    runs
}

fn get_peaks(run: &Value) -> [u64; 2] {
    ["peak_cores", "peak_queue"].map(|field| get_count(run, field))
}

#[test]
fn mixed_any_sku_and_thread_count_reaches_limits_and_every_outcome() {
    for sku in ["F2", "F64", "F2048", "Trial"] {
        for run in list_runs(&format!(
            "--sku {sku} --threads 1,2,70 --repeats 1 --submissions 40k"
        )) {
            assert_eq!(
                get_peaks(&run),
                ["ceiling", "queue_limit"].map(|field| get_count(&run, field)),
                "{run}"
            );
            for field in ["rejected", "grown", "shrunk"] {
                assert!(get_count(&run, field) > 0, "{field}: {run}");
            }
            for field in ["admitted_from_queue", "expired", "cancelled"] {
                assert_eq!(get_count(&run, field) > 0, sku != "Trial", "{field}: {run}");
            }
        }
    }
}

#[test]
fn plenty_default_limits_admits_every_job_immediately() {
    for run in audit_all_interfaces("--scenario plenty") {
        assert_eq!(
            ["admitted", "queued"].map(|field| get_count(&run, field)),
            [5_000, 0]
        );
    }
}

#[test]
fn saturation_full_queue_admits_and_rejects() {
    for run in audit_all_interfaces("--scenario saturation") {
        assert_eq!(get_peaks(&run), [384, 64]);
        assert!(get_count(&run, "admitted_from_queue") > 0);
        assert!(get_count(&run["rejected_by_cause"], "queue_full") > 0);
    }
}

#[test]
fn cancel_storm_full_queue_cancels_most_queued_jobs() {
    for run in audit_all_interfaces("--scenario cancel-storm --submissions 20k") {
        assert_eq!(run["peak_queue"], 64);
        assert!(get_count(&run, "cancelled") > get_count(&run, "queued") / 2);
    }
}

#[test]
fn million_waiting_long_queue_fills_and_runs_every_job() {
    for run in
        audit_all_interfaces("--scenario million-waiting --queue-limit 15000 --submissions 20k")
    {
        assert_eq!(run["peak_queue"], 15_000);
        assert_eq!(run["admitted_from_queue"], run["queued"]);
    }
}

#[test]
fn resize_under_load_changes_limits() {
    for run in audit_all_interfaces("--scenario resize") {
        assert!(get_count(&run, "resizes") > 0, "{run}");
    }
}

#[test]
fn priority_and_fair_full_queue_evicts() {
    for scenario in ["priority", "fair"] {
        for run in audit_all_interfaces(&format!("--scenario {scenario}")) {
            assert!(get_count(&run["rejected_by_cause"], "evicted") > 0, "{run}");
        }
    }
}

#[test]
fn deadline_lifo_and_real_clock_expire_jobs() {
    for scenario in ["deadline", "lifo", "real-clock"] {
        for run in audit_all_interfaces(&format!("--scenario {scenario}")) {
            assert!(get_count(&run, "expired") > 0, "{run}");
        }
    }
}

#[test]
fn combined_each_queue_policy_passes_audit() {
    for policy in ["fifo", "fair", "lifo"] {
        for run in audit_all_interfaces(&format!("--scenario combined --queue-policy {policy}")) {
            assert_eq!(run["queue_policy"], policy);
        }
    }
}

#[test]
fn limits_of_zero_and_one_end_without_violation() {
    for (ceiling, queue_limit) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        for submissions in [3, 2_000] {
            let limits = format!("--ceiling {ceiling} --queue-limit {queue_limit}");
            for run in list_runs(&format!(
                "{limits} --limiter vcore,gate,tokio --threads 1,5 --repeats 1 --submissions {submissions}"
            )) {
                assert_eq!(run["peak_cores"], ceiling, "{run}");
                assert_eq!(
                    run["audit"],
                    if ceiling == 0 {
                        "inconclusive"
                    } else {
                        "passed"
                    }
                );
            }
        }
    }
}

#[test]
fn workspace_limits_and_job_cap_cause_no_violation() {
    let directory = tempfile::tempdir().unwrap();
    for rule in ["ceiling", "max_queued_cores", "max_running_cores"] {
        let config = format!(
            "[capacity]\nsku = 'F16'\nbursting = false\n[capacity.workspaces.etl]\n{rule} = 40"
        );
        fs::write(directory.path().join("capacity.toml"), config).unwrap();
        let run = read_results(
            directory.path(),
            "--config capacity.toml --threads 4 --submissions 20k",
        );
        assert!(
            get_count(&run["rejected_by_cause"], "workspace_full") > 0,
            "{rule}: {run}"
        );
    }
}

#[test]
fn seed_one_thread_determines_outcomes() {
    let list_outcomes = |seed| {
        let runs = list_runs(&format!(
            "--limiter vcore,gate --repeats 1 --threads 1 --scenario combined --seed {seed}"
        ));
        let get_outcomes = |run: &Value| {
            ["admitted", "rejected", "expired", "cancelled"].map(|field| get_count(run, field))
        };
        runs.iter().map(get_outcomes).collect::<Vec<_>>()
    };
    assert_eq!(list_outcomes(7), list_outcomes(7));
    assert_ne!(list_outcomes(7), list_outcomes(8));
}
