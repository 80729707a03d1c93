//! Receives a message body in either protocol, and sends one on an HTTP/2 stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::error::BoxError;

/// The failure of a connection or a stream.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TransportError {
    #[error(transparent)]
    Http1(#[from] hyper::Error),
    #[error(transparent)]
    Http2(#[from] h2::Error),
}

/// The body of a client's request, or of an upstream's response.
pub(crate) enum IncomingBody {
    Http1(Incoming),
    Http2 {
        stream: RecvStream,
        /// What remains of `Content-Length`, which `h2` enforces.
        remaining_bytes: Option<u64>,
    },
}

impl IncomingBody {
    pub fn from_http2(stream: RecvStream, headers: &HeaderMap) -> Self {
        let length = headers.get(CONTENT_LENGTH);
        Self::Http2 {
            stream,
            remaining_bytes: length.and_then(|value| value.to_str().ok()?.parse().ok()),
        }
    }
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = TransportError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, TransportError>>> {
        let (stream, remaining_bytes) = match &mut *self {
            Self::Http1(body) => return Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Http2 {
                stream,
                remaining_bytes,
            } => (stream, remaining_bytes),
        };
        let Some(data) = ready!(stream.poll_data(cx)?) else {
            let trailers = ready!(stream.poll_trailers(cx))?;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        stream.flow_control().release_capacity(data.len())?;
        *remaining_bytes = remaining_bytes.map(|bytes| bytes.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2 { stream, .. } => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2 {
                remaining_bytes, ..
            } => remaining_bytes.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

/// Sends `body` on `stream`, one frame ahead of flow control. An error of `body` resets the stream.
pub(crate) async fn send_http2_body(
    mut stream: SendStream<Bytes>,
    body: impl Body<Data = Bytes, Error: Into<BoxError>>,
) -> Result<(), h2::Error> {
    let mut body = pin!(body);
    loop {
        let next_frame = poll_fn(|cx| {
            if let Poll::Ready(reason) = stream.poll_reset(cx)? {
                return Poll::Ready(Err(h2::Error::from(reason)));
            }
            let result = ready!(body.as_mut().poll_frame(cx)).transpose();
            let result = result.map_err(|error| get_reset_reason(&error.into()));
            Poll::Ready(Ok(result.inspect_err(|reason| stream.send_reset(*reason))?))
        });
        let data = match next_frame.await?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(frame)) => {
                let mut trailers = frame.into_trailers().unwrap_or_default();
                // `h2` refuses these, and would leave the stream open.
                let names = trailers.keys().filter(|name| is_hop_by_hop(name.as_str()));
                for name in Vec::from_iter(names.cloned()) {
                    trailers.remove(name);
                }
                return stream.send_trailers(trailers);
            }
            None => return stream.send_data(Bytes::new(), true),
        };
        let is_last = body.is_end_stream();
        if !data.is_empty() {
            wait_for_capacity(&mut stream).await?;
        } else if !is_last {
            continue;
        }
        stream.send_data(data, is_last)?;
        if is_last {
            return Ok(());
        }
    }
}

/// Completes when earlier data has left the send buffer, and the peer's window is open. Reserving
/// more than one byte would withhold the connection's window from other streams.
async fn wait_for_capacity(stream: &mut SendStream<Bytes>) -> Result<(), h2::Error> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let capacity = poll_fn(|cx| stream.poll_capacity(cx)).await;
        capacity.ok_or(Reason::STREAM_CLOSED)??;
    }
    Ok(())
}

/// Returns the reason that `error` carries, or else `INTERNAL_ERROR`.
pub(super) fn get_reset_reason(error: &BoxError) -> Reason {
    let reason = error.downcast_ref().and_then(h2::Error::reason);
    reason.unwrap_or(Reason::INTERNAL_ERROR)
}

/// Returns `true` for a header or trailer that applies to one connection only.
#[inline]
pub(crate) fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}
