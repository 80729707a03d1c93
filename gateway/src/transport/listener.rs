//! A listening socket with a limit on open connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONNECTION, EXPECT, RETRY_AFTER};
use http::{Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Empty};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use vcore::{Gate, OwnedPermit};

use super::body::IncomingBody;
use super::connection::{ConnectionOptions, InFlightGuard, serve_connection};
use crate::telemetry::{ErrorCause, report_error};

const BACKLOG: u32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The number of connections over the limit that are being sent status 503 at once.
pub const MAX_REJECTIONS: u32 = 32;
/// How long such a connection may take to send a request head, and a body.
const REJECTION_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const REJECTION_TIMEOUT: Duration = Duration::from_secs(10);
const FULL_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Listener {
    socket: TcpListener,
    /// The bound address, whose port is never 0.
    pub address: SocketAddr,
    /// Each open connection holds one core.
    pub connections: Gate,
    /// Each connection that is being rejected holds one core.
    rejections: Gate,
}

impl Listener {
    pub fn bind(address: SocketAddr, max_connections: u32) -> anyhow::Result<Self> {
        let open_socket = || {
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = open_socket().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            connections: Gate::new(max_connections, 0)?,
            rejections: Gate::new(MAX_REJECTIONS, 0)?,
        })
    }

    /// Returns the next connection within the limit, its peer address, and the permit that counts
    /// it as open. Other connections get status 503, over `tls` if it is set. Cancel safe.
    pub async fn accept_connection(
        &self,
        tls: Option<&TlsAcceptor>,
    ) -> (TcpStream, SocketAddr, OwnedPermit) {
        loop {
            // Meanwhile, new connections wait in the backlog.
            while is_full(&self.rejections) && is_full(&self.connections) {
                sleep(FULL_POLL_INTERVAL).await;
            }
            match self.socket.accept().await {
                Ok((stream, peer)) => match self.connections.try_admit_owned(1) {
                    Ok(permit) => return (stream, peer, permit),
                    Err(_) => self.reject_connection(stream, tls),
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    report_error(ErrorCause::AcceptFailed, &error);
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    fn reject_connection(&self, stream: TcpStream, tls: Option<&TlsAcceptor>) {
        let (address, limit) = (self.address, self.connections.snapshot().ceiling);
        let message = format_args!("{address} is at its limit of {limit} connections");
        report_error(ErrorCause::TooManyConnections, &message);
        let Ok(permit) = self.rejections.try_admit_owned(1) else {
            return;
        };
        let options = ConnectionOptions {
            client_timeout: REJECTION_IDLE_TIMEOUT,
            tls: tls.cloned(),
            drain: CancellationToken::new(),
        };
        let drain = options.drain.clone();
        let handle_request = move |request, guard| reject_request(request, guard, drain.clone());
        tokio::spawn(async move {
            let connection = serve_connection(stream, options, handle_request);
            if timeout(REJECTION_TIMEOUT * 2, connection).await.is_err() {
                tracing::debug!("a rejected connection did not close in time");
            }
            drop(permit);
        });
    }
}

/// Responds with 503 and closes the connection. It first reads the body, because many clients read
/// no response until they have sent it all.
async fn reject_request(
    request: Request<IncomingBody>,
    _guard: InFlightGuard,
    drain: CancellationToken,
) -> Result<Response<Empty<Bytes>>, http::Error> {
    let (head, mut body) = request.into_parts();
    if !head.headers.contains_key(EXPECT) {
        let discard_body = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = timeout(REJECTION_TIMEOUT, discard_body).await;
    }
    drain.cancel();
    let mut response = Response::builder().status(StatusCode::SERVICE_UNAVAILABLE);
    if head.version != Version::HTTP_2 {
        response = response.header(CONNECTION, "close");
    }
    response.header(RETRY_AFTER, 1).body(Empty::new())
}

fn is_full(gate: &Gate) -> bool {
    let snapshot = gate.snapshot();
    snapshot.in_use >= snapshot.ceiling
}
