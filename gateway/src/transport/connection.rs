//! Serves one client connection: TLS, protocol detection, the idle timeout and the close.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Body;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::body::IncomingBody;
use super::http1::{ClientStream, serve_http1};
use super::http2::serve_http2;
use super::interim::InterimQueue;
use super::socket::{BoxedStream, Socket, SocketHandle};
use crate::error::BoxError;
use crate::telemetry::{ErrorCause, report_error};

/// The limit on a message head. hyper also limits an HTTP/1 head to 100 headers.
pub(crate) const MAX_HEAD_BYTES: u32 = 64 * 1024;
/// HTTP/2's connection preface starts with a method that is reserved for it (RFC 9113, section 3.4).
const HTTP2_PREFIX: &[u8] = b"PRI ";
/// Holds most request heads, so that protocol detection adds no system call.
const FIRST_READ_BYTES: usize = 2048;
/// Idle checks per `client_timeout`. With 4, the timeout fires at most 25% late.
const CHECKS_PER_TIMEOUT: u32 = 4;
/// The time that an idle connection has to complete a graceful shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
const LINGER_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// The parameters of [`serve_connection`].
pub(crate) struct ConnectionOptions {
    /// The connection closes when it is idle, or its client does not read, for this long.
    pub client_timeout: Duration,
    pub tls: Option<TlsAcceptor>,
    /// Once cancelled, the connection closes after the requests in flight.
    pub drain: CancellationToken,
}

/// Produces the response to each request of a connection. An error resets the stream, or closes an
/// HTTP/1 connection.
pub(crate) trait RequestHandler: Send + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
    type Error: Into<BoxError> + Send + 'static;
    type Future: Future<Output = Result<Response<Self::Body>, Self::Error>> + Send + 'static;

    fn handle_request(&self, request: Request<IncomingBody>, guard: InFlightGuard) -> Self::Future;
}

impl<H, F, B, E> RequestHandler for H
where
    H: Fn(Request<IncomingBody>, InFlightGuard) -> F + Send + 'static,
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    type Body = B;
    type Error = E;
    type Future = F;

    fn handle_request(&self, request: Request<IncomingBody>, guard: InFlightGuard) -> F {
        self(request, guard)
    }
}

/// The state that a connection shares with its requests.
pub(super) struct ConnectionState {
    socket: Arc<SocketHandle>,
    in_flight_count: AtomicUsize,
    is_half_closed: AtomicBool,
    half_close_waker: AtomicWaker,
    /// Locked while an upgraded stream is in use.
    upgrade_lock: Mutex<()>,
    /// For HTTP/1. Each HTTP/2 stream has its own.
    pub interim_queue: InterimQueue,
}

impl ConnectionState {
    fn is_idle(&self) -> bool {
        self.in_flight_count.load(Ordering::Relaxed) == 0
    }
}

/// A request's handle to its connection. The connection is not idle while one exists.
pub(crate) struct InFlightGuard {
    state: Arc<ConnectionState>,
    stream_queue: Option<Arc<InterimQueue>>,
}

impl InFlightGuard {
    pub(super) fn new(
        state: &Arc<ConnectionState>,
        stream_queue: Option<Arc<InterimQueue>>,
    ) -> Self {
        state.in_flight_count.fetch_add(1, Ordering::Relaxed);
        Self {
            state: Arc::clone(state),
            stream_queue,
        }
    }

    /// Sends a 1xx `response` that has no hop-by-hop headers. Call it only from the future of
    /// [`RequestHandler::handle_request`], and not for an HTTP/1.0 request.
    pub fn send_interim_response(&self, response: Response<()>) {
        let queue = self.stream_queue.as_deref();
        (queue.unwrap_or(&self.state.interim_queue)).push_response(response);
    }

    pub fn get_socket(&self) -> &SocketHandle {
        &self.state.socket
    }

