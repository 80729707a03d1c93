//! One thread's reusable connections to one endpoint.
//!
//! hyper-util's `client::pool` cannot be made to open a new connection while it has an idle one,
//! and cannot skip an idle one by its age. Safe retries need both.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::connection::UpstreamConnection;
use super::http1::Http1Connection;
use super::http2::{Http2Connection, Http2Stream};

/// Below the 5 s after which Node.js, uvicorn and Apache close an idle connection.
pub(super) const MAX_IDLE_TIME: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Pool {
    /// Idle connections with the time of their last use, the most recent last.
    http1: Vec<(Box<Http1Connection>, Instant)>,
    http2: Vec<Http2Entry>,
}

struct Http2Entry {
    connection: Arc<Http2Connection>,
    /// The socket's read count at a checkout, and the time of the first checkout that saw it.
    last_progress: (u64, Instant),
}

impl Http2Entry {
    fn get_stream_count(&self) -> usize {
        Arc::strong_count(&self.connection) - 1
    }

    /// Returns `true` if a request was sent `timeout` ago and nothing has been read since.
    fn is_unresponsive(&self, now: Instant, timeout: Duration) -> bool {
        let (read_count, since) = self.last_progress;
        self.connection.socket.get_read_count() == read_count && now >= since + timeout
    }
}

impl Pool {
    /// Takes the most recently used HTTP/1.1 connection, if it has been idle under `max_idle_time`.
    pub fn take_http1(
        &mut self,
        now: Instant,
        max_idle_time: Duration,
    ) -> Option<UpstreamConnection> {
        let entry = (self.http1).pop_if(|(_, last_use)| now < *last_use + max_idle_time);
        entry.map(|(connection, _)| UpstreamConnection::Http1(connection))
    }

    /// Returns an HTTP/2 connection that has a free stream and has responded within `timeout`.
    pub fn share_http2(&mut self, now: Instant, timeout: Duration) -> Option<UpstreamConnection> {
        (self.http2)
            .retain(|entry| !entry.connection.is_closed() && !entry.is_unresponsive(now, timeout));
        let entry = (self.http2.iter_mut())
            .find(|entry| entry.get_stream_count() < entry.connection.get_max_streams())?;
        let read_count = entry.connection.socket.get_read_count();
        if read_count != entry.last_progress.0 {
            entry.last_progress = (read_count, now);
        }
        let stream = Http2Stream::new(Arc::clone(&entry.connection));
        Some(UpstreamConnection::Http2(stream))
    }

    pub fn insert_http1(&mut self, connection: Box<Http1Connection>, now: Instant) {
        self.http1.push((connection, now));
    }

    pub fn insert_http2(&mut self, connection: &Arc<Http2Connection>, now: Instant) {
        self.http2.push(Http2Entry {
            connection: Arc::clone(connection),
            last_progress: (connection.socket.get_read_count(), now),
        });
    }

    /// Stops new requests from using `connection`. It closes when its streams have ended.
    pub fn evict_http2(&mut self, connection: &Arc<Http2Connection>) {
        (self.http2).retain(|entry| !Arc::ptr_eq(&entry.connection, connection));
    }

    /// Closes expired HTTP/1.1 connections, and unused HTTP/2 connections other than the first.
    pub fn close_idle_connections(&mut self, now: Instant) {
        self.http1
            .retain(|(_, last_use)| now < *last_use + MAX_IDLE_TIME);
        let mut is_first = true;
        self.http2.retain(|entry| {
            !entry.connection.is_closed()
                && (std::mem::take(&mut is_first) || entry.get_stream_count() > 0)
        });
    }
}
