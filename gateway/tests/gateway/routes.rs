//! Route matching, trusted headers and CORS.

use http::Request;
use serde_json::{Value, json};
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};

use crate::support::Gateway;

const ROUTES: &str = r#"
extension_methods = ["FLUSH"]

[capacity]
ceiling = 16
[capacity.workspaces.etl]
ceiling = 8

[default]
cores = 2
kind = "interactive"

[[route]]
path = "/healthz"
exempt = true

[[route]]
path = "/santé"
exempt = true

[[route]]
path = "/two words"
exempt = true

[[route]]
path = "/any"
methods = ["*"]
cores = 3

[[route]]
path = "/cache"
methods = ["flush"]
cores = 5

[[route]]
path = "/api"
cores = 4

[[route]]
path = "/api/cheap"
cores = 1

[[route]]
path = "/api/export"
methods = ["get"]
cores = 8
kind = "pipeline"
workspace = "etl"

[[route]]
path = "/load"
cores = 1
kind = "pipeline"
workspace = "etl"
"#;

/// Sends `request`, whose query is `hold`, and returns its entry of `GET /jobs`: null if exempt.
async fn get_running_job(gateway: &Gateway, upstream: &MockUpstream, request: &str) -> Value {
    let mut client =
        RawConnection::connect(gateway.address, &format!("{request}\r\nhost: test\r\n\r\n")).await;
    upstream.wait_for_active_count(1).await;
    let jobs = send_get(gateway.admin, "/jobs").await.parse_json();
    upstream.release_request();
    assert_eq!(client.read_status().await, 200);
    gateway.wait_for_load(0, 0).await;
    jobs[0].clone()
}

#[tokio::test]
async fn equivalent_path_never_costs_fewer_cores() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::with_config(&upstream.url, ROUTES).await;
    for (target, cores) in [
        ("GET /healthz", None),
        ("GET /healthzz", Some(2)),
        ("GET /HEALTHZ", Some(2)),
        ("GET /healthz%2Fx", Some(2)),
        ("GET /api/cheap/1", Some(1)),
        ("GET /%61pi/CHEAP", Some(4)),
        ("POST /api/export", Some(4)),
        ("GET /api/export", Some(8)),
        ("HEAD /api/export/", Some(8)),
        ("head /api/export", Some(8)),
        ("GET /api;v=%2Fcheap/export", Some(8)),
        ("GET /;v=\\x/api/export", Some(8)),
        ("GET /api;v=1%2Fexport", Some(8)),
        ("get //API//export;v=1", Some(8)),
        ("GET /api%2f%2565xport", Some(8)),
        ("GET /healthz/%2e%2e/api/./export", Some(8)),
        ("GET /api%2F.%2Fexport", Some(8)),
        ("GET /api/export%00.png", Some(8)),
        ("GET /sant%C3%A9", None),
        ("GET /sant%c3%a9/live", None),
        ("GET /SANT%C3%89", Some(2)),
        ("GET /two%20words", None),
        ("DELETE /any", Some(3)),
        ("FLUSH /cache", Some(5)),
        ("GET http://elsewhere.test/api/export", Some(8)),
    ] {
        let job = get_running_job(&gateway, &upstream, &format!("{target}?hold HTTP/1.1")).await;
        assert_eq!(job["cores"].as_u64(), cores, "{target}");
    }
    let echo = send_get(gateway.address, "/api/export/../../healthz")
        .await
        .parse_json();
    assert_eq!(echo["uri"], "/healthz");
    let hidden = send_get(gateway.address, "/healthz/..%2fapi/export").await;
    assert_eq!(hidden.status, 400);
}

#[tokio::test]
async fn equivalent_path_keeps_workspace_and_kind() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::with_config(&upstream.url, ROUTES).await;
    for (path, cores) in [("/load", 1), ("/%6Coad", 2), ("/;v=%2Fx/load", 2)] {
        let job = get_running_job(&gateway, &upstream, &format!("GET {path}?hold HTTP/1.1")).await;
        assert_eq!(
            json!([job["cores"], job["trigger"], job["workspace"]]),
            json!([cores, "pipeline", "etl"]),
            "{path}"
        );
    }
}

