//! One request to an upstream and its response, with retries and timeouts.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Response, StatusCode, request, response};
use hyper::body::{Body, Frame};
use tokio::time::{Instant, timeout_at};

use super::connection::{PendingResponse, SendError, UpstreamConnection};
use super::endpoint::{ConnectionPolicy, EndpointLease};
use super::group::UpstreamGroup;
use super::http1::Tunnel;
use super::interim::InterimResponses;
use super::retry::RetryState;
use super::timer::{CLOSE_GRACE_PERIOD, ExchangeTimer, Progress, TimeoutKind};
use super::upload::{Upload, UploadState};
use crate::proxy_error::ProxyError;
use crate::settings::Timeouts;
use crate::transport::body::{IncomingBody, TransportError};

type ConnectResult = Result<(EndpointLease, UpstreamConnection), ProxyError>;

enum Stage {
    Unsent,
    Connecting(Pin<Box<dyn Future<Output = ConnectResult> + Send>>),
    AwaitingHead(PendingResponse),
    ReadingBody(IncomingBody),
    /// The response has ended, but the request body has not.
    FinishingUpload,
    Closed(WorkState),
}

/// What is known of the upstream's work on a request whose exchange has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkState {
    /// The response was read to its end.
    Completed,
    /// The work never started or was seen to stop, or the abandon timeout has elapsed.
    Stopped,
    /// The connection or stream was closed before the end of the work could be observed.
    Unknown,
}

/// The progress of passing on the client's half close.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HalfClose {
    NotRequested,
    /// It is passed on once the whole request has been written.
    Pending,
    Applied,
}

/// The state of one forwarded request. Every `poll_` method enforces the timeouts.
pub(crate) struct Exchange {
    group: Arc<UpstreamGroup>,
    upload: Upload,
    cores: u32,
    retry: RetryState,
    timer: ExchangeTimer,
    interim: InterimResponses,

    stage: Stage,
    endpoint: Option<EndpointLease>,
    connection: Option<UpstreamConnection>,
    /// The socket's write count when the request was sent, and when it was last checked.
    initial_write_count: u64,
    last_write_count: u64,
    is_error_response: bool,
    half_close: HalfClose,

    start_time: Instant,
}

impl Exchange {
    /// Prepares an exchange that counts `cores` against the endpoint that it selects.
    pub fn new(group: Arc<UpstreamGroup>, upload: Upload, cores: u32, timeouts: Timeouts) -> Self {
        let now = Instant::now();
        Self {
            group,
            upload,
            cores,
            retry: RetryState::default(),
            timer: ExchangeTimer::new(timeouts, now),
            interim: InterimResponses::default(),
            stage: Stage::Unsent,
            endpoint: None,
            connection: None,
            initial_write_count: 0,
            last_write_count: 0,
            is_error_response: false,
            half_close: HalfClose::NotRequested,
            start_time: now,
        }
    }

    pub fn get_start_time(&self) -> Instant {
        self.start_time
    }

    /// Returns the address of the selected endpoint.
    pub fn get_endpoint_label(&self) -> Option<&Arc<str>> {
        self.endpoint.as_ref().map(|endpoint| &endpoint.label)
    }

    /// Returns `true` once the response has ended, or the exchange has failed.
    pub fn is_response_finished(&self) -> bool {
        matches!(self.stage, Stage::FinishingUpload | Stage::Closed(_))
    }

