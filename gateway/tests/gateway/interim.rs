//! Interim (1xx) responses.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{interval, timeout};
use vcore_test_support::TEST_TIMEOUT;
use vcore_test_support::http::{MockUpstream, RawConnection};

use crate::support::{EMPTY_RESPONSE, Gateway, accept_request, start_with_listener};

const LINK: &str = "</a.css>; rel=preload";
const EARLY_HINTS: &str = "HTTP/1.1 103 Early Hints\r\nlink: </a.css>; rel=preload\r\n\r\n";
const PROCESSING: &str = "HTTP/1.1 102 Processing\r\n\r\n";
const DROPPED_COUNT: &str = r#"vcore_gateway_failures_total{cause="interim_response_dropped"}"#;

async fn send_http2_request(
    gateway: &Gateway,
    request: http::request::Builder,
    has_body: bool,
) -> (ResponseFuture, SendStream<Bytes>) {
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = request.uri("http://test/").body(()).unwrap();
    sender.send_request(request, !has_body).unwrap()
}

async fn read_interim_response(response: &mut ResponseFuture) -> Response<()> {
    let next = timeout(TEST_TIMEOUT, poll_fn(|cx| response.poll_informational(cx)));
    next.await.unwrap().unwrap().unwrap()
}

async fn accept_http2_request(
    listener: &TcpListener,
) -> (Request<RecvStream>, SendResponse<Bytes>) {
    let stream = listener.accept().await.unwrap().0;
    let mut connection = h2::server::handshake(stream).await.unwrap();
    let accepted = connection.accept().await.unwrap().unwrap();
    tokio::spawn(async move { connection.accept().await.is_some() });
    accepted
}

fn build_interim_response(status: u16) -> Response<()> {
    let response = Response::builder().status(status).header("link", LINK);
    response.body(()).unwrap()
}

#[tokio::test]
async fn early_hints_from_http1_upstream_arrive_before_final_response_exists() {
    let hints = EARLY_HINTS.replace(
        "link:",
        "connection: x-private\r\nx-private: 1\r\nkeep-alive: 9\r\ncontent-length: 5\r\nlink:",
    );
    let (gateway, listener) = start_with_listener("--ceiling 2").await;
    let mut http1 = RawConnection::send_get(gateway.address, "/").await;
    let mut first_upstream = accept_request(&listener).await;
    first_upstream.write_text(&hints).await;
    assert_eq!(http1.read_head().await, EARLY_HINTS);

    let (mut http2, _) = send_http2_request(&gateway, Request::builder(), false).await;
    let mut second_upstream = accept_request(&listener).await;
    second_upstream.write_text(&hints).await;
    let interim = read_interim_response(&mut http2).await;
    assert_eq!(interim.status(), 103);
    assert_eq!(interim.headers(), build_interim_response(103).headers());

    first_upstream.write_text(EMPTY_RESPONSE).await;
    second_upstream.write_text(EMPTY_RESPONSE).await;
    assert_eq!(http1.read_status().await, 200);
    assert_eq!(http2.await.unwrap().status(), 200);
}

#[tokio::test]
async fn early_hints_from_http2_upstream_arrive_and_status_101_does_not() {
    let send_hints = async |listener| {
        let (_, mut responder) = accept_http2_request(listener).await;
        for status in [101, 103] {
            let response = build_interim_response(status);
            responder.send_informational(response).unwrap();
        }
        responder
    };
    let (gateway, listener) = start_with_listener("--ceiling 1 --upstream-http2").await;
    let mut http1 = RawConnection::send_get(gateway.address, "/").await;
    let mut responder = send_hints(&listener).await;
    assert_eq!(http1.read_head().await, EARLY_HINTS);
    responder.send_response(Response::new(()), true).unwrap();
    assert_eq!(http1.read_status().await, 200);

    let (gateway, listener) = start_with_listener("--ceiling 1 --upstream-http2").await;
    let (mut http2, _) = send_http2_request(&gateway, Request::builder(), false).await;
    let mut responder = send_hints(&listener).await;
    let interim = read_interim_response(&mut http2).await;
    assert_eq!(interim.status(), 103);
    assert_eq!(interim.headers()["link"], LINK);
    responder.send_response(Response::new(()), true).unwrap();
    assert_eq!(http2.await.unwrap().status(), 200);
}

#[tokio::test]
async fn interim_response_is_not_sent_to_http10_client() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::connect(gateway.address, "GET / HTTP/1.0\r\n\r\n").await;
    let mut upstream = accept_request(&listener).await;
    (upstream.write_text(&format!("{EARLY_HINTS}{EMPTY_RESPONSE}"))).await;
    assert_eq!(client.read_status().await, 200);
}

