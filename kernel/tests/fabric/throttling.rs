//! Throttling stages, capacity overage and surge protection.

use std::assert_matches;
use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use vcore::fabric::ThrottlingStage::{BackgroundRejection, InteractiveDelay, InteractiveRejection};
use vcore::fabric::{
    Capacity, Cause, CoreTime, Overage, Refusal, Sku, SurgeProtection, ThrottlingStage, Trigger,
};

use crate::support::*;

const SURGE_PROTECTION: SurgeProtection = SurgeProtection {
    rejection_percent: 50,
    recovery_percent: 25,
};

#[test]
fn f64_at_ceiling_reaches_stages_after_8_and_10_hours() {
    let (f64, clock) = create_with_clock(Sku::F64);
    let _job = f64.start_job(384);
    for (stage, minutes) in [
        (InteractiveDelay, 480),
        (InteractiveRejection, 480),
        (BackgroundRejection, 600),
    ] {
        while f64.get_throttling().stage < stage {
            clock.advance(TIMEPOINT);
        }
        assert!(
            clock.now().abs_diff(Duration::from_mins(minutes)) <= 2 * TIMEPOINT,
            "{stage}"
        );
    }
    assert_eq!(f64.expect_refusal(1).cause(), Cause::Overdrawn);
}

#[test]
fn overage_bills_carry_forward_until_its_threshold() {
    let (f64, clock) = build_with_clock(Capacity::builder(Sku::F64).overage(Overage::default()));
    let _job = f64.start_job(192);
    clock.advance(20 * HOUR);
    let throttling = f64.get_throttling();
    assert_eq!(
        (throttling.carry_forward, throttling.stage),
        (CoreTime::ZERO, ThrottlingStage::None)
    );
    // From hour 16, what is due exceeds the 64 CU by a further 4 CU each hour.
    assert!(
        (throttling.overage.cu_hours() - 32.0).abs() < 0.1,
        "{throttling:?}"
    );

    clock.advance(16 * HOUR);
    let throttling = f64.get_throttling();
    assert!(
        (throttling.overage.cu_hours() - 6.0 * 64.0).abs() < 0.3,
        "{throttling:?}"
    );
    assert!(throttling.carry_forward > CoreTime::ZERO);
    assert_eq!(throttling.stage, InteractiveRejection);
}

#[test]
fn overage_suspends_refusals_until_threshold_and_after_retry_after() {
    let (f2, clock) = build_with_clock(Capacity::builder(Sku::F2).overage(Overage::default()));
    let job = f2.start_job(19);
    while f2.submit(Trigger::Notebook, 1).is_ok() {
        clock.advance(TIMEPOINT);
    }
    assert!(f2.get_throttling().overage >= CoreTime::of(4, 6 * HOUR));
    clock.advance(10 * HOUR);
    drop(job);
    clock.advance(f2.expect_refusal(1).retry_after().unwrap() - TIMEPOINT);
    assert_eq!(f2.expect_refusal(1).cause(), Cause::Overdrawn);
    clock.advance(TIMEPOINT);
    assert!(f2.debt().owed_time > 24 * HOUR && f2.submit(Trigger::Notebook, 1).is_ok());
}

#[test]
fn surge_protection_rejects_between_its_two_thresholds() {
    let (f64, clock) =
        build_with_clock(Capacity::builder(Sku::F64).surge_protection(SURGE_PROTECTION));
    let job = f64.start_job(376);
    while f64.get_throttling().load_24_hours < 0.5 {
        drop(f64.start_job(1));
        clock.advance(TIMEPOINT);
    }
    drop(job);
    let refusal = f64.expect_refusal(1);
    assert_matches!(
        refusal,
        Refusal::SurgeProtection {
            load_percent: 50,
            recovery_percent: 25
        }
    );
    assert_eq!(refusal.error_code(), "CapacityLimitExceeded");
    while f64.get_throttling().load_24_hours >= 0.25 {
        assert_eq!(f64.expect_refusal(1).cause(), Cause::SurgeProtection);
        clock.advance(TIMEPOINT);
    }
    assert_eq!(f64.start_job(1).cores(), 1);
}

#[test]
fn background_load_adds_to_debt_but_not_to_usage() {
    let (f64, clock) = build_with_clock(Capacity::builder(Sku::F64).background_load(16.0));
    clock.advance(48 * HOUR);
    assert_eq!(f64.debt().due_now, CoreTime::of(32, TIMEPOINT));
    assert_eq!(f64.usage().total(), CoreTime::ZERO);
}

#[test]
fn rules_over_centuries_of_constant_load_take_bounded_time() {
    for (cores, expected_stage) in [(4, ThrottlingStage::None), (20, BackgroundRejection)] {
        let builder = Capacity::builder(Sku::F2)
            .surge_protection(SURGE_PROTECTION)
            .track_throttling(true);
        let (f2, clock) = build_with_clock(builder);
        let _job = f2.start_job(cores);
        clock.advance(Duration::MAX);
        assert_eq!(f2.get_throttling().stage, expected_stage);
    }
}

