//! Decides whether a failed request is sent again, and on which connections.

use std::time::Duration;

use h2::Reason;
use http::Method;

use super::connection::{SendError, UpstreamConnection};
use super::pool::MAX_IDLE_TIME;
use crate::transport::body::TransportError;

/// The limit on retries of a request that the upstream is known not to have processed.
const MAX_RETRIES: u32 = 8;
/// A request that may not be retriable avoids connections that are about to time out. gunicorn's
/// keep-alive timeout of 2 s is the shortest common default.
const MAX_IDLE_TIME_WITHOUT_RETRY: Duration = Duration::from_secs(1);

/// An attempt that got no response head.
pub(super) struct FailedAttempt {
    pub error: TransportError,
    /// The connection failed, and not only this request.
    pub is_connection_lost: bool,
    /// No part of the request was written.
    is_unsent: bool,
    /// The upstream is known not to have acted on the request.
    is_unprocessed: bool,
}

/// The attempts of one request.
#[derive(Default)]
pub(super) struct RetryState {
    retry_count: u32,
    /// Set once the request is repeated although the upstream may have processed it.
    is_repeated: bool,
    is_connection_reused: bool,
    /// The socket's read count when the current attempt started.
    initial_read_count: u64,
}

impl RetryState {
    /// Returns the age limit for an idle HTTP/1.1 connection. Zero forces a new connection.
    pub fn get_max_idle_time(&self, method: &Method, has_body: bool) -> Duration {
        match method.is_idempotent() && !has_body {
            _ if self.is_repeated => Duration::ZERO,
            true => MAX_IDLE_TIME,
            false => MAX_IDLE_TIME_WITHOUT_RETRY,
        }
    }

    /// Starts an attempt. Returns `true` if the body that it sends must be kept for a retry.
    pub fn start_attempt(
        &mut self,
        method: &Method,
        connection: &UpstreamConnection,
        is_reused: bool,
    ) -> bool {
        self.is_connection_reused = is_reused;
        self.initial_read_count = connection.get_socket().get_read_count();
        connection.is_http2() || (is_reused && method.is_idempotent())
    }

    pub fn classify_failure(
        &self,
        SendError { error, is_unsent }: SendError,
        connection: &UpstreamConnection,
    ) -> FailedAttempt {
        let (is_unprocessed, is_connection_lost) = match &error {
            // RFC 9113, section 8.7.
            TransportError::Http2(error) if error.is_reset() => {
                let is_refused = error.reason() == Some(Reason::REFUSED_STREAM);
                (is_refused && error.is_remote(), false)
            }
            TransportError::Http2(error) => {
                let is_graceful = error.is_remote() && error.reason() == Some(Reason::NO_ERROR);
                (
                    is_unsent || is_graceful,
                    error.is_go_away() || error.is_io(),
                )
            }
            // No part of a response arrived if the only read was the one that reported the close.
            TransportError::Http1(error) => {
                let read_count = connection.get_socket().get_read_count() - self.initial_read_count;
                (is_unsent, read_count <= 1 && !error.is_parse())
            }
        };
        FailedAttempt {
            error,
            is_connection_lost,
            is_unsent,
            is_unprocessed,
        }
    }

    /// Counts a retry after `failure`, and returns `true` if it is safe and within the limits.
    pub fn allow_retry(&mut self, method: &Method, failure: &FailedAttempt) -> bool {
        let may_repeat = failure.is_connection_lost
            && self.is_connection_reused
            && method.is_idempotent()
            && !self.is_repeated;
        self.is_repeated |= !failure.is_unprocessed;
        // Skipping a closed connection shrinks the pool, so it needs no limit.
        self.retry_count += u32::from(!(failure.is_unsent && self.is_connection_reused));
        (failure.is_unprocessed || may_repeat) && self.retry_count <= MAX_RETRIES
    }
}
