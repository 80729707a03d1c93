//! The admin port's endpoints.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router, middleware};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use metrics::{describe_gauge, gauge};
use serde_json::json;
use tokio::time::timeout;
use vcore::fabric::JobId;

use super::access::authenticate_request;
use super::jobs::JobRow;
use super::limits::{get_limits, patch_limits};
use super::state::{AdminState, SharedState};
use super::usage::UsageReport;
use crate::backend::{AdminError, Backend, run_blocking};
use crate::livy::Tracker;
use crate::proxy_error::build_error_response;
use crate::state::add_usage;

/// An upstream that does not answer its probe must not make the scrape time out.
const SCRAPE_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 64 * 1024;
const UNKNOWN_PATH: &str =
    "unknown path: expected /metrics, /healthz, /readyz, /jobs, /jobs/ID, /usage or /limits";

pub fn build_router<B: Backend>(state: Arc<AdminState<B>>) -> Router {
    let authentication = middleware::from_fn_with_state(Arc::clone(&state), authenticate_request);
    Router::new()
        .route("/metrics", get(get_metrics))
        .route("/healthz", get(get_health))
        .route("/readyz", get(get_readiness))
        .route("/jobs", get(list_jobs))
        .route("/jobs/{id}", delete(cancel_job))
        .route("/usage", get(get_usage))
        .route("/limits", get(get_limits).patch(patch_limits))
        .fallback(async || build_error(StatusCode::NOT_FOUND, UNKNOWN_PATH))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(authentication)
        .with_state(state)
}

fn build_error(status: StatusCode, message: &str) -> Response {
    build_error_response(status, message).map(Body::from)
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(message) => build_error(StatusCode::BAD_REQUEST, &message),
            Self::Unavailable(message) => build_error(StatusCode::SERVICE_UNAVAILABLE, &message),
        }
    }
}

async fn get_metrics<B: Backend>(State(state): SharedState<B>) -> impl IntoResponse {
    let (backend, connections) = (state.get_backend(), state.connections.snapshot());
    let readiness = timeout(SCRAPE_PROBE_TIMEOUT, check_readiness(&state)).await;
    state.admitter.publish();
    backend.publish_metrics();
    for (name, help, value) in [
        (
            "vcore_gateway_connections",
            "Open client connections",
            connections.in_use.into(),
        ),
        (
            "vcore_gateway_max_connections",
            "Limit on open client connections",
            connections.ceiling.into(),
        ),
        (
            "vcore_gateway_ready",
            "1 if /readyz succeeds",
            matches!(readiness, Ok(Ok(()))).into(),
        ),
        (
            "vcore_smoothing_debt_cu_seconds",
            "Usage that the capacity has not yet paid for",
            backend.get_capacity().debt().owed.cu_hours() * 3600.0,
        ),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set::<f64>(value);
    }
    let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (content_type, state.recorder.render_text())
}

async fn get_health<B: Backend>(State(state): SharedState<B>) -> Result<&'static str, AdminError> {
    if state.drain_token.is_cancelled() {
        return Err(AdminError::Unavailable("draining".to_owned()));
    }
    let health = state.get_backend().check_health();
    health.map(|()| "ok\n").map_err(AdminError::Unavailable)
}

async fn get_readiness<B: Backend>(
    State(state): SharedState<B>,
) -> Result<&'static str, AdminError> {
    check_readiness(&state).await.map(|()| "ok\n")
}

/// A full capacity is ready: if it were not, overload would remove every replica from service.
async fn check_readiness<B: Backend>(state: &AdminState<B>) -> Result<(), AdminError> {
    let (backend, capacity) = (state.get_backend(), state.get_backend().get_capacity());
    let mut reasons = state.readiness.list_failures();
    reasons.extend(backend.check_readiness().err());
    if capacity.settings().limits.ceiling() == 0 {
        reasons.push("capacity: the ceiling is 0".to_owned());
    }
    if let Some(delay) = capacity.debt().clears_in {
        let seconds = delay.as_secs();
        reasons.push(format!(
            "capacity: smoothing debt is over its limit for {seconds}s more"
        ));
    }
    if reasons.is_empty()
        && let Err(error) = state.upstreams.load_full().probe_endpoints().await
    {
        reasons.push(format!("upstream: {}", error.format_chain()));
    }
    match reasons.is_empty() {
        true => Ok(()),
        false => Err(AdminError::Unavailable(reasons.join("; "))),
    }
}

async fn list_jobs<B: Backend>(State(state): SharedState<B>) -> Result<Response, AdminError> {
    run_blocking(move || {
        let jobs = state.get_backend().get_capacity().jobs();
        let mut labels = state
            .livy
            .as_deref()
            .map(Tracker::list_labels)
            .unwrap_or_default();
        let rows = jobs.into_iter().map(|job| {
            let (livy_id, name) = labels
                .remove(&job.id)
                .map(|label| (label.id, label.name))
                .unwrap_or_default();
            JobRow {
                livy_id,
                name,
                ..job.into()
            }
        });
        Json(rows.collect::<Vec<_>>()).into_response()
    })
    .await
}

async fn cancel_job<B: Backend>(State(state): SharedState<B>, Path(id): Path<String>) -> Response {
    let capacity = state.get_backend().get_capacity();
    if id.parse().is_ok_and(|id: JobId| capacity.cancel(id)) {
        tracing::info!(id, "job cancelled through the admin port");
        return Json(json!({ "cancelled": id })).into_response();
    }
    let message = format!("no running or queued job has the id {id:?}");
    build_error(StatusCode::NOT_FOUND, &message)
}

async fn get_usage<B: Backend>(State(state): SharedState<B>) -> Result<Response, AdminError> {
    let workspaces = state.get_backend().get_usage().await?;
    run_blocking(move || {
        let workspaces = add_usage(workspaces, &state.restored_usage);
        let debt = state.get_backend().get_capacity().debt();
        Json(UsageReport::new(workspaces, debt)).into_response()
    })
    .await
}
