//! WebSocket handshakes and tunnels.

use tokio::net::TcpListener;
use vcore_test_support::http::{RawConnection, send_get};

use crate::support::{EMPTY_RESPONSE, Gateway, accept_request, start_with_listener};

const HANDSHAKE: &str =
    "GET / HTTP/1.1\r\nhost: a\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\n\r\n";
const ACCEPTANCE: &str =
    "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";

/// Returns the client's and the upstream's ends, after data has passed in both directions.
async fn open_tunnel(gateway: &Gateway, listener: &TcpListener) -> (RawConnection, RawConnection) {
    let mut client = RawConnection::connect(gateway.address, HANDSHAKE).await;
    let mut upstream = RawConnection::accept(listener).await;
    let request = upstream.read_head().await;
    upstream.write_text(&format!("{ACCEPTANCE}greeting")).await;
    let response = client.read_head().await;
    for head in [&request, &response] {
        assert!(head.contains("connection: upgrade\r\n"), "{head}");
        assert!(head.contains("upgrade: websocket\r\n"), "{head}");
    }
    assert_eq!(client.read_until("greeting").await, "greeting");
    client.write_text("reply").await;
    assert_eq!(upstream.read_until("reply").await, "reply");
    (client, upstream)
}

#[tokio::test]
async fn websocket_holds_cores_and_connection_until_upstream_closes() {
    for flags in ["--ceiling 1", "--ceiling 1 --upstream-http2"] {
        let (gateway, listener) = start_with_listener(flags).await;
        let (mut client, mut upstream) = open_tunnel(&gateway, &listener).await;
        assert_eq!(gateway.get_metric("vcore_gateway_connections").await, 1.0);
        client.shut_down_write().await;
        upstream.wait_for_close().await.unwrap();
        assert_eq!(send_get(gateway.address, "/").await.status, 430);

        upstream.write_text("last").await;
        drop(upstream);
        assert_eq!(client.read_to_end().await, "last");
        gateway.wait_for_load(0, 0).await;
    }
}

#[tokio::test]
async fn idle_websocket_closes_at_upstream_timeout() {
    let (gateway, listener) = start_with_listener("--ceiling 1 --upstream-timeout 1s").await;
    let (mut client, _upstream) = open_tunnel(&gateway, &listener).await;
    assert_eq!(client.read_to_end().await, "");
    gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
async fn declined_handshake_is_an_ordinary_response() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::connect(gateway.address, HANDSHAKE).await;
    accept_request(&listener)
        .await
        .write_text(EMPTY_RESPONSE)
        .await;
    assert_eq!(client.read_status().await, 200);
    assert_eq!(gateway.get_load().await, (0, 0));
}

#[tokio::test]
async fn unrequested_upgrade_gives_502() {
    let (gateway, listener) = start_with_listener("--ceiling 1").await;
    let mut client = RawConnection::send_get(gateway.address, "/").await;
    accept_request(&listener).await.write_text(ACCEPTANCE).await;
    assert_eq!(client.read_status().await, 502);
    gateway.wait_for_load(0, 0).await;
}
