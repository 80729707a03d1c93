//! Restarts of the gateway and of the upstream.

use std::path::Path;

use serde_json::json;
use vcore_test_support::livy::{Collection, Dialect, Fault, MockLivy};

use super::fixture::{DIALECTS, Fixture, build_request};

fn build_state_setting(directory: &Path) -> String {
    format!("state_dir = {directory:?}")
}

/// Stops the gateway cleanly, and returns its upstream.
async fn stop_gateway(fixture: Fixture) -> MockLivy {
    fixture.gateway.handle.request_shutdown();
    fixture.gateway.handle.wait_for_exit().await.unwrap();
    fixture.livy
}

/// Copies the files that a crash at this moment would leave.
fn copy_state(directory: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(directory).unwrap() {
        let entry = entry.unwrap();
        // A temporary file can be renamed meanwhile.
        if let Ok(bytes) = std::fs::read(entry.path()) {
            std::fs::write(copy.path().join(entry.file_name()), bytes).unwrap();
        }
    }
    copy
}

#[tokio::test]
async fn restart_keeps_running_jobs_and_releases_ended_ones() {
    for dialect in DIALECTS {
        let directory = tempfile::tempdir().unwrap();
        let setting = build_state_setting(directory.path());
        let fixture = Fixture::start(dialect, &setting).await;
        fixture.create_job("/batches", &build_request(3)).await;
        fixture.create_job("/sessions", &build_request(5)).await;
        let livy = stop_gateway(fixture).await;
        assert!(
            livy.lock_state()
                .requests
                .iter()
                .all(|request| request.method != "DELETE")
        );

        let fixture = Fixture::start_for(livy, dialect, &setting).await;
        assert_eq!(fixture.gateway.get_load().await, (8, 0));
        let livy = stop_gateway(fixture).await;
        livy.lock_state().jobs[0].state = Some("success");

        let fixture = Fixture::start_for(livy, dialect, &setting).await;
        fixture.gateway.wait_for_load(5, 0).await;
        fixture.set_state(1, "dead");
        fixture.gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn crash_after_or_during_create_loses_no_job_and_stores_no_secret() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = Fixture::start(Dialect::Apache, &build_state_setting(directory.path())).await;
    let mut body = build_request(3);
    body["conf"] = json!({"password": "secret-value"});
    let mut first = fixture
        .start_create("/batches", &body, "authorization: Bearer secret-token\r\n")
        .await;
    assert_eq!(first.read_status().await, 201);
    fixture.livy.lock_state().fault = Some(Fault::DelayCreateResponse);
    let _second = fixture
        .start_create("/batches", &build_request(5), "")
        .await;
    fixture.wait_for_job_count(2).await;

    let crash_state = copy_state(directory.path());
    for entry in std::fs::read_dir(&crash_state).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("secret-"));
    }
    let setting = build_state_setting(crash_state.path());
    let restarted = Fixture::start_for(fixture.livy, Dialect::Apache, &setting).await;
    assert_eq!(restarted.gateway.get_load().await, (8, 0));
    restarted.set_state(0, "success");
    restarted.gateway.wait_for_load(5, 0).await;
    restarted.set_state(1, "success");
    restarted.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn upstream_restart_that_reuses_id_releases_old_job() {
    let fixture = Fixture::start(Dialect::Apache, "capacity.ceiling = 16").await;
    fixture.create_job("/batches", &build_request(3)).await;
    fixture.livy.lock_state().restart_server();
    assert_eq!(
        fixture.create_job("/batches", &build_request(5)).await,
        "/batches/0"
    );
    fixture.gateway.wait_for_load(5, 0).await;
    fixture.wait_for_polls().await;
    assert_eq!(fixture.gateway.get_load().await, (5, 0));
}

#[tokio::test]
async fn job_started_around_gateway_is_counted_until_it_ends() {
    let livy = MockLivy::start(Dialect::Apache).await;
    livy.lock_state().create_job(Collection::Batches, json!({}));
    let defaults =
        "default.driver_cores = 1\ndefault.executor_cores = 2\ndefault.num_executors = 2";
    let fixture = Fixture::start_for(livy, Dialect::Apache, defaults).await;
    fixture.gateway.wait_for_load(5, 0).await;
    fixture.set_state(0, "success");
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn ended_fabric_job_that_is_listed_as_running_is_not_counted() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    fixture.create_job("/batches", &build_request(4)).await;
    let path = fixture.create_job("/batches", &build_request(2)).await;
    fixture.send_empty(http::Method::DELETE, &path).await;
    fixture.livy.lock_state().jobs[1].fabric_state = Some("cancelled");
    fixture.gateway.wait_for_load(4, 0).await;
    for _ in 0..3 {
        fixture.wait_for_polls().await;
    }
    assert_eq!(fixture.gateway.get_load().await, (4, 0));
}
