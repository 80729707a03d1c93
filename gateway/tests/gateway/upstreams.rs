//! Upstreams that fail, time out, or close their connections.

use std::io::ErrorKind;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};

use crate::support::{EMPTY_RESPONSE, Gateway, accept_request, start_with_listener};

// HTTP/2 frames (RFC 9113, section 6). The first request of a connection is stream 1.
const SETTINGS: &str = "\0\0\0\x04\0\0\0\0\0";
const GOAWAY_BEFORE_STREAM_1: &str = "\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
const GOAWAY_AFTER_STREAM_1: &str = "\0\0\x08\x07\0\0\0\0\0\0\0\0\x01\0\0\0\0";
const REFUSE_STREAM_1: &str = "\0\0\x04\x03\0\0\0\0\x01\0\0\0\x07";
const CANCEL_STREAM_1: &str = "\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08";
/// `:status: 200` as a literal with an indexed name, without `END_STREAM`.
const HEADERS_ON_STREAM_1: &str = "\0\0\x05\x01\x04\0\0\0\x01\x08\x03200";
/// Increases the windows of the connection and of stream 1 by 16 MiB.
const WINDOW_UPDATES: &str = "\0\0\x04\x08\0\0\0\0\0\x01\0\0\0\0\0\x04\x08\0\0\0\0\x01\x01\0\0\0";
/// The end of the header of a `HEADERS` frame that opens and ends stream 1.
const BODILESS_REQUEST: &str = "\x01\x05\0\0\0\x01";
const MARKER: &str = "12345678";
const HTTP2_FLAGS: &str = "--ceiling 1 --upstream-http2";

/// Accepts an HTTP/2 connection, and writes `frames` once `trigger` has arrived.
async fn respond_with_frames(listener: &TcpListener, trigger: &str, frames: &str) -> RawConnection {
    let mut connection = RawConnection::accept(listener).await;
    connection.write_text(SETTINGS).await;
    connection.read_until(trigger).await;
    connection.write_text(frames).await;
    connection
}

#[tokio::test]
async fn unprocessed_http2_request_is_retried() {
    let refuse_and_close = format!("{REFUSE_STREAM_1}{GOAWAY_AFTER_STREAM_1}");
    for frames in [GOAWAY_BEFORE_STREAM_1, &refuse_and_close] {
        for (trigger, body) in [(BODILESS_REQUEST, ""), (MARKER, MARKER)] {
            let (gateway, listener) = start_with_listener(HTTP2_FLAGS).await;
            let request = Request::post("/a?b").header("x-note", "kept");
            let (response, _open) =
                tokio::join!(send_request(gateway.address, request, body), async {
                    let connection = respond_with_frames(&listener, trigger, frames).await;
                    (connection, MockUpstream::start_on(listener, None))
                });
            assert_eq!(response.status, 200, "{response:?}");
            let echo = response.parse_json();
            assert!(echo["uri"].as_str().unwrap().ends_with("/a?b"));
            assert_eq!([&echo["headers"]["x-note"], &echo["body"]], ["kept", body]);
        }
    }
}

