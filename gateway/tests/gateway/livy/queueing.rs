//! Which creates run, wait or are refused.

use http::Method;
use serde_json::json;
use vcore_test_support::http::send_request;
use vcore_test_support::livy::{Dialect, MockLivy};

use super::fixture::{DIALECTS, Fixture, build_request};
use crate::support::Gateway;

#[tokio::test]
async fn full_capacity_refuses_session_and_queues_batch() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        fixture.create_job("/batches", &build_request(8)).await;
        assert_eq!(
            fixture
                .send_post("/sessions", &build_request(2))
                .await
                .status,
            430
        );
        let mut queued = fixture
            .start_create("/batches", &build_request(2), "")
            .await;
        fixture.gateway.wait_for_load(8, 1).await;
        assert_eq!(fixture.get_job_count(), 1);

        fixture.set_state(0, "success");
        assert!((201..=202).contains(&queued.read_status().await));
        let id = fixture.livy.lock_state().jobs[1].id.clone();
        queued.read_until(r#""id":"#).await;
        assert_eq!(queued.read_until(",").await.trim_matches(['"', ',']), id);
        assert_eq!(fixture.gateway.get_load().await, (2, 0));
    }
}

#[tokio::test]
async fn queued_batch_of_disconnected_client_is_never_created() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    fixture.create_job("/batches", &build_request(8)).await;
    let queued = fixture
        .start_create("/batches", &build_request(2), "")
        .await;
    fixture.gateway.wait_for_load(8, 1).await;
    drop(queued);
    fixture.gateway.wait_for_load(8, 0).await;
    fixture.set_state(0, "success");
    fixture.gateway.wait_for_load(0, 0).await;
    assert_eq!(fixture.get_job_count(), 1);
}

#[tokio::test]
async fn queued_batch_expires_without_being_created() {
    let fixture = Fixture::start(Dialect::Apache, "capacity.expiry = '50ms'").await;
    fixture.create_job("/batches", &build_request(8)).await;
    let response = fixture.send_post("/batches", &build_request(2)).await;
    assert_eq!(response.headers["x-vcore-cause"], "expired");
    assert_eq!(fixture.get_job_count(), 1);
}

#[tokio::test]
async fn other_requests_at_full_capacity_are_free() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    let session = fixture.create_job("/sessions", &build_request(8)).await;
    let statements = format!("{session}/statements");
    assert_eq!(
        fixture
            .send_post(&statements, &json!({"code": "1"}))
            .await
            .status,
        201
    );
    for path in [
        "/version",
        "/batches",
        &session,
        &format!("{session}/log"),
        &format!("{statements}/0"),
    ] {
        assert_eq!(
            fixture.send_empty(Method::GET, path).await.status,
            200,
            "{path}"
        );
    }
    assert_eq!(
        fixture.send_empty(Method::DELETE, &session).await.status,
        200
    );
}

#[tokio::test]
async fn priority_and_workspace_apply_to_batches() {
    let fixture =
        Fixture::start(Dialect::Apache, "trust_headers = ['priority', 'workspace']").await;
    fixture.create_job("/batches", &build_request(8)).await;
    let _normal = fixture
        .start_create("/batches", &build_request(8), "")
        .await;
    fixture.gateway.wait_for_load(8, 1).await;
    let headers = "x-vcore-priority: high\r\nx-vcore-workspace: etl\r\n";
    let mut high = fixture
        .start_create("/batches", &build_request(7), headers)
        .await;
    fixture.gateway.wait_for_load(8, 2).await;

    fixture.set_state(0, "success");
    assert_eq!(high.read_status().await, 201);
    assert_eq!(fixture.gateway.get_load().await, (7, 1));
    let jobs = fixture.list_gateway_jobs().await;
    let is_etl_job = |job: &serde_json::Value| job["cores"] == 7 && job["workspace"] == "etl";
    assert!(jobs.as_array().unwrap().iter().any(is_etl_job), "{jobs}");
}

#[tokio::test]
async fn route_protocol_applies_only_to_its_route() {
    let livy = MockLivy::start(Dialect::Apache).await;
    let config = "capacity.ceiling = 8\n[[route]]\npath = '/batches'\nprotocol = 'livy'";
    let gateway = Gateway::with_config(&livy.url, config).await;
    for (path, expected_cores) in [("/sessions", 0), ("/batches", 4)] {
        let body = build_request(4).to_string();
        assert_eq!(
            send_request(gateway.address, http::Request::post(path), &body)
                .await
                .status,
            201
        );
        assert_eq!(gateway.get_load().await, (expected_cores, 0));
    }
}
