//! CSV files as people and spreadsheets save them.

use std::assert_matches;

use proptest::prelude::*;
use vcore::fabric::Trigger;
use vcore_planner::history::{
    Column, DateOrder, DecimalMark, ErrorKind, Limit, Note, ReadOptions, SkipReason, ValueError,
};

use crate::support::*;

const EXPECTED_JOBS: [(f64, f64, u32); 3] = [
    (START, 1200.5, 8),
    (START + 300.0, 3600.0, 16),
    (START + 12.0 * 86_400.0 + 36_307.0, 60.25, 1024),
];

fn replace_dates(first_day: &str, last_day: &str) -> String {
    CSV.replace("2025-02-01", first_day)
        .replace("2025-02-13", last_day)
}

fn parse_durations(
    delimiter: &str,
    cells: &[&str],
    options: &ReadOptions,
) -> Result<Vec<f64>, ValueError> {
    let rows: String = cells
        .iter()
        .map(|cell| format!("0|\"{cell}\"|1\n"))
        .collect();
    let text = format!("submit|duration|cores\n{rows}").replace('|', delimiter);
    let history = try_read(text, options).map_err(|error| get_value_error(error).1)?;
    Ok(list_jobs(&history).iter().map(|job| job.1).collect())
}

#[test]
fn csv_in_each_variant_gives_same_jobs() {
    let (header, rows) = CSV.split_once('\n').unwrap();
    let reversed: Vec<&str> = rows.lines().rev().collect();
    let variants = [
        CSV.to_owned(),
        CSV.replace(',', ";").replace('.', ","),
        CSV.replace(',', "\t"),
        CSV.replace(',', " , ").to_uppercase(),
        CSV.replace(",Sales", ", \"Sales\"")
            .replace(",16,", ", \"16\","),
        CSV.replace('\n', ",\n\n  \n,,,,,\n"),
        format!("sep=,\nThe \"team's jobs; February\n\n{CSV}"),
        format!("{header}\n{}", reversed.join("\n")),
        format!("{header}\n{CSV}"),
        format!("{CSV}Total,Total,4860.75,1048,,\n\nApplied filters: none\n"),
        CSV.replace("submit,duration,cores", "Submit Time,Duration (s),vCores"),
        CSV.replace("2025-02-01 08:00:00", "20250201080000"),
        CSV.replace("1200.5", "\"1,200.5\"")
            .replace("1024", "\"1,024\""),
        CSV.replace("3600", "1:00:00").replace("1024", "1.024e3"),
        CSV.replace(" 08:00:00", "T09:30:00+01:30"),
        replace_dates("2/1/2025", "2/13/2025").replace("18:05:07", "6:05:07 pm"),
        replace_dates("01/02/25", "13/02/25").replace("08:05:00", "8:05"),
        replace_dates("01.02.2025", "13.02.2025").replace("08:00:00", "09:00:00 +0100"),
        replace_dates("1.2.2025", "13.2.2025")
            .replace("08:05:00", "8.05")
            .replace(':', "."),
        CSV.replace(" 08:00:00", "T09:00:00+01:00[Europe/Paris]"),
        replace_dates("2025/02/01", "2025-2-13").replace("08:00:00", "08:00:00 UTC"),
        CSV.replace(
            "2025-02-01 08:00:00",
            "\"Saturday, February 1, 2025 8:00:00 AM\"",
        ),
        replace_dates("1 FEB 2025", "February 13 2025"),
    ];
    for text in variants {
        let history = try_read(&text, &ReadOptions::default())
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(list_jobs(&history), EXPECTED_JOBS, "{text}");
        assert_eq!(history.jobs()[0].trigger, Trigger::INTERACTIVE);
        assert_eq!(history.jobs()[2].trigger, Trigger::Pipeline);
        assert_eq!(history.workspaces().len(), 2);
        assert_eq!(history.notes(), [Note::AssumedUtc]);
    }
}

#[test]
fn date_order_undetermined_requires_option() {
    let text = replace_dates("01/02/2025", "03/02/2025");
    assert_eq!(
        get_value_error(read_error(&text)),
        (2, ValueError::AmbiguousDateOrder)
    );
    let get_start =
        |order: DateOrder| list_jobs(&try_read(&text, &options!(date_order: order)).unwrap())[0].0;
    assert_eq!(get_start(DateOrder::Dmy), START);
    assert_eq!(get_start(DateOrder::Mdy), START - 30.0 * 86_400.0);
    let mixed = replace_dates("13/02/2025", "02/13/2025");
    assert_eq!(
        get_value_error(read_error(mixed)),
        (4, ValueError::MixedDateOrders)
    );
}

