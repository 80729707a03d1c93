//! The requests that the gateway sends on its own.

use std::time::Duration;

use http::Method;
use vcore_test_support::http::{RawConnection, send_get, send_request};
use vcore_test_support::livy::{Dialect, Fault, MockLivy};
use vcore_test_support::wait_until_async;

use super::fixture::{DIALECTS, Fixture, build_request};
use crate::support::Gateway;

fn list_credentials(fixture: &Fixture, method: &Method) -> Vec<Option<String>> {
    let state = fixture.livy.lock_state();
    let requests = state
        .requests
        .iter()
        .filter(|request| request.method == method);
    let mut credentials: Vec<_> = requests
        .map(|request| request.authorization.clone())
        .collect();
    credentials.dedup();
    credentials
}

#[tokio::test]
async fn default_interval_detects_end_without_client_polls() {
    let livy = MockLivy::start(Dialect::Apache).await;
    let gateway = Gateway::with_config(&livy.url, "protocol = 'livy'\ncapacity.ceiling = 8").await;
    send_request(
        gateway.address,
        http::Request::post("/batches"),
        &build_request(4).to_string(),
    )
    .await;
    livy.lock_state().jobs[0].state = Some("success");
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn polling_does_not_renew_session_heartbeat() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    fixture.create_job("/sessions", &build_request(4)).await;
    fixture.wait_for_polls().await;
    assert_eq!(fixture.livy.lock_state().jobs[0].heartbeat_count, 0);
}

#[tokio::test]
async fn failing_upstream_keeps_cores_and_fails_readiness() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        fixture.create_job("/batches", &build_request(4)).await;
        for status in [500, 403] {
            fixture.livy.lock_state().fault = Some(Fault::Status(status));
            fixture.wait_for_readiness(503).await;
            let reason = send_get(fixture.gateway.admin, "/readyz").await.text;
            assert!(reason.contains(&status.to_string()), "{reason}");
            assert_eq!(fixture.gateway.get_load().await, (4, 0));
            fixture.livy.lock_state().fault = None;
            fixture.wait_for_readiness(200).await;
        }
    }
}

#[tokio::test]
async fn status_429_pauses_polling_for_retry_after() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    fixture.create_job("/batches", &build_request(4)).await;
    let first_index = {
        let mut state = fixture.livy.lock_state();
        state.fault = Some(Fault::Throttle(1));
        state.requests.len()
    };
    let get_time = |index: usize| {
        Some(
            fixture
                .livy
                .lock_state()
                .requests
                .get(first_index + index)?
                .time,
        )
    };
    wait_until_async("the gateway polls twice", async || get_time(1).is_some()).await;
    assert!(get_time(1).unwrap() - get_time(0).unwrap() >= Duration::from_secs(1));
}

#[tokio::test]
async fn polling_uses_credential_of_creator() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        fixture.livy.lock_state().accepted_credentials = vec!["Bearer creator".into()];
        let headers = "authorization: Bearer creator\r\n";
        let mut client = fixture
            .start_create("/batches", &build_request(4), headers)
            .await;
        assert!((201..=202).contains(&client.read_status().await));
        fixture.set_state(0, "success");
        fixture.gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn credential_file_is_reread_and_never_lent_to_clients() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "Bearer first\n").unwrap();
    let fixture = Fixture::start(
        Dialect::Apache,
        &format!("livy_credential_file = {:?}", file.path()),
    )
    .await;
    let batch = fixture.create_job("/batches", &build_request(4)).await;
    fixture.livy.lock_state().accepted_credentials = vec!["Bearer second".into()];
    fixture.wait_for_readiness(503).await;

    std::fs::write(&file, "Bearer second\n").unwrap();
    fixture.wait_for_readiness(200).await;
    assert_eq!(fixture.send_empty(Method::GET, &batch).await.status, 401);
    assert_eq!(fixture.send_empty(Method::DELETE, &batch).await.status, 401);
    assert_eq!(
        fixture
            .send_post("/batches", &build_request(2))
            .await
            .status,
        401
    );
    assert_eq!(list_credentials(&fixture, &Method::POST), [None]);
}

#[tokio::test]
async fn job_on_later_page_is_not_released_when_earlier_jobs_are_deleted() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        for _ in 0..250 {
            let mut state = fixture.livy.lock_state();
            state
                .create_job(
                    vcore_test_support::livy::Collection::Batches,
                    serde_json::json!({}),
                )
                .state = Some("dead");
        }
        fixture.create_job("/batches", &build_request(4)).await;
        // Each removal shifts the pages under a poll that is in progress.
        while fixture.get_job_count() > 10 {
            fixture.livy.lock_state().jobs.drain(..10);
            assert_eq!(fixture.gateway.get_load().await, (4, 0));
        }
        fixture.wait_for_polls().await;
        assert_eq!(fixture.gateway.get_load().await, (4, 0));
    }
}

#[tokio::test]
async fn ten_thousand_jobs_are_polled_by_page() {
    const JOB_COUNT: usize = 10_000;
    let livy = MockLivy::start(Dialect::Apache).await;
    let config = "protocol = 'livy'\ncapacity.ceiling = 20000";
    let gateway = Gateway::with_config(&livy.url, config).await;
    let body = build_request(2).to_string();
    let request = format!(
        "POST /batches HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut clients = tokio::task::JoinSet::new();
    for _ in 0..50 {
        let (address, request) = (gateway.address, request.clone());
        clients.spawn(async move {
            let mut client = RawConnection::connect(address, "").await;
            for _ in 0..JOB_COUNT / 50 {
                client.write_text(&request).await;
                assert!(client.read_head().await.contains("HTTP/1.1 201 "));
            }
        });
    }
    clients.join_all().await;
    assert_eq!(gateway.get_load().await, (2 * JOB_COUNT as u64, 0));

    {
        let mut state = livy.lock_state();
        state
            .jobs
            .iter_mut()
            .for_each(|job| job.state = Some("success"));
        state.requests.clear();
    }
    gateway.wait_for_load(0, 0).await;
    // Two passes over pages of 100, since one may have been in progress.
    let request_count = livy.lock_state().requests.len();
    assert!(request_count <= 2 * JOB_COUNT / 100 + 10, "{request_count}");
}
