//! The results of a replay.

use std::assert_matches;
use std::time::Duration;

use jiff::tz::TimeZone;
use vcore::QueuePolicy;
use vcore::fabric::{Capacity, CapacityBuilder, Config, Limits, Overage, Sku, WorkspaceRules};
use vcore_planner::Micros;
use vcore_planner::history::{History, Note, OtherWorkloads};
use vcore_planner::replay::{JobLog, JobOutcome, ReplayError, Timeline, replay_history};
use vcore_planner::sample::write_sample;

use crate::support::*;

fn create_custom_builder(ceiling: u32, queue_limit: u32) -> CapacityBuilder {
    Capacity::builder(Limits::Custom {
        ceiling,
        queue_limit,
    })
}

/// Returns each job's wait and run time in seconds, or `None` if it is lost.
fn list_times(history: &History, builder: CapacityBuilder) -> Vec<Option<(f64, f64)>> {
    let mut log = JobLog::new(history).unwrap();
    replay_history(history, builder, 1.0, &mut log).unwrap();
    let get_times = |(_, outcome)| match outcome {
        JobOutcome::Completed { wait, run_time } => {
            Some((wait.as_secs_f64(), run_time.as_secs_f64()))
        }
        JobOutcome::Rejected(_) => None,
    };
    log.iter_outcomes().map(get_times).collect()
}

fn generate_sample(seed: u64, day_count: u32) -> Vec<u8> {
    let mut csv = Vec::new();
    write_sample(seed, day_count, &mut csv).unwrap();
    csv
}

#[test]
fn summary_reports_outcomes_and_waits_by_kind() {
    let history = read_history(format_csv([
        (0, 100, 8, "background"),
        (0, 200, 8, "background"),
        (10, 50, 8, "pipeline"),
        (20, 1, 1, "background"),
        (30, 60, 2, "interactive"),
        (40, 1, 1, "interactive"),
        (50, 1, 11, "background"),
    ]));
    let builder = create_custom_builder(10, 2).expiry(Duration::from_mins(4));
    let summary = replay_history(&history, builder, 1.0, &mut ()).unwrap();
    let outcomes = &summary.all.outcomes;
    assert_eq!(
        [
            outcomes.completed,
            outcomes.rejected,
            outcomes.too_large,
            outcomes.expired
        ],
        [3, 2, 1, 1]
    );
    let causes = [
        ("expired", 1),
        ("no_free_cores", 1),
        ("queue_full", 1),
        ("too_large", 1),
    ];
    assert_eq!(outcomes.lost_by_cause, causes.into());
    assert_eq!(
        (summary.all.wait_p50_s, summary.all.wait_p95_s),
        (0.0, 100.0)
    );
    assert_eq!(
        (summary.peak_cores, summary.peak_queue, summary.vcore_hours),
        (10, 2, 0.7)
    );
    assert_eq!(
        (
            summary.interactive.outcomes.jobs,
            summary.interactive.outcomes.rejected
        ),
        (2, 1)
    );
    assert_eq!(summary.background.wait_mean_s, 50.0);
}

#[test]
fn bill_depends_on_billing_model() {
    let history = read_history(format_csv([(0, HOUR / 2, 16, "background")]));
    for (limits, fixed_cost, usage_cost) in [
        (Sku::F64.into(), 32.0, 0.0),
        (Sku::Trial.into(), 0.0, 0.0),
        (Limits::autoscale(8), 1.0, 4.0),
        (
            Limits::Autoscale {
                sku: Sku::F0,
                max_cu: 8,
            },
            0.0,
            4.0,
        ),
    ] {
        let bill = replay_on(&history, limits).bill;
        assert_eq!(
            (bill.fixed_cost, bill.usage_cost, bill.cost),
            (fixed_cost, usage_cost, fixed_cost + usage_cost)
        );
    }
}

#[test]
fn long_burst_causes_debt_refusals_unless_smoothing_is_off() {
    let history = read_history(format_csv([
        (0, 11 * HOUR, 384, "pipeline"),
        (12 * HOUR, 1, 1, "pipeline"),
    ]));
    let summary = replay_on(&history, Sku::F64);
    assert_eq!(summary.all.outcomes.lost_by_cause["overdrawn"], 1);
    // The first two stages begin after 8 hours, and the replay ends after 12.
    assert!((3.9..4.1).contains(&summary.throttled_hours.delayed_or_rejected));
    assert!(list_times(&history, Capacity::builder(Sku::F64).smoothing(false))[1].is_some());
}

