//! JSON records and Fabric's Livy sessions.

use std::assert_matches;

use serde_json::{Value, json};
use vcore::fabric::{Sku, Trigger};
use vcore_planner::history::{ErrorKind, Note, ReadOptions, SkipReason, ValueError};

use crate::support::*;

const EXPECTED_JOBS: [(f64, f64, u32); 2] = [(START, 600.5, 32), (START + 60.0, 150.0, 8)];

fn parse_sessions(text: &str) -> Value {
    serde_json::from_str::<Value>(text).unwrap()["value"].take()
}

#[test]
fn livy_page_gives_jobs_and_skips_unstarted_session() {
    let history = read_history(LIVY);
    assert_eq!(list_jobs(&history), EXPECTED_JOBS);
    assert_eq!(history.workspaces(), ["sales", "finance"]);
    assert_eq!(list_skipped(&history), [(SkipReason::NoDuration, vec![20])]);
    assert_eq!(history.notes().len(), 1);
}

#[test]
fn livy_export_in_each_shape_gives_same_jobs() {
    let sessions = parse_sessions(LIVY);
    let lines = sessions
        .as_array()
        .unwrap()
        .iter()
        .map(|session| format!("{session}\n"));
    for text in [
        sessions.to_string(),
        lines.collect(),
        format!("[{LIVY}, {{\"value\": []}}]"),
        format!("{{\"value\": null}}{LIVY}{LIVY}"),
        json!({"parameters": {"id": 1}, "responses": {"200": {"body": {"value": sessions}}}})
            .to_string(),
        LIVY.replace(": 8,", ": \"8\",").replace(": 3,", ": 3.0,"),
    ] {
        let history = read_history(&text);
        assert_eq!(list_jobs(&history), EXPECTED_JOBS, "{text}");
        assert_eq!(
            history
                .iter_skipped()
                .map(|entry| entry.row_count)
                .sum::<u64>(),
            1,
            "{text}"
        );
    }
}

#[test]
fn json_records_are_read_like_csv_rows() {
    for text in [
        r#"[{"submit": 5, "duration": 60, "cores": 8, "value": 1, "tags": [{"cores": 1}]}]"#,
        r#"{"status": "ok", "data": [{"Submit": "5", "duration_min": 1, "cores": 8}]}"#,
        r#"{"id": 1, "submit": 5, "start": 5, "end": 65, "duration": null, "cores": 8}"#,
    ] {
        assert_eq!(list_jobs(&read_history(text)), [(5.0, 60.0, 8)], "{text}");
    }
    let nested = r#"[{"submit": 5, "duration": 60, "spec": {"cpu": 8}}]"#;
    assert_matches!(read_error(nested).kind, ErrorKind::MissingColumns { found, .. } if found[2] == "spec.cpu");
    assert_eq!(
        try_read(nested, &map_columns(&["cores=spec.cpu"]))
            .unwrap()
            .jobs()[0]
            .cores,
        8
    );
}

#[test]
fn livy_duration_prefers_running_duration_and_excludes_time_before_submit() {
    let mut session = parse_sessions(LIVY)[0].take();
    session["startDateTime"] = json!("2025-02-01T07:00:00Z");
    assert_close(list_jobs(&read_history(session.to_string()))[0].1, 610.62);
    session["runningDuration"] = json!({"value": 3, "timeUnit": "Minutes"});
    assert_eq!(list_jobs(&read_history(session.to_string()))[0].1, 180.0);
}

#[test]
fn livy_session_on_two_pages_uses_most_complete_listing() {
    let mut later = parse_sessions(LIVY);
    later[1]["endDateTime"] = json!("2025-02-01T08:02:05Z");
    later[1]["runningDuration"]["value"] = json!(1);
    later[2] = later[0].clone();
    later[2]["livyId"] = json!("THREE");
    for text in [format!("{LIVY}{later}"), format!("{later}{LIVY}")] {
        let history = read_history(text);
        assert_eq!(
            list_jobs(&history),
            [EXPECTED_JOBS[0], EXPECTED_JOBS[0], (START + 60.0, 60.0, 8)]
        );
        assert_eq!(history.notes(), [Note::Duplicates(3)]);
    }
}

#[test]
fn livy_second_attempt_is_another_job() {
    let retried = LIVY.replace("\"attemptNumber\": 1", "\"attemptNumber\": 2");
    assert_eq!(read_history(format!("{LIVY}{retried}")).jobs().len(), 3);
}

#[test]
fn livy_operation_name_gives_trigger() {
    for (name, expected) in [
        ("Notebook pipeline run", Trigger::Pipeline),
        ("NOTEBOOK SCHEDULED RUN", Trigger::Scheduler),
        ("Spark Job Definition Run", Trigger::JobDefinition),
        ("Batch Livy Run", Trigger::JobDefinition),
        ("Lakehouse Table Maintenance", Trigger::Maintenance),
        ("Lakehouse Table Load", Trigger::Lakehouse),
        ("Session Livy Run", Trigger::INTERACTIVE),
        ("Other", Trigger::INTERACTIVE),
    ] {
        let history = read_history(LIVY.replace("Notebook PIPELINE Run", name));
        assert_eq!(history.jobs()[0].trigger, expected, "{name}");
    }
}