#[tokio::test]
async fn retried_upload_restarts_and_continues() {
    let (gateway, listener) = start_with_listener(HTTP2_FLAGS).await;
    let start = format!(
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n8\r\n{MARKER}\r\n"
    );
    let mut client = RawConnection::connect(gateway.address, &start).await;
    let _refusing = respond_with_frames(&listener, MARKER, GOAWAY_BEFORE_STREAM_1).await;
    MockUpstream::start_on(listener, None)
        .wait_for_active_count(1)
        .await;
    client.write_text("4\r\nrest\r\n0\r\n\r\n").await;
    let response = client.read_until("\r\n0\r\n\r\n").await;
    assert!(
        response.contains(&format!(r#""body":"{MARKER}rest""#)),
        "{response}"
    );
}

#[tokio::test]
async fn post_after_goaway_is_retried_only_if_unprocessed_and_retained() {
    for (length, frames, expected_status) in [
        (0, GOAWAY_AFTER_STREAM_1, 502),
        (100_000, GOAWAY_BEFORE_STREAM_1, 200),
        (2_200_000, GOAWAY_BEFORE_STREAM_1, 502),
    ] {
        let (gateway, listener) = start_with_listener(HTTP2_FLAGS).await;
        let body = format!("{MARKER}{}{MARKER}", "x".repeat(length));
        let request = send_request(gateway.address, Request::post("/"), &body);
        let (response, upstream) = tokio::join!(request, async {
            let mut connection = respond_with_frames(&listener, MARKER, WINDOW_UPDATES).await;
            connection.read_until(MARKER).await;
            connection.write_text(frames).await;
            MockUpstream::start_on(listener, None)
        });
        assert_eq!(response.status, expected_status, "{length}");
        assert_eq!(
            upstream.get_request_count(),
            usize::from(expected_status == 200)
        );
    }
}

#[tokio::test]
async fn upstream_that_always_sends_goaway_gives_502() {
    let (gateway, listener) = start_with_listener(HTTP2_FLAGS).await;
    tokio::spawn(async move {
        loop {
            let mut connection =
                respond_with_frames(&listener, MARKER, GOAWAY_BEFORE_STREAM_1).await;
            connection.read_to_end().await;
        }
    });
    assert_eq!(
        send_request(gateway.address, Request::put("/"), MARKER)
            .await
            .status,
        502
    );
}

#[tokio::test]
async fn http2_cancel_from_upstream_reaches_client_as_cancel() {
    for headers in ["", HEADERS_ON_STREAM_1] {
        let (gateway, listener) = start_with_listener(HTTP2_FLAGS).await;
        let client = Client::builder(TokioExecutor::new())
            .http2_only(true)
            .build_http::<Empty<Bytes>>();
        let url = format!("http://{}/", gateway.address).parse().unwrap();
        let response = tokio::spawn(client.get(url));
        let mut upstream = respond_with_frames(&listener, BODILESS_REQUEST, headers).await;
        let error: anyhow::Error = if headers.is_empty() {
            upstream.write_text(CANCEL_STREAM_1).await;
            response.await.unwrap().unwrap_err().into()
        } else {
            let body = response.await.unwrap().unwrap().into_body();
            upstream.write_text(CANCEL_STREAM_1).await;
            body.collect().await.unwrap_err().into()
        };
        let cause: &h2::Error = error.root_cause().downcast_ref().unwrap();
        assert_eq!(cause.reason(), Some(h2::Reason::CANCEL));
    }
}

#[tokio::test]
async fn silent_http2_connection_is_replaced_after_one_timeout() {
    let (gateway, listener) =
        start_with_listener("--ceiling 2 --upstream-http2 --upstream-timeout 1s --threads 1").await;
    let silent = respond_with_frames(&listener, BODILESS_REQUEST, "");
    let (response, _silent) = tokio::join!(send_get(gateway.address, "/"), silent);
    assert_eq!(response.status, 504);
    MockUpstream::start_on(listener, None);
    assert_eq!(send_get(gateway.address, "/").await.status, 200);
}

#[tokio::test]
async fn http2_stream_limit_opens_another_connection() {
    // hyper's server allows 200 streams.
    const REQUEST_COUNT: usize = 210;
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 256 --upstream-http2 --threads 1").await;
    let client = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http::<Empty<Bytes>>();
    let url: http::Uri = format!("http://{}/?hold", gateway.address).parse().unwrap();
    let _requests: JoinSet<_> = (0..REQUEST_COUNT)
        .map(|_| client.get(url.clone()))
        .collect();
    upstream.wait_for_active_count(REQUEST_COUNT).await;
    assert!((2..=3).contains(&upstream.get_connection_count()));
}

#[tokio::test]
async fn close_of_reused_connection_retries_only_idempotent_request() {
    for (method, expected_status) in [("GET", 200), ("DELETE", 200), ("POST", 502)] {
        let (gateway, listener) = start_with_listener("--ceiling 1").await;
        let mut client = RawConnection::send_get(gateway.address, "/").await;
        let mut reused = accept_request(&listener).await;
        reused.write_text(EMPTY_RESPONSE).await;
        assert_eq!(client.read_status().await, 200);

        client
            .write_text(&format!("{method} / HTTP/1.1\r\nhost: a\r\n\r\n"))
            .await;
        // On a loaded machine, the first connection may be too old for a POST.
        tokio::select! {
            _ = reused.read_head() => drop(reused),
            connection = accept_request(&listener) => drop(connection),
        }
        let upstream = MockUpstream::start_on(listener, None);
        assert_eq!(client.read_status().await, expected_status, "{method}");
        assert_eq!(
            upstream.get_request_count(),
            usize::from(expected_status == 200)
        );
    }
}

#[tokio::test]
async fn idle_connection_closed_by_upstream_is_skipped() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::connect(gateway.address, "").await;
    for _ in 0..3 {
        client
            .write_text("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nab")
            .await;
        let mut upstream = accept_request(&listener).await;
        assert_eq!(upstream.read_until("ab").await, "ab");
        upstream.write_text(EMPTY_RESPONSE).await;
        assert_eq!(client.read_status().await, 200);
    }
}

#[tokio::test]
async fn early_response_is_relayed_although_upstream_closes_during_upload() {
    let (gateway, listener) = start_with_listener("--ceiling 1 --queue-limit 1").await;
    let body = "x".repeat(2 << 20);
    let request = format!(
        "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    tokio::spawn(async move {
        loop {
            let response = "HTTP/1.1 413 Content Too Large\r\ncontent-length: 0\r\n\r\n";
            accept_request(&listener).await.write_text(response).await;
        }
    });
    // The close races with the next write.
    for _ in 0..30 {
        let mut client = RawConnection::connect(gateway.address, &request).await;
        assert_eq!(client.read_status().await, 413);
    }
}

