//! The outcome of an HTTP or gRPC response.

use http::{HeaderName, Response};

use crate::overload::Outcome;

pub(super) const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// `DEADLINE_EXCEEDED`, `RESOURCE_EXHAUSTED`, `INTERNAL` and `UNAVAILABLE`.
const GRPC_FAILURE_STATUSES: [&[u8]; 4] = [b"4", b"8", b"13", b"14"];

impl Outcome {
    /// Classifies a response by [its status](Self::from_status), or by a `grpc-status` in its head.
    pub fn from_response<B>(response: &Response<B>) -> Self {
        match response.headers().get(GRPC_STATUS) {
            Some(status) if GRPC_FAILURE_STATUSES.contains(&status.as_bytes()) => Self::Failed,
            _ => Self::from_status(response.status().as_u16()),
        }
    }
}
