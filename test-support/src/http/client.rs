//! An HTTP client that opens one connection per request.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, Version};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

use crate::TEST_TIMEOUT;

/// A response whose body has been read to the end.
#[derive(Debug)]
pub struct TestResponse {
    /// The status code.
    pub status: StatusCode,
    /// The header fields.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
    /// The trailer fields, if any were sent.
    pub trailers: Option<HeaderMap>,
}

impl TestResponse {
    /// Parses the body as JSON, and panics if it is not.
    #[track_caller]
    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("body is not JSON: {self:?}"))
    }
}

/// Sends `GET path` to `server`.
pub async fn send_get(server: SocketAddr, path: &str) -> TestResponse {
    send_request(server, Request::get(path), "").await
}

/// Sends a request to `server`. The URI of `head` is a path, and its version selects the protocol.
pub async fn send_request(
    server: SocketAddr,
    head: http::request::Builder,
    body: &str,
) -> TestResponse {
    let url = format!("http://{server}{}", head.uri_ref().unwrap());
    let body = Full::new(Bytes::from(body.to_owned()));
    let request = head.uri(url).body(body).unwrap();
    let client = Client::builder(TokioExecutor::new())
        .http2_only(request.version() == Version::HTTP_2)
        .build_http();
    let read_response = async {
        let (head, body) = client.request(request).await.unwrap().into_parts();
        (head, body.collect().await.unwrap())
    };
    let (head, body) = timeout(TEST_TIMEOUT, read_response).await.unwrap();
    TestResponse {
        status: head.status,
        headers: head.headers,
        trailers: body.trailers().cloned(),
        text: String::from_utf8(body.to_bytes().into()).unwrap(),
    }
}
