//! Admission through the gateway: run, queue or refuse.

use http::{Request, Version};
use tokio::task::JoinSet;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};

use crate::support::Gateway;

#[tokio::test]
async fn requests_beyond_ceiling_queue_and_then_are_refused() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 8 --queue-limit 1 --cores 8").await;
    let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(8, 0).await;
    let mut queued = RawConnection::send_get(gateway.address, "/").await;
    gateway.wait_for_load(8, 1).await;

    let refused = send_get(gateway.address, "/").await;
    assert_eq!(refused.status, 430);
    assert_eq!(
        refused.parse_json()["moreDetails"][0]["errorCode"],
        "queue_full"
    );
    upstream.release_request();
    assert_eq!(
        (running.read_status().await, queued.read_status().await),
        (200, 200)
    );
    gateway.wait_for_load(0, 0).await;
    assert_eq!(upstream.get_peak_active_count(), 1);
}

#[tokio::test]
async fn interactive_request_at_ceiling_is_refused() {
    let upstream = MockUpstream::start().await;
    let flags = "--sku F2 --cores 20 --kind interactive --refusal-status 429";
    let gateway = Gateway::start(&upstream.url, flags).await;
    let mut streaming = RawConnection::send_get(gateway.address, "/?half").await;
    assert!(
        streaming
            .read_until("first half")
            .await
            .ends_with("first half")
    );
    assert_eq!(send_get(gateway.address, "/").await.status, 429);
}

#[tokio::test]
async fn generated_response_to_head_has_no_body() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&format!("{}/base", upstream.url), "--ceiling 0").await;
    for (path, status) in [("/", 430), ("/..%2f", 400)] {
        let request = Request::head(path).version(Version::HTTP_2);
        let response = send_request(gateway.address, request, "").await;
        assert_eq!((response.status.as_u16(), &*response.text), (status, ""));
    }
}

#[tokio::test]
async fn queued_request_past_expiry_is_refused() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1 --expiry 50ms").await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let expired = send_get(gateway.address, "/").await;
    assert_eq!(expired.headers["x-vcore-cause"], "expired");
}

/// Fills the ceiling, and queues one request for each path in order. Returns the paths in the
/// order in which they then run.
async fn get_service_order(config: &str, paths: &[&'static str]) -> Vec<&'static str> {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    let mut clients = JoinSet::new();
    for (queued_count, &path) in (1..).zip(paths) {
        let mut client = RawConnection::send_get(gateway.address, &format!("{path}?hold")).await;
        gateway.wait_for_load(1, queued_count).await;
        clients.spawn(async move { (client.read_status().await, path) });
    }
    upstream.release_request();
    let mut order = Vec::new();
    while !clients.is_empty() {
        upstream.release_request();
        let (status, path) = clients.join_next().await.unwrap().unwrap();
        assert_eq!(status, 200);
        order.push(path);
    }
    order
}

#[tokio::test]
async fn route_priority_orders_queue() {
    let config = "capacity = { ceiling = 1, queue_limit = 3, expiry = 'none' }\n\
        route = [{ path = '/low', priority = 'low' }, { path = '/high', priority = 'high' }]";
    let order = get_service_order(config, &["/low", "/normal", "/high"]).await;
    assert_eq!(order, ["/high", "/normal", "/low"]);
}

#[tokio::test]
async fn fair_policy_serves_quiet_workspace_before_backlog() {
    let config = "capacity = { ceiling = 1, queue_limit = 9, expiry = 'none', queue_policy = 'fair' }\n\
        route = [{ path = '/busy', workspace = 'a' }, { path = '/quiet', workspace = 'b' }]";
    let paths = [["/busy"; 7].as_slice(), &["/quiet"]].concat();
    let order = get_service_order(config, &paths).await;
    assert!(order[..4].contains(&"/quiet"), "{order:?}");
}

#[tokio::test]
async fn route_expiry_refuses_request_behind_queue_head() {
    let upstream = MockUpstream::start().await;
    let config = "capacity = { ceiling = 1, queue_limit = 2, expiry = 'none' }\n\
        route = [{ path = '/brief', expiry = '30ms' }]";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let _queued = RawConnection::send_get(gateway.address, "/").await;
    gateway.wait_for_load(1, 1).await;
    let expired = send_get(gateway.address, "/brief").await;
    assert_eq!(expired.headers["x-vcore-cause"], "expired");
    gateway.wait_for_load(1, 1).await;
}

#[tokio::test]
async fn adaptive_ceiling_with_failing_upstream_decreases_to_minimum() {
    // Bound and not listening, so connections are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let gateway = Gateway::start(&url, "--ceiling 64 --adaptive --adaptive-min-cores 3").await;
    let is_at_minimum = async || {
        let requests = (0..8).map(|_| send_get(gateway.address, "/"));
        requests.collect::<JoinSet<_>>().join_all().await;
        send_get(gateway.admin, "/limits").await.parse_json()["usable_cores"] == 3
    };
    vcore_test_support::wait_until_async("3 cores are usable", is_at_minimum).await;
}
