//! The status codes and texts for each cause of a rejection.

use std::fmt::Display;
use std::time::Duration;

use crate::Refused;
use crate::admission::Denial;
use crate::fabric::{Cause, Refusal};

const GRPC_CANCELLED: &str = "1";
const GRPC_INVALID_ARGUMENT: &str = "3";
const GRPC_DEADLINE_EXCEEDED: &str = "4";
const GRPC_RESOURCE_EXHAUSTED: &str = "8";
const GRPC_FAILED_PRECONDITION: &str = "9";

/// The content of a rejection, for either protocol. No `&'static str` needs escaping in JSON.
pub(super) struct ErrorDetails<'a> {
    pub http_status: u16,
    pub grpc_status: &'static str,
    pub cause: &'static str,
    /// Fabric's `errorCode`.
    pub error_code: &'static str,
    /// Fabric's `message`.
    pub fabric_message: &'static str,
    /// A description that is safe for any client: it has no limits and no terms of Fabric.
    pub summary: &'static str,
    /// The cause with its values.
    pub diagnostic: &'a dyn Display,
    /// `None` if a retry cannot succeed, or is not safe.
    pub retry_after_seconds: Option<u32>,
}

impl<'a> ErrorDetails<'a> {
    /// `http_status` and `retry_after_seconds` apply to a refusal that a retry can overcome.
    pub fn from_denial(denial: &'a Denial, http_status: u16, retry_after_seconds: u32) -> Self {
        let create_final = |http_status, grpc_status, error_code, summary| Self {
            http_status,
            grpc_status,
            cause: denial.cause_name(),
            error_code,
            fabric_message: summary,
            summary,
            diagnostic: denial,
            retry_after_seconds: None,
        };
        let Denial::Refused(refusal) = denial else {
            let summary = "The request's workspace cannot be used.";
            return create_final(400, GRPC_INVALID_ARGUMENT, "InvalidWorkspace", summary);
        };
        if let Some((grpc_status, summary)) = describe_permanent_refusal(refusal) {
            // Clients retry 429 and 503 even without `Retry-After`, but none retries 430.
            let is_fabric = http_status == Refusal::STATUS;
            let http_status = if is_fabric { http_status } else { 422 };
            return create_final(http_status, grpc_status, refusal.error_code(), summary);
        }
        let known_delay = refusal.retry_after().map(round_up_to_seconds);
        Self {
            http_status,
            grpc_status: GRPC_RESOURCE_EXHAUSTED,
            cause: denial.cause_name(),
            error_code: refusal.error_code(),
            fabric_message: refusal.message(),
            summary: "The server has no capacity for the request, which was not run. Retry later.",
            diagnostic: denial,
            retry_after_seconds: Some(known_delay.unwrap_or(retry_after_seconds)),
        }
    }

    pub fn for_interruption() -> Self {
        const SUMMARY: &str =
            "The request was cancelled while it was running. It may have run in part or in full.";
        Self {
            http_status: 424,
            grpc_status: GRPC_CANCELLED,
            cause: Cause::Cancelled.name(),
            error_code: "JobInterrupted",
            fabric_message: SUMMARY,
            summary: SUMMARY,
            diagnostic: &SUMMARY,
            retry_after_seconds: None,
        }
    }

    pub fn with_deadline_exceeded(self) -> Self {
        Self {
            grpc_status: GRPC_DEADLINE_EXCEEDED,
            ..self
        }
    }
}

/// Returns the gRPC status and the summary of a refusal that every retry would get too.
fn describe_permanent_refusal(refusal: &Refusal) -> Option<(&'static str, &'static str)> {
    // A ceiling of zero pauses a service: the request's size is not the cause.
    if let Refusal::Gate(Refused::TooLarge { ceiling: 0, .. }) = refusal {
        return None;
    }
    match refusal.cause() {
        Cause::TooLarge => Some((
            GRPC_FAILED_PRECONDITION,
            "The request needs more capacity than it can ever be given. Do not retry it.",
        )),
        Cause::ZeroCores => Some((
            GRPC_INVALID_ARGUMENT,
            "The request asks for no capacity. Do not retry it.",
        )),
        _ => None,
    }
}

/// Rounds up, so that a client which obeys `Retry-After` is not early.
pub(super) fn round_up_to_seconds(delay: Duration) -> u32 {
    delay.as_secs_f64().ceil() as u32
}
