//! The admin port.

use http::Request;
use vcore_test_support::http::{MockUpstream, RawConnection, TestResponse, send_get, send_request};

use crate::support::Gateway;

async fn find_job_id(gateway: &Gateway, state: &str) -> String {
    let jobs = send_get(gateway.admin, "/jobs").await.parse_json();
    let job = jobs
        .as_array()
        .unwrap()
        .iter()
        .find(|job| job["state"] == state);
    job.unwrap()["id"].as_str().unwrap().to_owned()
}

async fn cancel_job(gateway: &Gateway, id: &str) -> TestResponse {
    send_request(gateway.admin, Request::delete(format!("/jobs/{id}")), "").await
}

async fn patch_limits(gateway: &Gateway, query: &str, body: &str) -> TestResponse {
    send_request(
        gateway.admin,
        Request::patch(format!("/limits{query}")),
        body,
    )
    .await
}

#[tokio::test]
async fn cancel_of_queued_or_running_job_ends_its_request() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1").await;
    let running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let queued = RawConnection::send_get(gateway.address, "/").await;
    gateway.wait_for_load(1, 1).await;
    for (state, mut client) in [("queued", queued), ("running", running)] {
        let id = find_job_id(&gateway, state).await;
        assert_eq!(cancel_job(&gateway, &id).await.status, 200);
        assert!(client.read_head().await.contains("x-vcore-cause: "));
        gateway.wait_for_load((state == "queued").into(), 0).await;
        assert_eq!(cancel_job(&gateway, &id).await.status, 404);
    }
}

#[tokio::test]
async fn cancel_with_client_not_reading_stops_upstream_response() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    let mut client = RawConnection::send_get(gateway.address, "/?flood").await;
    assert_eq!(client.read_status().await, 200);
    // Not a synchronization: the cancel must work whether or not the socket buffers are full yet.
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    cancel_job(&gateway, &find_job_id(&gateway, "running").await).await;
    gateway.wait_for_load(0, 0).await;
    upstream.wait_for_active_count(0).await;
}

