//! Shutdown: the drain delay, the drain, and its interruption.

use std::assert_matches;

use tokio::net::TcpStream;
use vcore_gateway::Error;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get};
use vcore_test_support::wait_until_async;

use crate::support::Gateway;

async fn wait_for_failing_probe(gateway: &Gateway, path: &str) {
    let is_failing = async || send_get(gateway.admin, path).await.status == 503;
    wait_until_async(&format!("{path} fails"), is_failing).await;
}

#[tokio::test]
async fn drain_completes_running_and_queued_requests() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --queue-limit 1").await;
    let _idle = RawConnection::connect(gateway.address, "").await;
    let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
    gateway.wait_for_load(1, 0).await;
    let mut queued = RawConnection::send_get(gateway.address, "/").await;
    gateway.wait_for_load(1, 1).await;

    gateway.handle.request_shutdown();
    wait_for_failing_probe(&gateway, "/healthz").await;
    assert!(TcpStream::connect(gateway.address).await.is_err());
    upstream.release_request();
    assert!(running.read_to_end().await.ends_with("0\r\n\r\n"));
    assert_eq!(queued.read_status().await, 200);
    drop((running, queued, _idle));
    gateway.handle.wait_for_exit().await.unwrap();
}

#[tokio::test]
async fn drain_delay_fails_readyz_while_requests_are_served() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --drain-delay 1h").await;
    gateway.handle.request_shutdown();
    wait_for_failing_probe(&gateway, "/readyz").await;
    assert_eq!(send_get(gateway.admin, "/healthz").await.status, 200);
    assert_eq!(send_get(gateway.address, "/").await.status, 200);
}

#[tokio::test]
async fn interrupted_drain_refuses_queued_requests_and_forwards_none() {
    for (drain_timeout, request_count) in [("20ms", 1), ("1h", 2)].repeat(5) {
        let upstream = MockUpstream::start().await;
        let flags = format!("--ceiling 1 --queue-limit 4 --drain-timeout {drain_timeout}");
        let gateway = Gateway::start(&upstream.url, &flags).await;
        let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
        upstream.wait_for_active_count(1).await;
        let mut queued = Vec::new();
        for _ in 0..4 {
            let request = "POST / HTTP/1.1\r\nhost: test\r\ncontent-length: 2\r\n\r\nok";
            queued.push(RawConnection::connect(gateway.address, request).await);
        }
        gateway.wait_for_load(1, 4).await;

        (0..request_count).for_each(|_| gateway.handle.request_shutdown());
        for mut client in queued {
            assert!(client.read_head().await.contains("x-vcore-cause: closed"));
        }
        assert_eq!(running.read_status().await, 424);
        drop(running);
        assert_matches!(
            gateway.handle.wait_for_exit().await,
            Err(Error::DrainInterrupted {
                cancelled_count: 1,
                refused_count: 4,
                ..
            })
        );
        assert_eq!(upstream.get_request_count(), 1);
    }
}

#[tokio::test]
async fn drain_timeout_during_exempt_request_is_an_error() {
    let upstream = MockUpstream::start().await;
    let config =
        "drain_timeout = '20ms'\ncapacity.ceiling = 1\nroute = [{ path = '/', exempt = true }]";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    gateway.handle.request_shutdown();
    assert_matches!(
        gateway.handle.wait_for_exit().await,
        Err(Error::DrainInterrupted { .. })
    );
}
