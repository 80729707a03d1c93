//! Clients that close their connection, and how long their cores are held.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get};
use vcore_test_support::wait_until_async;

use crate::support::{EMPTY_RESPONSE, Gateway, accept_request, start_with_listener};

const STREAM_START: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n";
/// Longer than any test, so that a release cannot be due to a timeout.
const LONG_TIMEOUTS: &str = "--abandon-timeout 1h --upstream-timeout 1h";

#[tokio::test]
async fn disconnect_is_passed_on_and_cores_are_held_until_response() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let client = RawConnection::send_get(gateway.address, "/").await;
    let mut upstream = accept_request(&listener).await;
    drop(client);
    upstream.wait_for_close().await.unwrap();

    assert_eq!(send_get(gateway.address, "/").await.status, 430);
    upstream.write_text(EMPTY_RESPONSE).await;
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn disconnect_during_stream_releases_cores_when_upstream_stops() {
    let (gateway, listener) = start_with_listener(&format!("--ceiling 1 {LONG_TIMEOUTS}")).await;
    let mut client = RawConnection::send_get(gateway.address, "/").await;
    let mut upstream = accept_request(&listener).await;
    upstream.write_text(STREAM_START).await;
    client.read_until("first").await;
    drop(client);
    upstream.wait_for_close().await.unwrap();

    assert_eq!(gateway.get_load().await, (1, 0));
    drop(upstream);
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn disconnect_from_endless_stream_closes_upstream() {
    let upstream = MockUpstream::start().await;
    for flags in ["", "--upstream-http2"] {
        let flags = format!("--ceiling 1 {LONG_TIMEOUTS} {flags}");
        let gateway = Gateway::start(&upstream.url, &flags).await;
        let mut client = RawConnection::send_get(gateway.address, "/?flood").await;
        assert_eq!(client.read_status().await, 200);
        drop(client);
        upstream.wait_for_active_count(0).await;
        gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn unobservable_end_holds_cores_for_usual_run_time() {
    const RUN_TIME: Duration = Duration::from_millis(1500);
    let upstream = MockUpstream::start().await;
    let flags = format!("--ceiling 1 --upstream-http2 {LONG_TIMEOUTS}");
    let gateway = Gateway::start(&upstream.url, &flags).await;
    send_get(gateway.address, &format!("/?{}", RUN_TIME.as_millis())).await;

    let start = Instant::now();
    let client = RawConnection::send_get(gateway.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    drop(client);
    gateway.wait_for_load(0, 0).await;
    assert!(start.elapsed() >= RUN_TIME);
}

#[tokio::test]
async fn upstream_that_ignores_close_loses_cores_at_route_abandon_timeout() {
    let upstream = MockUpstream::start().await;
    let config = "abandon_timeout = '1h'\nupstream_timeout = '1h'\ncapacity.ceiling = 1\n\
        [[route]]\npath = '/short'\nabandon_timeout = '50ms'";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let client = RawConnection::send_get(gateway.address, "/short?hold").await;
    upstream.wait_for_active_count(1).await;
    drop(client);
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn half_closed_client_receives_response() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let request = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nbody";
    let mut client = RawConnection::connect(gateway.address, request).await;
    client.shut_down_write().await;
    let mut upstream = accept_request(&listener).await;
    assert_eq!(upstream.read_to_end().await, "body");
    upstream
        .write_text(&format!("{STREAM_START}0\r\n\r\n"))
        .await;
    assert!(client.read_to_end().await.contains("first"));
}

#[tokio::test]
async fn queued_request_of_closed_client_is_dropped() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1 --expiry 1h").await;
    let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    for (declared_length, sent_length) in [(0, 0), (10, 5), (200_000, 200_000), (1 << 20, 1 << 20)]
    {
        let body = "x".repeat(sent_length);
        let request = format!(
            "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {declared_length}\r\n\r\n{body}"
        );
        let queued = RawConnection::connect(gateway.address, &request).await;
        gateway.wait_for_load(1, 1).await;
        drop(queued);
        gateway.wait_for_load(1, 0).await;
    }
    upstream.release_request();
    assert_eq!(running.read_status().await, 200);
    assert_eq!(upstream.get_request_count(), 1);
}

#[tokio::test]
async fn queued_body_beyond_read_ahead_arrives_intact() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1").await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let body: String = (0..250_000).map(|index| format!("{index},")).collect();
    let request =
        vcore_test_support::http::send_request(gateway.address, http::Request::post("/"), &body);
    let (response, ()) = tokio::join!(request, async {
        gateway.wait_for_load(1, 1).await;
        upstream.release_request();
    });
    assert!(response.parse_json()["body"] == body);
}

#[tokio::test]
async fn random_disconnects_never_exceed_ceiling_at_upstream() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 4 --queue-limit 8").await;
    let (address, mut clients) = (gateway.address, JoinSet::new());
    for seed in 0..20 {
        clients.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..20 {
                let mut client = RawConnection::send_get(address, "/?20").await;
                let wait = Duration::from_millis(random.u64(0..40));
                let _ = tokio::time::timeout(wait, client.read_head()).await;
            }
        });
    }
    clients.join_all().await;
    let is_idle = async || gateway.get_metric("vcore_gateway_connections").await == 0.0;
    wait_until_async("every client connection has closed", is_idle).await;
    gateway.wait_for_load(0, 0).await;
    assert!((1..=4).contains(&upstream.get_peak_active_count()));
}