#[tokio::test]
async fn patch_of_limits_drains_unless_running_is_cancel() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 4 --queue-limit 1 --cores 4").await;
    let mut first = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(4, 0).await;
    let mut second = RawConnection::send_get(gateway.address, "/").await;
    gateway.wait_for_load(4, 1).await;

    assert_eq!(
        patch_limits(&gateway, "", r#"{"ceiling":8}"#)
            .await
            .parse_json()["ceiling"],
        8
    );
    assert_eq!(second.read_status().await, 200);
    patch_limits(&gateway, "", r#"{"ceiling":2}"#).await;
    upstream.release_request();
    assert_eq!(first.read_status().await, 200);

    patch_limits(&gateway, "", r#"{"ceiling":4}"#).await;
    gateway.wait_for_load(0, 0).await;
    let mut third = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(4, 0).await;
    patch_limits(&gateway, "?running=cancel", r#"{"ceiling":2}"#).await;
    assert_eq!(third.read_status().await, 424);
}

#[tokio::test]
async fn invalid_patch_changes_nothing() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--sku F2").await;
    for (query, body) in [
        ("", "{"),
        ("", r#"{"celing":1}"#),
        ("", r#"{"sku":"F3"}"#),
        ("", r#"{"ceiling":4000000000}"#),
        ("", r#"{"sku":"F4","workspaces":{"a":{"celing":1}}}"#),
        ("", r#"{"sku":"F4","workspaces":{"":{"ceiling":1}}}"#),
        ("", r#"{"sku":"F4","default_workspace_rules":{"weight":0}}"#),
        ("?running=maybe", r#"{"sku":"F4"}"#),
    ] {
        let response = patch_limits(&gateway, query, body).await;
        assert_eq!(response.parse_json()["errorCode"], "BadRequest", "{body}");
    }
    assert_eq!(
        send_get(gateway.admin, "/limits").await.parse_json()["ceiling"],
        20
    );
}

#[tokio::test]
async fn metrics_and_usage_after_request_count_it() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--sku F2 --cores 20").await;
    for series in [
        r#"vcore_gateway_errors_total{status="502"}"#,
        r#"vcore_gateway_errors_total{status="504"}"#,
        r#"vcore_gateway_failures_total{cause="response_truncated"}"#,
        "vcore_gateway_request_duration_seconds_count",
        "vcore_smoothing_debt_cu_seconds",
    ] {
        assert_eq!(gateway.get_metric(series).await, 0.0, "{series}");
    }
    send_get(gateway.address, "/?100").await;
    gateway.wait_for_load(0, 0).await;

    for (series, expected) in [
        (r#"vcore_ceiling_cores{gate="gateway"}"#, 20.0),
        (
            r#"vcore_gateway_upstream_responses_total{status="2xx"}"#,
            1.0,
        ),
        ("vcore_gateway_ready", 1.0),
    ] {
        assert_eq!(gateway.get_metric(series).await, expected, "{series}");
    }
    let duration_sum = "vcore_gateway_request_duration_seconds_sum";
    let is_recorded = async || gateway.get_metric(duration_sum).await >= 0.1;
    vcore_test_support::wait_until_async("the duration is recorded", is_recorded).await;
    let usage = send_get(gateway.admin, "/usage").await.parse_json();
    let cu_seconds = usage["total"]["cu_hours"].as_f64().unwrap() * 3600.0;
    assert!(cu_seconds > 0.8, "10 CU for 100 ms gave {cu_seconds}");
    assert_eq!(usage["workspaces"]["default"], usage["total"]);
}

#[tokio::test]
async fn request_from_web_page_is_forbidden() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    for (name, value, status) in [
        ("origin", "https://page.test", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("host", "rebound.test:9430", 403),
        ("host", "127.0.0.1.rebound.test", 403),
        ("sec-fetch-site", "none", 200),
        ("host", "localhost:9430", 200),
        ("host", "[::1]:9430", 200),
    ] {
        let response =
            send_request(gateway.admin, Request::get("/jobs").header(name, value), "").await;
        assert_eq!(response.status, status, "{name}: {value}");
    }
}

#[tokio::test]
async fn admin_token_is_required_except_for_probes() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --admin-token sesame").await;
    for (path, authorization, status) in [
        ("/healthz", "", 200),
        ("/readyz", "", 200),
        ("/metrics", "", 401),
        ("/unknown", "", 401),
        ("/jobs", "Bearer sesam", 401),
        ("/jobs", "Basic sesame", 401),
        ("/jobs", "bearer sesame", 200),
    ] {
        let request = Request::get(path).header("authorization", authorization);
        let response = send_request(gateway.admin, request, "").await;
        assert_eq!(response.status, status, "{path} with {authorization:?}");
        assert_eq!(
            response.headers.contains_key("www-authenticate"),
            status == 401
        );
    }
}

#[tokio::test]
async fn readyz_fails_at_ceiling_zero_but_not_when_full() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    assert_eq!(send_get(gateway.admin, "/readyz").await.status, 200);

    patch_limits(&gateway, "", r#"{"ceiling":0}"#).await;
    let response = send_get(gateway.admin, "/readyz").await;
    assert_eq!(response.status, 503);
    assert!(response.text.contains("ceiling"), "{response:?}");
    assert_eq!(send_get(gateway.admin, "/healthz").await.status, 200);
}

#[tokio::test]
async fn patch_of_ceiling_keeps_queue_limit() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--sku F2").await;
    let limits = patch_limits(&gateway, "", r#"{"ceiling":20}"#).await;
    assert_eq!(limits.parse_json()["queue_limit"], 4);
}

#[tokio::test]
async fn patch_of_workspace_rules_merges_and_applies() {
    let upstream = MockUpstream::start().await;
    let config = "default.workspace = 'etl'\n\
        capacity = { ceiling = 8, workspaces.etl = { ceiling = 1, weight = 3 } }";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    assert_eq!(send_get(gateway.address, "/").await.status, 430);

    let limits = patch_limits(&gateway, "", r#"{"workspaces":{"etl":{"ceiling":2}}}"#).await;
    assert_eq!(limits.parse_json()["workspaces"]["etl"]["weight"], 3);
    assert_eq!(send_get(gateway.address, "/").await.status, 200);

    gateway.wait_for_load(1, 0).await;
    let patch = r#"{"workspaces":{"etl":null},"default_workspace_rules":{"ceiling":1}}"#;
    let limits = patch_limits(&gateway, "", patch).await.parse_json();
    assert_eq!(limits["workspaces"].get("etl"), None);
    assert_eq!(send_get(gateway.address, "/").await.status, 430);
}
