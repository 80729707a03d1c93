//! Serves the mock over HTTP/1.1 on loopback.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::state::{Dialect, Fault, LivyState, RecordedRequest};

const FAULT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A Livy server on an ephemeral port. It stops with the test's runtime.
#[derive(Debug)]
pub struct MockLivy {
    /// The scheme and address, without the base path.
    pub url: String,
    /// The listening address.
    pub address: SocketAddr,
    state: Arc<Mutex<LivyState>>,
}

impl MockLivy {
    /// Starts a server without jobs.
    pub async fn start(dialect: Dialect) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(LivyState::new(dialect)));
        let shared_state = Arc::clone(&state);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = Arc::clone(&shared_state);
                let service = service_fn(move |request| serve_request(Arc::clone(&state), request));
                let mut builder = http1::Builder::new();
                tokio::spawn(
                    builder
                        .half_close(true)
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self {
            url: format!("http://{address}"),
            address,
            state,
        }
    }

    /// Locks the state. The server blocks meanwhile, so do not hold the guard across an `await`.
    pub fn lock_state(&self) -> MutexGuard<'_, LivyState> {
        self.state.lock().unwrap()
    }
}

async fn serve_request(
    state: Arc<Mutex<LivyState>>,
    request: Request<Incoming>,
) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (response, is_create) = {
        let mut state = state.lock().unwrap();
        let (base_path, target) = (state.dialect.get_base_path(), head.uri.to_string());
        let target = match target.split_at_checked(base_path.len()) {
            Some((prefix, rest)) if prefix.eq_ignore_ascii_case(base_path) => rest,
            _ => "/",
        };
        state.requests.push(RecordedRequest {
            method: head.method.clone(),
            target: target.to_owned(),
            authorization: (head.headers.get(AUTHORIZATION))
                .map(|value| value.to_str().unwrap().to_owned()),
            time: Instant::now(),
        });
        let job_count = state.jobs.len();
        let response = state.handle_request(&head, target.split('?').next().unwrap(), &body);
        (
            response,
            head.method == Method::POST && state.jobs.len() > job_count,
        )
    };
    if is_create {
        let get_fault = || state.lock().unwrap().fault;
        while get_fault() == Some(Fault::DelayCreateResponse) {
            tokio::time::sleep(FAULT_POLL_INTERVAL).await;
        }
        if get_fault() == Some(Fault::DropCreateResponse) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
    }

    let (mut response, body) = response.into_parts();
    let mut body = if body.is_null() {
        Vec::new()
    } else {
        body.to_string().into_bytes()
    };
    response
        .headers
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Apache Livy compresses every response if the client allows it.
    let encodings = head.headers.get(ACCEPT_ENCODING);
    if !body.is_empty() && encodings.is_some_and(|value| value.to_str().unwrap().contains("gzip")) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        response
            .headers
            .insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(Response::from_parts(response, Full::from(body)))
}