const DAY: usize = 2880;
/// What an F2 pays in one timepoint, in 2,880ths of a VCore-timepoint.
const BUDGET: u64 = 4 * DAY as u64;

/// The rules as they are written, one timepoint at a time, in the unit of `BUDGET`.
struct ReferenceLedger {
    /// What is due in each of the next timepoints, as the change from the one before.
    due_changes: VecDeque<u64>,
    due: u64,
    spread: u64,
    carry_forward: u64,
    overage: Vec<u64>,
    last_day_overage: u64,
    is_surge_active: bool,
    throttled_timepoints: [u32; 3],
}

impl ReferenceLedger {
    fn compute_owed_within(&self, timepoints: usize) -> u64 {
        if timepoints == DAY {
            return self.carry_forward + self.spread;
        }
        let (mut owed, mut due) = (self.carry_forward, self.due);
        for decrease in self.due_changes.iter().take(timepoints) {
            owed += due;
            due -= decrease;
        }
        owed
    }

    fn close_timepoint(&mut self, cores: u64, has_overage: bool) {
        self.carry_forward = (self.carry_forward + self.due).saturating_sub(BUDGET);
        self.spread = self.spread + cores * DAY as u64 - self.due;
        self.due = self.due + cores - self.due_changes.pop_front().unwrap();
        self.due_changes.push_back(cores);

        let is_billed = has_overage
            && self.last_day_overage < BUDGET * DAY as u64 / 4
            && self.compute_owed_within(20) > 20 * BUDGET;
        let billed = if is_billed {
            std::mem::take(&mut self.carry_forward)
        } else {
            0
        };
        self.overage.push(billed);
        self.last_day_overage =
            self.last_day_overage + billed - self.overage[self.overage.len() - 1 - DAY];

        let percent = if self.is_surge_active { 25 } else { 50 };
        self.is_surge_active = self.compute_owed_within(DAY) * 100 >= percent * BUDGET * DAY as u64;
        let stage = [20, 120, DAY]
            .iter()
            .rposition(|&period| self.compute_owed_within(period) > period as u64 * BUDGET);
        let stage =
            stage.filter(|_| !has_overage || self.last_day_overage >= BUDGET * DAY as u64 / 4);
        for count in &mut self.throttled_timepoints[..stage.map_or(0, |index| index + 1)] {
            *count += 1;
        }
    }
}

proptest! {
    #![proptest_config(create_proptest_config(16))]

    #[test]
    fn throttling_over_random_intervals_matches_reference(
        (has_overage, has_surge_protection) in any::<(bool, bool)>(),
        intervals in prop::collection::vec(
            (prop_oneof![3 => 1..6u32, 1 => 1..=20u32], prop_oneof![3 => 1..400u32, 1 => 1..4000u32]),
            1..16,
        ),
    ) {
        let mut builder = Capacity::builder(Sku::F2).track_throttling(true);
        if has_overage {
            builder = builder.overage(Overage::default());
        }
        if has_surge_protection {
            builder = builder.surge_protection(SURGE_PROTECTION);
        }
        let (f2, clock) = build_with_clock(builder);
        let mut reference = ReferenceLedger {
            due_changes: vec![0; DAY].into(),
            due: 0,
            spread: 0,
            carry_forward: 0,
            overage: vec![0; DAY],
            last_day_overage: 0,
            is_surge_active: false,
            throttled_timepoints: [0; 3],
        };
        let mut job = f2.start_job(1);
        for (cores, timepoints) in intervals {
            job.scale_down(u32::MAX);
            job.scale_up(cores - 1).unwrap();
            clock.advance(timepoints * TIMEPOINT);
            (0..timepoints).for_each(|_| reference.close_timepoint(cores.into(), has_overage));

            let actual = f2.get_throttling();
            let loads = [actual.load_10_minutes, actual.load_60_minutes, actual.load_24_hours];
            for (load, period) in loads.into_iter().zip([20, 120, DAY]) {
                let expected = reference.compute_owed_within(period) as f64 / (period as u64 * BUDGET) as f64;
                prop_assert!((load - expected).abs() < 1e-9, "{load} != {expected}");
            }
            let overage_hours = reference.overage.iter().sum::<u64>() as f64 / (DAY * 120) as f64;
            prop_assert!((actual.overage.vcore_hours() - overage_hours).abs() < 1e-6);
            prop_assert_eq!(actual.surge_protection_active, has_surge_protection && reference.is_surge_active);
            prop_assert_eq!(
                [actual.interactive_delay_time, actual.interactive_rejection_time, actual.background_rejection_time],
                reference.throttled_timepoints.map(|count| count * TIMEPOINT)
            );
        }
    }
}
