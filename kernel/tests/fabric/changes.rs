//! Live changes, and what they do to running and queued jobs.

use std::assert_matches;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use vcore::fabric::RunningJobs::{Cancel, Drain};
use vcore::fabric::{
    Billing, Capacity, Cause, Change, Limits, NodeSize, Refusal, Settings, SetupError, Sku,
    WorkspaceRules,
};

use crate::support::*;

#[test]
fn smaller_sku_keeps_running_jobs_and_rejects_oversized() {
    let f64 = create_capacity(Sku::F64);
    let running = f64.start_job(384);
    let (mut large, mut small) = (f64.queue_job(64), f64.queue_job(48));
    f64.set_settings(Sku::F8.into(), Cancel).unwrap();
    assert!(!running.is_cancelled());
    assert_eq!(expect_rejection(&mut large), Cause::TooLarge);
    assert_eq!(f64.snapshot().queue_limit, 8);
    drop(running);
    assert_eq!(expect_grant(&mut small).cores(), 48);
}

#[test]
fn larger_sku_raises_ceiling_and_queue_limit() {
    let f2 = create_capacity(Sku::F2);
    let _running = f2.start_job(20);
    let mut waiting = f2.queue_job(20);
    f2.set_sku(Sku::F2048).unwrap();
    let _rest = (expect_grant(&mut waiting), f2.start_job(12_248));
    let _queue: Vec<_> = (0..2048).map(|_| f2.queue_job(1)).collect();
    assert_eq!(f2.expect_refusal(1).cause(), Cause::QueueFull);
}

#[test]
fn bursting_switch_applies_to_later_admissions_and_scale_ups() {
    let f64 = create_capacity(Sku::F64);
    let mut running = f64.start_job(200);
    let (mut large, mut second, mut small) =
        (f64.queue_job(300), f64.queue_job(130), f64.queue_job(128));
    f64.set_bursting(false);

    assert_eq!((running.cores(), running.is_cancelled()), (200, false));
    let over = |needed| Refusal::OverJobCap { needed, cap: 128 };
    assert_eq!(running.scale_up(1), Err(over(201)));
    assert_eq!(large.try_wait().unwrap().unwrap_err(), over(300));
    assert_eq!(expect_rejection(&mut second), Cause::TooLarge);
    assert_eq!(expect_grant(&mut small).cores(), 128);

    f64.set_bursting(true);
    assert_eq!(running.scale_up_fully(), 184);
}

#[test]
fn refusal_after_later_change_keeps_its_cause() {
    let f64 = create_capacity(Sku::F64);
    let _running = f64.start_job(384);
    let (mut cancelled, mut over_cap) = (f64.queue_job(200), f64.queue_job(200));
    f64.cancel(cancelled.id());
    f64.set_bursting(false);
    assert_eq!(expect_rejection(&mut cancelled), Cause::Cancelled);
    f64.set_bursting(true);
    assert_eq!(expect_rejection(&mut over_cap), Cause::TooLarge);
}

#[test]
fn autoscale_with_bursting_off_has_no_job_cap() {
    let autoscale = create_capacity(Limits::autoscale(100));
    autoscale.set_bursting(false);
    assert_eq!(autoscale.start_job(200).cores(), 200);
}

