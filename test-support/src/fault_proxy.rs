//! A TCP proxy on loopback that can simulate a network partition, or delay one request.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::wait::TEST_TIMEOUT;

/// Forwards connections to one loopback port, until its runtime ends.
pub struct FaultProxy {
    /// The `http://` URL of the proxy.
    pub url: String,
    state: Arc<ProxyState>,
}

struct ProxyState {
    is_partitioned: watch::Sender<bool>,
    interceptor: Mutex<Option<RequestInterceptor>>,
}

struct RequestInterceptor {
    pattern: &'static str,
    sender: oneshot::Sender<DelayedRequest>,
}

/// An HTTP/2 request that the client has sent, and the server has not received.
pub struct DelayedRequest {
    server: TcpStream,
    bytes: Vec<u8>,
}

impl FaultProxy {
    /// Starts a proxy to `port`.
    pub async fn start(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(ProxyState {
            is_partitioned: watch::Sender::new(false),
            interceptor: Mutex::default(),
        });
        let task_state = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve_connection(client, port, task_state.clone()));
            }
        });
        Self { url, state }
    }

    /// Stops forwarding. Connections stay open, so neither end is notified.
    pub fn partition(&self) {
        self.state.is_partitioned.send_replace(true);
    }

    /// Closes the partitioned connections, and forwards new ones.
    pub fn heal(&self) {
        self.state.is_partitioned.send_replace(false);
    }

    /// Intercepts the next request that contains `pattern`, and then starts a partition.
    pub fn partition_at_request(
        &self,
        pattern: &'static str,
    ) -> impl Future<Output = DelayedRequest> + use<> {
        let (sender, receiver) = oneshot::channel();
        *self.state.interceptor.lock().unwrap() = Some(RequestInterceptor { pattern, sender });
        async move {
            let request = timeout(TEST_TIMEOUT, receiver).await;
            request
                .unwrap_or_else(|_| panic!("no request contained {pattern:?}"))
                .unwrap()
        }
    }
}

impl DelayedRequest {
    /// Sends the request, and waits for a gRPC response. The client never receives it.
    pub async fn deliver(mut self) {
        self.server.write_all(&self.bytes).await.unwrap();
        // Responses end with trailers: a HEADERS frame (type 1) with END_STREAM and END_HEADERS.
        let is_trailers_frame = |header: &[u8]| matches!(header, [0, 0, _, 1, 5, 0, 0, _, _]);
        let mut response = Vec::new();
        let read_response = async {
            while !response.windows(9).any(is_trailers_frame) {
                let byte_count = self.server.read_buf(&mut response).await.unwrap();
                assert!(byte_count > 0, "the server closed the connection");
            }
        };
        timeout(TEST_TIMEOUT, read_response)
            .await
            .expect("the server did not respond");
    }
}

async fn serve_connection(mut client: TcpStream, port: u16, state: Arc<ProxyState>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else {
        return;
    };
    drop((client.set_nodelay(true), server.set_nodelay(true)));
    let mut is_partitioned = state.is_partitioned.subscribe();
    let intercepted = tokio::select! {
        biased;
        _ = is_partitioned.wait_for(|is_partitioned| *is_partitioned) => None,
        result = forward_bytes(&mut client, &mut server, &state) => match result {
            Ok(Some(intercepted)) => Some(intercepted),
            _ => return,
        },
    };
    if let Some((interceptor, bytes)) = intercepted {
        state.is_partitioned.send_replace(true);
        drop(interceptor.sender.send(DelayedRequest { server, bytes }));
    }
    drop(
        is_partitioned
            .wait_for(|is_partitioned| !is_partitioned)
            .await,
    );
}

/// Copies in both directions until one end closes, or a request is intercepted.
async fn forward_bytes(
    client: &mut TcpStream,
    server: &mut TcpStream,
    state: &ProxyState,
) -> io::Result<Option<(RequestInterceptor, Vec<u8>)>> {
    let (mut client_reader, mut client_writer) = client.split();
    let (mut server_reader, mut server_writer) = server.split();
    let forward_requests = async {
        let mut bytes = Vec::with_capacity(1 << 16);
        while client_reader.read_buf(&mut bytes).await? > 0 {
            let matches = |interceptor: &mut RequestInterceptor| {
                String::from_utf8_lossy(&bytes).contains(interceptor.pattern)
            };
            if let Some(interceptor) = state.interceptor.lock().unwrap().take_if(matches) {
                return Ok(Some((interceptor, bytes)));
            }
            server_writer.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(None)
    };
    tokio::select! {
        result = forward_requests => result,
        result = tokio::io::copy(&mut server_reader, &mut client_writer) => result.map(|_| None),
    }
}
