//! Serves HTTP/2 with `h2`, with a task for each stream.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderValue, Request, Response};
use hyper::body::Body;
use tokio::sync::oneshot;

use super::body::{IncomingBody, get_reset_reason, send_http2_body};
use super::connection::{ConnectionState, InFlightGuard, MAX_HEAD_BYTES, RequestHandler};
use super::http1::ClientStream;
use super::interim::InterimQueue;
use crate::error::BoxError;

const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 * 1024;
/// The sum of all stream windows, so that unread bodies of queued requests cannot block others.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;

/// Serves `stream` until it closes. When `shutdown` completes, it sends `GOAWAY`.
pub(super) async fn serve_http2(
    stream: ClientStream,
    state: Arc<ConnectionState>,
    handler: impl RequestHandler,
    mut shutdown: oneshot::Receiver<()>,
) -> Result<(), h2::Error> {
    let mut connection = Builder::new()
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_STREAMS)
        .handshake(stream)
        .await?;
    loop {
        let accepted = tokio::select! {
            biased;
            _ = &mut shutdown, if !shutdown.is_terminated() => {
                connection.graceful_shutdown();
                continue;
            }
            accepted = connection.accept() => accepted,
        };
        let Some((request, responder)) = accepted.transpose()? else {
            return Ok(());
        };
        let (head, stream) = request.into_parts();
        let body = IncomingBody::from_http2(stream, &head.headers);
        let interim_queue = Arc::new(InterimQueue::default());
        let guard = InFlightGuard::new(&state, Some(Arc::clone(&interim_queue)));
        let response = handler.handle_request(Request::from_parts(head, body), guard);
        tokio::spawn(async move {
            if let Err(error) = serve_stream(responder, response, &interim_queue).await {
                tracing::debug!(%error, "client stream failed");
            }
        });
    }
}

/// Sends what arrives in `interim_queue`, and then `response`. A reset from the client drops it.
async fn serve_stream<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    mut responder: SendResponse<Bytes>,
    response: impl Future<Output = Result<Response<B>, impl Into<BoxError>>>,
    interim_queue: &InterimQueue,
) -> Result<(), h2::Error> {
    let (mut head, body) = {
        let mut response = pin!(response);
        let wait_for_response = poll_fn(|cx| {
            let poll = response.as_mut().poll(cx);
            for interim_response in interim_queue.take_responses() {
                responder.send_informational(interim_response)?;
            }
            let reason = match poll {
                Poll::Ready(Ok(response)) => return Poll::Ready(Ok(response)),
                Poll::Ready(Err(error)) => get_reset_reason(&error.into()),
                Poll::Pending => return responder.poll_reset(cx).map(|reason| Err(reason?.into())),
            };
            responder.send_reset(reason);
            Poll::Ready(Err(h2::Error::from(reason)))
        });
        wait_for_response.await?.into_parts()
    };
    head.headers.entry(DATE).or_insert_with(format_date);
    let is_empty = body.is_end_stream();
    if !is_empty && let Some(length) = body.size_hint().exact() {
        (head.headers.entry(CONTENT_LENGTH)).or_insert_with(|| length.into());
    }
    let stream = responder.send_response(Response::from_parts(head, ()), is_empty)?;
    match is_empty {
        true => Ok(()),
        false => send_http2_body(stream, body).await,
    }
}

fn format_date() -> HeaderValue {
    HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now())).expect("a date is ASCII")
}