    /// Ready once the client has sent `FIN`. It stores one waker, so it is for HTTP/1 only.
    pub fn poll_half_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.state.half_close_waker.register(cx.waker());
        match self.state.is_half_closed.load(Ordering::Acquire) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    /// Keeps [`serve_connection`] from returning after an upgrade, until the result is dropped.
    pub async fn lock_for_upgrade(&self) -> MutexGuard<'_, ()> {
        self.state.upgrade_lock.lock().await
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.state.in_flight_count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Serves HTTP/1 or HTTP/2 on `stream` until it closes.
pub(crate) async fn serve_connection(
    stream: TcpStream,
    options: ConnectionOptions,
    handler: impl RequestHandler,
) {
    let (socket, handle) = match Socket::new(stream) {
        Ok(pair) => pair,
        Err(error) => return report_error(ErrorCause::AcceptFailed, &error),
    };
    let stream: BoxedStream = match &options.tls {
        None => Box::new(socket),
        // Boxed, so that the handshake's state is not part of every connection's future.
        Some(tls) => match Box::pin(accept_tls(socket, tls, &options)).await {
            Some(stream) => stream,
            None => return,
        },
    };
    let state = Arc::new(ConnectionState {
        socket: handle,
        in_flight_count: AtomicUsize::new(0),
        is_half_closed: AtomicBool::new(false),
        half_close_waker: AtomicWaker::new(),
        upgrade_lock: Mutex::new(()),
        interim_queue: InterimQueue::default(),
    });

    // The protocol runs in a task of its own, so that requests do not pay for polling the supervisor.
    let (shutdown_sender, shutdown) = oneshot::channel();
    let protocol_state = Arc::clone(&state);
    let mut protocol_task = AbortOnDropHandle::new(tokio::spawn(async move {
        let result = serve_protocol(stream, protocol_state, handler, shutdown).await;
        if let Err(error) = result {
            tracing::debug!(%error, "client connection failed");
        }
    }));
    tokio::select! {
        _ = &mut protocol_task => {}
        () = supervise_connection(&state, &options, shutdown_sender) => return,
        () = watch_for_reset(&state) => return,
    }
    drop(state.upgrade_lock.lock().await);

    // Closing with unread input would send `RST`, which can destroy a response in transit.
    if !state.socket.resets_on_close() && state.socket.shut_down_write().is_ok() {
        let _ = timeout(
            LINGER_TIMEOUT,
            state.socket.discard_input(LINGER_IDLE_TIMEOUT),
        )
        .await;
    }
}

/// Returns `None` if the handshake fails or the drain starts first.
async fn accept_tls(
    socket: Socket,
    tls: &TlsAcceptor,
    options: &ConnectionOptions,
) -> Option<BoxedStream> {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    let handshake = timeout(options.client_timeout, tls.accept(socket));
    let result = options.drain.run_until_cancelled(handshake).await?;
    match result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => return Some(Box::new(stream)),
        // A TCP health check connects and closes.
        Err(error) if matches!(error.kind(), ConnectionReset | UnexpectedEof) => {
            tracing::debug!(%error, "client closed during the TLS handshake");
        }
        Err(error) => report_error(ErrorCause::ClientTlsFailed, &error),
    }
    None
}

/// Detects the client's protocol, and serves it.
async fn serve_protocol(
    mut stream: BoxedStream,
    state: Arc<ConnectionState>,
    handler: impl RequestHandler,
    mut shutdown: oneshot::Receiver<()>,
) -> Result<(), BoxError> {
    let mut input = Vec::with_capacity(FIRST_READ_BYTES);
    while input.len() < HTTP2_PREFIX.len() {
        let length = tokio::select! {
            biased;
            result = stream.read_buf(&mut input) => result?,
            _ = &mut shutdown => 0,
        };
        if length == 0 {
            return Ok(());
        }
    }
    let is_http2 = input.starts_with(HTTP2_PREFIX);
    let stream = ClientStream::new(stream, input.into(), Arc::clone(&state));
    match is_http2 {
        // Boxed, so that an HTTP/1 connection does not reserve its memory.
        true => Box::pin(serve_http2(stream, state, handler, shutdown)).await?,
        false => serve_http1(stream, handler, shutdown).await?,
    }
    Ok(())
}

/// Publishes the client's half close, and completes when the connection is reset.
async fn watch_for_reset(state: &ConnectionState) {
    state.socket.wait_for_peer_close().await;
    // Release pairs with the load in `poll_half_closed`.
    state.is_half_closed.store(true, Ordering::Release);
    state.half_close_waker.wake();
    state.socket.wait_for_reset().await;
}

/// Starts a graceful shutdown, by dropping `shutdown_sender`, at a drain or an idle timeout.
/// Completes when the connection must be closed without one.
async fn supervise_connection(
    state: &ConnectionState,
    options: &ConnectionOptions,
    shutdown_sender: oneshot::Sender<()>,
) {
    let wait_for_stall = || wait_for_stall(state, options.client_timeout);
    let stall = options.drain.run_until_cancelled(wait_for_stall()).await;
    if stall.is_some() && state.socket.is_write_blocked() {
        return;
    }
    drop(shutdown_sender);
    // An incomplete request head, or an unacknowledged `GOAWAY`, would block the shutdown.
    let wait_until_idle = async {
        sleep(SHUTDOWN_TIMEOUT).await;
        while !state.is_idle() || state.socket.is_write_blocked() {
            sleep(SHUTDOWN_TIMEOUT).await;
        }
    };
    tokio::select! {
        () = wait_for_stall() => {}
        () = wait_until_idle, if stall.is_some() => {}
    }
}

/// Completes when nothing has been written for `client_timeout`, while the connection was idle or
/// blocked. Reads do not count, so a client gains no time by sending a head slowly.
async fn wait_for_stall(state: &ConnectionState, client_timeout: Duration) {
    let mut write_count = state.socket.get_write_count();
    let mut stalled_checks = 0;
    while stalled_checks < CHECKS_PER_TIMEOUT {
        sleep(client_timeout / CHECKS_PER_TIMEOUT).await;
        let previous_count = std::mem::replace(&mut write_count, state.socket.get_write_count());
        let waits_for_client = state.is_idle() || state.socket.is_write_blocked();
        stalled_checks = match waits_for_client && write_count == previous_count {
            true => stalled_checks + 1,
            false => 0,
        };
    }
}