    /// Sends `request`, retrying where that is safe, and returns the head of the response.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        request: &request::Parts,
    ) -> Poll<Result<response::Parts, ProxyError>> {
        let interim_count = self.interim.accepted_count;
        // Each iteration advances the stage or uses up a retry.
        loop {
            self.drive_io(cx);
            match &mut self.stage {
                Stage::Unsent => self.start_attempt(request)?,
                Stage::Connecting(connecting) => {
                    let Poll::Ready(result) = connecting.as_mut().poll(cx) else {
                        break;
                    };
                    self.stage = Stage::Unsent;
                    let (endpoint, connection) = result?;
                    self.send_request(request, endpoint, connection, false)?;
                }
                Stage::AwaitingHead(response) => {
                    match response.poll_response(cx, &mut self.interim) {
                        Poll::Pending => break,
                        Poll::Ready(Ok(response)) => {
                            let (head, body) = response.into_parts();
                            self.start_response(cx, head.status, body);
                            return Poll::Ready(Ok(head));
                        }
                        Poll::Ready(Err(error)) => self.prepare_retry(request, error)?,
                    }
                }
                _ => unreachable!("poll_head called after it returned a head or a fatal error"),
            }
        }
        if self.interim.accepted_count > interim_count {
            self.timer.record_progress();
        }
        self.poll_timeout(cx).map(Err)
    }

    pub fn has_interim_responses(&self) -> bool {
        !self.interim.pending.is_empty()
    }

    /// Takes the interim responses that [`poll_head`](Self::poll_head) has received.
    pub fn take_interim_responses(&mut self) -> Vec<Response<()>> {
        std::mem::take(&mut self.interim.pending)
    }

    /// Returns the next frame of the response body.
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, ProxyError>> {
        let Stage::ReadingBody(body) = &mut self.stage else {
            return Poll::Ready(Ok(None));
        };
        let mut poll = Pin::new(&mut *body).poll_frame(cx);
        if poll.is_pending() {
            self.drive_io(cx);
            if let Stage::ReadingBody(body) = &mut self.stage {
                poll = Pin::new(body).poll_frame(cx);
            }
        }
        let Poll::Ready(result) = poll.map(Option::transpose) else {
            return self.poll_timeout(cx).map(Err);
        };
        self.timer.record_progress();
        let frame = result.map_err(|error| self.handle_failure(error))?;
        match (&frame, &self.stage) {
            (Some(frame), Stage::ReadingBody(body)) if frame.is_data() && !body.is_end_stream() => {
                if self.timer.is_transfer_overdue() {
                    return Poll::Ready(Err(self.handle_timeout(TimeoutKind::Transfer)));
                }
            }
            _ => self.end_response(cx, frame.as_ref().is_some_and(Frame::is_trailers)),
        }
        Poll::Ready(Ok(frame))
    }

    /// After the response has ended, sends what remains of the request body.
    pub fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ProxyError>> {
        if matches!(self.stage, Stage::FinishingUpload) && !self.try_complete(cx) {
            return self.poll_timeout(cx).map(Err);
        }
        Poll::Ready(Ok(()))
    }

    /// Takes the connection after `101 Switching Protocols`.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        match &mut self.connection {
            Some(UpstreamConnection::Http1(connection)) => connection.take_tunnel(),
            _ => None,
        }
    }

    /// Passes on the client's half close. HTTP/2 has no equivalent, so its stream is reset unless
    /// the upstream continues within [`CLOSE_GRACE_PERIOD`].
    pub fn request_half_close(&mut self, cx: &mut Context<'_>) {
        if self.half_close == HalfClose::NotRequested {
            self.half_close = HalfClose::Pending;
            cx.waker().wake_by_ref();
        }
    }

    /// Performs pending I/O. Call it while waiting for something else, so that an upload continues.
    pub fn drive_io(&mut self, cx: &mut Context<'_>) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        connection.drive_io(cx);
        if let UpstreamConnection::Http1(connection) = connection
            && !connection.interim_queue.is_empty()
        {
            for response in connection.interim_queue.take_responses() {
                self.interim.add_response(response);
            }
        }
        if self.half_close != HalfClose::Pending || !self.is_request_written() {
            return;
        }
        self.half_close = HalfClose::Applied;
        self.timer.record_progress();
        if let Some(connection @ UpstreamConnection::Http1(_)) = &self.connection
            && let Err(error) = connection.get_socket().shut_down_write()
        {
            tracing::debug!(%error, "cannot half-close the upstream connection");
        }
    }

    /// Tells the upstream that the response is no longer needed, and waits until its work is seen
    /// to stop, cannot be observed any more, or reaches `deadline`.
    pub async fn abandon(&mut self, request: &request::Parts, deadline: Instant) -> WorkState {
        let is_observable = self.upload.get_state() == UploadState::Complete
            && matches!(self.connection, Some(UpstreamConnection::Http1(_)));
        let is_in_progress = matches!(self.stage, Stage::AwaitingHead(_) | Stage::ReadingBody(_));
        if is_observable && is_in_progress {
            self.timer.timeouts.upstream = self.timer.timeouts.abandon;
            self.timer.record_progress();
            if timeout_at(deadline, self.discard_response(request))
                .await
                .is_err()
            {
                self.close(WorkState::Stopped);
            }
        }
        self.abort()
    }

    /// Closes the connection or resets the stream, unless the exchange has already ended.
    pub fn abort(&mut self) -> WorkState {
        let state = match self.stage {
            Stage::Closed(state) => return state,
            Stage::Unsent | Stage::Connecting(_) => WorkState::Stopped,
            Stage::AwaitingHead(_) | Stage::ReadingBody(_) => WorkState::Unknown,
            Stage::FinishingUpload => WorkState::Completed,
        };
        self.close(state);
        state
    }

    async fn discard_response(&mut self, request: &request::Parts) -> Result<(), ProxyError> {
        poll_fn(|cx| {
            self.request_half_close(cx);
            match self.stage {
                Stage::AwaitingHead(_) => self.poll_head(cx, request).map_ok(drop),
                _ => Poll::Ready(Ok(())),
            }
        })
        .await?;
        let grace_deadline = Instant::now() + CLOSE_GRACE_PERIOD;
        while poll_fn(|cx| self.poll_frame(cx)).await?.is_some() && Instant::now() < grace_deadline
        {
            // An upstream that is still streaming after the grace period gets a full close.
        }
        Ok(())
    }

    fn start_attempt(&mut self, request: &request::Parts) -> Result<(), ProxyError> {
        let policy = ConnectionPolicy {
            needs_http1: request.headers.contains_key(UPGRADE),
            max_idle_time: (self.retry).get_max_idle_time(&request.method, !self.upload.is_empty()),
            upstream_timeout: self.timer.timeouts.upstream,
        };
        let now = self.timer.get_wait_start();
        self.endpoint = None;
        let endpoint = self.group.select_endpoint(self.cores, &[]);
        let connection = (endpoint.as_ref()).and_then(|lease| lease.reuse_connection(policy, now));
        match (endpoint, connection) {
            (Some(endpoint), Some(connection)) => {
                self.send_request(request, endpoint, connection, true)
            }
            (endpoint, _) => {
                let connecting = Arc::clone(&self.group).connect(endpoint, self.cores, policy);
                self.stage = Stage::Connecting(Box::pin(connecting));
                Ok(())
            }
        }
    }

    fn send_request(
        &mut self,
        request: &request::Parts,
        endpoint: EndpointLease,
        mut connection: UpstreamConnection,
        is_reused: bool,
    ) -> Result<(), ProxyError> {
        let retains_body = self
            .retry
            .start_attempt(&request.method, &connection, is_reused);
        let body = self.upload.open_reader(retains_body);
        self.initial_write_count = connection.get_socket().get_write_count();
        self.last_write_count = self.initial_write_count;
        let response = connection.send_request(request, body, &endpoint.target)?;
        self.stage = Stage::AwaitingHead(response);
        if let UpstreamConnection::Http1(connection) = &mut connection {
            self.timer.sleep = connection.timer.take().or(self.timer.sleep.take());
        }
        self.endpoint = Some(endpoint);
        self.connection = Some(connection);
        Ok(())
    }

    /// Returns to [`Stage::Unsent`] if the request can safely be sent again, and fails otherwise.
    fn prepare_retry(
        &mut self,
        request: &request::Parts,
        error: SendError,
    ) -> Result<(), ProxyError> {
        let connection = self.connection.as_ref().expect("a request was sent");
        let failure = self.retry.classify_failure(error, connection);
        if failure.is_connection_lost {
            self.evict_connection();
        }
        if self.half_close == HalfClose::Applied
            || !self.upload.is_replayable()
            || !self.retry.allow_retry(&request.method, &failure)
        {
            return Err(self.handle_failure(failure.error));
        }
        self.upload.close_reader();
        self.connection = None;
        self.stage = Stage::Unsent;
        self.timer.record_progress();
        Ok(())
    }

    fn start_response(&mut self, cx: &mut Context<'_>, status: StatusCode, body: IncomingBody) {
        if let Some(endpoint) = &self.endpoint {
            match status.as_u16() {
                502..=504 => endpoint.record_failure(&status),
                _ => endpoint.record_success(),
            }
        }
        self.upload.stop_retaining();
        self.is_error_response = status.as_u16() >= 300;
        self.timer.start_response();
        let is_empty = body.is_end_stream() && status != StatusCode::SWITCHING_PROTOCOLS;
        self.stage = Stage::ReadingBody(body);
        if is_empty {
            self.end_response(cx, false);
        }
    }

    /// An upstream that has responded with success may still be reading the request body. After an
    /// error status or trailers, which end a gRPC call, it is not.
    fn end_response(&mut self, cx: &mut Context<'_>, has_trailers: bool) {
        self.stage = Stage::FinishingUpload;
        if !self.try_complete(cx) && (self.is_error_response || has_trailers) {
            self.close(WorkState::Completed);
        }
    }

    /// Closes the exchange if nothing remains to be sent, and returns its connection to the pool.
    fn try_complete(&mut self, cx: &mut Context<'_>) -> bool {
        let is_complete = match &mut self.connection {
            Some(UpstreamConnection::Http1(connection)) => {
                if !connection.is_reusable() {
                    connection.drive_io(cx);
                }
                connection.is_reusable() || connection.is_closed()
            }
            Some(UpstreamConnection::Http2(stream)) => {
                stream.drive_upload(cx);
                stream.is_upload_finished()
            }
            None => true,
        };
        if !is_complete {
            return false;
        }
        if let Some(UpstreamConnection::Http1(mut connection)) = self.connection.take()
            && let Some(endpoint) = &self.endpoint
            && connection.is_reusable()
            && self.half_close != HalfClose::Applied
        {
            connection.timer = self.timer.sleep.take();
            endpoint
                .lock_pool()
                .insert_http1(connection, Instant::now());
        }
        self.close(WorkState::Completed);
        true
    }

    fn close(&mut self, state: WorkState) {
        // After `FIN`, some servers pass a truncated body to the application as if it were whole.
        if let Some(connection @ UpstreamConnection::Http1(_)) = &self.connection
            && !self.is_request_written()
        {
            connection.get_socket().reset_on_close();
        }
        self.upload.close_reader();
        self.stage = Stage::Closed(state);
        self.connection = None;
    }

    /// Closes the exchange after the connection or the stream has failed.
    fn handle_failure(&mut self, error: TransportError) -> ProxyError {
        if self.half_close == HalfClose::Applied {
            // Many servers close the connection at a half close, and leave the handler running.
            self.close(match self.stage {
                Stage::AwaitingHead(_) => WorkState::Unknown,
                _ => WorkState::Stopped,
            });
            return ProxyError::ClientDisconnected;
        }
        self.close(WorkState::Stopped);
        let error = ProxyError::Upstream(error);
        if let Some(endpoint) = self
            .endpoint
            .as_ref()
            .filter(|_| !error.is_upstream_cancel())
        {
            endpoint.record_failure(&error.format_chain());
        }
        error
    }

    fn evict_connection(&self) {
        if let (Some(endpoint), Some(UpstreamConnection::Http2(stream))) =
            (&self.endpoint, &self.connection)
        {
            endpoint.lock_pool().evict_http2(&stream.connection);
        }
    }

    fn is_request_written(&self) -> bool {
        self.upload.get_state() == UploadState::Complete
            && self.connection.as_ref().is_some_and(|connection| {
                let socket = connection.get_socket();
                connection.is_http2()
                    || (socket.get_write_count() > self.initial_write_count
                        && !socket.is_write_blocked())
            })
    }

    /// Ready when the request body has failed or a timeout has elapsed.
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<ProxyError> {
        let upload_state = match self.upload.watch_state(cx) {
            Ok(state) => state,
            Err(error) => return Poll::Ready(error),
        };
        // An upstream that takes a large body slowly shows its progress only on the socket.
        if let Some(connection @ UpstreamConnection::Http1(_)) = &self.connection
            && !self.upload.is_empty()
            && connection.get_socket().get_write_count() != self.last_write_count
        {
            self.last_write_count = connection.get_socket().get_write_count();
            self.timer.record_progress();
        }
        let progress = Progress {
            upload: upload_state,
            is_responding: matches!(self.stage, Stage::ReadingBody(_)),
            is_half_closed: self.half_close == HalfClose::Applied,
            is_http2: matches!(self.connection, Some(UpstreamConnection::Http2(_))),
        };
        let kind = ready!(self.timer.poll_elapsed(cx, &progress));
        Poll::Ready(self.handle_timeout(kind))
    }

    #[cold]
    fn handle_timeout(&mut self, kind: TimeoutKind) -> ProxyError {
        match kind {
            TimeoutKind::Client => ProxyError::ClientTimeout(self.timer.timeouts.client),
            TimeoutKind::Transfer => ProxyError::TransferTimeout(self.timer.timeouts.transfer),
            TimeoutKind::GracePeriod => ProxyError::ClientDisconnected,
            TimeoutKind::Abandon => {
                self.close(WorkState::Stopped);
                ProxyError::ClientDisconnected
            }
            TimeoutKind::Upstream => {
                let error = ProxyError::UpstreamTimeout(self.timer.timeouts.upstream);
                self.evict_connection();
                if let (Some(endpoint), Stage::AwaitingHead(_)) = (&self.endpoint, &self.stage) {
                    endpoint.record_failure(&error);
                }
                error
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.abort();
    }
}
