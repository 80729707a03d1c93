//! The auditor detects each injected fault, and passes a correct limiter however slow it is.

mod fake_limiter;

use std::assert_matches;
use std::time::Duration;

use fake_limiter::{FakeLimiter, InjectedFault};
use vcore_verify::audit::{
    AuditError, AuditOptions, AuditReport, Check, LoadShape, Verdict, run_audit,
};
use vcore_verify::{Config, QueuePolicy, Rejection};

/// The settings under which a fault shows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Basic,
    Resizes,
    Priorities,
    Deadlines,
    Policy(QueuePolicy),
    All(QueuePolicy),
}

const FAIR: Feature = Feature::Policy(QueuePolicy::Fair);
const LIFO: Feature = Feature::Policy(QueuePolicy::Lifo);

const FAULTS: [(InjectedFault, Feature, Check); 33] = {
    use {Feature::*, InjectedFault::*};
    [
        (AdmitsOneExtraCore, Basic, Check::Ceiling),
        (GrowsUnchecked, Basic, Check::Ceiling),
        (QueuesOneExtraJob, Basic, Check::QueueLimit),
        (AlwaysGrantsNewest, Basic, Check::Order),
        (SkipsBlockedHead, Basic, Check::Order),
        (SubmitBypassesQueue, Basic, Check::Order),
        (TryAcquireBypassesQueue, Basic, Check::Order),
        (GrowthBypassesQueue, Basic, Check::Order),
        (CancelHasNoEffect, Basic, Check::OneOutcome),
        (CancelReportsFailure, Basic, Check::OneOutcome),
        (LosesRejectedJob, Basic, Check::OneOutcome),
        (ExpiresEarly, Basic, Check::Expiry),
        (ExpiresLate, Basic, Check::Expiry),
        (NeverWakes, Basic, Check::WakeUp),
        (CancelSkipsDispatch, Basic, Check::WakeUp),
        (LeaksDroppedGrant, Basic, Check::StateAtRest),
        (LeaksUnreportedCore, Basic, Check::StateAtRest),
        (MiscountsQueue, Basic, Check::StateAtRest),
        (AdmitsUpToInitialCeiling, Resizes, Check::Ceiling),
        (IgnoresNewQueueLimit, Resizes, Check::QueueLimit),
        (ResizeSkipsDispatch, Resizes, Check::WakeUp),
        (KeepsOversizedJobs, Resizes, Check::OneOutcome),
        (DispatchIgnoresPriority, Priorities, Check::Order),
        (NeverEvicts, Priorities, Check::Eviction),
        (EvictsOldest, Priorities, Check::Eviction),
        (EvictsEqualPriority, Priorities, Check::Eviction),
        (IgnoresJobExpiry, Deadlines, Check::Expiry),
        (ExpiresOnlyHead, Deadlines, Check::Expiry),
        (IgnoresWeights, FAIR, Check::FairShare),
        (ChargesPerJob, FAIR, Check::FairShare),
        (AlwaysGrantsNewest, FAIR, Check::Order),
        (AlwaysGrantsNewest, LIFO, Check::Order),
        (NeverGrantsNewest, LIFO, Check::Order),
    ]
};

fn create_settings(feature: Feature, thread_count: usize) -> (Config, AuditOptions) {
    let mut config = Config::new(96, 16);
    config.expiry = Duration::from_millis(400);
    if let Feature::Policy(policy) | Feature::All(policy) = feature {
        config.queue_policy = policy;
    }
    let is_enabled = |candidate| feature == candidate || matches!(feature, Feature::All(_));
    let options = AuditOptions {
        thread_count,
        submissions: 12_000,
        resize_limits: is_enabled(Feature::Resizes),
        use_priorities: is_enabled(Feature::Priorities),
        use_deadlines: is_enabled(Feature::Deadlines),
        ..AuditOptions::default()
    };
    (config, options)
}

fn audit_fake(
    fault: InjectedFault,
    config: &Config,
    options: &AuditOptions,
) -> Result<AuditReport, AuditError> {
    run_audit(config, |config| FakeLimiter::new(config, fault), options)
}

/// Asserts that one of `seed_count` runs fails `check`.
fn assert_detected(
    fault: InjectedFault,
    check: Check,
    config: &Config,
    options: &AuditOptions,
    seed_count: u64,
) {
    let fails_check = |seed| match audit_fake(
        fault,
        config,
        &AuditOptions {
            seed,
            ..options.clone()
        },
    ) {
        Err(AuditError::Failed { report, .. }) => report
            .violations
            .iter()
            .any(|violation| violation.check == check),
        _ => false,
    };
    assert!(
        (1..=seed_count).any(fails_check),
        "{fault:?} did not fail {check:?}"
    );
}

