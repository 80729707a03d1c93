//! A gateway whose upstream is a listener, on which the test writes exact bytes.

use tokio::net::TcpListener;
use vcore_test_support::http::RawConnection;

use super::gateway::Gateway;

pub const EMPTY_RESPONSE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

pub async fn start_with_listener(flags: &str) -> (Gateway, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (Gateway::start(&url, flags).await, listener)
}

/// Accepts a connection, and reads the head of its first request.
pub async fn accept_request(listener: &TcpListener) -> RawConnection {
    let mut connection = RawConnection::accept(listener).await;
    connection.read_head().await;
    connection
}
