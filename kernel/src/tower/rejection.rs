//! The response to a request that was refused or interrupted, in HTTP and in gRPC.

use std::fmt::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::error_details::{ErrorDetails, round_up_to_seconds};
use super::outcome::GRPC_STATUS;
use crate::admission::Denial;

const CAUSE: HeaderName = HeaderName::from_static("x-vcore-cause");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_ESCAPED_BYTES: &AsciiSet = &CONTROLS.add(b'%');
/// Holds any body about a limit, so that it is allocated once.
const BODY_CAPACITY: usize = 512;

/// The HTTP status of a refusal that may succeed if it is retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u16)]
#[non_exhaustive]
pub enum RefusalStatus {
    /// 430, with the JSON body that Microsoft Fabric sends.
    #[default]
    Fabric = 430,
    /// 429, which many clients retry, with RFC 9457 problem details.
    TooManyRequests = 429,
    /// 503, which many load balancers retry on another server, with RFC 9457 problem details.
    ServiceUnavailable = 503,
}

impl fmt::Display for RefusalStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u16).fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
enum Protocol {
    Http,
    /// hyper omits the body of a response to `HEAD` only in HTTP/1.
    HttpHead,
    /// The index of the request's content type in [`GRPC_CONTENT_TYPES`].
    Grpc(u8),
}

/// A request gets the first of these that its content type starts with.
const GRPC_CONTENT_TYPES: [&str; 7] = [
    "application/grpc-web-text+proto",
    "application/grpc-web-text+json",
    "application/grpc-web-text",
    "application/grpc-web+proto",
    "application/grpc-web+json",
    "application/grpc-web",
    "application/grpc",
];

/// Renders the responses of [`AdmissionLayer`](super::AdmissionLayer), for a server that does not
/// use the layer.
///
/// ```
/// use vcore::Gate;
/// use vcore::admission::{Admit, Demand};
/// use vcore::tower::{RefusalStatus, RejectionFormat};
///
/// let gate = Gate::new(1, 0)?;
/// let _running = gate.try_admit(1)?;
/// let denial = gate.request(&Demand::interactive(1)).unwrap_err();
///
/// let request = http::Request::new(());
/// let format = RejectionFormat::new(RefusalStatus::TooManyRequests);
/// let response = format.for_request(request.method(), request.headers()).render(&denial);
/// assert_eq!(response.status(), 429);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
// Each request carries one, so it is aligned to be copied as one word.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
#[must_use]
pub struct RejectionFormat {
    pub(super) status: RefusalStatus,
    retry_after_seconds: u32,
    protocol: Protocol,
}

impl Default for RejectionFormat {
    fn default() -> Self {
        Self::new(RefusalStatus::default())
    }
}

impl RejectionFormat {
    /// A format for plain HTTP with a `Retry-After` of one second.
    pub const fn new(status: RefusalStatus) -> Self {
        Self {
            status,
            retry_after_seconds: 1,
            protocol: Protocol::Http,
        }
    }

