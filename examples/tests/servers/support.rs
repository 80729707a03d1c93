//! A server on an ephemeral port, and clients for it.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::http::Response;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use vcore::admission::Admit;
use vcore_test_support::wait_until_async;

pub async fn bind_listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn spawn_server(app: Router) -> SocketAddr {
    let (listener, address) = bind_listener().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

pub async fn fetch_response(server: SocketAddr, path: &str) -> Response<Incoming> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
    let url = format!("http://{server}{path}").parse().unwrap();
    client.get(url).await.unwrap()
}

/// Sends a request. Dropping the stream disconnects.
pub async fn send_request(server: SocketAddr, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

pub async fn wait_until_in_use(admitter: &impl Admit, cores: u32) {
    let description = format!("{cores} cores are in use");
    wait_until_async(&description, async || admitter.snapshot().in_use == cores).await;
}

pub async fn wait_until_queued(admitter: &impl Admit, job_count: u32) {
    let description = format!("{job_count} jobs are queued");
    wait_until_async(&description, async || {
        admitter.snapshot().queued == job_count
    })
    .await;
}
