//! `GET /limits` and `PATCH /limits`.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use vcore::fabric::{Capacity, Change, RunningJobs, Settings, Sku, WorkspaceRules};

use super::state::SharedState;
use crate::backend::{AdminError, Backend, set_workspace_rules};

type JsonObject = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatchQuery {
    running: Option<RunningJobs>,
}

/// The body of `PATCH /limits`, which is a JSON merge patch.
#[derive(Deserialize)]
struct Patch {
    default_workspace_rules: Option<JsonObject>,
    /// `null` returns a workspace to the default rules.
    #[serde(default)]
    workspaces: BTreeMap<String, Option<JsonObject>>,
    /// A [`Change`], whose `deny_unknown_fields` would have no effect under `flatten`.
    #[serde(flatten)]
    limits: JsonObject,
}

/// Complete rules, after the merge.
struct RulesUpdate {
    default_rules: Option<WorkspaceRules>,
    workspaces: BTreeMap<String, Option<WorkspaceRules>>,
}

pub async fn get_limits<B: Backend>(State(state): SharedState<B>) -> Json<Value> {
    let backend = state.get_backend();
    describe_limits(backend, backend.get_capacity().settings())
}

/// Applies the whole patch, or nothing.
pub async fn patch_limits<B: Backend>(
    State(state): SharedState<B>,
    query: Result<Query<PatchQuery>, QueryRejection>,
    body: Bytes,
) -> Result<Json<Value>, AdminError> {
    let query = query.map_err(|error| AdminError::Invalid(error.body_text()))?;
    let running = query.running.unwrap_or(RunningJobs::Drain);
    let (backend, capacity) = (state.get_backend(), state.get_backend().get_capacity());
    let to_invalid = |error: anyhow::Error| AdminError::Invalid(format!("{error:#}"));

    let (change, rules) = parse_patch(&body, capacity).map_err(to_invalid)?;
    let settings = match change == Change::default() {
        true => capacity.settings(),
        false => backend.change_limits(change, running).await?,
    };
    if rules.default_rules.is_some() || !rules.workspaces.is_empty() {
        (backend.change_workspace_rules(rules.default_rules, rules.workspaces)).await?;
    }
    if let Some(store) = state.limits_store.clone() {
        store.save_limits(None).await;
    }
    tracing::info!(
        patch = &*String::from_utf8_lossy(&body),
        ?running,
        "limits changed through the admin port"
    );
    Ok(describe_limits(backend, settings))
}

fn parse_patch(body: &[u8], capacity: &Capacity) -> anyhow::Result<(Change, RulesUpdate)> {
    let patch: Patch = serde_json::from_slice(body)?;
    let (old_default, configured) = (
        capacity.get_default_workspace_rules(),
        capacity.get_configured_workspaces(),
    );
    let default_patch = patch.default_workspace_rules;
    let default_rules = (default_patch.map(|keys| merge_rules(old_default, keys))).transpose()?;
    let mut workspaces = BTreeMap::new();
    for (name, keys) in patch.workspaces {
        let current = configured.get(&name).copied().or(default_rules);
        let rules = keys.map(|keys| merge_rules(current.unwrap_or(old_default), keys));
        workspaces.insert(name, rules.transpose()?);
    }
    // A dry run, so that an invalid name or weight fails before anything changes.
    set_workspace_rules(&Capacity::new(Sku::F2)?, default_rules, &workspaces)?;
    let rules = RulesUpdate {
        default_rules,
        workspaces,
    };
    Ok((serde_json::from_value(patch.limits.into())?, rules))
}

fn merge_rules(current: WorkspaceRules, keys: JsonObject) -> serde_json::Result<WorkspaceRules> {
    let mut merged: JsonObject = serde_json::from_value(serde_json::to_value(current)?)?;
    merged.extend(keys);
    merged.retain(|_, value| !value.is_null());
    serde_json::from_value(merged.into())
}

fn describe_limits(backend: &impl Backend, settings: Settings) -> Json<Value> {
    let (snapshot, capacity) = (backend.snapshot(), backend.get_capacity());
    Json(json!({
        "ceiling": settings.limits.ceiling(),
        "queue_limit": settings.limits.queue_limit(),
        "in_use": snapshot.in_use,
        "queued": snapshot.queued,
        "usable_cores": snapshot.share,
        "settings": settings,
        "smoothing": capacity.smooths(),
        "queue_policy": capacity.get_queue_policy(),
        "default_workspace_rules": capacity.get_default_workspace_rules(),
        "workspaces": capacity.get_configured_workspaces(),
        "fleet": backend.get_fleet_status(),
    }))
}
