//! When a job's cores are released.

use http::{Method, Request};
use serde_json::json;
use vcore_test_support::http::send_request;
use vcore_test_support::livy::{Dialect, Fault};
use vcore_test_support::wait_until_async;

use super::fixture::{DIALECTS, Fixture, build_request};

#[tokio::test]
async fn cores_are_held_in_live_states_and_released_in_terminal_ones() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        let cases = [
            ("/batches", "not_started", "success"),
            ("/batches", "recovering", "dead"),
            ("/sessions", "shutting_down", "killed"),
            ("/sessions", "a_future_state", "error"),
        ];
        for (index, (collection, live_state, terminal_state)) in cases.into_iter().enumerate() {
            fixture.create_job(collection, &build_request(4)).await;
            fixture.set_state(index, live_state);
            fixture.wait_for_polls().await;
            assert_eq!(fixture.gateway.get_load().await, (4, 0), "{live_state}");
            fixture.set_state(index, terminal_state);
            fixture.gateway.wait_for_load(0, 0).await;
        }
    }
}

#[tokio::test]
async fn job_that_upstream_has_forgotten_is_released() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        for collection in ["/batches", "/sessions"] {
            fixture.create_job(collection, &build_request(4)).await;
            fixture.livy.lock_state().jobs.clear();
            fixture.gateway.wait_for_load(0, 0).await;
        }
    }
}

#[tokio::test]
async fn apache_delete_by_id_or_name_frees_cores_for_next_session() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    let mut body = build_request(8);
    body["name"] = "nightly".into();
    for path in ["/sessions/0", "/sessions/nightly", "/sessions/2"] {
        fixture.create_job("/sessions", &body).await;
        assert_eq!(fixture.send_empty(Method::DELETE, path).await.status, 200);
    }
    assert_eq!(fixture.gateway.get_load().await, (0, 0));
}

#[tokio::test]
async fn fabric_delete_holds_cores_until_cancellation_completes() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    let batch = fixture.create_job("/batches", &build_request(4)).await;
    assert_eq!(fixture.send_empty(Method::DELETE, &batch).await.status, 200);
    fixture.wait_for_polls().await;
    assert_eq!(fixture.gateway.get_load().await, (4, 0));
    fixture.set_state(0, "killed");
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn fabric_job_without_state_ends_by_its_fabric_state() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    for (index, collection) in ["/batches", "/sessions"].into_iter().enumerate() {
        fixture.create_job(collection, &build_request(4)).await;
        fixture.livy.lock_state().jobs[index].state = None;
        fixture.wait_for_polls().await;
        assert_eq!(fixture.gateway.get_load().await, (4, 0));
        fixture.livy.lock_state().jobs[index].fabric_state = Some("cancelled");
        fixture.gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn high_concurrency_sessions_that_share_an_application_count_once() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    let mut body = build_request(4);
    body["sessionTag"] = "shared".into();
    for _ in 0..3 {
        fixture.create_job("/highConcurrencySessions", &body).await;
        fixture.gateway.wait_for_load(4, 0).await;
    }
    fixture.set_state(0, "Dead");
    fixture.set_state(1, "Killed");
    fixture.wait_for_polls().await;
    assert_eq!(fixture.gateway.get_load().await, (4, 0));
    fixture.set_state(2, "Failed");
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn high_concurrency_session_that_is_not_shared_stays_within_ceiling() {
    let fixture = Fixture::start(Dialect::Fabric, "").await;
    let build_tagged_request = |cores| {
        let mut body = build_request(cores);
        body["sessionTag"] = "shared".into();
        body
    };
    let body = build_tagged_request(4);
    // The mock shares only an idle application.
    for (index, expected_cores) in [4, 8].into_iter().enumerate() {
        fixture.create_job("/highConcurrencySessions", &body).await;
        fixture.set_state(index, "Busy");
        fixture.gateway.wait_for_load(expected_cores, 0).await;
    }
    let response = (fixture.send_post("/highConcurrencySessions", &build_tagged_request(2))).await;
    assert_eq!(response.status, 430);

    fixture.create_job("/highConcurrencySessions", &body).await;
    let is_deleted = async || fixture.livy.lock_state().jobs[2].fabric_state.is_some();
    wait_until_async("the third session is deleted", is_deleted).await;
    fixture.set_state(2, "Killed");
    fixture.gateway.wait_for_load(8, 0).await;
    assert_eq!(
        fixture.list_gateway_jobs().await.as_array().unwrap().len(),
        2
    );
}

#[tokio::test]
async fn create_that_upstream_rejects_holds_no_cores() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        for status in [400, 403, 430] {
            fixture.livy.lock_state().fault = Some(Fault::Status(status));
            assert_eq!(
                fixture
                    .send_post("/batches", &build_request(8))
                    .await
                    .status,
                status
            );
            assert_eq!(fixture.gateway.get_load().await, (0, 0));
        }
    }
}

#[tokio::test]
async fn job_is_tracked_although_client_left_before_response() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    fixture.livy.lock_state().fault = Some(Fault::DelayCreateResponse);
    let client = fixture
        .start_create("/batches", &build_request(4), "accept-encoding: gzip\r\n")
        .await;
    fixture.wait_for_job_count(1).await;
    drop(client);
    fixture.livy.lock_state().fault = None;
    fixture.wait_for_polls().await;
    assert_eq!(fixture.gateway.get_load().await, (4, 0));
    fixture.set_state(0, "success");
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn create_with_lost_response_is_found_and_not_repeated() {
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, "").await;
        fixture.livy.lock_state().fault = Some(Fault::DropCreateResponse);
        assert_eq!(
            fixture
                .send_post("/batches", &build_request(4))
                .await
                .status,
            502
        );
        fixture.wait_for_polls().await;
        assert_eq!(
            (fixture.get_job_count(), fixture.gateway.get_load().await),
            (1, (4, 0))
        );
        fixture.set_state(0, "success");
        fixture.gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn admin_lists_livy_id_and_cancel_deletes_upstream() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    fixture
        .create_job("/batches", &json!({"name": "nightly", "numExecutors": 1}))
        .await;
    fixture.livy.lock_state().has_csrf_protection = true;
    let job = fixture.list_gateway_jobs().await[0].take();
    assert_eq!([&job["livy_id"], &job["name"]], ["0", "nightly"], "{job}");

    let cancel = Request::delete(format!("/jobs/{}", job["id"].to_string().trim_matches('"')));
    assert!(
        send_request(fixture.gateway.admin, cancel, "")
            .await
            .status
            .is_success()
    );
    fixture.wait_for_job_count(0).await;
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn job_log_has_finished_and_refused_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("jobs.csv");
    let fixture = Fixture::start(Dialect::Apache, &format!("livy_job_log = {path:?}")).await;
    fixture.create_job("/batches", &build_request(8)).await;
    assert_eq!(
        fixture
            .send_post("/sessions", &build_request(3))
            .await
            .status,
        430
    );
    fixture.set_state(0, "success");
    let read_text = || std::fs::read_to_string(&path).unwrap_or_default();
    wait_until_async("both jobs are written", async || {
        read_text().lines().count() == 3
    })
    .await;

    let text = read_text();
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
    let get_column = |name| {
        let index = rows[0].iter().position(|header| *header == name).unwrap();
        [rows[1][index], rows[2][index]]
    };
    assert_eq!(get_column("cores"), ["3", "8"]);
    assert_eq!(get_column("kind"), ["notebook", "job_definition"]);
    assert_eq!(get_column("end").map(str::is_empty), [true, false]);
}
