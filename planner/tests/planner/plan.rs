//! What a plan recommends, and why.

use std::assert_matches;

use proptest::prelude::*;
use vcore::fabric::{Capacity, Cause, Config, Limits, Sku};
use vcore_planner::Micros;
use vcore_planner::history::{History, OtherWorkloads, TimeUnit};
use vcore_planner::plan::{
    Bottleneck, Candidate, Goal, MaxLost, Plan, PlanOptions, Pricing, Setup, Variant, create_plan,
};
use vcore_planner::replay::{JobLog, JobOutcome, ReplayError, replay_history};

use crate::support::*;

/// Builds `PlanOptions` with the given fields set.
macro_rules! plan_options {
    ($($field:ident: $value:expr),*) => {
        PlanOptions { $($field: $value.into(),)* ..Default::default() }
    };
}

fn run_plan(history: &History, options: PlanOptions) -> Plan {
    create_plan(history, &options, &|| ()).unwrap()
}

fn create_goal(max_wait_s: u64, max_lost: u64) -> Goal {
    Goal {
        max_wait_p95: Micros::from_secs(max_wait_s),
        max_lost: MaxLost::Jobs(max_lost),
    }
}

#[track_caller]
fn find_named<'a>(plan: &'a Plan, name: &str) -> &'a Candidate {
    plan.candidates
        .iter()
        .find(|candidate| candidate.name == name)
        .expect(name)
}

fn find_autoscale(plan: &Plan) -> (&Candidate, Sku, u32) {
    let autoscale = plan
        .candidates
        .iter()
        .find_map(|candidate| match candidate.setup {
            Setup::Autoscale { base_sku, max_cu } => Some((candidate, base_sku, max_cu)),
            _ => None,
        });
    autoscale.unwrap()
}

/// Evaluates an autoscale limit from the sorted waits, independently of the planner's counters.
fn meets_goal(history: &History, max_cu: u32, goal: Goal) -> bool {
    let mut log = JobLog::new(history).unwrap();
    let summary = replay_history(
        history,
        Capacity::builder(Limits::autoscale(max_cu)),
        1.0,
        &mut log,
    );
    let mut waits = Vec::new();
    for (job, outcome) in log.iter_outcomes() {
        if let JobOutcome::Completed { wait, .. } = outcome
            && !job.is_interactive()
        {
            waits.push(wait);
        }
    }
    waits.sort();
    let p95 = waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1));
    let lost_count = summary.unwrap().all.outcomes.lost;
    matches!(goal.max_lost, MaxLost::Jobs(max_lost) if lost_count <= max_lost)
        && p95.is_none_or(|wait| *wait <= goal.max_wait_p95)
}

#[test]
fn steady_load_recommends_reserved_sku() {
    let history = read_history(format_csv(
        (0..240).map(|hour| (hour * HOUR, HOUR, 60, "pipeline")),
    ));
    let plan = run_plan(&history, PlanOptions::default());
    let best = plan.find_recommended().unwrap();
    assert_eq!(
        (best.setup, best.pricing),
        (Setup::Sku { sku: Sku::F32 }, Pricing::Reserved)
    );
    assert_close(best.cost_per_month, 32.0 * 730.0 * 0.18 * 0.595);
    let uncommitted = plan.find_recommended_pay_as_you_go().unwrap();
    assert_eq!(
        uncommitted.setup,
        Setup::Autoscale {
            base_sku: Sku::F0,
            max_cu: 30
        }
    );
    assert_close(uncommitted.cost_per_month, 30.0 * 730.0 * 0.18);
    assert_eq!(
        find_named(&plan, "F16").fails_on,
        [Bottleneck::SmoothingDebt]
    );
    assert_eq!(find_named(&plan, "F8").fails_on, [Bottleneck::Cores]);
    assert!(find_named(&plan, "F8192 reserved").serves);
    let without_discount = run_plan(&history, plan_options!(reserved_price: 0.18));
    assert_eq!(
        without_discount.find_recommended().unwrap().setup,
        uncommitted.setup
    );
}