#[test]
fn livy_without_operation_name_uses_job_type() {
    let summary = replay_on(&read_fixture("livy-no-operation.json"), Sku::F8);
    assert_eq!(
        (
            summary.background.outcomes.completed,
            summary.all.wait_max_s
        ),
        (2, 55.0 * 60.0)
    );
}

#[test]
fn livy_session_without_size_requires_default_cores() {
    for replacement in ["\"numExecutors\": null,", ""] {
        let text = LIVY.replace("\"numExecutors\": 3,", replacement);
        let error = read_error(&text);
        assert_matches!(
            (error.line, error.kind),
            (Some(4), ErrorKind::MissingSessionSize)
        );
        let jobs = list_jobs(&try_read(&text, &options!(default_cores: 24)).unwrap());
        assert_eq!((jobs[0].2, jobs[1].2), (24, 8));
        assert_eq!(
            list_jobs(&read_history(format!("{text}{}", parse_sessions(LIVY)[0]))),
            EXPECTED_JOBS
        );
    }
}

#[test]
fn livy_python_notebook_has_two_cores() {
    let history = try_read_fixture("livy-python-notebook.json", options!(default_cores: 16));
    assert_eq!(history.unwrap().jobs()[0].cores, 2);
}

#[test]
fn livy_sessions_as_csv_use_unit_column() {
    let history = try_read_fixture("sempy-livy.csv", options!(default_cores: 8)).unwrap();
    let summary = replay_on(&history, Sku::F8);
    assert_close(summary.vcore_hours, 12.0);
    assert_eq!(
        (
            summary.interactive.outcomes.jobs,
            summary.workspaces[0].name.as_str()
        ),
        (1, "ws-a")
    );
}

#[test]
fn livy_high_concurrency_sessions_are_one_application() {
    let text = include_str!("fixtures/livy-high-concurrency.json");
    assert_matches!(list_jobs(&read_history(text))[..], [(_, 3600.0, 16)]);
    let mut sessions = parse_sessions(text);
    sessions[4]["startDateTime"] = json!("2025-03-03T08:30:00Z");
    sessions[4]["endDateTime"] = json!("2025-03-03T10:00:00Z");
    sessions[0]["driverCores"] = Value::Null;
    assert_matches!(
        list_jobs(&read_history(sessions.to_string()))[..],
        [(_, 7200.0, 16)]
    );
    assert_eq!(read_history(text.replace("true", "false")).jobs().len(), 5);
}

#[test]
fn livy_dynamic_allocation_gives_usage_range() {
    let text = include_str!("fixtures/livy-dynamic.json");
    for text in [text.to_owned(), text.replace("isDynamic", "dynamic")] {
        let summary = replay_on(&read_history(text), Sku::F8);
        assert_eq!((summary.vcore_hours, summary.vcore_hours_max), (16.0, 80.0));
        assert_eq!(summary.input.notes, [Note::DynamicAllocation(1)]);
    }
}

#[test]
fn livy_sessions_of_two_capacities_require_selection() {
    let name = "livy-two-capacities.json";
    let error = try_read_fixture(name, ReadOptions::default()).unwrap_err();
    assert_matches!(error.kind, ErrorKind::MultipleCapacities(ids) if ids == ["cap-dev", "cap-prod"]);
    let read_capacity = |id: &str| try_read_fixture(name, options!(capacity_id: id.to_owned()));
    assert_eq!(
        read_capacity("CAP-PROD").unwrap().notes(),
        [Note::OtherCapacities(1)]
    );
    assert_matches!(
        read_capacity("prod").unwrap_err().kind,
        ErrorKind::UnknownCapacity(_)
    );
}

#[test]
fn livy_invalid_field_gives_session_line_and_cause() {
    for (valid, invalid, expected) in [
        (": 3,", ": -3,", (4, ValueError::Negative)),
        (": 3,", ": 4000000000,", (4, ValueError::CountTooLarge)),
        ("Minutes", "Moons", (13, ValueError::NotUnit)),
        ("\"Minutes\"", "null", (13, ValueError::MissingUnit)),
        ("08:00:00Z", "28:00:00Z", (4, ValueError::NotDate)),
        ("08:10:10", "07:10:10", (4, ValueError::BeforeStart)),
    ] {
        assert_eq!(
            get_value_error(read_error(LIVY.replace(valid, invalid))),
            expected
        );
    }
}

#[test]
fn json_without_jobs_gives_cause() {
    assert_matches!(read_error(LIVY.replace(": 3,", ": NaN,")).kind, ErrorKind::Json(error) if error.line() == 11);
    assert_matches!(read_error(&LIVY[..LIVY.len() - 3]).kind, ErrorKind::Json(error) if error.is_eof());
    let response = format!(r#"{LIVY}{{"requestId": "1", "errorCode": "RequestBlocked"}}"#);
    assert_matches!(read_error(response).kind, ErrorKind::FabricError(code) if code == "RequestBlocked");
    assert_matches!(read_error(r#"{"name": "x"}"#).kind, ErrorKind::NoRecords);
    assert_matches!(
        read_error(r#"{"value": []}"#).kind,
        ErrorKind::NoJobs { .. }
    );
}
