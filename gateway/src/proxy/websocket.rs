//! Relays bytes both ways after a WebSocket handshake.

use std::io;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};

use crate::proxy_error::ProxyError;
use crate::transport::socket::SocketHandle;
use crate::upstream::Tunnel;

/// Activity checks per idle timeout. With 4, the timeout fires at most 25% late.
const CHECKS_PER_TIMEOUT: u32 = 4;

/// Completes when the upstream closes, either side fails, or no data moves for `idle_timeout`.
pub(super) async fn relay_websocket(
    client: OnUpgrade,
    upstream: Tunnel,
    idle_timeout: Duration,
) -> Result<(), ProxyError> {
    let client = client.await.map_err(|_| ProxyError::ClientDisconnected)?;
    let (mut client_reader, mut client_writer) = split(TokioIo::new(client));
    let (upstream_reader, mut upstream_writer) = split(upstream.stream);
    let mut upstream_reader = upstream.buffered.chain(upstream_reader);
    let relay_to_upstream = async {
        copy(&mut client_reader, &mut upstream_writer).await?;
        upstream_writer.shutdown().await?;
        std::future::pending::<io::Result<()>>().await
    };
    let relay_to_client = async {
        copy(&mut upstream_reader, &mut client_writer).await?;
        client_writer.shutdown().await
    };
    let result = tokio::select! {
        result = relay_to_upstream => result,
        result = relay_to_client => result,
        () = wait_until_idle(&upstream.socket, idle_timeout) => {
            return Err(ProxyError::UpstreamTimeout(idle_timeout));
        }
    };
    if let Err(error) = result {
        // Either peer may end a WebSocket with a reset.
        tracing::debug!(%error, "WebSocket closed");
    }
    Ok(())
}

async fn wait_until_idle(socket: &SocketHandle, idle_timeout: Duration) {
    let count_operations = || socket.get_read_count() + socket.get_write_count();
    let mut idle_checks = 0;
    while idle_checks < CHECKS_PER_TIMEOUT {
        let previous_count = count_operations();
        tokio::time::sleep(idle_timeout / CHECKS_PER_TIMEOUT).await;
        idle_checks = match count_operations() == previous_count {
            true => idle_checks + 1,
            false => 0,
        };
    }
}
