//! A capacity read from TOML.

use std::assert_matches;

use vcore::QueuePolicy;
use vcore::fabric::{
    Capacity, Config, ConfigFileError, Limits, Settings, SetupError, Sku, WorkspaceRules,
};

use crate::support::*;

fn build_capacity(text: &str) -> Result<Capacity, SetupError> {
    Config::from_toml(text)?.builder()?.build()
}

#[test]
fn config_with_every_key_builds_matching_capacity() {
    let capacity = build_capacity(
        r#"
        [capacity]
        sku = "f64"
        billing = "autoscale"
        max_cu = 100
        quota_cu = 512
        bursting = false
        expiry = "none"
        smoothing = false
        max_queue_limit = 300
        queue_policy = "fair"
        overtaking = true
        overage = {}
        surge_protection = { rejection_percent = 80, recovery_percent = 60 }
        default_workspace_rules = { weight = 3 }

        [capacity.workspaces."data team"]
        ceiling = 64
        max_running_cores = 32
        max_queued_cores = 16
        weight = 2
        reserve_maximum = true
        "#,
    );
    let (capacity, sku) = (capacity.unwrap(), Sku::F64);
    let settings = Settings {
        limits: Limits::Autoscale { sku, max_cu: 100 },
        bursting: false,
        quota_cu: Some(512),
    };
    assert_eq!(capacity.settings(), settings);
    let ceiling = Some(64);
    let rules = capacity.workspace("data team").unwrap().rules();
    assert_eq!(
        rules,
        WorkspaceRules {
            ceiling,
            max_running_cores: Some(32),
            max_queued_cores: Some(16),
            weight: 2,
            ..RESERVE_MAXIMUM
        }
    );
    assert_eq!(capacity.workspace("other").unwrap().rules().weight, 3);
    assert_eq!(capacity.get_queue_policy(), QueuePolicy::Fair);
    let _jobs = (capacity.start_job(199), capacity.queue_job(2));
    assert_eq!(capacity.fill_with_jobs(1).len(), 1);
    assert_eq!(capacity.next_deadline(), None);
    let longer = capacity.set_autoscale(301, vcore::fabric::RunningJobs::Drain);
    assert!(matches!(longer, Err(SetupError::QueueTooLong { .. })));
}

#[test]
fn invalid_toml_reports_line_and_key() {
    let cases = [
        ("[capacity]\nsku = 'F2'\nskew = 1", 3, "`skew`"),
        ("sku = 'F2'", 1, "`sku`"),
        ("[capacity.workspaces.a]\n\nlimit = 1", 3, "`limit`"),
        ("[capacity]\nsku = 'F3'", 2, "\"F3\""),
        ("[capacity]\nceiling = -1", 2, "-1"),
        ("[capacity]\nexpiry = 'soon'", 2, "\"soon\""),
        ("[capacity]\nqueue_policy = 'edf'", 2, "edf"),
        ("[capacity]\n\"a\\nb\" = 1", 2, "`a b`"),
        ("\n[capacity", 2, "]"),
    ];
    for (text, expected_line, expected_text) in cases {
        assert_matches!(
            build_capacity(text),
            Err(SetupError::Toml { line, message })
                if line == expected_line && message.contains(expected_text) && !message.contains('\n')
        );
    }
}

#[test]
fn invalid_value_returns_matching_error() {
    assert_eq!(build_capacity("").unwrap_err(), SetupError::NoLimits);
    let too_high = |name, value, most| SetupError::TooHigh { name, value, most };
    let cases = [
        ("max_cu = 8", SetupError::NoAutoscale(Sku::P1)),
        ("workspaces.'' = {}", SetupError::WorkspaceName { chars: 0 }),
        ("workspaces.a.weight = 0", SetupError::Zero("weight")),
        (
            "default_workspace_rules.weight = 0",
            SetupError::Zero("weight"),
        ),
        (
            "overage.threshold_percent = 0",
            SetupError::Zero("threshold_percent"),
        ),
        (
            "surge_protection = { rejection_percent = 101, recovery_percent = 1 }",
            too_high("rejection_percent", 101, 100),
        ),
        (
            "surge_protection = { rejection_percent = 50, recovery_percent = 60 }",
            too_high("recovery_percent", 60, 50),
        ),
    ];
    for (line, expected) in cases {
        let result = build_capacity(&format!("[capacity]\nsku = 'P1'\n{line}"));
        assert_eq!(result.unwrap_err(), expected);
    }
}

#[cfg(unix)]
#[test]
fn endless_or_missing_file_is_rejected() {
    assert_matches!(
        Config::from_file("/dev/zero".as_ref()),
        Err(ConfigFileError::TooLarge { .. })
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("missing.toml");
    assert_matches!(Config::from_file(&path), Err(ConfigFileError::Read { .. }));
}

#[test]
fn deeply_nested_toml_is_rejected() {
    let error = build_capacity(&format!("capacity = {}", "[".repeat(100_000))).unwrap_err();
    assert!(matches!(error, SetupError::Toml { line: 1, .. }));
}