#[test]
fn rare_bursts_recommend_autoscale_with_headroom() {
    let history = read_history(format_csv(
        [0, 99].map(|hour| (hour * HOUR, HOUR, 401, "interactive")),
    ));
    let plan = run_plan(&history, plan_options!(price: 1.0, base_sku: Sku::F4));
    let best = plan.find_recommended_pay_as_you_go().unwrap();
    assert_eq!(
        (best.name.as_str(), best.recommended_max_cu),
        ("autoscale at 201 CU", Some(252))
    );
    assert_eq!(
        (best.bill.fixed_cost, best.bill.usage_cost),
        (4.0 * 120.0, 401.0)
    );
    assert_eq!(
        find_autoscale(&run_plan(&history, plan_options!(quota_cu: 210)))
            .0
            .recommended_max_cu,
        Some(210)
    );
}

#[test]
fn steady_scheduled_and_rare_ad_hoc_work_recommends_mix() {
    let scheduled = (0..48).map(|hour| (hour * HOUR, HOUR, 32, "scheduler"));
    let history = read_history(format_csv(scheduled.chain([(HOUR, HOUR, 300, "notebook")])));
    let plan = run_plan(&history, plan_options!(price: 1.0, reserved_price: 0.5));
    let best = plan.find_recommended().unwrap();
    assert_eq!(
        best.setup,
        Setup::Mix {
            sku: Sku::F16,
            base_sku: Sku::F0,
            max_cu: 150
        }
    );
    assert_eq!(best.bill.cost, 16.0 * 48.0 * 0.5 + 150.0);
}

#[test]
fn overloaded_sku_fails_in_steady_state_and_serves_with_overage() {
    let plan = run_plan(
        &read_fixture("steady-overload.csv"),
        plan_options!(price: 1.0),
    );
    let standard = find_named(&plan, "F8");
    assert_eq!(
        (&standard.fails_on[..], standard.refused_from_day),
        (&[Bottleneck::SmoothingDebt][..], Some(10))
    );
    assert!(standard.throttled_hours_per_month.rejected > 500.0);
    let with_overage = find_named(&plan, "F8 with overage");
    assert!(with_overage.serves);
    assert_eq!(
        with_overage.throttled_hours_per_month.delayed_or_rejected,
        0.0
    );
    // The load exceeds the SKU by 0.5 CU for 8 days.
    assert!((with_overage.bill.overage_cost / (3.0 * 0.5 * 192.0) - 1.0).abs() < 0.01);
}

#[test]
fn slight_overload_predicts_same_day_as_full_replay() {
    let format_days = |day_count| {
        read_history(format_csv(
            (0..day_count).map(|day| (day * DAY, 8 * HOUR + 90, 48, "pipeline")),
        ))
    };
    let long_history = format_days(400);
    let mut log = JobLog::new(&long_history).unwrap();
    replay_history(&long_history, Capacity::builder(Sku::F8), 1.0, &mut log).unwrap();
    let first_refusal = log
        .iter_outcomes()
        .position(|(_, outcome)| outcome == JobOutcome::Rejected(Cause::Overdrawn));
    let expected_day = first_refusal.unwrap() as u64 + 1;
    assert!(expected_day > 100);
    let plan = run_plan(&format_days(7), PlanOptions::default());
    assert_eq!(find_named(&plan, "F8").refused_from_day, Some(expected_day));
}

#[test]
fn weekday_overload_serves_and_reports_throttled_hours() {
    // The load is 125% for two days, and the SKU is idle for the rest of the week.
    let history = read_history(format_csv([
        (0, 2 * DAY, 20, "pipeline"),
        (6 * DAY, HOUR, 1, "pipeline"),
    ]));
    let plan = run_plan(&history, PlanOptions::default());
    let hours = find_named(&plan, "F8").throttled_hours_per_month;
    assert!(
        find_named(&plan, "F8").serves
            && hours.rejected > 100.0
            && hours.delayed_or_rejected > hours.rejected
    );
    assert_eq!(
        find_named(&plan, "F16")
            .throttled_hours_per_month
            .delayed_or_rejected,
        0.0
    );
}

#[test]
fn wait_goal_counts_only_queueable_jobs() {
    let plan = run_plan(&read_fixture("p95-diluted.csv"), PlanOptions::default());
    assert!(!find_named(&plan, "F2").serves);
    assert_eq!(find_named(&plan, "F2").service.wait_p95_s, 3.0 * 3600.0);
}

#[test]
fn recorded_refusals_are_demand() {
    let plan = run_plan(&read_fixture("livy-430.json"), PlanOptions::default());
    assert_eq!(find_named(&plan, "F8").service.outcomes.lost, 2);
    assert!(find_named(&plan, "F16").serves);
}