#[test]
fn decimal_mark_is_determined_by_later_number_or_delimiter() {
    for (delimiter, cells, expected) in [
        (";", &["1.200", "2,5"][..], Ok(vec![1200.0, 2.5])),
        (";", &["1.200", "2.5"], Ok(vec![1.2, 2.5])),
        (";", &["1,200"], Ok(vec![1.2])),
        (",", &["1.200"], Ok(vec![1.2])),
        (";", &["1\u{a0}234,5"], Ok(vec![1234.5])),
        ("\t", &["1.200"], Err(ValueError::AmbiguousDecimalMark)),
        ("\t", &["1,200"], Err(ValueError::AmbiguousDecimalMark)),
        (",", &["1,200"], Err(ValueError::AmbiguousDecimalMark)),
        (",", &["2.5", "2,5"], Err(ValueError::MixedDecimalMarks)),
        (",", &["1,20,0"], Err(ValueError::NotDuration)),
    ] {
        assert_eq!(
            parse_durations(delimiter, cells, &ReadOptions::default()),
            expected,
            "{cells:?}"
        );
    }
    let options = options!(decimal_mark: DecimalMark::Point);
    assert_eq!(parse_durations(",", &["1,200"], &options), Ok(vec![1200.0]));
}

#[test]
fn kind_as_trigger_or_operation_name_gives_trigger() {
    let get_trigger = |kind: &str| read_history(format_csv([(0, 1, 1, kind)])).jobs()[0].trigger;
    for expected in Trigger::ALL {
        assert_eq!(get_trigger(expected.name()), expected);
        assert_eq!(get_trigger(&format!("{expected:?}")), expected);
    }
    assert_eq!(get_trigger("Session Livy Run"), Trigger::INTERACTIVE);
    assert_eq!(get_trigger("Batch Livy Run"), Trigger::JobDefinition);
}

#[test]
fn operation_column_with_unknown_values_is_noted_only_if_some_are_known() {
    let read_types = |first: &str| {
        read_history(format!(
            "submit,duration,cores,Type\n0,1,1,{first}\n1,1,1,etl\n"
        ))
    };
    assert!(read_types("interactive").jobs()[0].is_interactive());
    assert_eq!(
        read_types("interactive").notes(),
        [Note::UnknownOperations(1)]
    );
    assert_eq!(read_types("ml").notes(), []);
}

#[test]
fn duration_missing_is_end_minus_start() {
    let text = "submit,start,end,cores,runtime\n0,5,30,2,1.3\n1,,,2,1.3\n";
    assert_eq!(list_jobs(&read_history(text)), [(0.0, 25.0, 2)]);
    assert_eq!(
        get_value_error(read_error(text.replace("30", "4"))),
        (2, ValueError::BeforeStart)
    );
}

#[test]
fn header_without_required_columns_lists_all_of_them() {
    let error = read_error("Export\nsubmit;Length;procs\n0;5;2\n");
    assert_eq!(error.line, Some(2));
    let ErrorKind::MissingColumns { missing, found } = error.kind else {
        panic!("{error}")
    };
    assert_matches!(missing[..], [(Column::Duration, _), (Column::Cores, _)]);
    assert_eq!(found, ["submit", "Length", "procs"]);
    assert_matches!(read_error("0;60;8\n5;60;8\n").kind, ErrorKind::MissingColumns { missing, .. } if missing.len() == 3);
    assert_matches!(
        read_error(CSV.replace("kind", "Cores")).kind,
        ErrorKind::DuplicateColumn(_)
    );
}

#[test]
fn column_mapping_replaces_recognized_header() {
    let text = "submit;Length;procs;cores\n0;5;2;9\n";
    let mapped = try_read(text, &map_columns(&["duration=length", "CORES=procs"]));
    assert_eq!(list_jobs(&mapped.unwrap()), [(0.0, 5.0, 2)]);
    let defaulted = try_read("submit,duration\n0,5\n", &options!(default_cores: 8));
    assert_eq!(list_jobs(&defaulted.unwrap()), [(0.0, 5.0, 8)]);
    let error = try_read(CSV, &map_columns(&["kind=type"])).unwrap_err();
    assert_matches!(error.kind, ErrorKind::MissingColumns { missing, .. } if missing == [(Column::Kind, "type".to_owned())]);
}

#[test]
fn skipped_rows_have_editor_line_numbers() {
    let text =
        "Title\n\nsubmit,duration,cores,id\n\n0,,1,\"a\nb\"\n0,1,0,\n\n0,n/a,1,\n,1,1,\n0,1,1,";
    for line_end in ["\n", "\r\n", "\r"] {
        let expected = [
            (SkipReason::NoDuration, vec![5, 9]),
            (SkipReason::NoCores, vec![7]),
            (SkipReason::NoSubmitTime, vec![10]),
        ];
        assert_eq!(
            list_skipped(&read_history(text.replace('\n', line_end))),
            expected
        );
    }
}

