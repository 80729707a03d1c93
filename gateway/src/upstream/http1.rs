//! An HTTP/1.1 connection to an upstream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONNECTION, HOST, TE, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{Extensions, HeaderValue, Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use tokio::time::Sleep;

use super::interim::MAX_RESPONSE_COUNT;
use super::target::Target;
use super::upload::RequestBody;
use crate::transport::interim::InterimQueue;
use crate::transport::socket::{BoxedStream, SocketHandle};

/// The limit on hyper's read buffer, and so on one frame of a response.
const MAX_BUFFER_BYTES: usize = 128 * 1024;

type SendResult = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>;
pub(super) type ResponseFuture = Pin<Box<dyn Future<Output = SendResult> + Send>>;

/// An HTTP/1.1 connection. It has no task: the request that uses it polls it.
pub(super) struct Http1Connection {
    sender: http1::SendRequest<RequestBody>,
    /// `None` once hyper has finished with the stream.
    driver: Option<http1::Connection<TokioIo<BoxedStream>, RequestBody>>,
    /// The stream after `driver` has finished.
    tunnel: Option<Tunnel>,
    /// The last request's timer. It is still registered, so the next request gets it almost free.
    pub timer: Option<Pin<Box<Sleep>>>,
    pub socket: Arc<SocketHandle>,
    /// The interim responses that `driver` has read.
    pub interim_queue: Arc<InterimQueue>,
    /// The extensions of each request, which fill `interim_queue`.
    extensions: Extensions,
}

/// An upstream connection after `101 Switching Protocols`.
pub(crate) struct Tunnel {
    pub stream: BoxedStream,
    /// What was read along with the response head.
    pub buffered: Bytes,
    pub socket: Arc<SocketHandle>,
}

impl Http1Connection {
    pub async fn start(stream: BoxedStream, socket: Arc<SocketHandle>) -> hyper::Result<Box<Self>> {
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        let interim_queue = Arc::default();
        let mut connection = Box::new(Self {
            extensions: build_extensions(Arc::clone(&interim_queue)),
            interim_queue,
            sender,
            driver: Some(driver),
            tunnel: None,
            timer: None,
            socket,
        });
        // `sender` accepts a request only after `driver` has been polled.
        std::future::poll_fn(|cx| {
            connection.drive_io(cx);
            connection.sender.poll_ready(cx)
        })
        .await?;
        Ok(connection)
    }

    /// Queues `request` for the next [`drive_io`](Self::drive_io).
    pub fn send_request(&mut self, mut request: Request<RequestBody>) -> ResponseFuture {
        *request.extensions_mut() = self.extensions.clone();
        Box::pin(self.sender.try_send_request(request))
    }

    pub fn drive_io(&mut self, cx: &mut Context<'_>) {
        // hyper's own shutdown would wait indefinitely to flush to an upstream that does not read.
        let poll_driver = |driver: &mut http1::Connection<_, _>| driver.poll_without_shutdown(cx);
        let Some(Poll::Ready(result)) = self.driver.as_mut().map(poll_driver) else {
            return;
        };
        if let Err(error) = result {
            // A request in progress gets its own error from hyper.
            tracing::debug!(%error, "upstream connection failed");
        }
        self.tunnel = self.driver.take().map(|driver| {
            let parts = driver.into_parts();
            Tunnel {
                stream: parts.io.into_inner(),
                buffered: parts.read_buf,
                socket: Arc::clone(&self.socket),
            }
        });
    }

    /// Returns `true` if the last request and response are complete, and another can follow.
    pub fn is_reusable(&self) -> bool {
        self.sender.is_ready()
    }

    pub fn is_closed(&self) -> bool {
        self.driver.is_none()
    }

    /// Takes the stream, once hyper has finished with it.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        self.tunnel.take()
    }
}

fn build_extensions(interim_queue: Arc<InterimQueue>) -> Extensions {
    let mut request = Request::new(());
    hyper::ext::on_informational(&mut request, move |received| {
        // One over the limit is queued, so that the exchange reports it.
        if interim_queue.count_responses() <= MAX_RESPONSE_COUNT {
            let mut response = Response::new(());
            *response.status_mut() = received.status();
            response.headers_mut().clone_from(received.headers());
            interim_queue.push_response(response);
        }
    });
    request.into_parts().0.extensions
}

pub(super) fn prepare_request(
    request: &mut Request<RequestBody>,
    path: PathAndQuery,
    target: &Target,
) {
    *request.uri_mut() = path.into();
    let has_unknown_length = request.body().size_hint().exact().is_none();
    let headers = request.headers_mut();
    if !(target.preserves_host && headers.contains_key(HOST)) {
        headers.insert(HOST, target.host_header.clone());
    }
    // Without this header, hyper sends no body of unknown length with a GET.
    if has_unknown_length {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // RFC 9110, section 10.1.4.
    if headers.contains_key(TE) {
        headers.append(CONNECTION, HeaderValue::from_static("te"));
    }
}
