//! Authentication of the admin port, as axum middleware.

use std::net::IpAddr;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use subtle::ConstantTimeEq;

use super::state::SharedState;
use crate::config::AdminToken;
use crate::proxy_error::build_error_response;
use crate::telemetry::{ErrorCause, report_error};

/// Orchestrators call these without a token.
const PROBE_PATHS: [&str; 2] = ["/healthz", "/readyz"];

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("the admin port rejects requests from web pages")]
    BrowserRequest,
    #[error("the admin token is wrong or missing")]
    InvalidToken,
    #[error("without an admin token, Host must be localhost or a loopback address")]
    ForeignHost,
}

impl IntoResponse for AccessError {
    fn into_response(self) -> Response {
        let respond = |status| build_error_response(status, &self.to_string()).map(Body::from);
        match self {
            Self::InvalidToken => {
                let challenge = [(WWW_AUTHENTICATE, "Bearer")];
                (challenge, respond(StatusCode::UNAUTHORIZED)).into_response()
            }
            Self::BrowserRequest | Self::ForeignHost => respond(StatusCode::FORBIDDEN),
        }
    }
}

pub async fn authenticate_request<B>(
    State(state): SharedState<B>,
    request: Request,
    next: Next,
) -> Result<Response, AccessError> {
    let (head, body) = request.into_parts();
    check_access(&head, state.token.load().as_deref())
        .inspect_err(|error| report_error(ErrorCause::AdminAccessDenied, error))?;
    Ok(next.run(Request::from_parts(head, body)).await)
}

fn check_access(head: &Parts, token: Option<&AdminToken>) -> Result<(), AccessError> {
    let fetch_site = head.headers.get("sec-fetch-site");
    if head.headers.contains_key(ORIGIN) || fetch_site.is_some_and(|site| site != "none") {
        return Err(AccessError::BrowserRequest);
    }
    match token {
        Some(_) if PROBE_PATHS.contains(&head.uri.path()) => Ok(()),
        Some(token) if has_bearer_token(head.headers.get(AUTHORIZATION), token) => Ok(()),
        Some(_) => Err(AccessError::InvalidToken),
        None if has_loopback_host(head) => Ok(()),
        // With DNS rebinding, a page's requests to loopback are same-origin.
        None => Err(AccessError::ForeignHost),
    }
}

fn has_bearer_token(authorization: Option<&HeaderValue>, token: &AdminToken) -> bool {
    let credentials = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, actual)| {
        let expected = token.expose_secret().as_bytes();
        scheme.eq_ignore_ascii_case("bearer") && actual.as_bytes().ct_eq(expected).into()
    })
}

fn has_loopback_host(head: &Parts) -> bool {
    let parse_header =
        || Authority::try_from(head.headers.get(http::header::HOST)?.as_bytes()).ok();
    let authority = head.uri.authority().cloned().or_else(parse_header);
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_loopback)
    })
}