#[test]
fn audit_one_thread_detects_every_fault_in_one_run() {
    for (fault, feature, check) in FAULTS {
        let (config, options) = create_settings(feature, 1);
        assert_detected(fault, check, &config, &options, 1);
    }
}

#[test]
fn audit_many_threads_detects_every_fault() {
    for (fault, feature, check) in FAULTS {
        let (config, options) = create_settings(feature, 8);
        assert_detected(fault, check, &config, &options, 50);
    }
}

#[cfg(feature = "tokio")]
#[test]
fn audit_tasks_detects_every_fault() {
    for (fault, feature, check) in FAULTS {
        let (config, mut options) = create_settings(feature, 2);
        options.task_count = Some(20);
        assert_detected(fault, check, &config, &options, 50);
    }
}

#[test]
fn audit_check_then_act_race_fails_only_with_threads() {
    let (config, mut options) = create_settings(Feature::Basic, 1);
    options.submissions = 3_000;
    audit_fake(InjectedFault::ChecksThenAcquires, &config, &options).unwrap();
    options.thread_count = 4;
    assert_detected(
        InjectedFault::ChecksThenAcquires,
        Check::Ceiling,
        &config,
        &options,
        50,
    );
}

#[test]
fn audit_real_clock_without_timer_fails_expiry() {
    let (mut config, mut options) = create_settings(Feature::Basic, 2);
    (config.background_timer, config.expiry) = (true, Duration::from_millis(20));
    (options.shape, options.timer_tolerance) = (LoadShape::Saturation, Duration::from_millis(10));
    assert_detected(
        InjectedFault::HasNoTimer,
        Check::Expiry,
        &config,
        &options,
        5,
    );
}

#[test]
fn audit_violation_stops_run_and_reports_seed() {
    let (config, options) = create_settings(Feature::Basic, 1);
    let result = audit_fake(
        InjectedFault::QueuesOneExtraJob,
        &config,
        &AuditOptions { seed: 7, ..options },
    );
    assert_matches!(result, Err(AuditError::Failed { seed: 7, report }) if report.counts.submitted < 12_000);
}

#[test]
fn audit_stalled_dispatchers_passes_under_every_policy() {
    for policy in [QueuePolicy::Fifo, QueuePolicy::Fair, QueuePolicy::Lifo] {
        for feature in [Feature::Policy(policy), Feature::All(policy)] {
            for thread_count in [1, 2, 16] {
                let (config, options) = create_settings(feature, thread_count);
                let counts = audit_fake(InjectedFault::DispatcherStalls, &config, &options)
                    .unwrap()
                    .counts;
                let has_all_features = feature == Feature::All(policy);
                assert!(counts.admitted_from_queue > 100, "{feature:?}: {counts:?}");
                assert_eq!(counts.resizes > 0, has_all_features, "{feature:?}");
                assert_eq!(
                    counts.count_rejections(Rejection::Evicted) > 0,
                    has_all_features,
                    "{feature:?}"
                );
            }
        }
    }
}

#[test]
fn audit_no_admission_is_inconclusive() {
    let (_, options) = create_settings(Feature::Basic, 1);
    let result = audit_fake(
        InjectedFault::DispatcherStalls,
        &Config::new(0, 4),
        &options,
    );
    assert_matches!(result, Err(AuditError::Inconclusive));
}

#[test]
fn audit_checks_off_is_skipped_not_passed() {
    let (config, mut options) = create_settings(Feature::Basic, 2);
    options.check_outcomes = false;
    let report = audit_fake(InjectedFault::AdmitsOneExtraCore, &config, &options).unwrap();
    assert_eq!(
        (report.verdict, report.checkpoint_count),
        (Verdict::Skipped, 0)
    );
}

#[test]
fn audit_skipped_check_ignores_only_that_check() {
    let (config, mut options) = create_settings(Feature::Basic, 1);
    options.skipped_checks = vec![Check::Order];
    audit_fake(InjectedFault::TryAcquireBypassesQueue, &config, &options).unwrap();
    assert_detected(
        InjectedFault::AdmitsOneExtraCore,
        Check::Ceiling,
        &config,
        &options,
        1,
    );
}

#[test]
fn audit_invalid_options_returns_error() {
    let (config, options) = create_settings(Feature::Basic, 1);
    for options in [
        AuditOptions {
            thread_count: 0,
            ..options.clone()
        },
        AuditOptions {
            rate: Some(f64::NAN),
            ..options.clone()
        },
        AuditOptions {
            job_sizes: vec![0],
            ..options
        },
    ] {
        let result = audit_fake(InjectedFault::DispatcherStalls, &config, &options);
        assert_matches!(result, Err(AuditError::InvalidOptions(_)));
    }
}
