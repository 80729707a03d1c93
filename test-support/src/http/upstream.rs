//! An upstream server whose handlers keep running after the connection closes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::channel::Sender;
use http_body_util::{BodyExt, Channel};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio_rustls::TlsAcceptor;

use crate::wait_until_async;

/// An HTTP/1 and HTTP/2 server that counts its concurrent requests.
///
/// The query string selects the behaviour:
///
/// | Query | Response |
/// |---|---|
/// | `hold` | waits for [`release_request`](Self::release_request), then echoes |
/// | a number | sleeps for that many milliseconds, then echoes |
/// | `half` | sends `first half`, waits for `release_request`, then sends `second half` |
/// | `flood` | sends an endless body |
/// | other | echoes |
///
/// An echo is a JSON object with `method`, `uri`, `version`, `headers` and `body`. `body` is null
/// if the request body was truncated.
#[derive(Debug)]
pub struct MockUpstream {
    /// The scheme and address, without a path.
    pub url: String,
    /// The listening address.
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Debug)]
struct State {
    active_count: AtomicUsize,
    peak_active_count: AtomicUsize,
    request_count: AtomicUsize,
    connection_count: AtomicUsize,
    releases: Semaphore,
}

impl MockUpstream {
    /// Starts a cleartext server on an ephemeral port.
    pub async fn start() -> Self {
        Self::start_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), None)
    }

    /// Starts a TLS server on an ephemeral port.
    pub async fn start_with_tls(tls: TlsAcceptor) -> Self {
        Self::start_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), Some(tls))
    }

    /// Serves all further connections of `listener`.
    pub fn start_on(listener: TcpListener, tls: Option<TlsAcceptor>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            active_count: AtomicUsize::new(0),
            peak_active_count: AtomicUsize::new(0),
            request_count: AtomicUsize::new(0),
            connection_count: AtomicUsize::new(0),
            releases: Semaphore::new(0),
        });
        tokio::spawn(accept_connections(listener, tls, Arc::clone(&state)));
        Self {
            url: format!("{scheme}://{address}"),
            address,
            state,
        }
    }

    /// Lets one `hold` or `half` request continue.
    pub fn release_request(&self) {
        self.state.releases.add_permits(1);
    }

    /// Returns the number of requests in progress.
    pub fn get_active_count(&self) -> usize {
        self.state.active_count.load(Ordering::SeqCst)
    }

    /// Returns the maximum number of requests that were in progress at once.
    pub fn get_peak_active_count(&self) -> usize {
        self.state.peak_active_count.load(Ordering::SeqCst)
    }

    /// Returns the number of requests received.
    pub fn get_request_count(&self) -> usize {
        self.state.request_count.load(Ordering::SeqCst)
    }

    /// Returns the number of connections accepted.
    pub fn get_connection_count(&self) -> usize {
        self.state.connection_count.load(Ordering::SeqCst)
    }

    /// Waits until exactly `expected` requests are in progress.
    pub async fn wait_for_active_count(&self, expected: usize) {
        let description = format!("the upstream has {expected} active requests");
        wait_until_async(&description, async || self.get_active_count() == expected).await;
    }
}

async fn accept_connections(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        state.connection_count.fetch_add(1, Ordering::SeqCst);
        match &tls {
            None => spawn_connection(stream, Arc::clone(&state)),
            Some(tls) => {
                if let Ok(stream) = tls.accept(stream).await {
                    spawn_connection(stream, Arc::clone(&state));
                }
            }
        }
    }
}

fn spawn_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    state: Arc<State>,
) {
    let service = service_fn(move |request| {
        let (head_guard, head_ready) = oneshot::channel();
        let (sender, body) = Channel::<Bytes, Infallible>::new(1);
        let state = Arc::clone(&state);
        tokio::spawn(handle_request(state, request, head_guard, sender));
        let response = Response::builder()
            .header("connection", "x-private")
            .header("x-private", "1")
            .header("keep-alive", "timeout=9")
            .header("trailer", "x-outcome");
        async move {
            let _ = head_ready.await;
            response.body(body)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().half_close(true);
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    tokio::spawn(connection.into_owned());
}

/// Dropping `head_guard` sends the response head.
async fn handle_request(
    state: Arc<State>,
    request: Request<Incoming>,
    head_guard: oneshot::Sender<()>,
    mut body: Sender<Bytes>,
) {
    state.request_count.fetch_add(1, Ordering::SeqCst);
    let active_count = state.active_count.fetch_add(1, Ordering::SeqCst) + 1;
    (state.peak_active_count).fetch_max(active_count, Ordering::SeqCst);
    let wait_for_release = async || state.releases.acquire().await.unwrap().forget();
    let text = match request.uri().query().unwrap_or("") {
        "flood" => {
            drop(head_guard);
            let chunk = Bytes::from(vec![b'x'; 1 << 16]);
            while body.send_data(chunk.clone()).await.is_ok() {}
            String::new()
        }
        "half" => {
            drop(head_guard);
            let _ = body.send_data("first half".into()).await;
            wait_for_release().await;
            "second half".to_owned()
        }
        query => {
            if query == "hold" {
                wait_for_release().await;
            } else if let Ok(millis) = query.parse() {
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            let echo = echo_request(request).await;
            drop(head_guard);
            echo
        }
    };
    state.active_count.fetch_sub(1, Ordering::SeqCst);
    let _ = body.send_data(text.into()).await;
    let outcome = ("x-outcome".parse().unwrap(), "done".parse().unwrap());
    let _ = body.send_trailers(HeaderMap::from_iter([outcome])).await;
}

async fn echo_request(request: Request<Incoming>) -> String {
    let (head, body) = request.into_parts();
    let body = body.collect().await.ok().map(|body| body.to_bytes());
    let headers: serde_json::Map<_, _> = (head.headers.iter())
        .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
        .collect();
    let echo = json!({
        "method": head.method.as_str(),
        "uri": head.uri.to_string(),
        "version": format!("{:?}", head.version),
        "headers": headers,
        "body": body.as_deref().map(String::from_utf8_lossy),
    });
    echo.to_string()
}
