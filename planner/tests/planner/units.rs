//! Units of times, durations and cores, and time zones.

use std::assert_matches;

use jiff::tz::TimeZone;
use vcore_planner::history::{DurationUnit, ErrorKind, Note, ReadOptions, TimeUnit, ValueError};

use crate::support::*;

#[track_caller]
fn sum_vcore_hours(name: &str, options: ReadOptions) -> f64 {
    let jobs = list_jobs(&try_read_fixture(name, options).unwrap());
    jobs.iter()
        .map(|job| job.1 * f64::from(job.2) / 3600.0)
        .sum()
}

fn parse_duration(header: &str, cell: &str) -> Result<f64, ValueError> {
    let text = format!("submit,{header},cores\n0,\"{cell}\",1\n");
    let history = try_read(text, &map_columns(&[&format!("duration={header}")]));
    history
        .map(|history| list_jobs(&history)[0].1)
        .map_err(|error| get_value_error(error).1)
}

fn create_berlin_options() -> ReadOptions {
    options!(time_zone: TimeZone::get("Europe/Berlin").unwrap())
}

#[test]
fn duration_with_unit_in_header_is_converted() {
    assert_close(
        sum_vcore_hours("duration-minutes.csv", ReadOptions::default()),
        12.0,
    );
    for (header, expected) in [
        ("Duration (min)", 120.0),
        ("duration_ms", 0.002),
        ("elapsedMillis", 0.002),
        ("Run time [h]", 7200.0),
        ("Duration in days", 172_800.0),
        ("Minutes run", 120.0),
        ("min_runtime", 2.0),
    ] {
        assert_eq!(parse_duration(header, "2"), Ok(expected), "{header}");
    }
}

#[test]
fn duration_in_each_tools_format_is_converted() {
    for cell in [
        "1-02:03:04",
        "1 days 02:03:04",
        "1 day, 2:03:04",
        "1.02:03:04.0000000",
        "1:02:03:04",
        "26:03:04",
        "P1DT2H3M4S",
        "1d 2h 3m 4s",
        "93784 s",
        "93784000ms",
        "1563:04.0",
    ] {
        assert_eq!(parse_duration("duration", cell), Ok(93_784.0), "{cell}");
    }
    assert_eq!(parse_duration("duration", "1.5 days"), Ok(129_600.0));
    assert_eq!(
        parse_duration("duration", "-1 days +23:00:00"),
        Err(ValueError::Negative)
    );
    for cell in ["1:75:00", "1 month", "1:00:00 AM", "1:"] {
        assert_eq!(
            parse_duration("duration", cell),
            Err(ValueError::NotDuration),
            "{cell}"
        );
    }
    assert_close(
        sum_vcore_hours("pandas-timedelta.csv", ReadOptions::default()),
        8.0,
    );
}

#[test]
fn duration_with_two_fields_requires_unit() {
    for (name, unit, expected) in [
        ("duration-mmss.csv", DurationUnit::Minutes, 6.0),
        ("duration-hmm.csv", DurationUnit::Hours, 12.0),
    ] {
        let error = try_read_fixture(name, ReadOptions::default()).unwrap_err();
        assert_eq!(get_value_error(error), (2, ValueError::AmbiguousClock));
        assert_close(
            sum_vcore_hours(name, options!(duration_unit: unit)),
            expected,
        );
    }
}

#[test]
fn duration_contradicting_end_minus_start_requires_unit() {
    let error = try_read_fixture("duration-ms.csv", ReadOptions::default()).unwrap_err();
    assert_matches!(
        (error.line, error.kind),
        (Some(2), ErrorKind::ContradictoryDuration { .. })
    );
    assert_close(
        sum_vcore_hours(
            "duration-ms.csv",
            options!(duration_unit: DurationUnit::Milliseconds),
        ),
        2.0,
    );
    let in_minutes = "submit,start,end,duration,cores\n0,0,3600,60,8\n";
    assert_matches!(
        read_error(in_minutes).kind,
        ErrorKind::ContradictoryDuration { .. }
    );
    let one_suspended_job = format!("{in_minutes}0,0,60,60,8\n0,5,65,61,8\n");
    assert_eq!(read_history(one_suspended_job).jobs().len(), 3);
}

#[test]
fn duration_as_day_fraction_requires_unit() {
    let name = "duration-dayfraction.csv";
    let error = try_read_fixture(name, options!(time_unit: TimeUnit::Days)).unwrap_err();
    assert_matches!(error.kind, ErrorKind::AmbiguousDurationUnit);
    assert_close(
        sum_vcore_hours(
            name,
            options!(time_unit: TimeUnit::Days, duration_unit: DurationUnit::Days),
        ),
        12.0,
    );
    let dated = "submit,duration,cores\n2025-03-03T08:00:00Z,0.041667,8\n";
    assert_matches!(read_error(dated).kind, ErrorKind::AmbiguousDurationUnit);
}

