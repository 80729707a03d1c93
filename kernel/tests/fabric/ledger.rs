//! Saving and restoring usage and debt.

use std::time::Duration;

use vcore::fabric::{Cause, CoreTime, SetupError, Sku, Trigger, Usage};

use crate::support::*;

#[test]
fn remote_usage_adds_to_debt_only() {
    let (f2, clock) = create_with_clock(Sku::F2);
    f2.add_remote_usage(CoreTime::of(4, 25 * HOUR));
    clock.advance(TIMEPOINT);
    assert_eq!(f2.expect_refusal(1).cause(), Cause::Overdrawn);
    assert_eq!(f2.usage(), Usage::default());
}

#[test]
fn ledger_restored_later_tracks_original() {
    let (first, clock) = create_with_clock(Sku::F2);
    for cores in (1..=20).cycle().take(2000) {
        let job = first.submit(Trigger::Notebook, cores);
        clock.advance(TIMEPOINT + TIMEPOINT / 2);
        drop(job);
    }
    let ledger = first.ledger();
    #[cfg(feature = "serde")]
    let ledger = serde_json::from_str(&serde_json::to_string(&ledger).unwrap()).unwrap();
    clock.advance(HOUR);

    let (second, second_clock) = create_with_clock(Sku::F2);
    second.restore_ledger(ledger, HOUR);
    assert!(second.debt().owed_time > 20 * HOUR);
    for _ in 0..48 {
        assert_eq!(second.debt(), first.debt());
        clock.advance(HOUR);
        second_clock.advance(HOUR);
    }
}

#[test]
fn ledger_restored_into_same_capacity_charges_usage_once() {
    let debt_after = |restores: bool| {
        let (f2, clock) = create_with_clock(Sku::F2);
        let job = f2.start_job(20);
        clock.advance(TIMEPOINT / 2);
        drop(job);
        if restores {
            f2.restore_ledger(f2.ledger(), Duration::ZERO);
        }
        clock.advance(TIMEPOINT / 2);
        f2.debt().owed
    };
    assert!(debt_after(false) > CoreTime::ZERO);
    assert_eq!(debt_after(true), debt_after(false));
}

#[test]
fn usage_restored_into_new_capacity_continues_without_debt() {
    let (first, clock) = create_with_clock(Sku::F2);
    let _job = first.workspace("etl").unwrap().start_job(8);
    first
        .set_autoscale(50, vcore::fabric::RunningJobs::Drain)
        .unwrap();
    let _autoscale_job = first.workspace("etl").unwrap().start_job(2);
    clock.advance(HOUR);

    let (second, second_clock) = create_with_clock(Sku::F2);
    for (name, usage) in first.get_usage_by_workspace() {
        second.restore_usage(&name, usage).unwrap();
    }
    assert_eq!(
        second.get_usage_by_workspace(),
        first.get_usage_by_workspace()
    );
    let etl = second.workspace("etl").unwrap();
    let _job = etl.start_job(1);
    second_clock.advance(TIMEPOINT);
    assert_eq!(second.debt().owed, CoreTime::of(1, TIMEPOINT));
    let expected = Usage {
        capacity: CoreTime::of(8, HOUR) + CoreTime::of(1, TIMEPOINT),
        autoscale: CoreTime::of(2, HOUR),
    };
    assert_eq!((etl.usage(), second.usage()), (expected, expected));
}

#[test]
fn absurd_usage_is_rejected_or_clamped() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let capacity = CoreTime::from_nanos(u128::MAX);
    let result = f2.restore_usage(
        "etl",
        Usage {
            capacity,
            ..Usage::default()
        },
    );
    assert_eq!(result, Err(SetupError::UsageTooHigh("etl".to_owned())));
    assert!(f2.find_workspace("etl").is_none());
    for _ in 0..2 {
        f2.add_remote_usage(capacity);
        clock.advance(TIMEPOINT);
        assert_eq!(f2.expect_refusal(1).cause(), Cause::Overdrawn);
    }
}

#[cfg(feature = "serde")]
mod stored_format {
    use vcore::fabric::{Capacity, Ledger, Overage};

    use super::*;

    /// An F2 after 20 VCores for 5 hours and 15 seconds.
    const FORMAT_1: &str = r#"{"runs":[[0,2280],[600000000000,1],[600000000000,599]],"carried_shares":165600000000000,"open":300000000000}"#;

    fn create_f2_with_debt() -> Capacity {
        let (f2, clock) = create_with_clock(Sku::F2);
        let _job = f2.submit_owned(Trigger::Notebook, 20).unwrap();
        clock.advance(5 * HOUR + TIMEPOINT / 2);
        f2
    }

    #[test]
    fn ledger_serializes_as_format_1() {
        let ledger = create_f2_with_debt().ledger();
        assert_eq!(serde_json::to_string(&ledger).unwrap(), FORMAT_1);
    }

    #[test]
    fn ledger_in_format_1_restores_same_debt() {
        let f2 = create_capacity(Sku::F2);
        f2.restore_ledger(serde_json::from_str(FORMAT_1).unwrap(), Duration::ZERO);
        assert_eq!(f2.debt(), create_f2_with_debt().debt());
    }

    #[test]
    fn ledger_with_absurd_value_fails_to_deserialize() {
        let max = u128::MAX;
        let cases = [
            (
                format!(r#"{{"runs":[],"carried_shares":0,"open":{max}}}"#),
                "`open`",
            ),
            (
                format!(r#"{{"runs":[],"carried_shares":{max},"open":0}}"#),
                "`carried_shares`",
            ),
            (
                r#"{"runs":[[1,2881]],"carried_shares":0,"open":0}"#.to_owned(),
                "`runs`",
            ),
        ];
        for (json, key) in cases {
            let error = serde_json::from_str::<Ledger>(&json).unwrap_err();
            assert!(error.to_string().contains(key), "{error}");
        }
    }

    #[test]
    fn ledger_with_overage_keeps_its_history() {
        let create = || build_with_clock(Capacity::builder(Sku::F64).overage(Overage::default()));
        let ((first, first_clock), (second, second_clock)) = (create(), create());
        let job = first.start_job(384);
        first_clock.advance(12 * HOUR);
        drop(job);
        let json = serde_json::to_string(&first.ledger()).unwrap();
        second.restore_ledger(serde_json::from_str(&json).unwrap(), Duration::ZERO);
        for _ in 0..48 {
            assert!(second.get_throttling().overage > CoreTime::ZERO);
            assert_eq!(second.get_throttling(), first.get_throttling());
            first_clock.advance(HOUR);
            second_clock.advance(HOUR);
        }
    }
}

#[test]
fn restored_job_above_ceiling_runs_and_blocks_new_jobs() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let restore_job = |cores| f2.default_workspace().restore_job(Trigger::Pipeline, cores);
    assert!(restore_job(0).is_err() && restore_job(u32::MAX).is_err());
    let (job, mut queued) = (restore_job(30).unwrap(), f2.queue_job(1));
    clock.advance(HOUR);
    assert_eq!(f2.usage().total(), CoreTime::of(30, HOUR));
    drop(job);
    assert_eq!(expect_grant(&mut queued).cores(), 1);
}
