//! A TCP connection on which a test writes and reads exact bytes.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::TEST_TIMEOUT;

/// Either end of a TCP connection. Dropping it closes the connection.
#[derive(Debug)]
pub struct RawConnection(BufReader<TcpStream>);

impl RawConnection {
    /// Connects to `server` and writes `text`.
    pub async fn connect(server: SocketAddr, text: &str) -> Self {
        let mut connection = Self::from_stream(TcpStream::connect(server).await.unwrap());
        connection.write_text(text).await;
        connection
    }

    /// Accepts the next connection of `listener`.
    pub async fn accept(listener: &TcpListener) -> Self {
        let accepted = timeout(TEST_TIMEOUT, listener.accept()).await;
        Self::from_stream(accepted.expect("no connection arrived").unwrap().0)
    }

    /// Wraps a connected `stream`.
    pub fn from_stream(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// Connects to `server` and writes an HTTP/1.1 `GET` of `target`.
    pub async fn send_get(server: SocketAddr, target: &str) -> Self {
        let request = format!("GET {target} HTTP/1.1\r\nhost: test\r\n\r\n");
        Self::connect(server, &request).await
    }

    /// Writes all of `text`.
    pub async fn write_text(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Half-closes the connection.
    pub async fn shut_down_write(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Reads up to and including `delimiter`, or until the connection closes or is reset.
    /// Each byte becomes one `char`.
    pub async fn read_until(&mut self, delimiter: &str) -> String {
        let mut text = String::new();
        let read_text = async {
            while !text.ends_with(delimiter)
                && let Ok(byte) = self.0.read_u8().await
            {
                text.push(byte.into());
            }
        };
        let result = timeout(TEST_TIMEOUT, read_text).await;
        assert!(result.is_ok(), "expected {delimiter:?}, read {text:?}");
        text
    }

    /// Reads until the connection closes or is reset.
    pub async fn read_to_end(&mut self) -> String {
        // No byte maps to this character.
        self.read_until("\u{100}").await
    }

    /// Discards input until the connection ends. Returns the error if it was reset.
    pub async fn wait_for_close(&mut self) -> io::Result<()> {
        let mut sink = tokio::io::sink();
        let result = timeout(TEST_TIMEOUT, tokio::io::copy(&mut self.0, &mut sink)).await;
        result.expect("the connection stayed open").map(drop)
    }

    /// Reads the head of an HTTP/1 request or response.
    pub async fn read_head(&mut self) -> String {
        self.read_until("\r\n\r\n").await
    }

    /// Reads the head of a response, and returns its status code.
    pub async fn read_status(&mut self) -> u16 {
        let head = self.read_head().await;
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
        status.unwrap_or_else(|| panic!("no status line in {head:?}"))
    }

    /// Returns the stream, for operations that this type lacks.
    pub fn get_stream(&mut self) -> &mut BufReader<TcpStream> {
        &mut self.0
    }
}