#[test]
fn numeric_time_that_may_be_date_requires_unit() {
    let midnight = START - 8.0 * 3600.0;
    for (time, unit, expected) in [
        ("45689.3333333", TimeUnit::Days, START),
        ("45689", TimeUnit::Days, midnight),
        ("20250201", TimeUnit::Yyyymmdd, midnight),
        ("1738396800000", TimeUnit::Milliseconds, START),
        ("1738396800000000", TimeUnit::Microseconds, START),
        ("1738396800000000000", TimeUnit::Nanoseconds, START),
    ] {
        let text = format!("submit,duration,cores\n{time},1,1");
        assert_matches!(
            read_error(&text).kind,
            ErrorKind::AmbiguousTimeUnit(name) | ErrorKind::Value { cause: ValueError::TimeInSmallerUnit(name), .. }
                if name.parse() == Ok(unit)
        );
        assert_eq!(
            list_jobs(&try_read(&text, &options!(time_unit: unit)).unwrap())[0].0,
            expected
        );
    }
    assert_eq!(
        list_jobs(&read_history("submit_ms,duration,cores\n1738396800000,1,1"))[0].0,
        START
    );
    let too_early = try_read(
        format_csv([(1, 1, 1, "")]),
        &options!(time_unit: TimeUnit::Days),
    );
    assert_eq!(
        get_value_error(too_early.unwrap_err()),
        (2, ValueError::BeforeEpoch)
    );
}

#[test]
fn serial_whole_days_with_unit_are_one_day_apart() {
    let name = "serial-whole-days.csv";
    assert_matches!(
        try_read_fixture(name, ReadOptions::default())
            .unwrap_err()
            .kind,
        ErrorKind::AmbiguousTimeUnit(_)
    );
    let jobs = list_jobs(&try_read_fixture(name, options!(time_unit: TimeUnit::Days)).unwrap());
    assert_eq!(jobs[1].0 - jobs[0].0, 86_400.0);
}

#[test]
fn time_truncated_by_scientific_notation_is_error() {
    let error = try_read_fixture("epoch-s-excel.csv", ReadOptions::default()).unwrap_err();
    assert_eq!(get_value_error(error), (2, ValueError::LostDigits));
    assert_eq!(
        list_jobs(&read_history("submit,duration,cores\n1.7383968e9,1,1"))[0].0,
        START
    );
}

#[test]
fn local_times_across_clock_change_use_time_zone() {
    assert_close(
        sum_vcore_hours("dst-spring.csv", create_berlin_options()),
        2.67,
    );
    assert_close(
        sum_vcore_hours("dst-autumn.csv", create_berlin_options()),
        5.33,
    );
    assert_eq!(read_fixture("dst-spring.csv").notes(), [Note::AssumedUtc]);
    let error = try_read_fixture("dst-autumn.csv", ReadOptions::default()).unwrap_err();
    assert_eq!(get_value_error(error), (3, ValueError::BeforeStart));
    let in_gap = try_read(
        "submit,duration,cores\n2025-03-30 02:30,1,1",
        &create_berlin_options(),
    );
    assert_eq!(
        get_value_error(in_gap.unwrap_err()),
        (2, ValueError::NonexistentTime)
    );
}

#[test]
fn time_stated_as_utc_ignores_time_zone() {
    for text in [
        "Submit (UTC),duration,cores\n2025-02-01 08:00,1,1",
        "submit,duration,cores\n2025-02-01 08:00 UTC,1,1",
        "submit,duration,cores\n2025-02-01 09:00,1,1",
    ] {
        assert_eq!(
            list_jobs(&try_read(text, &create_berlin_options()).unwrap())[0].0,
            START,
            "{text}"
        );
    }
}

#[test]
fn millicores_and_cu_are_converted_and_rounded_up() {
    let mappings = [
        "cores=cpu_milli",
        "submit=creation_time",
        "start=scheduled_time",
        "end=deletion_time",
    ];
    assert_close(
        sum_vcore_hours("millicores.csv", map_columns(&mappings)),
        5.0,
    );
    assert_eq!(
        read_history("submit,duration,cores\n0,1,1500m").jobs()[0].cores,
        2
    );
    let in_cu = try_read(
        "submit,duration,Size (CU)\n0,1,4",
        &map_columns(&["cores=Size (CU)"]),
    );
    assert_eq!(in_cu.unwrap().jobs()[0].cores, 8);
}