#[test]
fn overage_is_billed_at_three_times_price() {
    let history = read_history(format_csv(
        (0..10).map(|day| (day * DAY, DAY, 17, "pipeline")),
    ));
    let builder = Capacity::builder(Sku::F8).overage(Overage::default());
    let summary = replay_history(&history, builder, 1.0, &mut ()).unwrap();
    assert_eq!(summary.all.outcomes.lost, 0);
    // The load exceeds the SKU by 0.5 CU from the end of the first day.
    assert!(
        (summary.bill.overage_cost - 3.0 * 0.5 * 9.0 * 24.0).abs() < 5.0,
        "{:?}",
        summary.bill
    );
}

#[test]
fn other_workloads_add_to_debt() {
    let mut history = read_history(format_csv([
        (0, 1, 8, "pipeline"),
        (3 * DAY, 1, 8, "pipeline"),
    ]));
    assert_eq!(replay_on(&history, Sku::F8).all.outcomes.lost, 0);
    history.add_other_workloads(OtherWorkloads::from_constant_cu(12.0));
    assert_eq!(replay_on(&history, Sku::F8).all.outcomes.lost, 1);
    assert_eq!(
        replay_on(&history, Limits::autoscale(8)).all.outcomes.lost,
        0
    );
}

#[test]
fn virtual_time_skips_idle_centuries_and_is_bounded() {
    let far_apart = read_history(format_csv(
        [0, 9_000_000_000].map(|submit| (submit, HOUR, 20, "background")),
    ));
    assert_eq!(replay_on(&far_apart, Sku::F2).all.outcomes.completed, 2);
    let endless = read_history(format_csv([(0, 1_000_000_000, 1, "background"); 20]));
    let result = replay_history(
        &endless,
        create_custom_builder(1, 20).no_expiry(),
        1.0,
        &mut (),
    );
    assert_matches!(result, Err(ReplayError::TimeLimit));
}

#[test]
fn job_with_minimum_size_starts_on_it_and_does_same_work() {
    // The second job has 4 of its 8 cores for 100 s, and needs 50 s more on all 8.
    let history = read_history(
        "submit,duration,cores,min_cores\n0,100,6,6\n0,100,8,2\n200,100,8,2\n300,100,20,2\n",
    );
    let expected = [(0.0, 100.0), (0.0, 150.0), (0.0, 100.0), (0.0, 200.0)];
    assert_eq!(
        list_times(&history, create_custom_builder(10, 4)),
        expected.map(Some)
    );
    let summary = replay_history(&history, create_custom_builder(10, 4), 1.0, &mut ()).unwrap();
    assert_eq!(summary.all.outcomes.slowed, 2);
    assert_close(summary.vcore_hours * 3600.0, 4200.0);
}

#[test]
fn job_at_workspace_limit_scales_up_when_its_workspace_frees_cores() {
    // The second job has 3 of its 4 cores for 100 s. The last can never have more than 9.
    let rules = WorkspaceRules {
        max_running_cores: Some(9),
        ..WorkspaceRules::default()
    };
    let history = read_history(
        "submit,duration,cores,min_cores,workspace\n\
         0,100,6,6,a\n0,300,4,1,a\n0,100,8,1,b\n0,90,18,1,c\n",
    );
    let builder = create_custom_builder(100, 4).default_workspace_rules(rules);
    let expected = [(0.0, 100.0), (0.0, 325.0), (0.0, 100.0), (0.0, 180.0)];
    assert_eq!(list_times(&history, builder), expected.map(Some));
}

#[test]
fn workspace_rules_match_in_any_case_and_unmatched_are_noted() {
    let config = include_str!("fixtures/typo-workspace.toml");
    let replay_config = |text: &str| {
        let builder = Config::from_toml(text).unwrap().builder().unwrap();
        replay_history(&read_fixture("typo-workspace.csv"), builder, 1.0, &mut ()).unwrap()
    };
    assert_eq!(
        replay_config(config).input.notes,
        [Note::UnmatchedWorkspace("Sale".to_owned())]
    );
    let summary = replay_config(&config.replace("Sale", "SALES"));
    assert_eq!(
        (summary.all.outcomes.too_large, summary.input.notes.len()),
        (1, 0)
    );
}

#[test]
fn refusals_are_attributed_to_holders_and_local_time() {
    let text = "submit,duration,cores,kind,workspace\n\
        2025-03-03T08:00:00Z,7200,40,pipeline,etl\n2025-03-03T08:00:00Z,600,8,notebook,bi\n\
        2025-03-03T08:05:00Z,600,16,notebook,bi\n2025-03-03T09:05:00Z,600,16,notebook,bi\n\
        2025-03-03T09:06:00Z,600,99,notebook,bi\n";
    let history = try_read(
        text,
        &options!(time_zone: TimeZone::get("Europe/Berlin").unwrap()),
    )
    .unwrap();
    let mut timeline = Timeline::new(&history);
    let summary = replay_history(&history, Capacity::builder(Sku::F8), 1.0, &mut timeline).unwrap();
    let holders: Vec<_> = summary
        .workspaces
        .iter()
        .map(|workspace| workspace.mean_cores_at_refusals)
        .collect();
    assert_eq!(holders, [40.0, 4.0]);
    assert_eq!(
        summary.refusals_by_weekday_and_hour.unwrap()[0][8..12],
        [0, 1, 1, 0]
    );
    assert_eq!(timeline.slices[0].peak_cores_by_series, [40, 8]);
    let slices = timeline
        .slices
        .iter()
        .filter(|slice| slice.refusal_count > 0);
    let refusal_cores: Vec<_> = slices.map(|slice| &slice.refusal_cores_by_series).collect();
    assert_eq!(refusal_cores, [&[40, 8], &[40, 0]]);
}