#[test]
fn change_cancels_only_on_billing_switch_or_lower_limit() {
    let (f64, autoscale) = (Limits::Sku(Sku::F64), Limits::autoscale);
    let cases = [
        (f64, autoscale(1000), true),
        (autoscale(8), f64, true),
        (autoscale(16), autoscale(8), true),
        (
            create_custom_limits(32, 0),
            create_custom_limits(16, 0),
            true,
        ),
        (autoscale(8), autoscale(16), false),
        (autoscale(8), autoscale(8), false),
        (
            create_custom_limits(32, 9),
            create_custom_limits(32, 0),
            false,
        ),
        (f64, Sku::F2.into(), false),
    ];
    for (old, new, affects_jobs) in cases {
        for running in [Cancel, Drain] {
            let capacity = create_capacity(old);
            let mut job = capacity.start_job(8);
            let (wake_counter, waker) = WakeCounter::create_with_waker();
            let polled = job.poll_cancelled(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
            capacity.set_settings(new.into(), running).unwrap();
            let expected = affects_jobs && running == Cancel;
            assert_eq!(job.is_cancelled(), expected, "{old} to {new}");
            assert_eq!(wake_counter.get_count(), u32::from(expected));
            assert!(!capacity.start_job(8).is_cancelled());
        }
    }
}

#[test]
fn cancelling_change_keeps_queued_jobs_that_fit() {
    let f64 = create_capacity(Sku::F64);
    let running = f64.start_job(100);
    let [mut large, mut fits_now, mut fits_later] =
        [300, 60, 160].map(|cores| f64.queue_job(cores));
    f64.set_autoscale(80, Cancel).unwrap();
    assert!(running.is_cancelled());
    assert_eq!(expect_rejection(&mut large), Cause::TooLarge);
    assert!(!expect_grant(&mut fits_now).is_cancelled());
    assert!(fits_later.try_wait().is_none());
    drop(running);
    assert!(!expect_grant(&mut fits_later).is_cancelled());
}

#[test]
fn max_cu_above_quota_is_rejected() {
    let f64 = create_capacity(Sku::F64);
    f64.set_quota(Some(100)).unwrap();
    let over = |max_cu, quota_cu| Err(SetupError::OverQuota { max_cu, quota_cu });
    assert_eq!(f64.set_autoscale(101, Cancel), over(101, 100));
    f64.set_autoscale(100, Cancel).unwrap();
    assert_eq!(f64.set_quota(Some(99)), over(100, 99));

    let running = f64.start_job(200);
    f64.set_quota(Some(10_000)).unwrap();
    f64.set_autoscale(10_000, Cancel).unwrap();
    assert!(!running.is_cancelled());
    let snapshot = f64.snapshot();
    assert_eq!((snapshot.ceiling, snapshot.queue_limit), (20_000, 10_000));

    f64.set_sku(Sku::F4).unwrap();
    f64.set_capacity_billing(Drain).unwrap();
    assert_eq!(f64.settings().limits, Sku::F4.into());
}

#[test]
fn invalid_change_modifies_nothing() {
    for sku in [Sku::P1, Sku::Trial] {
        let refused = create_capacity(sku).set_autoscale(8, Drain);
        assert_eq!(refused, Err(SetupError::NoAutoscale(sku)));
    }
    let f2 = create_capacity(Sku::F2);
    let (job, before) = (f2.start_job(4), (f2.settings(), f2.snapshot()));
    let set_limits = |limits: Limits| f2.set_settings(limits.into(), Cancel).unwrap_err();
    assert_matches!(
        set_limits(Limits::autoscale(u32::MAX)),
        SetupError::TooHigh {
            name: "max_cu",
            most: 524_287,
            ..
        }
    );
    assert_matches!(
        set_limits(Limits::autoscale(20_000)),
        SetupError::QueueTooLong { most: 16_384, .. }
    );
    assert_matches!(
        set_limits(create_custom_limits(u32::MAX, 0)),
        SetupError::TooHigh {
            name: "ceiling",
            ..
        }
    );
    assert_eq!(
        set_limits(Sku::F0.into()),
        SetupError::AutoscaleRequired(Sku::F0)
    );
    assert_eq!((f2.settings(), f2.snapshot()), before);
    assert!(!job.is_cancelled());

    let builder_result = Capacity::builder(Sku::F2).max_queue_limit(20_000).build();
    builder_result
        .unwrap()
        .set_autoscale(20_000, Drain)
        .unwrap();
}

#[test]
fn change_keeps_omitted_keys_and_rejects_conflicts() {
    let apply_change = |from: Limits, edit: fn(&mut Change)| {
        let mut change = Change::default();
        edit(&mut change);
        let settings = change.applied_to(Some(from.into()));
        settings.map(|new| new.limits)
    };
    let (f8, custom) = (Limits::Sku(Sku::F8), create_custom_limits(8, 4));
    assert_eq!(apply_change(custom, |_| ()), Ok(custom));
    assert_eq!(
        apply_change(f8, |c| c.ceiling = Some(20)),
        Ok(create_custom_limits(20, 8))
    );
    assert_eq!(
        apply_change(custom, |c| c.ceiling = Some(9)),
        Ok(create_custom_limits(9, 4))
    );
    assert_eq!(
        apply_change(custom, |c| c.queue_limit = Some(9)),
        Ok(create_custom_limits(8, 9))
    );
    assert_eq!(apply_change(custom, |c| c.sku = Some(Sku::F8)), Ok(f8));
    assert_eq!(
        apply_change(custom, |c| c.max_cu = Some(4)),
        Ok(Limits::autoscale(4))
    );
    let errors = [
        apply_change(f8, |c| c.queue_limit = Some(9)),
        apply_change(f8, |c| c.billing = Some(Billing::Autoscale)),
        apply_change(custom, |c| c.billing = Some(Billing::Capacity)),
        apply_change(f8, |c| {
            (c.billing, c.max_cu) = (Some(Billing::Capacity), Some(4))
        }),
        apply_change(f8, |c| (c.ceiling, c.max_cu) = (Some(8), Some(4))),
    ];
    assert_matches!(
        errors.map(Result::unwrap_err),
        [
            SetupError::QueueLimitWithoutCeiling,
            SetupError::Missing(_, "max_cu"),
            SetupError::Missing(_, "sku"),
            SetupError::Conflict("max_cu", _),
            SetupError::Conflict(..),
        ]
    );
}

#[test]
fn change_from_settings_replaces_any_settings() {
    let limits = [
        Sku::F8.into(),
        Limits::autoscale(5),
        create_custom_limits(9, 3),
    ];
    let with_quota = |limits: Limits| Settings {
        bursting: false,
        quota_cu: Some(7),
        limits,
    };
    let all_settings = [limits.map(Settings::from), limits.map(with_quota)].concat();
    for &old in &all_settings {
        for &new in &all_settings {
            assert_eq!(Change::from(new).applied_to(Some(old)), Ok(new));
        }
    }
}

#[cfg(feature = "serde")]
#[test]
fn change_in_json_removes_quota_only_with_null() {
    let f2 = create_capacity(Sku::F2);
    let apply_json = |json: &str| {
        f2.change(&serde_json::from_str(json).unwrap(), Drain)
            .unwrap()
            .quota_cu
    };
    assert_eq!(apply_json(r#"{"quota_cu": 9}"#), Some(9));
    assert_eq!(
        apply_json(&serde_json::to_string(&Change::default()).unwrap()),
        Some(9)
    );
    assert_eq!(apply_json(r#"{"quota_cu": null}"#), None);
}

#[test]
fn reserve_maximum_job_after_lower_limit_runs_on_fewer_nodes() {
    type LowerLimit = fn(&Capacity);
    let changes: [(LowerLimit, u32); 2] = [
        (|capacity| capacity.set_sku(Sku::F8).unwrap(), 48),
        (|capacity| capacity.set_bursting(false), 128),
    ];
    for (lower_limit, expected_cores) in changes {
        let f64 = create_capacity(Sku::F64);
        let rules = WorkspaceRules {
            ceiling: Some(400),
            ..RESERVE_MAXIMUM
        };
        let team = f64.add_workspace("team", rules).unwrap();
        let running = f64.start_job(384);
        let mut queued = team.queue_job(f64.pool(NodeSize::Medium, 1, 20).unwrap());
        let (id, (wake_counter, waker)) = (queued.id(), WakeCounter::create_with_waker());
        let mut poll = || Pin::new(&mut queued).poll(&mut Context::from_waker(&waker));
        assert!(poll().is_pending());

        lower_limit(&f64);
        assert_eq!(wake_counter.get_count(), 1);
        assert!(poll().is_pending());
        assert_eq!(team.held_cores(), Some(expected_cores));
        drop(running);
        assert_eq!(wake_counter.get_count(), 2);
        let job = expect_grant(&mut queued);
        assert_eq!((job.id(), job.cores()), (id, expected_cores));
        drop(job);
        assert_eq!((team.held_cores(), f64.snapshot().in_use), (Some(0), 0));
    }
}

#[test]
fn usable_cores_limit_admission_but_not_job_size() {
    let f64 = create_capacity(Sku::F64);
    let running = f64.start_job(384);
    let mut large = f64.queue_job(300);
    f64.set_usable_cores(Some(16));
    f64.set_sku(Sku::F128).unwrap();
    drop(running);
    assert!(large.try_wait().is_none());
    assert_eq!(f64.fill_with_jobs(8).len(), 2);
    f64.set_usable_cores(None);
    assert_eq!(expect_grant(&mut large).cores(), 300);
}

#[test]
fn usable_cores_set_by_waker_during_change_apply_after_it() {
    struct SetsUsableCores(Capacity);
    impl Wake for SetsUsableCores {
        fn wake(self: Arc<Self>) {
            self.0.set_usable_cores(Some(3));
        }
    }
    let f2 = create_capacity(Sku::F2);
    let waker = Waker::from(Arc::new(SetsUsableCores(f2.clone())));
    let mut job = f2.start_job(1);
    assert!(
        job.poll_cancelled(&mut Context::from_waker(&waker))
            .is_pending()
    );
    f2.cancel_running();
    assert_eq!(f2.snapshot().share, 3);
}
