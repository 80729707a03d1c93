//! An HTTP/2 connection to an upstream, and one request's use of it.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Ping, PingPong};
use http::header::{CONTENT_LENGTH, HOST};
use http::uri::{Authority, PathAndQuery};
use http::{Method, Request, Uri, Version};
use hyper::body::Body;
use tokio::time::{sleep, timeout};

use super::target::Target;
use super::upload::RequestBody;
use crate::proxy_error::ProxyError;
use crate::transport::body::send_http2_body;
use crate::transport::connection::MAX_HEAD_BYTES;
use crate::transport::socket::{BoxedStream, SocketHandle};

/// The shortest interval that gRPC servers accept by default.
const PING_INTERVAL: Duration = Duration::from_mins(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The maximum that HTTP/2 allows, so that streams whose clients do not read cannot block others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const STREAM_WINDOW: u32 = 512 * 1024;
/// Assumed until the upstream's `SETTINGS` arrive (RFC 9113, section 6.5.2).
const INITIAL_MAX_STREAMS: usize = 100;

type UploadFuture = Pin<Box<dyn Future<Output = Result<(), h2::Error>> + Send>>;

/// An HTTP/2 connection, which a task of its own polls. Each request holds one reference, so the
/// reference count gives the number of streams.
pub(super) struct Http2Connection {
    sender: SendRequest<Bytes>,
    pub socket: Arc<SocketHandle>,
}

impl Http2Connection {
    pub async fn start(
        stream: BoxedStream,
        socket: Arc<SocketHandle>,
    ) -> Result<Arc<Self>, h2::Error> {
        let (sender, mut driver) = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_max_send_streams(INITIAL_MAX_STREAMS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_window_size(STREAM_WINDOW)
            .handshake(stream)
            .await?;
        let connection = Arc::new(Self {
            sender,
            socket: Arc::clone(&socket),
        });
        let pings = driver.ping_pong().expect("this is the first call");
        let ping_failure = wait_for_ping_failure(pings, Arc::downgrade(&connection), socket);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                result = driver => if let Err(error) = result {
                    tracing::debug!(%error, "upstream connection failed");
                },
                () = ping_failure => tracing::warn!("an upstream did not acknowledge a PING"),
            }
        });
        Ok(connection)
    }

    /// Returns the upstream's `SETTINGS_MAX_CONCURRENT_STREAMS`.
    pub fn get_max_streams(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    /// Returns `true` if no stream can be opened any more.
    pub fn is_closed(&self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        matches!(self.sender.clone().poll_ready(cx), Poll::Ready(Err(_)))
    }
}

/// Pings the upstream whenever it has been silent for [`PING_INTERVAL`] with a stream open. gRPC
/// servers close a connection that is pinged without one.
async fn wait_for_ping_failure(
    mut pings: PingPong,
    connection: Weak<Http2Connection>,
    socket: Arc<SocketHandle>,
) {
    loop {
        let read_count = socket.get_read_count();
        sleep(PING_INTERVAL).await;
        if connection.strong_count() > 1 && socket.get_read_count() == read_count {
            let result = timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await;
            if !matches!(result, Ok(Ok(_))) {
                return;
            }
        }
    }
}

/// One request on a connection. Dropping it and the response resets an unfinished stream.
pub(super) struct Http2Stream {
    pub connection: Arc<Http2Connection>,
    /// Sends the request body. `None` once that has ended or failed.
    upload: Option<UploadFuture>,
}

impl Http2Stream {
    pub fn new(connection: Arc<Http2Connection>) -> Self {
        Self {
            connection,
            upload: None,
        }
    }

    /// Opens the stream. After an error, nothing has been sent.
    pub fn send_request(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<ResponseFuture, h2::Error> {
        let (head, body) = request.into_parts();
        let (head, is_empty) = (Request::from_parts(head, ()), body.is_end_stream());
        let (response, stream) = (self.connection.sender.clone()).send_request(head, is_empty)?;
        if !is_empty {
            self.upload = Some(Box::pin(send_http2_body(stream, body)));
        }
        Ok(response)
    }

    /// Sends as much of the request body as flow control allows.
    pub fn drive_upload(&mut self, cx: &mut Context<'_>) {
        if let Some(upload) = &mut self.upload
            && let Poll::Ready(result) = upload.as_mut().poll(cx)
        {
            self.upload = None;
            if let Err(error) = result {
                // The response reports the reset, unless it is already complete.
                tracing::debug!(%error, "cannot send a request body");
            }
        }
    }

    pub fn is_upload_finished(&self) -> bool {
        self.upload.is_none()
    }
}

pub(super) fn prepare_request(
    request: &mut Request<RequestBody>,
    path: PathAndQuery,
    target: &Target,
) -> Result<(), ProxyError> {
    let preserved_host = (request.headers_mut().remove(HOST))
        .filter(|_| target.preserves_host)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    *request.uri_mut() = Uri::builder()
        .scheme(target.scheme.clone())
        .authority(preserved_host.unwrap_or_else(|| target.authority.clone()))
        .path_and_query(path)
        .build()
        .map_err(|error| ProxyError::BadRequest(error.to_string()))?;
    *request.version_mut() = Version::HTTP_2;
    // RFC 9110, section 8.6.
    let expects_body = matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    );
    if let Some(length) = request.body().size_hint().exact()
        && (length > 0 || expects_body)
    {
        (request.headers_mut().entry(CONTENT_LENGTH)).or_insert_with(|| length.into());
    }
    Ok(())
}
