//! The limits and workspace rules that can change while a gateway runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vcore::fabric::{Capacity, Change, Limits, RunningJobs, Settings, WorkspaceRules};

use crate::backend::{AdminError, Backend};

/// Everything that `PATCH /limits` can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitsSnapshot {
    settings: Settings,
    smoothing: bool,
    default_workspace_rules: WorkspaceRules,
    workspaces: BTreeMap<String, WorkspaceRules>,
}

impl LimitsSnapshot {
    pub fn from_capacity(capacity: &Capacity) -> Self {
        Self {
            settings: capacity.settings(),
            smoothing: capacity.smooths(),
            default_workspace_rules: capacity.get_default_workspace_rules(),
            workspaces: capacity.get_configured_workspaces(),
        }
    }
}

/// Applies the differences between `old` and `new` to `backend`. What they agree on keeps its
/// current value, which a `PATCH` may have set. Invalid limits leave `backend` unchanged.
pub async fn apply_differences(
    backend: &impl Backend,
    old: &LimitsSnapshot,
    new: &LimitsSnapshot,
) -> Result<(), AdminError> {
    let current = LimitsSnapshot::from_capacity(backend.get_capacity());
    let change = compute_change(old, new, current.settings.limits);
    if change != Change::default() {
        backend.change_limits(change, RunningJobs::Drain).await?;
    }
    let defaults = [old, new, &current].map(|limits| limits.default_workspace_rules);
    let default_rules = (defaults[0] != defaults[1]).then(|| merge_rules(defaults));
    let merge_workspace =
        |name: &String| match [old, new, &current].map(|limits| limits.workspaces.get(name)) {
            [Some(old), Some(new), Some(current)] => Some(merge_rules([*old, *new, *current])),
            [_, new, _] => new.copied(),
        };
    let workspaces: BTreeMap<_, _> = (old.workspaces.keys().chain(new.workspaces.keys()))
        .filter(|&name| old.workspaces.get(name) != new.workspaces.get(name))
        .map(|name| (name.clone(), merge_workspace(name)))
        .collect();
    if default_rules.is_some() || !workspaces.is_empty() {
        (backend.change_workspace_rules(default_rules, workspaces)).await?;
    }
    Ok(())
}

/// Returns `new` if it differs from `old`, and otherwise `unchanged`.
fn merge_value<T: PartialEq>(old: T, new: T, unchanged: T) -> T {
    if new == old { unchanged } else { new }
}

/// Returns `current`, with each rule of `new` that differs from that of `old`.
fn merge_rules([old, new, current]: [WorkspaceRules; 3]) -> WorkspaceRules {
    WorkspaceRules {
        ceiling: merge_value(old.ceiling, new.ceiling, current.ceiling),
        max_running_cores: merge_value(
            old.max_running_cores,
            new.max_running_cores,
            current.max_running_cores,
        ),
        max_queued_cores: merge_value(
            old.max_queued_cores,
            new.max_queued_cores,
            current.max_queued_cores,
        ),
        weight: merge_value(old.weight, new.weight, current.weight),
        reserve_maximum: merge_value(
            old.reserve_maximum,
            new.reserve_maximum,
            current.reserve_maximum,
        ),
    }
}

/// Returns the values of `new` that differ from those of `old`, as a change to `current` limits.
fn compute_change(old: &LimitsSnapshot, new: &LimitsSnapshot, current: Limits) -> Change {
    let is_custom = |limits| matches!(limits, Limits::Custom { .. });
    let (mut before, after) = (Change::from(old.settings), Change::from(new.settings));
    // Part of a custom limit means nothing beside a SKU, and the reverse.
    if new.settings.limits != old.settings.limits
        && is_custom(new.settings.limits) != is_custom(current)
    {
        before = Change {
            bursting: before.bursting,
            quota_cu: before.quota_cu,
            ..Change::default()
        };
    }
    Change {
        sku: merge_value(before.sku, after.sku, None),
        billing: merge_value(before.billing, after.billing, None),
        max_cu: merge_value(before.max_cu, after.max_cu, None),
        quota_cu: merge_value(before.quota_cu, after.quota_cu, None),
        bursting: merge_value(before.bursting, after.bursting, None),
        ceiling: merge_value(before.ceiling, after.ceiling, None),
        queue_limit: merge_value(before.queue_limit, after.queue_limit, None),
        smoothing: merge_value(Some(old.smoothing), Some(new.smoothing), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_capacity(text: &str) -> Capacity {
        let config: vcore::fabric::Config = vcore::fabric::parse_toml(text).unwrap();
        config.builder().unwrap().build().unwrap()
    }

    fn parse_snapshot(text: &str) -> LimitsSnapshot {
        LimitsSnapshot::from_capacity(&build_capacity(text))
    }

    #[tokio::test]
    async fn apply_differences_keeps_patched_rule_beside_changed_one() {
        let format_config = |rules| format!("ceiling = 100\n[workspaces.etl]\n{rules}");
        let capacity = build_capacity(&format_config("weight = 1\nceiling = 8"));
        let [old, new, expected] = ["weight = 1", "weight = 2", "weight = 2\nceiling = 8"]
            .map(|rules| parse_snapshot(&format_config(rules)));
        apply_differences(&capacity, &old, &new).await.unwrap();
        assert_eq!(LimitsSnapshot::from_capacity(&capacity), expected);
    }

    #[test]
    fn compute_change_keeps_patched_value_beside_changed_one() {
        // The old and new configuration, the patched limits, and the expected result.
        let cases = [
            [
                "ceiling = 100\nqueue_limit = 10",
                "ceiling = 100\nqueue_limit = 50",
                "ceiling = 20\nqueue_limit = 10",
                "ceiling = 20\nqueue_limit = 50",
            ],
            [
                "sku = 'F2'\nmax_cu = 64",
                "sku = 'F4'\nmax_cu = 64",
                "sku = 'F2'\nmax_cu = 8",
                "sku = 'F4'\nmax_cu = 8",
            ],
            [
                "sku = 'F2'",
                "sku = 'F4'",
                "sku = 'F2'\nmax_cu = 8",
                "sku = 'F4'\nmax_cu = 8",
            ],
            [
                "ceiling = 5",
                "ceiling = 5\nqueue_limit = 9",
                "sku = 'F2'",
                "ceiling = 5\nqueue_limit = 9",
            ],
            ["sku = 'F2'", "sku = 'F4'", "ceiling = 5", "sku = 'F4'"],
        ];
        for case in cases {
            let [old, new, patched, expected] = case.map(parse_snapshot);
            let change = compute_change(&old, &new, patched.settings.limits);
            assert_eq!(
                change.applied_to(Some(patched.settings)).unwrap(),
                expected.settings,
                "{case:?}"
            );
        }
    }

    #[test]
    fn compute_change_converts_any_settings_to_any_other() {
        let snapshots = [
            "sku = 'F2'",
            "sku = 'F64'\nbursting = false",
            "max_cu = 8\nquota_cu = 16",
            "sku = 'F8'\nmax_cu = 64",
            "ceiling = 5",
            "ceiling = 5\nqueue_limit = 9",
        ]
        .map(parse_snapshot);
        for old in &snapshots {
            assert_eq!(
                compute_change(old, old, old.settings.limits),
                Change::default()
            );
            for new in &snapshots {
                let settings =
                    compute_change(old, new, old.settings.limits).applied_to(Some(old.settings));
                assert_eq!(settings.unwrap(), new.settings);
            }
        }
    }
}