#[test]
fn outlier_date_does_not_dilute_cost() {
    let plan = run_plan(&read_fixture("stray-date.csv"), PlanOptions::default());
    assert_close(
        plan.find_recommended_pay_as_you_go()
            .unwrap()
            .cost_per_month,
        1051.2,
    );
    assert_eq!(plan.find_recommended().unwrap().name, "F8 reserved");
}

#[test]
fn dynamic_allocation_gives_cost_range() {
    let plan = run_plan(
        &read_fixture("livy-dynamic.json"),
        plan_options!(price: 1.0),
    );
    let bill = find_autoscale(&plan).0.bill;
    assert_eq!((bill.cost, bill.cost_max), (8.0, 40.0));
    assert_eq!(find_autoscale(&plan).0.recommended_max_cu, Some(50));
    assert!(
        plan.recommended_at_max_allocation
            .as_ref()
            .unwrap()
            .bill
            .cost
            > plan.find_recommended().unwrap().bill.cost
    );
}

#[test]
fn other_workloads_and_min_sku_raise_every_option() {
    let mut history = read_history(format_csv([(0, 12 * HOUR, 16, "pipeline")]));
    assert!(find_named(&run_plan(&history, PlanOptions::default()), "F4").serves);
    let plan = run_plan(&history, plan_options!(min_sku: Sku::F64));
    assert_eq!(plan.find_recommended().unwrap().name, "F64 reserved");
    assert_eq!(find_autoscale(&plan).1, Sku::F64);

    history.add_other_workloads(OtherWorkloads::from_constant_cu(6.0));
    let plan = run_plan(&history, PlanOptions::default());
    assert_eq!(
        find_named(&plan, "F8").fails_on,
        [Bottleneck::SmoothingDebt]
    );
    assert!(find_named(&plan, "F16").serves);
    assert_eq!(find_autoscale(&plan).1, Sku::F8);
}

#[test]
fn workspace_ceiling_can_replace_larger_sku() {
    let text = "submit,duration,cores,kind,workspace\n0,600,24,pipeline,etl\n1,600,24,pipeline,etl\n\
        60,60,24,notebook,bi\n180,60,24,notebook,bi\n";
    let config = Config::from_toml("[capacity]\nsku = 'F2'\nworkspaces.etl.ceiling = 24").unwrap();
    let options = plan_options!(goal: create_goal(0, 1), rules: config.builder().unwrap(), current_sku: Sku::F8);
    let plan = run_plan(&read_history(text), options);
    assert!(!find_named(&plan, "F8").serves && find_named(&plan, "F8 with the rules").serves);
    assert!(
        plan.current
            .iter()
            .all(|candidate| candidate.serves == (candidate.variant == Variant::Rules))
    );
    assert_eq!(plan.current.len(), 4);
}

#[test]
fn failing_sku_names_its_bottleneck() {
    let list_bottlenecks = |jobs: &[(u64, u64, u32, &str)]| {
        let history = read_history(format_csv(jobs.iter().copied()));
        let plan = run_plan(&history, plan_options!(period: Micros::from_secs(30 * DAY)));
        find_named(&plan, "F2").fails_on.clone()
    };
    assert_eq!(
        list_bottlenecks(&[(0, 1, 20, "pipeline"); 6]),
        [Bottleneck::Queue]
    );
    assert_eq!(
        list_bottlenecks(&[(0, 25 * HOUR, 20, "pipeline"); 2]),
        [Bottleneck::Expiry]
    );
    assert_eq!(
        list_bottlenecks(&[(0, 601, 20, "pipeline"); 2]),
        [Bottleneck::Cores]
    );
    assert_eq!(list_bottlenecks(&[(0, 600, 20, "pipeline"); 2]), []);
}

#[test]
fn period_pads_only_by_observed_idle_time() {
    let get_period_hours = |jobs: Vec<_>| {
        run_plan(&read_history(format_csv(jobs)), PlanOptions::default())
            .period
            .as_hours()
    };
    assert_eq!(get_period_hours(vec![(0, HOUR, 1, "")]), 24.0);
    assert_eq!(
        get_period_hours(vec![(0, HOUR, 1, ""), (DAY, HOUR, 1, "")]),
        48.0
    );
    assert_eq!(get_period_hours(vec![(0, 25 * HOUR, 1, "")]), 25.0);

    let history = read_history(format_csv([(0, HOUR, 20, ""), (2 * HOUR, HOUR, 20, "")]));
    let plan_every = |hours| {
        create_plan(
            &history,
            &plan_options!(period: Micros::from_secs(hours * HOUR)),
            &|| (),
        )
    };
    assert_matches!(
        plan_every(1),
        Err(ReplayError::PeriodTooShort { min_hours: 2 })
    );
    assert!(
        !find_named(&plan_every(4).unwrap(), "F4").serves
            && find_named(&plan_every(5).unwrap(), "F4").serves
    );
}

