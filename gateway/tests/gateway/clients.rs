//! Clients that stall, are slow, or exceed a limit.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version};
use http_body_util::{BodyExt, Channel, Empty, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::time::{interval, timeout};
use vcore_test_support::http::{MockUpstream, RawConnection, send_request};
use vcore_test_support::{TEST_TIMEOUT, wait_until_async};

use crate::support::{EMPTY_RESPONSE, Gateway, accept_request, start_with_listener};

const PARTIAL_UPLOAD: &str =
    "PUT / HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n";

async fn wait_for_no_connections(gateway: &Gateway) {
    let is_idle = async || gateway.get_metric("vcore_gateway_connections").await == 0.0;
    wait_until_async("no client is connected", is_idle).await;
}

fn create_http2_client<B>() -> Client<hyper_util::client::legacy::connect::HttpConnector, B>
where
    B: hyper::body::Body<Data: Send> + Send,
{
    Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http()
}

#[tokio::test]
async fn client_that_stops_reading_loses_its_cores() {
    let upstream = MockUpstream::start().await;
    let flags = "--ceiling 1 --client-timeout 1s --abandon-timeout 50ms";
    let gateway = Gateway::start(&upstream.url, flags).await;

    let mut http1 = RawConnection::send_get(gateway.address, "/?flood").await;
    assert_eq!(http1.read_status().await, 200);
    gateway.wait_for_load(0, 0).await;
    wait_for_no_connections(&gateway).await;

    let url = format!("http://{}/?flood", gateway.address);
    let client = create_http2_client::<Empty<Bytes>>();
    let http2 = client.get(url.parse().unwrap()).await.unwrap();
    assert_eq!(http2.status(), 200);
    gateway.wait_for_load(0, 0).await;
    wait_for_no_connections(&gateway).await;
}

/// In one timeout it reads 480 kB, as a client at 16 kB/s does in the default one.
#[tokio::test]
async fn slow_steady_reader_is_not_cut_off() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --client-timeout 2s").await;
    let stream = TcpSocket::new_v4().unwrap().connect(gateway.address).await;
    let mut client = RawConnection::from_stream(stream.unwrap());
    client
        .write_text("GET /?flood HTTP/1.1\r\nhost: a\r\n\r\n")
        .await;
    let mut ticks = interval(Duration::from_millis(100));
    for _ in 0..40 {
        ticks.tick().await;
        client
            .get_stream()
            .read_exact(&mut [0; 24_000])
            .await
            .unwrap();
    }
    assert_eq!(gateway.get_metric("vcore_gateway_connections").await, 1.0);
    assert_eq!(upstream.get_active_count(), 1);
}

