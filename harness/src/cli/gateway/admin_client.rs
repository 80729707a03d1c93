//! A client of a gateway's admin port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use vcore_gateway::Config;
use vcore_gateway::config::AdminToken;

use super::args::AdminArgs;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Enough for a list of several million jobs.
const MAX_RESPONSE_BYTES: usize = 1 << 30;

pub struct AdminClient {
    address: SocketAddr,
    token: Option<AdminToken>,
    client: Client<HttpConnector, Empty<Bytes>>,
}

#[derive(serde::Deserialize)]
struct ErrorBody {
    message: String,
}

impl AdminClient {
    pub fn new(args: &AdminArgs) -> anyhow::Result<Self> {
        Ok(Self {
            address: args.admin.unwrap_or(Config::DEFAULT_ADMIN_ADDRESS),
            token: args.parse_token()?,
            client: Client::builder(TokioExecutor::new()).build_http(),
        })
    }

    /// Returns the JSON body of a success. An error status becomes an error with its message.
    pub async fn send_request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> anyhow::Result<T> {
        let address = self.address;
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.read_response(method, path));
        let (status, body) = (response.await)
            .unwrap_or_else(|_| Err(anyhow!("timed out after {REQUEST_TIMEOUT:?}")))
            .map_err(|error| anyhow!("{}", error.root_cause()))
            .with_context(|| format!("cannot reach a gateway's admin port at {address}"))?;
        let describe_unexpected_response = || {
            format!(
                "unexpected response from --admin {address}: \
                 status {status}, body is not admin API JSON"
            )
        };
        if !status.is_success() {
            let body = serde_json::from_slice::<ErrorBody>(&body).ok();
            bail!(escape_text(
                &body.with_context(describe_unexpected_response)?.message
            ));
        }
        (serde_json::from_slice(&body).ok()).with_context(describe_unexpected_response)
    }

    async fn read_response(
        &self,
        method: Method,
        path: &str,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let uri = format!("http://{}{path}", self.address);
        let mut request = Request::builder().method(method).uri(uri);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        let response = self.client.request(request.body(Empty::new())?).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok((
            head.status,
            body.map_err(anyhow::Error::from_boxed)?.to_bytes(),
        ))
    }
}

/// Escapes control and format characters, such as U+009B and U+202E, which a terminal would obey.
pub fn escape_text(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    escaped.replace("\\\"", "\"").replace("\\'", "'")
}
