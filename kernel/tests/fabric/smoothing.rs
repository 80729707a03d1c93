//! The 24-hour debt.

use std::assert_matches;
use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use vcore::ManualClock;
use vcore::fabric::{
    Capacity, Cause, Change, CoreTime, Debt, Limits, Refusal, RunningJobs, Sku, Trigger,
};

use crate::support::*;

/// An F64 that ran at its ceiling for 12 hours, and so owes 28.
fn create_overdrawn_f64() -> (Capacity, ManualClock) {
    let (f64, clock) = create_with_clock(Sku::F64);
    let job = f64.start_job(384);
    clock.advance(12 * HOUR);
    drop(job);
    (f64, clock)
}

#[test]
fn overdrawn_refusal_ends_at_retry_after() {
    let (f64, clock) = create_overdrawn_f64();
    let refusal = f64.expect_refusal(8);
    assert_eq!(refusal.error_code(), "CapacityLimitExceeded");
    assert_matches!(refusal, Refusal::Overdrawn { owed, .. } if owed.abs_diff(28 * HOUR) <= TIMEPOINT);
    assert_eq!(
        refusal.message(),
        "Your organization's Fabric compute capacity has exceeded its limits. Try again later."
    );

    let wait = refusal.retry_after().unwrap();
    assert!(wait.abs_diff(4 * HOUR) <= TIMEPOINT);
    clock.advance(wait - Duration::from_nanos(1));
    assert_eq!(f64.expect_refusal(8).cause(), Cause::Overdrawn);
    clock.advance(Duration::from_nanos(1));
    assert_eq!(f64.start_job(8).cores(), 8);
}

#[test]
fn retry_after_includes_open_timepoint_usage() {
    let (f64, clock) = create_with_clock(Sku::F64);
    let job = f64.start_job(384);
    clock.advance(12 * HOUR + TIMEPOINT - Duration::from_secs(1));
    drop(job);
    clock.advance(f64.expect_refusal(8).retry_after().unwrap() - Duration::from_nanos(1));
    assert_eq!(f64.expect_refusal(8).cause(), Cause::Overdrawn);
    clock.advance(Duration::from_nanos(1));
    assert_eq!(f64.start_job(8).cores(), 8);
}

#[test]
fn debt_under_custom_limits_is_kept_and_paid() {
    let (f64, clock) = create_overdrawn_f64();
    f64.set_settings(create_custom_limits(384, 0).into(), RunningJobs::Drain)
        .unwrap();
    let job = f64.start_job(384);
    clock.advance(HOUR);
    drop(job);
    f64.set_settings(Sku::F64.into(), RunningJobs::Drain)
        .unwrap();
    clock.advance(TIMEPOINT);
    assert!(f64.debt().owed_time.abs_diff(27 * HOUR) <= TIMEPOINT);
    assert_eq!(f64.expect_refusal(8).cause(), Cause::Overdrawn);
}

#[test]
fn smoothing_switched_live_starts_and_ends_without_debt() {
    let (f64, clock) = build_with_clock(Capacity::builder(Sku::F64).smoothing(false));
    let job = f64.start_job(384);
    clock.advance(100 * HOUR);
    let change = Change {
        smoothing: Some(true),
        ..Change::default()
    };
    f64.change(&change, RunningJobs::Drain).unwrap();
    clock.advance(12 * HOUR);
    drop(job);
    assert!(f64.smooths());
    assert_eq!(f64.debt(), create_overdrawn_f64().0.debt());
    f64.set_smoothing(false);
    assert_eq!((f64.debt(), f64.start_job(8).cores()), (Debt::default(), 8));
}

#[test]
fn debt_after_custom_limits_counts_all_later_usage() {
    let (changed, clock) = create_with_clock(create_custom_limits(384, 0));
    clock.advance(10 * HOUR);
    let job = changed.start_job(384);
    changed
        .set_settings(Sku::F64.into(), RunningJobs::Drain)
        .unwrap();
    clock.advance(12 * HOUR);
    drop(job);
    assert_eq!(changed.debt().owed, create_overdrawn_f64().0.debt().owed);
}

#[test]
fn overdrawn_capacity_continues_submitted_jobs() {
    let (f64, clock) = create_with_clock(Sku::F64);
    let mut running = f64.start_job(376);
    let mut waiting = f64.queue_job(16);
    clock.advance(12 * HOUR);
    for trigger in Trigger::ALL {
        let refusal = f64.submit(trigger, 8).unwrap_err();
        assert_eq!(refusal.cause(), Cause::Overdrawn);
    }
    running.scale_up(8).unwrap();
    drop(running);
    assert_eq!(expect_grant(&mut waiting).cores(), 16);
}