#[test]
fn job_log_has_each_outcome_and_escapes_formulas() {
    let history =
        read_history("id,submit,duration,cores,workspace\n=1+1,5,10,4,@w\n,0,10,4,\nc,6,1,4,\n");
    let mut log = JobLog::new(&history).unwrap();
    replay_history(&history, create_custom_builder(4, 1), 1.0, &mut log).unwrap();
    let mut csv = Vec::new();
    log.write_csv(&mut csv).unwrap();
    let expected = "\
id,workspace,kind,cores,submit,duration,outcome,cause,wait_s,start,end
2,default,job_definition,4,0.0,10.0,completed,,0.0,0.0,10.0
'=1+1,'@w,job_definition,4,5.0,10.0,completed,,5.0,10.0,20.0
c,default,job_definition,4,6.0,1.0,rejected,queue_full,,,
";
    assert_eq!(str::from_utf8(&csv), Ok(expected));
    assert_eq!(list_jobs(&read_history(csv)), list_jobs(&history));
}

#[test]
fn growth_scales_jobs_and_usage_within_same_dates() {
    let original = read_history(generate_sample(1, 7));
    let sum_usage = |history: &History| {
        list_jobs(history)
            .iter()
            .map(|job| job.1 * f64::from(job.2))
            .sum::<f64>()
    };
    let get_last_submit = |history: &History| -> Micros { history.jobs().last().unwrap().submit };
    for (percent, factor) in [(30.0, 1.3), (-50.0, 0.5), (200.0, 3.0), (0.0, 1.0)] {
        let mut history = original.clone();
        history.apply_growth(percent).unwrap();
        assert!((history.jobs().len() as f64 - factor * original.jobs().len() as f64).abs() < 6.0);
        assert!((sum_usage(&history) / sum_usage(&original) - factor).abs() < 0.05);
        assert!(history.jobs().is_sorted_by_key(|job| job.submit));
        assert!(
            history.start() >= original.start()
                && get_last_submit(&history) <= get_last_submit(&original)
        );
    }
}

#[test]
fn sample_is_seeded_and_labelled_synthetic() {
    assert_eq!(generate_sample(5, 2), generate_sample(5, 2));
    assert_ne!(generate_sample(5, 2), generate_sample(6, 2));
    let history = read_history(generate_sample(1, 2));
    assert!(
        history
            .jobs()
            .iter()
            .all(|job| history.get_job_id(job).starts_with("synthetic-"))
    );
    assert!(history.jobs().iter().any(|job| job.is_interactive()));
    assert!(history.notes().is_empty() && history.workspaces().len() > 3);
}

#[test]
fn queue_policy_determines_start_order() {
    let text =
        "submit,duration,cores,workspace\n0,10,4,a\n1,10,4,a\n2,10,4,a\n3,10,4,a\n4,10,4,b\n";
    let get_last_wait = |policy| {
        let builder = create_custom_builder(4, 8).queue_policy(policy);
        let times = list_times(&read_history(text), builder);
        assert!(times.iter().all(Option::is_some));
        times[4].unwrap().0
    };
    assert_eq!(get_last_wait(QueuePolicy::Fifo), 36.0);
    assert!(get_last_wait(QueuePolicy::Fair) <= 16.0);
    assert_eq!(get_last_wait(QueuePolicy::Lifo), 6.0);
}

#[test]
fn surge_protection_refuses_before_debt_limit() {
    let history = read_history(format_csv([
        (0, 5 * HOUR, 384, "pipeline"),
        (6 * HOUR, 1, 1, "pipeline"),
    ]));
    assert_eq!(replay_on(&history, Sku::F64).all.outcomes.lost, 0);
    let text = "[capacity]\nsku = 'F64'\nsurge_protection = { rejection_percent = 40, recovery_percent = 20 }";
    let builder = Config::from_toml(text).unwrap().builder().unwrap();
    let summary = replay_history(&history, builder, 1.0, &mut ()).unwrap();
    assert_eq!(summary.all.outcomes.lost_by_cause["surge_protection"], 1);
}