    /// Sets `Retry-After` for refusals whose duration is unknown, rounded up to seconds.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.retry_after_seconds = round_up_to_seconds(delay);
        self
    }

    /// Selects HTTP, gRPC or gRPC-Web from a request's `method` and `headers`.
    #[inline]
    pub fn for_request(mut self, method: &Method, headers: &HeaderMap) -> Self {
        self.protocol = match headers.get(CONTENT_TYPE).and_then(find_grpc_content_type) {
            Some(index) => Protocol::Grpc(index),
            None if method == Method::HEAD => Protocol::HttpHead,
            None => Protocol::Http,
        };
        self
    }

    /// Renders the response to a request that never started.
    pub fn render(self, denial: &Denial) -> Response<Bytes> {
        let details =
            ErrorDetails::from_denial(denial, self.status as u16, self.retry_after_seconds);
        self.render_details(&details)
    }

    /// Renders the response to a request whose `grpc-timeout` elapsed in the queue: as
    /// [`render`](Self::render) does, but with the gRPC status `DEADLINE_EXCEEDED`.
    pub fn render_deadline_exceeded(self, denial: &Denial) -> Response<Bytes> {
        let details =
            ErrorDetails::from_denial(denial, self.status as u16, self.retry_after_seconds);
        self.render_details(&details.with_deadline_exceeded())
    }

    /// Renders the response to a request that was cancelled while it ran. It says that the request
    /// may have had effects, and has a status that clients do not retry: 424, or gRPC's `CANCELLED`.
    pub fn render_interrupted(self) -> Response<Bytes> {
        self.render_details(&ErrorDetails::for_interruption())
    }

    pub(super) fn is_head(self) -> bool {
        matches!(self.protocol, Protocol::HttpHead)
    }

    fn render_details(self, details: &ErrorDetails<'_>) -> Response<Bytes> {
        let mut response = Response::new(Bytes::new());
        let headers = response.headers_mut();
        headers.insert(CAUSE, HeaderValue::from_static(details.cause));
        if let Some(seconds) = details.retry_after_seconds {
            headers.insert(RETRY_AFTER, format_seconds(seconds));
        }
        let is_fabric = self.status == RefusalStatus::Fabric;
        let content_type = match self.protocol {
            Protocol::Grpc(index) => GRPC_CONTENT_TYPES[usize::from(index)],
            _ if is_fabric => "application/json",
            _ => "application/problem+json",
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if let Protocol::Grpc(_) = self.protocol {
            // A trailers-only response, whose HTTP status is 200.
            headers.insert(GRPC_STATUS, HeaderValue::from_static(details.grpc_status));
            headers.insert(GRPC_MESSAGE, format_grpc_message(details, is_fabric));
            return response;
        }
        let status = StatusCode::from_u16(details.http_status).expect("it has three digits");
        *response.status_mut() = status;
        if let Protocol::Http = self.protocol {
            let mut body = String::with_capacity(BODY_CAPACITY);
            if is_fabric {
                write_fabric_error(&mut body, details);
            } else {
                write_problem_details(&mut body, details, status);
            }
            *response.body_mut() = body.into();
        }
        response
    }
}

fn find_grpc_content_type(content_type: &HeaderValue) -> Option<u8> {
    let is_prefix = |prefix: &&str| content_type.as_bytes().starts_with(prefix.as_bytes());
    let index = GRPC_CONTENT_TYPES.iter().position(is_prefix)?;
    Some(index as u8)
}

fn format_seconds(seconds: u32) -> HeaderValue {
    match seconds {
        // The default needs no allocation.
        1 => HeaderValue::from_static("1"),
        _ => seconds.into(),
    }
}

fn format_grpc_message(details: &ErrorDetails<'_>, is_fabric: bool) -> HeaderValue {
    let message = if is_fabric {
        format!("{}: {}", details.error_code, details.diagnostic)
    } else {
        details.summary.to_owned()
    };
    let encoded = utf8_percent_encode(&message, GRPC_ESCAPED_BYTES).to_string();
    HeaderValue::try_from(encoded).expect("it is percent-encoded")
}

// The bodies are concatenated, because a refusal must cost far less than a request, and a
// serializer scans every constant for characters to escape. Only `diagnostic` can contain any.

fn write_fabric_error(body: &mut String, details: &ErrorDetails<'_>) {
    // The request id is not a secret, so it needs no system call.
    let request_id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes());
    let mut id_buffer = uuid::Uuid::encode_buffer();
    body.extend([
        r#"{"requestId":""#,
        request_id
            .as_uuid()
            .hyphenated()
            .encode_lower(&mut id_buffer),
        r#"","errorCode":""#,
        details.error_code,
        r#"","message":""#,
        details.fabric_message,
        r#"","moreDetails":[{"errorCode":""#,
        details.cause,
        r#"","message":"#,
    ]);
    write_json_string(body, details.diagnostic);
    body.push_str("}]}");
}

fn write_json_string(body: &mut String, text: &dyn fmt::Display) {
    let start = body.len();
    write!(body, "\"{text}").expect("writing to a string succeeds");
    // No early exit, so that the scan is vectorized.
    let needs_escape = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    if body.as_bytes()[start + 1..]
        .iter()
        .fold(false, |found, byte| found | needs_escape(byte))
    {
        let escaped = serde_json::to_string(&body[start + 1..]).expect("a string is serializable");
        body.replace_range(start.., &escaped);
    } else {
        body.push('"');
    }
}

/// With the type `about:blank`, RFC 9457 recommends the reason phrase as `title`.
fn write_problem_details(body: &mut String, details: &ErrorDetails<'_>, status: StatusCode) {
    body.extend([
        r#"{"type":"about:blank","title":""#,
        status.canonical_reason().unwrap_or_default(),
        r#"","status":"#,
        status.as_str(),
        r#","detail":""#,
        details.summary,
        r#"","cause":""#,
        details.cause,
        r#""}"#,
    ]);
}
