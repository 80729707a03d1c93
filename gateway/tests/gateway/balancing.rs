//! Several upstreams: selection, ejection and probing.

use tokio::net::{TcpListener, TcpSocket};
use vcore_test_support::http::{MockUpstream, RawConnection, send_get};
use vcore_test_support::wait_until_async;

use crate::support::{Gateway, accept_request};

async fn start_gateway(urls: [&str; 2]) -> Gateway {
    let config = format!(
        "upstream = {urls:?}\ncapacity.ceiling = 64\n[[route]]\npath = '/large'\ncores = 8"
    );
    Gateway::with_config("", &config).await
}

/// Returns a socket that refuses connections until it listens, and its URL.
fn bind_without_listening() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn selection_prefers_fewest_cores_over_fewest_requests() {
    let upstreams = [MockUpstream::start().await, MockUpstream::start().await];
    let gateway = start_gateway([&upstreams[0].url, &upstreams[1].url]).await;
    let get_counts = || upstreams.each_ref().map(MockUpstream::get_active_count);
    let mut clients = Vec::new();
    for target in ["/large?hold"].into_iter().chain(["/?hold"; 7]) {
        clients.push(RawConnection::send_get(gateway.address, target).await);
        let is_forwarded = async || get_counts().iter().sum::<usize>() == clients.len();
        wait_until_async("the request is forwarded", is_forwarded).await;
    }
    assert!(
        matches!(get_counts(), [1, 7] | [7, 1]),
        "{:?}",
        get_counts()
    );
}

#[tokio::test]
async fn unreachable_upstream_is_skipped_and_restored_by_probe() {
    let healthy = MockUpstream::start().await;
    let (socket, url) = bind_without_listening();
    let gateway = start_gateway([&url, &healthy.url]).await;
    for _ in 0..20 {
        assert_eq!(send_get(gateway.address, "/").await.status, 200);
    }
    let restored = MockUpstream::start_on(socket.listen(16).unwrap(), None);
    wait_until_async("the restored upstream gets a request", async || {
        assert_eq!(send_get(gateway.address, "/").await.status, 200);
        restored.get_request_count() > 0
    })
    .await;
}

#[tokio::test]
async fn upstream_with_consecutive_failures_is_ejected() {
    let healthy = MockUpstream::start().await;
    let failing = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = start_gateway([
        &format!("http://{}", failing.local_addr().unwrap()),
        &healthy.url,
    ])
    .await;
    tokio::spawn(async move {
        loop {
            let response =
                "HTTP/1.1 503 Unavailable\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
            let _ = tokio::io::AsyncWriteExt::write_all(
                accept_request(&failing).await.get_stream(),
                response.as_bytes(),
            )
            .await;
        }
    });
    let mut failure_count = 0;
    for _ in 0..100 {
        failure_count += usize::from(send_get(gateway.address, "/").await.status == 503);
    }
    // Five eject it. It is tried once more after each of 1, 2, 4, 8, 16 and 32 s.
    assert!((5..=11).contains(&failure_count), "{failure_count}");
}

#[tokio::test]
async fn readiness_fails_until_an_upstream_accepts_connections() {
    let [(socket, first_url), (_other, second_url)] = [(); 2].map(|()| bind_without_listening());
    let gateway = start_gateway([&first_url, &second_url]).await;
    let response = send_get(gateway.admin, "/readyz").await;
    assert!(
        response.status == 503 && response.text.contains("upstream"),
        "{response:?}"
    );
    assert_eq!(send_get(gateway.address, "/").await.status, 502);

    MockUpstream::start_on(socket.listen(16).unwrap(), None);
    assert_eq!(send_get(gateway.admin, "/readyz").await.status, 200);
    assert_eq!(send_get(gateway.address, "/").await.status, 200);
}

#[tokio::test]
async fn upstream_given_by_name_is_resolved() {
    let upstream = MockUpstream::start().await;
    let host = format!("localhost:{}", upstream.address.port());
    let gateway = Gateway::start(&format!("http://{host}"), "--ceiling 1").await;
    assert_eq!(
        send_get(gateway.address, "/").await.parse_json()["headers"]["host"],
        host
    );
}