#[tokio::test]
async fn interim_response_precedes_error_response() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::send_get(gateway.address, "/").await;
    let response = format!("{EARLY_HINTS}not HTTP\r\n\r\n");
    (accept_request(&listener).await.write_text(&response)).await;
    assert_eq!(client.read_head().await, EARLY_HINTS);
    assert_eq!(client.read_status().await, 502);
}

/// The client reads nothing until the first body has filled the socket's buffers.
#[tokio::test]
async fn interim_responses_of_pipelined_requests_stay_between_messages() {
    const BODY_LENGTH: usize = 1 << 20;
    let (gateway, listener) = start_with_listener("--ceiling 1 --threads 1").await;
    let requests = "GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(4);
    let mut client = RawConnection::connect(gateway.address, &requests).await;
    let hints = EARLY_HINTS.replace("a.css", &"a".repeat(60_000));
    let response = format!(
        "{hints}{PROCESSING}HTTP/1.1 200 OK\r\ncontent-length: {BODY_LENGTH}\r\n\r\n{}",
        "x".repeat(BODY_LENGTH)
    );
    tokio::spawn(async move {
        let mut upstream = RawConnection::accept(&listener).await;
        while !upstream.read_head().await.is_empty() {
            upstream.write_text(&response).await;
        }
    });
    for _ in 0..4 {
        assert!(client.read_head().await == hints);
        assert_eq!(client.read_head().await, PROCESSING);
        assert_eq!(client.read_status().await, 200);
        let mut body = vec![0; BODY_LENGTH];
        client.get_stream().read_exact(&mut body).await.unwrap();
        assert!(body == [b'x'; BODY_LENGTH]);
    }
}

#[tokio::test]
async fn interim_response_follows_continue_during_upload() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let request = "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n";
    let mut client = RawConnection::connect(gateway.address, request).await;
    let mut upstream = accept_request(&listener).await;
    assert_eq!(client.read_status().await, 100);
    let location = format!("http://{}/uploads/1", listener.local_addr().unwrap());
    (upstream.write_text(&format!("HTTP/1.1 104 X\r\nlocation: {location}\r\n\r\n"))).await;
    let head = client.read_head().await;
    assert!(head.starts_with("HTTP/1.1 104 "), "{head}");
    assert!(head.contains("location: http://a/uploads/1\r\n"), "{head}");
    client.write_text("body").await;
    upstream.read_until("body").await;
    upstream.write_text(EMPTY_RESPONSE).await;
    assert_eq!(client.read_status().await, 200);
}

#[tokio::test]
async fn http2_client_that_expects_continue_gets_it_on_admission() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    let request = Request::put("/").header("expect", "100-continue");
    let (mut response, mut body) = send_http2_request(&gateway, request, true).await;
    assert_eq!(read_interim_response(&mut response).await.status(), 100);
    body.send_data("body".into(), true).unwrap();
    assert_eq!(response.await.unwrap().status(), 200);
}

#[tokio::test]
async fn interim_responses_over_limit_are_dropped_and_counted() {
    let large_hints = EARLY_HINTS.replace("a.css", &"a".repeat(30_000));
    for (interim, sent_count, expected_count) in [(PROCESSING, 105, 100), (&large_hints, 3, 2)] {
        let (gateway, listener) = start_with_listener("--ceiling 1").await;
        let mut client = RawConnection::send_get(gateway.address, "/").await;
        let mut upstream = accept_request(&listener).await;
        (upstream.write_text(&(interim.repeat(sent_count) + EMPTY_RESPONSE))).await;
        let received = client.read_until("HTTP/1.1 200").await;
        assert!(received == interim.repeat(expected_count) + "HTTP/1.1 200");
        assert_eq!(gateway.get_metric(DROPPED_COUNT).await, 1.0);
    }
}

#[tokio::test]
async fn interim_response_restarts_upstream_timeout() {
    let (gateway, listener) = start_with_listener("--ceiling 1 --upstream-timeout 2s").await;
    let mut client = RawConnection::send_get(gateway.address, "/").await;
    let mut upstream = accept_request(&listener).await;
    let mut ticks = interval(Duration::from_millis(250));
    for _ in 0..11 {
        ticks.tick().await;
        upstream.write_text(PROCESSING).await;
        assert_eq!(client.read_status().await, 102);
    }
    upstream.write_text(EMPTY_RESPONSE).await;
    assert_eq!(client.read_status().await, 200);
}