#[tokio::test]
async fn upstream_that_never_reads_is_reset_at_timeout() {
    let (gateway, listener) = start_with_listener("--ceiling 1 --upstream-timeout 1s").await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let client = tokio::spawn(async move {
        let head = "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 999999999999\r\n\r\n";
        client.write_all(head.as_bytes()).await.unwrap();
        while client.write_all(&[b'x'; 1 << 16]).await.is_ok() {}
    });
    let mut upstream = RawConnection::accept(&listener).await;
    gateway.wait_for_load(0, 0).await;
    client.abort();
    assert!(upstream.wait_for_close().await.is_err());
}

#[tokio::test]
async fn unreachable_or_closing_upstream_gives_502_and_releases_cores() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closing = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addresses = [not_listening.local_addr(), closing.local_addr()];
    tokio::spawn(async move { while closing.accept().await.is_ok() {} });

    for address in addresses {
        let gateway = Gateway::start(&format!("http://{}", address.unwrap()), "--ceiling 1").await;
        for _ in 0..2 {
            assert_eq!(send_get(gateway.address, "/").await.status, 502);
        }
        let series = r#"vcore_gateway_errors_total{status="502"}"#;
        assert_eq!(gateway.get_metric(series).await, 2.0);
    }
}

#[tokio::test]
async fn upstream_timeout_holds_cores_until_upstream_finishes() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --upstream-timeout 1s").await;
    for (target, expected_text) in [("/?hold", " 504 "), ("/?half", "first half\r\n")] {
        let request = format!("GET {target} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
        let response = RawConnection::connect(gateway.address, &request)
            .await
            .read_to_end()
            .await;
        assert!(
            response.contains(expected_text) && !response.ends_with("0\r\n\r\n"),
            "{response}"
        );
        assert_eq!(send_get(gateway.address, "/").await.status, 430);
        upstream.release_request();
        gateway.wait_for_load(0, 0).await;
    }
    assert_eq!(upstream.get_peak_active_count(), 1);
}

#[tokio::test]
async fn truncated_response_to_http10_client_resets_connection() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    for (ending, expected) in [("", Err(ErrorKind::ConnectionReset)), ("0\r\n\r\n", Ok(()))] {
        let mut client = RawConnection::connect(gateway.address, "GET / HTTP/1.0\r\n\r\n").await;
        let mut upstream = accept_request(&listener).await;
        upstream
            .write_text("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")
            .await;
        client.read_until("half").await;
        upstream.write_text(ending).await;
        drop(upstream);
        assert_eq!(
            client.wait_for_close().await.map_err(|error| error.kind()),
            expected
        );
    }
    let series = r#"vcore_gateway_failures_total{cause="response_truncated"}"#;
    assert_eq!(gateway.get_metric(series).await, 1.0);
}

#[tokio::test]
async fn cancelled_job_closes_upstream_and_reports_interruption() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::send_get(gateway.address, "/").await;
    let mut upstream = accept_request(&listener).await;
    let id = send_get(gateway.admin, "/jobs").await.parse_json()[0]["id"].to_string();
    let cancel = Request::delete(format!("/jobs/{}", id.trim_matches('"')));
    assert!(
        send_request(gateway.admin, cancel, "")
            .await
            .status
            .is_success()
    );
    let head = client.read_head().await;
    assert!(
        head.contains(" 424 ") && !head.contains("retry-after"),
        "{head}"
    );
    upstream.wait_for_close().await.unwrap();
    assert_eq!(gateway.get_load().await, (0, 0));
}