#[tokio::test]
async fn workspace_at_its_ceiling_refuses_only_its_routes() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::with_config(&upstream.url, ROUTES).await;
    let _running = RawConnection::send_get(gateway.address, "/api/export?hold").await;
    gateway.wait_for_load(8, 0).await;
    let refused = send_get(gateway.address, "/api/export").await;
    assert_eq!(refused.headers["x-vcore-cause"], "workspace_full");
    assert_eq!(send_get(gateway.address, "/api").await.status, 200);
}

#[tokio::test]
async fn class_header_applies_only_if_trusted() {
    let upstream = MockUpstream::start().await;
    let request = "GET /?hold HTTP/1.1\r\n\
        x-vcore-cores: 1\r\nx-vcore-kind: pipeline\r\nx-vcore-workspace: mine";
    for (trusted, expected) in [
        ("", json!([2, "notebook", "default"])),
        ("'workspace'", json!([2, "notebook", "mine"])),
        ("'cores', 'kind'", json!([1, "pipeline", "default"])),
    ] {
        let config = format!("trust_headers = [{trusted}]\n{ROUTES}");
        let gateway = Gateway::with_config(&upstream.url, &config).await;
        let job = get_running_job(&gateway, &upstream, request).await;
        assert_eq!(
            json!([job["cores"], job["trigger"], job["workspace"]]),
            expected
        );
    }
}

#[tokio::test]
async fn class_header_is_validated_if_trusted_and_removed_if_not() {
    let upstream = MockUpstream::start().await;
    let config = format!("trust_headers = ['cores', 'workspace']\n{ROUTES}");
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    let send_header =
        |name, value| send_request(gateway.address, Request::get("/").header(name, value), "");
    for (name, value) in [
        ("x-vcore-cores", "0"),
        ("x-vcore-cores", "-1"),
        ("x-vcore-cores", "99999999999"),
        ("x-vcore-workspace", ""),
    ] {
        assert_eq!(
            send_header(name, value).await.status,
            400,
            "{name}: {value}"
        );
    }
    let echo = send_header("x-vcore-kind", "nonsense").await.parse_json();
    assert_eq!(echo["headers"].get("x-vcore-kind"), None);
}

#[tokio::test]
async fn encoded_path_without_routes_is_forwarded_unchanged() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 4").await;
    for path in [
        "/bucket/100%2500",
        "/files/src%2F.%2Fa.py",
        "/a/..%2Fb",
        "/%2525252561",
    ] {
        assert_eq!(
            send_get(gateway.address, path).await.parse_json()["uri"],
            path
        );
    }
}

#[tokio::test]
async fn hidden_parent_segment_with_base_path_is_rejected() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&format!("{}/public", upstream.url), "--ceiling 1").await;
    assert_eq!(send_get(gateway.address, "/..%2Fprivate").await.status, 400);
    assert_eq!(upstream.get_request_count(), 0);
}

#[tokio::test]
async fn allowed_origin_at_full_gateway_passes_preflight_and_reads_refusal() {
    let upstream = MockUpstream::start().await;
    let config = "cors_origins = ['HTTPS://App.test:443/']\ncapacity.ceiling = 1";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    for (origin, is_allowed) in [("https://app.test", true), ("https://other.test", false)] {
        let preflight = Request::options("/").header("origin", origin);
        let preflight = preflight.header("access-control-request-method", "PUT");
        let response = send_request(gateway.address, preflight, "").await;
        assert_eq!(response.status, if is_allowed { 200 } else { 430 });

        let request = Request::options("/").header("origin", origin);
        let refusal = send_request(gateway.address, request, "").await;
        assert_eq!(refusal.status, 430);
        let allowed_origin = refusal.headers.get("access-control-allow-origin");
        assert_eq!(
            allowed_origin.map(|value| value.to_str().unwrap()),
            is_allowed.then_some(origin)
        );
    }
}
