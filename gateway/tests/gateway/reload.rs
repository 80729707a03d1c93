//! Reloading the configuration, and TLS for clients.

use std::assert_matches;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use vcore_gateway::Error;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};

use crate::support::{Gateway, parse_config};

async fn reload_config(gateway: &Gateway, upstream: &str, toml: &str) -> Result<(), Error> {
    let load_config = || Ok::<_, Infallible>(parse_config(upstream, toml));
    gateway.handle.reload_config(load_config).await
}

async fn get_ceiling(gateway: &Gateway) -> serde_json::Value {
    send_get(gateway.admin, "/limits").await.parse_json()["ceiling"].take()
}

/// Writes a new self-signed certificate and its key, and returns it with a config that names them.
fn write_certificate(directory: &Path) -> (rcgen::Certificate, String) {
    let generated = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (cert_path, key_path) = (directory.join("cert.pem"), directory.join("key.pem"));
    std::fs::write(&cert_path, generated.cert.pem()).unwrap();
    std::fs::write(&key_path, generated.signing_key.serialize_pem()).unwrap();
    let config = format!("tls_cert = {cert_path:?}\ntls_key = {key_path:?}\ncapacity.ceiling = 4");
    (generated.cert, config)
}

async fn connect_tls(
    gateway: &Gateway,
    root: &rcgen::Certificate,
    protocol: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(root.der().clone()).unwrap();
    #[allow(deprecated, reason = "the test does not depend on the provider")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = builder
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = TcpStream::connect(gateway.address).await?;
    connector
        .connect("localhost".try_into().unwrap(), stream)
        .await
}

#[tokio::test]
async fn reload_applies_routes_limits_and_upstream_and_keeps_requests() {
    let (old, new) = (MockUpstream::start().await, MockUpstream::start().await);
    let gateway = Gateway::start(&old.url, "--ceiling 1").await;
    let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
    old.wait_for_active_count(1).await;

    let config =
        "refusal_status = 429\ncapacity.ceiling = 3\nroute = [{ path = '/big', cores = 3 }]";
    reload_config(&gateway, &new.url, config).await.unwrap();
    assert_eq!(send_get(gateway.address, "/big").await.status, 429);
    assert_eq!(send_get(gateway.address, "/").await.status, 200);
    assert_eq!((old.get_request_count(), new.get_request_count()), (1, 1));
    old.release_request();
    assert_eq!(running.read_status().await, 200);
}

#[tokio::test]
async fn invalid_reload_changes_nothing() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    for invalid_part in [
        "route = [{ path = 'relative' }]",
        "upstream = 'ftp://127.0.0.1'",
        "capacity.queue_limit = 1000000",
    ] {
        let config = format!("default.cores = 99\ncapacity.ceiling = 8\n{invalid_part}");
        assert_matches!(
            reload_config(&gateway, &upstream.url, &config).await,
            Err(Error::Config(_))
        );
        assert_eq!(get_ceiling(&gateway).await, 1);
        assert_eq!(send_get(gateway.address, "/").await.status, 200);
    }
    let failures = r#"vcore_gateway_config_reloads_total{result="failure"}"#;
    assert_eq!(gateway.get_metric(failures).await, 3.0);
}

#[tokio::test]
async fn reload_with_unchanged_limits_keeps_patch() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    send_request(gateway.admin, Request::patch("/limits"), r#"{"ceiling":5}"#).await;
    reload_config(&gateway, &upstream.url, "capacity.ceiling = 1")
        .await
        .unwrap();
    assert_eq!(get_ceiling(&gateway).await, 5);
    reload_config(&gateway, &upstream.url, "capacity.sku = 'F2'")
        .await
        .unwrap();
    assert_eq!(get_ceiling(&gateway).await, 20);
}

#[tokio::test]
async fn reload_replaces_workspace_rules_and_admin_token() {
    let upstream = MockUpstream::start().await;
    let config = "admin_token = 'old'\ncapacity = { ceiling = 8, workspaces.a.ceiling = 1 }";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let config = "admin_token = 'new'\ncapacity = { ceiling = 8, workspaces.b.ceiling = 2 }";
    reload_config(&gateway, &upstream.url, config)
        .await
        .unwrap();
    let get_limits = |token| {
        let request = Request::get("/limits").header("authorization", format!("Bearer {token}"));
        send_request(gateway.admin, request, "")
    };
    assert_eq!(get_limits("old").await.status, 401);
    let workspaces = &get_limits("new").await.parse_json()["workspaces"];
    assert_eq!(
        (workspaces.get("a"), workspaces["b"]["ceiling"].as_u64()),
        (None, Some(2))
    );
}

#[tokio::test]
async fn tls_client_negotiates_http2() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let (certificate, config) = write_certificate(directory.path());
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    let stream = connect_tls(&gateway, &certificate, "h2").await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));

    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("https://localhost/").body(Empty::<bytes::Bytes>::new());
    let response = sender.send_request(request.unwrap()).await.unwrap();
    let body = response.into_body().collect().await.unwrap().to_bytes();
    let echo: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(echo["headers"]["x-forwarded-proto"], "https");
}

#[tokio::test]
async fn reload_replaces_certificate_and_keeps_open_connections() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let (old, config) = write_certificate(directory.path());
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    let mut open_stream = connect_tls(&gateway, &old, "http/1.1").await.unwrap();

    // A renewal that has replaced only the certificate.
    let old_key = std::fs::read(directory.path().join("key.pem")).unwrap();
    write_certificate(directory.path());
    std::fs::write(directory.path().join("key.pem"), old_key).unwrap();
    assert_matches!(
        reload_config(&gateway, &upstream.url, &config).await,
        Err(Error::Config(_))
    );
    connect_tls(&gateway, &old, "http/1.1").await.unwrap();

    let (new, _) = write_certificate(directory.path());
    reload_config(&gateway, &upstream.url, &config)
        .await
        .unwrap();
    connect_tls(&gateway, &new, "http/1.1").await.unwrap();
    assert!(connect_tls(&gateway, &old, "http/1.1").await.is_err());

    open_stream
        .write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n")
        .await
        .unwrap();
    let mut status_line = [0; 12];
    open_stream.read_exact(&mut status_line).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 200");
}
