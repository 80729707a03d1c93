//! Serves HTTP/1 with hyper, and writes the interim responses that hyper's server cannot send.
//!
//! hyper flushes its stream only when its own buffer is empty. While a request has no response yet,
//! that is a boundary between messages, so interim responses are written there. The final response
//! is withheld from hyper until then.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{Request, Response, Version};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use ureq_proto::server::{RecvRequestResult, Reply};

use super::body::IncomingBody;
use super::connection::{ConnectionState, InFlightGuard, MAX_HEAD_BYTES, RequestHandler};
use super::interim::compute_header_size;
use super::socket::BoxedStream;

const MAX_STATUS_LINE_BYTES: usize = 64;

/// Serves `stream` until it closes, or until it is idle after `shutdown` has completed.
pub(super) async fn serve_http1(
    stream: ClientStream,
    handler: impl RequestHandler,
    shutdown: oneshot::Receiver<()>,
) -> hyper::Result<()> {
    let state = &Arc::clone(&stream.state);
    let service = service_fn(move |request: Request<_>| {
        let guard = InFlightGuard::new(state, None);
        let response = handler.handle_request(request.map(IncomingBody::Http1), guard);
        async move {
            let result = response.await;
            // The flush that empties the queue wakes this task.
            poll_fn(|_| match state.interim_queue.is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            })
            .await;
            result
        }
    });
    let connection = Builder::new()
        .max_buf_size(MAX_HEAD_BYTES as usize)
        // Where `wait_for_peer_close` cannot see a `FIN`, hyper must treat it as a disconnect.
        .half_close(cfg!(target_os = "linux"))
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        result = &mut connection => result,
        _ = shutdown => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    }
}

/// A client's stream, which replays what protocol detection has read, and inserts interim responses.
pub(super) struct ClientStream {
    stream: BoxedStream,
    unread_input: Bytes,
    /// Encoded interim responses. They precede any further write.
    unwritten_output: Bytes,
    state: Arc<ConnectionState>,
}

impl ClientStream {
    pub fn new(stream: BoxedStream, unread_input: Bytes, state: Arc<ConnectionState>) -> Self {
        Self {
            stream,
            unread_input,
            unwritten_output: Bytes::new(),
            state,
        }
    }

    #[inline(always)]
    fn poll_write_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten_output.is_empty() {
            let length = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unwritten_output))?;
            if length == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            consume_prefix(&mut self.unwritten_output, length);
        }
        Poll::Ready(Ok(()))
    }
}

/// Removes `length` bytes from `buffer`, and frees its allocation once it is empty.
fn consume_prefix(buffer: &mut Bytes, length: usize) {
    match length == buffer.len() {
        true => *buffer = Bytes::new(),
        false => buffer.advance(length),
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread_input.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.unread_input.len().min(buffer.remaining());
        buffer.put_slice(&self.unread_input[..length]);
        consume_prefix(&mut self.unread_input, length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_write_interim(cx))?;
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_interim(cx))?;
        if !self.state.interim_queue.is_empty() {
            let responses = self.state.interim_queue.take_responses();
            self.unwritten_output = encode_heads(responses).map_err(io::Error::other)?;
            cx.waker().wake_by_ref();
            ready!(self.poll_write_interim(cx))?;
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cold]
fn encode_heads(responses: Vec<Response<()>>) -> Result<Bytes, ureq_proto::Error> {
    let mut output = Vec::new();
    for mut response in responses {
        *response.version_mut() = Version::HTTP_11;
        let mut buffer = vec![0; MAX_STATUS_LINE_BYTES + compute_header_size(response.headers())];
        // The encoder needs a request first. An interim response depends only on its version.
        let mut reply = Reply::new()?;
        reply.try_request(b"GET / HTTP/1.1\r\n\r\n")?;
        let Some(RecvRequestResult::ProvideResponse(reply)) = reply.proceed() else {
            unreachable!("the request is complete and has no body");
        };
        let mut reply = reply.provide(response)?;
        while !reply.is_finished() {
            let length = reply.write(&mut buffer)?;
            output.extend_from_slice(&buffer[..length]);
        }
    }
    Ok(output.into())
}