#[test]
fn invalid_cell_gives_line_and_cause() {
    for (valid, invalid, expected) in [
        ("3600", "NaN", ValueError::NotNumber),
        ("3600", "-5", ValueError::Negative),
        ("3600", "inf", ValueError::DurationTooLarge),
        ("3600", "#REF!", ValueError::NotDuration),
        (",16,", ",1e99,", ValueError::CountTooLarge),
        (",16,", ",2.5,", ValueError::NotInteger),
        (",16,", ",m,", ValueError::NotNumber),
        ("background", "whenever", ValueError::NotKind),
        ("02-01 08:05", "02-30 08:05", ValueError::NotDate),
        (
            " 08:05:00",
            "T08:05:00[Europe/Paris]",
            ValueError::MissingOffset,
        ),
        ("2025-02-01 08:05:00", "17", ValueError::MixedTimeFormats),
    ] {
        assert_eq!(
            get_value_error(read_error(CSV.replace(valid, invalid))),
            (3, expected),
            "{invalid}"
        );
    }
    let text = "submit,duration,cores,min_cores\n0,1,8,9\n";
    assert_eq!(
        get_value_error(read_error(text)),
        (2, ValueError::CoreRange)
    );
}

#[test]
fn error_display_has_documented_format() {
    let message = read_error(CSV.replace("3600", "-5")).to_string();
    assert_eq!(
        message,
        "file: line 3: column 3 (duration): \"-5\" is negative"
    );
}

#[test]
fn malformed_row_gives_its_line() {
    let error = read_error(CSV.replace("3600", "3600,5"));
    assert_matches!(
        (error.line, error.kind),
        (
            Some(3),
            ErrorKind::FieldCount {
                expected: 6,
                found: 7
            }
        )
    );
    let error = read_error("submit,duration,cores,id\n\n0,1,1,\"a\n0,1,1,b\n");
    assert_matches!(
        (error.line, error.kind),
        (Some(3), ErrorKind::UnclosedQuote)
    );
}

#[test]
fn workspace_names_are_folded_and_bounded() {
    let format_names = |names: Vec<String>| {
        let rows: String = names.iter().map(|name| format!("0,1,1,{name}\n")).collect();
        format!("submit,duration,cores,workspace\n{rows}")
    };
    let equal_names = ["Café", "CAFE\u{301} ", "café"].map(String::from);
    assert_eq!(
        read_history(format_names(equal_names.to_vec())).workspaces(),
        ["Café"]
    );
    let error = read_error(format_names(
        (0..65_536).map(|number| number.to_string()).collect(),
    ));
    assert_matches!(
        (error.line, error.kind),
        (Some(65_537), ErrorKind::Limit(Limit::WorkspaceCount))
    );
    let error = read_error(format_names(vec!["x".repeat(257)]));
    assert_matches!(error.kind, ErrorKind::Limit(Limit::WorkspaceNameLength));
}

proptest! {
    #![proptest_config(create_seeded_config(128))]

    #[test]
    fn csv_in_any_locale_round_trips(
        mut jobs in prop::collection::vec((0..3_000_000_000_i64, 0..10_000_000_u32, 1..5000_u32), 0..12),
        date in prop::sample::select(vec!["%FT%TZ", "%-m/%-d/%Y %-I:%M:%S %p", "%d/%m/%Y %T", "%d.%m.%Y %T", "%d-%b-%Y %T"]),
        (delimiter, mark) in prop::sample::select(vec![(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
    ) {
        // This job determines the order of day and month, and the decimal mark, but only at the end.
        jobs.push((1_700_000_000, 1_234_567, 1));
        let mut text = ["submit", "duration", "cores"].join(delimiter);
        for &(submit, millis, cores) in &jobs {
            let submit = jiff::Timestamp::from_second(submit).unwrap().strftime(date);
            let duration = format!("{}{mark}{:03}", millis / 1000, millis % 1000);
            text += &format!("\n{submit}{delimiter}{duration}{delimiter}{cores}");
        }
        jobs.sort_by_key(|job| job.0);
        let expected = jobs.iter().map(|&(at, millis, cores)| (at as f64, f64::from(millis) / 1e3, cores));
        prop_assert_eq!(list_jobs(&try_read(text, &options!(keep_outliers: true)).unwrap()), expected.collect::<Vec<_>>());
    }
}

#[test]
fn total_row_with_empty_submit_cell_is_not_counted_as_skipped() {
    let history = read_history("id,submit,duration,cores\na,0,60,8\nb,,60,8\nTotal,,120,16\n");
    assert_eq!(history.jobs().len(), 1);
    assert_eq!(
        list_skipped(&history),
        [(SkipReason::NoSubmitTime, vec![3])]
    );
}
