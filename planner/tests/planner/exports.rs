//! The exports of Slurm, Capacity Metrics and the gateway, and overlapping or dirty files.

use std::assert_matches;

use vcore::fabric::Sku;
use vcore_planner::history::{ErrorKind, HistoryReader, Note, ReadOptions, SkipReason};

use crate::support::*;

#[test]
fn export_without_options_gives_expected_usage() {
    for (name, job_count, skipped_count, vcore_hours) in [
        ("sacct-steps.psv", 1, 0, 16.0),
        ("sacct-days.psv", 1, 0, 104.2),
        ("sacct-unknown.psv", 1, 3, 4.0),
        ("capacity-metrics.csv", 1, 0, 16.0),
        ("records.json", 1, 0, 8.0),
        ("jobs.xlsx", 2, 0, 12.0),
    ] {
        let summary = replay_on(&read_fixture(name), Sku::F8);
        assert_eq!(
            (summary.all.outcomes.jobs, summary.input.skipped),
            (job_count, skipped_count),
            "{name}"
        );
        assert_close(summary.vcore_hours, vcore_hours);
    }
}

#[test]
fn sacct_elapsed_with_two_fields_is_minutes_and_seconds() {
    let history =
        read_history("JobID|Submit|Elapsed|NCPUS|Account|\n7_1|2025-03-03T08:00:00|45:00|4|a|\n");
    assert_eq!(list_jobs(&history)[0].1, 2700.0);
    assert_eq!(history.workspaces(), ["a"]);
}

#[test]
fn unsupported_format_is_named() {
    for (name, expected) in [
        ("jobs.parquet", "Parquet"),
        ("spark-history.json", "Spark History"),
        ("yarn-apps.json", "YARN"),
    ] {
        let error = try_read_fixture(name, ReadOptions::default()).unwrap_err();
        assert_matches!(error.kind, ErrorKind::UnsupportedFormat(format) if format.contains(expected));
    }
}

#[test]
fn operation_name_header_gives_kind() {
    let summary = replay_on(&read_fixture("kind-header-unmapped.csv"), Sku::F8);
    assert_eq!(summary.interactive.outcomes.rejected, 1);
}

#[test]
fn overlapping_files_count_each_id_once() {
    let reader = open_fixtures(
        &["overlap-week1.csv", "overlap-week2.csv"],
        ReadOptions::default(),
    );
    let summary = replay_on(&reader.unwrap().finish_history().unwrap(), Sku::F8);
    assert_eq!(
        (summary.all.outcomes.completed, summary.input.duplicates),
        (3, 1)
    );
    assert_close(summary.vcore_hours, 96.0);
    let reused_id = read_history("id,submit,duration,cores\netl,0,1,1\netl,60,1,1\n");
    assert_eq!(reused_id.jobs().len(), 2);
}

#[test]
fn overlapping_files_without_ids_are_noted() {
    let reader = open_fixtures(&["steady-overload.csv"; 2], ReadOptions::default());
    let history = reader.unwrap().finish_history().unwrap();
    assert_eq!(
        (history.jobs().len(), history.notes()),
        (16, &[Note::PossibleDuplicates(8)][..])
    );
}

#[test]
fn capacity_metrics_separates_spark_from_other_workloads() {
    let reader = open_fixtures(&["capacity-metrics.csv"; 2], ReadOptions::default());
    let history = reader.unwrap().finish_history().unwrap();
    assert_matches!(list_jobs(&history)[..], [(_, 3600.0, 16)]);
    assert_eq!(history.get_duplicate_count(), 3);
    assert_close(history.other_workloads().compute_mean_cu() * 24.0, 0.88);
}

#[test]
fn capacity_metrics_with_fractional_cores_keeps_usage() {
    let text = "Operation,Start,Duration (s),Total CU (s),Billing type\n\
        Notebook Run,2025-03-13 08:00,1000,3600,Billable\n\
        OneLake Read via Redirect,2025-03-13 08:00,1,1800,Billable\n\
        Notebook Run,2025-03-13 08:00,1000,9000,Non-billable\n";
    let history = read_history(text);
    assert_close(replay_on(&history, Sku::F8).cu_hours, 1.0);
    assert_eq!(history.notes()[0], Note::OtherWorkloads(0.5));
}

#[test]
fn capacity_metrics_overlapping_job_file_is_error() {
    let names = ["capacity-metrics.csv", "typo-workspace.csv"];
    let error = open_fixtures(&names, ReadOptions::default())
        .unwrap()
        .finish_history()
        .unwrap_err();
    assert_matches!(error.kind, ErrorKind::OverlappingMetrics);
    let read_usage = |name| {
        open_fixtures(&[name], ReadOptions::default())
            .and_then(HistoryReader::finish_other_workloads)
    };
    assert_close(read_usage(names[0]).unwrap().compute_peak_cu(), 0.88);
    assert_matches!(
        read_usage(names[1]).unwrap_err().kind,
        ErrorKind::NotMetrics
    );
}

#[test]
fn gateway_log_refusals_get_median_duration_of_similar_jobs() {
    let text = "id,submit,start,end,cores,kind,workspace,outcome\n\
        1,0,0,10,8,notebook,a,completed\n2,1,1,31,8,notebook,a,completed\n\
        3,2,2,902,8,notebook,a,completed\n4,3,3,8,8,notebook,b,completed\n\
        5,4,,,16,notebook,a,refused\n6,5,,,16,notebook,b,queue_full\n7,6,,,16,notebook,b,cancelled\n";
    let history = read_history(text);
    assert_eq!(list_jobs(&history)[4..], [(4.0, 30.0, 16), (5.0, 5.0, 16)]);
    assert_eq!(list_skipped(&history), [(SkipReason::NoDuration, vec![8])]);
    assert_eq!(
        try_read(text, &options!(skip_refusals: true))
            .unwrap()
            .jobs()
            .len(),
        4
    );
}

#[test]
fn outlier_date_is_skipped_and_located() {
    assert_eq!(
        list_skipped(&read_fixture("stray-date.csv")),
        [(SkipReason::Outlier, vec![2])]
    );
    let kept = try_read_fixture("stray-date.csv", options!(keep_outliers: true));
    assert_eq!(kept.unwrap().jobs().len(), 4);
    let typo = include_str!("fixtures/steady-overload.csv").replace("2025-03-05", "2052-03-05");
    assert_eq!(
        list_skipped(&read_history(typo)),
        [(SkipReason::Outlier, vec![4])]
    );
    let yearly = format_csv((0..6).map(|year| (1_600_000_000 + year * 365 * DAY, 1, 1, "")));
    assert_eq!(read_history(yearly).jobs().len(), 6);
}

#[test]
fn job_array_with_one_id_is_kept_within_export_and_merged_across_exports() {
    let format_tasks =
        |count| "id,submit,duration,cores\n".to_owned() + &"7,0,60,8\n".repeat(count);
    assert_eq!(read_history(format_tasks(3)).jobs().len(), 3);
    let concatenated = read_history(format_tasks(2) + &format_tasks(3));
    assert_eq!(
        (
            concatenated.jobs().len(),
            concatenated.get_duplicate_count()
        ),
        (3, 2)
    );
}

#[test]
fn capacity_metrics_with_mixed_decimal_marks_is_error() {
    let text = include_str!("fixtures/capacity-metrics.csv").replace(",0.1,", ",\"0,1\",");
    assert_matches!(
        read_error(text).kind,
        ErrorKind::ContradictoryDuration { .. }
    );
}