#[tokio::test]
async fn stalled_upload_resets_upstream_and_gets_408() {
    let (gateway, listener) = start_with_listener("--ceiling 1 --client-timeout 1s").await;
    let request = "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nab";
    let mut client = RawConnection::connect(gateway.address, request).await;
    let mut upstream = accept_request(&listener).await;
    let error = upstream.wait_for_close().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    assert_eq!(client.read_status().await, 408);
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn truncated_upload_never_ends_cleanly_at_upstream() {
    let (gateway, listener) = start_with_listener("--ceiling 2").await;
    let client = RawConnection::connect(gateway.address, PARTIAL_UPLOAD).await;
    let mut upstream = accept_request(&listener).await;
    drop(client);
    assert!(upstream.wait_for_close().await.is_err());

    let (mut sender, body) = Channel::<Bytes, std::io::Error>::new(1);
    let request = Request::put(format!("http://{}/", gateway.address)).body(body);
    tokio::spawn(create_http2_client().request(request.unwrap()));
    sender.send_data("ab".into()).await.unwrap();
    let mut upstream = accept_request(&listener).await;
    sender.abort(ErrorKind::Other.into());
    assert!(upstream.wait_for_close().await.is_err());
}

#[tokio::test]
async fn stalled_upload_to_http2_upstream_gets_408() {
    let upstream = MockUpstream::start().await;
    let flags = "--ceiling 1 --client-timeout 1s --upstream-http2";
    let gateway = Gateway::start(&upstream.url, flags).await;
    let mut client = RawConnection::connect(gateway.address, PARTIAL_UPLOAD).await;
    assert_eq!(client.read_status().await, 408);
    upstream.wait_for_active_count(0).await;
    gateway.wait_for_load(0, 0).await;
}

/// Returns the gateway, and the client's and the upstream's end of an unfinished upload.
async fn start_partial_upload(flags: &str) -> (Gateway, RawConnection, RawConnection) {
    let (gateway, listener) = start_with_listener(flags).await;
    let client = RawConnection::connect(gateway.address, PARTIAL_UPLOAD).await;
    (gateway, client, accept_request(&listener).await)
}

async fn assert_upload_completes(client: &mut RawConnection, upstream: &mut RawConnection) {
    client.write_text("4\r\nlate\r\n0\r\n\r\n").await;
    let body = upstream.read_until("\r\n0\r\n\r\n").await;
    assert!(body.ends_with("late\r\n0\r\n\r\n"), "{body:?}");
}

#[tokio::test]
async fn two_way_stream_survives_client_pause_while_upstream_sends() {
    let (_gateway, mut client, mut upstream) =
        start_partial_upload("--ceiling 1 --client-timeout 1s").await;
    upstream
        .write_text("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        .await;
    let mut ticks = interval(Duration::from_millis(250));
    for _ in 0..8 {
        ticks.tick().await;
        upstream.write_text("4\r\ntick\r\n").await;
        client.read_until("tick").await;
    }
    assert_upload_completes(&mut client, &mut upstream).await;
}

#[tokio::test]
async fn upload_continues_after_early_success_response() {
    let (_gateway, mut client, mut upstream) = start_partial_upload("--ceiling 1").await;
    upstream.write_text(EMPTY_RESPONSE).await;
    assert_eq!(client.read_status().await, 200);
    assert_upload_completes(&mut client, &mut upstream).await;
}

#[tokio::test]
async fn transfer_timeout_applies_to_both_bodies() {
    let upstream = MockUpstream::start().await;
    let flags = "--ceiling 1 --transfer-timeout 100ms --abandon-timeout 50ms";
    let gateway = Gateway::start(&upstream.url, flags).await;
    let mut downloader = RawConnection::send_get(gateway.address, "/?half").await;
    assert!(downloader.read_to_end().await.ends_with("first half\r\n"));
    gateway.wait_for_load(0, 0).await;

    let mut uploader = RawConnection::connect(gateway.address, PARTIAL_UPLOAD).await;
    assert_eq!(uploader.read_status().await, 408);
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn slow_upload_does_not_trigger_upstream_timeout() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --upstream-timeout 1s").await;
    let mut client = RawConnection::connect(gateway.address, PARTIAL_UPLOAD).await;
    let early_response = timeout(Duration::from_millis(1500), client.read_head()).await;
    assert!(early_response.is_err(), "{early_response:?}");
    client.write_text("0\r\n\r\n").await;
    assert_eq!(client.read_status().await, 200);
}

#[tokio::test]
async fn queued_http2_uploads_do_not_block_running_one() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 8").await;
    let client = create_http2_client();
    let start_upload = |body| {
        let request = Request::put(format!("http://{}/", gateway.address));
        tokio::spawn(client.request(request.body(body).unwrap()))
    };
    let (mut sender, body) = Channel::<Bytes>::new(1);
    let running = start_upload(body.boxed());
    gateway.wait_for_load(1, 0).await;
    for _ in 0..8 {
        start_upload(Full::new(vec![b'x'; 2 << 20].into()).boxed());
    }
    gateway.wait_for_load(1, 8).await;

    // This needs several window updates, so it outlasts the queued bodies' use of their windows.
    sender.send_data(vec![b'x'; 1 << 20].into()).await.unwrap();
    drop(sender);
    let response = timeout(TEST_TIMEOUT, running).await.unwrap();
    assert_eq!(response.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn client_timeout_closes_idle_connections_only() {
    const HTTP2_PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const GOAWAY_HEADER: &str = "\0\0\x08\x07\0\0\0\0\0";
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --client-timeout 1s").await;
    let mut busy = RawConnection::send_get(gateway.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    let mut idle = RawConnection::connect(gateway.address, "").await;
    let mut partial_head = RawConnection::connect(gateway.address, "GET / HTTP/1.1\r\nhost:").await;
    let mut http2 = RawConnection::connect(gateway.address, HTTP2_PREFACE).await;

    assert_eq!(idle.read_to_end().await, "");
    assert_eq!(partial_head.read_to_end().await, "");
    assert!(http2.read_to_end().await.contains(GOAWAY_HEADER));
    upstream.release_request();
    assert_eq!(busy.read_status().await, 200);
}

#[tokio::test]
async fn post_at_connection_limit_reads_503() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --max-connections 1").await;
    let _first = RawConnection::connect(gateway.address, "").await;
    let body = "x".repeat(8 << 20);
    let request = format!(
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut second = RawConnection::connect(gateway.address, &request).await;
    assert_eq!(second.read_status().await, 503);
    second.wait_for_close().await.unwrap();
}

#[tokio::test]
async fn oversized_head_gets_431() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    for headers in [
        format!("x-long: {}\r\n", "a".repeat(200_000)),
        "x-many: a\r\n".repeat(101),
    ] {
        let request = format!("GET / HTTP/1.1\r\n{headers}\r\n");
        let mut client = RawConnection::connect(gateway.address, &request).await;
        assert_eq!(client.read_status().await, 431);
    }
}

#[tokio::test]
async fn refused_upload_is_discarded_and_connection_stays_usable() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 0").await;
    let half = "x".repeat(4 << 20);
    let request = format!(
        "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{half}",
        8 << 20
    );
    let mut client = RawConnection::connect(gateway.address, &request).await;
    assert_eq!(client.read_status().await, 430);
    let close = timeout(Duration::from_secs(1), client.wait_for_close()).await;
    assert!(
        close.is_err(),
        "the connection closed during a pause in the upload"
    );
    client
        .write_text(&format!("{half}GET / HTTP/1.1\r\nhost: a\r\n\r\n"))
        .await;
    assert_eq!(client.read_status().await, 430);
}

#[tokio::test]
async fn refused_request_that_expects_continue_is_not_asked_for_body() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 0").await;
    let request = "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";
    let response = RawConnection::connect(gateway.address, request)
        .await
        .read_to_end()
        .await;
    assert!(
        response.starts_with("HTTP/1.1 430 Too Many Requests For Capacity\r\n"),
        "{response}"
    );
    assert!(response.contains("connection: close\r\n"), "{response}");
}

#[tokio::test]
async fn queued_grpc_call_past_its_deadline_gets_deadline_exceeded() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1 --expiry 1h").await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let request = Request::post("/")
        .version(Version::HTTP_2)
        .header("content-type", "application/grpc")
        .header("grpc-timeout", "50m");
    let response = send_request(gateway.address, request, "").await;
    assert_eq!(response.headers["grpc-status"], "4");
}