#[test]
fn sku_change_reevaluates_debt() {
    let (f64, _clock) = create_overdrawn_f64();
    f64.set_sku(Sku::F128).unwrap();
    assert_eq!(f64.start_job(8).cores(), 8);
    f64.set_sku(Sku::F32).unwrap();
    assert_eq!(f64.expect_refusal(8).cause(), Cause::Overdrawn);
}

#[test]
fn autoscale_neither_enforces_nor_increases_debt() {
    let (f64, clock) = create_overdrawn_f64();
    f64.set_autoscale(1000, RunningJobs::Drain).unwrap();
    let _job = f64.start_job(2000);
    clock.advance(HOUR);
    f64.set_capacity_billing(RunningJobs::Drain).unwrap();
    assert!(f64.debt().owed_time.abs_diff(27 * HOUR) <= TIMEPOINT);
    assert_eq!(f64.expect_refusal(8).cause(), Cause::Overdrawn);
}

#[test]
fn debt_without_smoothing_or_sku_is_zero() {
    let builders = [
        Capacity::builder(Sku::F64).smoothing(false),
        Capacity::builder(Limits::autoscale(192)),
        Capacity::builder(create_custom_limits(384, 0)),
    ];
    for builder in builders {
        let clock = ManualClock::new();
        let capacity = builder.clock(clock.clone()).build().unwrap();
        let job = capacity.start_job(384);
        clock.advance(100 * HOUR);
        drop(job);
        assert_eq!(capacity.debt(), Debt::default());
        capacity
            .set_settings(Sku::F64.into(), RunningJobs::Drain)
            .unwrap();
        clock.advance(HOUR);
        assert_eq!(capacity.debt(), Debt::default());
    }
}

#[test]
fn debt_at_clock_maximum_does_not_overflow() {
    let (capacity, clock) = create_with_clock(Sku::F2048);
    let _job = capacity.start_job(12_288);
    capacity.set_sku(Sku::F2).unwrap();
    clock.advance(Duration::MAX);
    assert_eq!(capacity.expect_refusal(1).cause(), Cause::Overdrawn);
}

/// The rule as it is written, one timepoint at a time, in 2,880ths of a VCore-second.
struct ReferenceLedger {
    last_day: VecDeque<u128>,
    due: u128,
    carried: u128,
    owed: u128,
}

impl ReferenceLedger {
    fn close(&mut self, used: u128, sku: Sku) {
        let most = u128::from(sku.base_vcores()) * 30 * 2880;
        let paid = most.min(self.carried + self.due);
        self.carried = self.carried + self.due - paid;
        self.owed = self.owed + used * 2880 - paid;
        self.last_day.push_back(used);
        self.due = self.due + used - self.last_day.pop_front().unwrap();
    }
}

proptest! {
    #![proptest_config(create_proptest_config(48))]

    #[test]
    fn debt_over_random_intervals_matches_reference(
        intervals in prop::collection::vec(
            (
                prop_oneof![Just(0u32), 0..8u32, 0..=20u32],
                prop_oneof![4 => 1..100u64, 2 => 1..40_000u64, 1 => 80_000..200_000u64],
                prop::sample::select(vec![Sku::F2, Sku::F4]),
            ),
            1..80,
        )
    ) {
        let (capacity, clock) = create_with_clock(Sku::F2);
        let mut reference = ReferenceLedger { last_day: vec![0; 2880].into(), due: 0, carried: 0, owed: 0 };
        // A job of one core that scales, as scale-ups continue while the capacity is overdrawn.
        let (mut job, mut now, mut open) = (capacity.start_job(1), 0, 0);
        for (cores, seconds, sku) in intervals {
            capacity.set_sku(sku).unwrap();
            job.scale_down(u32::MAX);
            job.scale_up(cores.saturating_sub(1)).unwrap();
            clock.advance(Duration::from_secs(seconds));
            let end = now + seconds;
            while now < end {
                let step = (30 - now % 30).min(end - now);
                open += u128::from(step) * u128::from(job.cores());
                now += step;
                if now % 30 == 0 {
                    reference.close(std::mem::take(&mut open), sku);
                }
            }
            let debt = capacity.debt();
            prop_assert_eq!(debt.owed, CoreTime::from_nanos(reference.owed * 1_000_000_000 / 2880));
            let day = u128::from(sku.base_vcores()) * 86_400 * 2880;
            prop_assert_eq!(debt.clears_in.is_some(), reference.owed > day);
        }
    }
}
