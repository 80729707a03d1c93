//! The reasons for which a request does not get a complete response from an upstream.

use std::error::Error;
use std::fmt::Write;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use vcore::admission::Denial;

use crate::telemetry::ErrorCause;
use crate::transport::body::TransportError;

/// Why a request got no complete response from an upstream.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProxyError {
    #[error("{0}")]
    BadRequest(String),
    #[error("the gateway does not support {0}")]
    Unsupported(&'static str),
    #[error("the request has already passed through this gateway; check --upstream")]
    LoopDetected,
    #[error(transparent)]
    Refused(#[from] Denial),
    /// The request's `grpc-timeout` elapsed in the queue.
    #[error(transparent)]
    DeadlineExceeded(Denial),
    #[error("the job was cancelled after the request was forwarded")]
    Interrupted,
    #[error("the client disconnected")]
    ClientDisconnected,
    #[error("the client sent or read no body data for {0:?} (--client-timeout)")]
    ClientTimeout(Duration),
    #[error("the request body is truncated or malformed")]
    InvalidRequestBody(#[source] TransportError),
    #[error("a body took longer than {0:?} (--transfer-timeout)")]
    TransferTimeout(Duration),
    #[error("cannot connect to the upstream")]
    Connect(#[source] io::Error),
    #[error("upstream connect timed out after {0:?}")]
    ConnectTimeout(Duration),
    #[error("the upstream failed")]
    Upstream(#[source] TransportError),
    #[error("invalid upstream response: {0}")]
    InvalidResponse(&'static str),
    #[error("upstream timed out after {0:?} (--upstream-timeout)")]
    UpstreamTimeout(Duration),
}

impl ProxyError {
    /// Returns the status code and the cause of a fault. Refusals, cancellations and disconnects are
    /// not faults.
    pub fn classify_fault(&self) -> Option<(StatusCode, ErrorCause)> {
        Some(match self {
            Self::Refused(_)
            | Self::DeadlineExceeded(_)
            | Self::Interrupted
            | Self::ClientDisconnected => return None,
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, ErrorCause::BadRequest),
            Self::Unsupported(_) => (StatusCode::NOT_IMPLEMENTED, ErrorCause::Unsupported),
            Self::LoopDetected => (StatusCode::LOOP_DETECTED, ErrorCause::LoopDetected),
            Self::ClientTimeout(_) | Self::InvalidRequestBody(_) | Self::TransferTimeout(_) => (
                StatusCode::REQUEST_TIMEOUT,
                ErrorCause::RequestBodyIncomplete,
            ),
            Self::Connect(_) | Self::Upstream(_) | Self::InvalidResponse(_) => {
                (StatusCode::BAD_GATEWAY, ErrorCause::UpstreamFailed)
            }
            Self::ConnectTimeout(_) | Self::UpstreamTimeout(_) => {
                (StatusCode::GATEWAY_TIMEOUT, ErrorCause::UpstreamTimeout)
            }
        })
    }

    pub fn is_upstream_fault(&self) -> bool {
        let cause = self.classify_fault().map(|(_, cause)| cause);
        matches!(
            cause,
            Some(ErrorCause::UpstreamFailed | ErrorCause::UpstreamTimeout)
        )
    }

    /// Returns the message followed by those of its sources.
    pub fn format_chain(&self) -> String {
        let mut message = self.to_string();
        for source in std::iter::successors(self.source(), |&error| error.source()) {
            write!(message, ": {source}").expect("writing to a String cannot fail");
        }
        message
    }

    /// Returns `true` if an HTTP/2 upstream reset the stream with `CANCEL`.
    pub fn is_upstream_cancel(&self) -> bool {
        matches!(self, Self::Upstream(TransportError::Http2(error))
            if error.is_remote() && error.is_reset() && error.reason() == Some(h2::Reason::CANCEL))
    }
}

/// Builds a JSON error response with the `errorCode` and `message` fields of a refusal.
pub(crate) fn build_error_response(status: StatusCode, message: &str) -> Response<Bytes> {
    let code = status.canonical_reason().unwrap_or("").replace(' ', "");
    let body = serde_json::json!({ "errorCode": code, "message": message });
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
