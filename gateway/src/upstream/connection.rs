//! One connection to an upstream, in HTTP/1.1 or HTTP/2.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Request, Response, Uri};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::http1::{self, Http1Connection};
use super::http2::{self, Http2Connection, Http2Stream};
use super::interim::InterimResponses;
use super::target::{ALPN_HTTP2, Target};
use super::upload::RequestBody;
use crate::proxy_error::ProxyError;
use crate::transport::body::{IncomingBody, TransportError};
use crate::transport::socket::{BoxedStream, Socket, SocketHandle};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The connection that one request is using.
pub(super) enum UpstreamConnection {
    Http1(Box<Http1Connection>),
    Http2(Http2Stream),
}

/// Why an attempt got no response head.
pub(super) struct SendError {
    pub error: TransportError,
    /// No part of the request was written.
    pub is_unsent: bool,
}

/// The head of a response that has yet to arrive.
pub(super) enum PendingResponse {
    Http1(http1::ResponseFuture),
    Http2(h2::client::ResponseFuture),
    /// No HTTP/2 stream could be opened. `None` once the error has been returned.
    Unsent(Option<h2::Error>),
}

impl PendingResponse {
    /// Returns the final response. Those that precede it on an HTTP/2 stream go to `interim`.
    #[inline]
    pub fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        interim: &mut InterimResponses,
    ) -> Poll<Result<Response<IncomingBody>, SendError>> {
        match self {
            Self::Http1(future) => Poll::Ready(match ready!(future.as_mut().poll(cx)) {
                Ok(response) => Ok(response.map(IncomingBody::Http1)),
                Err(error) => Err(SendError {
                    is_unsent: error.message().is_some(),
                    error: error.into_error().into(),
                }),
            }),
            Self::Http2(future) => {
                // `future` reports an error again below.
                while let Some(Ok(response)) = ready!(future.poll_informational(cx)) {
                    interim.add_response(response);
                }
                let result = ready!(Pin::new(future).poll(cx)).map_err(|error| SendError {
                    error: error.into(),
                    is_unsent: false,
                });
                let (head, stream) = result?.into_parts();
                let body = IncomingBody::from_http2(stream, &head.headers);
                Poll::Ready(Ok(Response::from_parts(head, body)))
            }
            Self::Unsent(error) => Poll::Ready(Err(SendError {
                error: error.take().expect("polled after completion").into(),
                is_unsent: true,
            })),
        }
    }
}

impl UpstreamConnection {
    /// Connects to `address`. With `needs_http1`, HTTP/2 is not used even if `target` supports it.
    pub async fn open(
        target: &Target,
        address: SocketAddr,
        needs_http1: bool,
    ) -> Result<Self, ProxyError> {
        let connect = async {
            let stream = TcpStream::connect(address).await?;
            let (socket, handle) = Socket::new(stream)?;
            let socket = socket.ignore_write_reset();
            let Some(tls) = &target.tls else {
                let stream: BoxedStream = Box::new(socket);
                return Ok((stream, handle, target.uses_http2 && !needs_http1));
            };
            let connector = match needs_http1 {
                true => &tls.http1_connector,
                false => &tls.connector,
            };
            let stream = connector.connect(tls.server_name.clone(), socket).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
            Ok((Box::new(stream), handle, is_http2))
        };
        let (stream, socket, is_http2) = timeout(CONNECT_TIMEOUT, connect)
            .await
            .map_err(|_| ProxyError::ConnectTimeout(CONNECT_TIMEOUT))?
            .map_err(ProxyError::Connect)?;
        Ok(match is_http2 {
            true => {
                let result = Http2Connection::start(stream, socket).await;
                let connection = result.map_err(|error| ProxyError::Upstream(error.into()))?;
                Self::Http2(Http2Stream::new(connection))
            }
            false => {
                let result = Http1Connection::start(stream, socket).await;
                Self::Http1(result.map_err(|error| ProxyError::Upstream(error.into()))?)
            }
        })
    }

    /// Sends a copy of `head`, addressed to `target`, with `body`.
    pub fn send_request(
        &mut self,
        head: &Parts,
        body: RequestBody,
        target: &Target,
    ) -> Result<PendingResponse, ProxyError> {
        let mut request = Request::new(body);
        *request.method_mut() = head.method.clone();
        *request.headers_mut() = head.headers.clone();
        let path = build_upstream_path(&head.uri, target)?;
        Ok(match self {
            Self::Http1(connection) => {
                http1::prepare_request(&mut request, path, target);
                PendingResponse::Http1(connection.send_request(request))
            }
            Self::Http2(stream) => {
                http2::prepare_request(&mut request, path, target)?;
                match stream.send_request(request) {
                    Ok(response) => PendingResponse::Http2(response),
                    Err(error) => PendingResponse::Unsent(Some(error)),
                }
            }
        })
    }

    pub fn get_socket(&self) -> &SocketHandle {
        match self {
            Self::Http1(connection) => &connection.socket,
            Self::Http2(stream) => &stream.connection.socket,
        }
    }

    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    /// Polls an HTTP/1.1 connection, or the request body of an HTTP/2 stream.
    pub fn drive_io(&mut self, cx: &mut Context<'_>) {
        match self {
            Self::Http1(connection) => connection.drive_io(cx),
            Self::Http2(stream) => stream.drive_upload(cx),
        }
    }
}

fn build_upstream_path(uri: &Uri, target: &Target) -> Result<PathAndQuery, ProxyError> {
    match uri.path_and_query() {
        Some(path) if target.base_path.is_empty() => Ok(path.clone()),
        path => {
            let path = path.map_or("/", PathAndQuery::as_str);
            PathAndQuery::try_from(format!("{}{path}", target.base_path))
                .map_err(|error| ProxyError::BadRequest(error.to_string()))
        }
    }
}