#[test]
fn job_above_every_ceiling_gives_no_recommendation() {
    let plan = run_plan(
        &read_history(format_csv([(0, 1, 100_000, "pipeline")])),
        plan_options!(quota_cu: 512),
    );
    assert!(plan.find_recommended().is_none());
    assert_eq!(plan.find_closest().service.outcomes.too_large, 1);
}

#[test]
fn autoscale_search_finds_limit_below_failing_limits() {
    // Below 20 CU the long job is too large, which is allowed. From there it delays the others.
    let history = read_history(format_csv([
        (0, HOUR, 40, "pipeline"),
        (60, 1, 38, "pipeline"),
        (120, 1, 38, "pipeline"),
    ]));
    let goal = create_goal(0, 1);
    assert!((20..39).all(|max_cu| !meets_goal(&history, max_cu, goal)));
    let plan = run_plan(&history, plan_options!(goal: goal));
    let (candidate, _, max_cu) = find_autoscale(&plan);
    assert_eq!(max_cu, 19);
    assert!(meets_goal(
        &history,
        candidate.recommended_max_cu.unwrap(),
        goal
    ));
}

#[test]
fn max_lost_fraction_rounds_down_to_jobs() {
    let history = read_history(format_csv(
        (0..100).map(|submit| (submit, 1, 1, "pipeline")),
    ));
    for (text, expected) in [("29%", 29), ("0.29", 29), ("1.9%", 1), ("3", 3)] {
        let goal = Goal {
            max_lost: text.parse().unwrap(),
            ..Goal::default()
        };
        assert_eq!(
            run_plan(&history, plan_options!(goal: goal)).max_lost,
            expected
        );
    }
    assert!("1.0".parse::<MaxLost>().is_err() && "101%".parse::<MaxLost>().is_err());
}

proptest! {
    #![proptest_config(create_seeded_config(24))]

    #[test]
    fn autoscale_limit_is_smallest_that_serves(
        jobs in prop::collection::vec(
            (0..200_u64, 0..100_u64, 1..30_u32, prop::sample::select(vec!["interactive", "pipeline", "notebook_api"])),
            1..30,
        ),
        max_wait_s in 0..60_u64,
        max_lost in 0..6_u64,
    ) {
        let (history, goal) = (read_history(format_csv(jobs)), create_goal(max_wait_s, max_lost));
        let plan = run_plan(&history, plan_options!(goal: goal));
        let expected = (1..).find(|&max_cu| meets_goal(&history, max_cu, goal));
        prop_assert_eq!(Some(find_autoscale(&plan).2), expected);
        for candidate in &plan.candidates {
            prop_assert_eq!(candidate.serves, candidate.fails_on.is_empty());
            prop_assert_eq!(candidate.service.outcomes.jobs, history.jobs().len() as u64);
        }
    }

    #[test]
    fn sku_serves_iff_long_repetition_loses_no_job(
        jobs in prop::collection::vec((0..23_u64, 1..12_u64, 1..16_u32), 1..4),
    ) {
        let repeat_days = |day_count: u64| {
            let list_day = |day| jobs.iter().map(move |&(hour, hours, cores)| (day * DAY + hour * HOUR, hours * HOUR, cores, "pipeline"));
            try_read(format_csv((0..day_count).flat_map(list_day)), &options!(time_unit: TimeUnit::Seconds)).unwrap()
        };
        let plan = run_plan(&repeat_days(1), plan_options!(goal: create_goal(DAY, 0), period: Micros::DAY));
        // The smallest overload is 1 VCore-hour a day, which fills an F4's limit in 192 days.
        let long_history = repeat_days(200);
        for sku in [Sku::F2, Sku::F4] {
            let is_lossless = replay_on(&long_history, sku).all.outcomes.lost == 0;
            prop_assert_eq!(find_named(&plan, sku.name()).serves, is_lossless, "{}", sku);
        }
    }
}
