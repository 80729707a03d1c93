//! What the upstream and the client are sent.

use std::sync::Arc;

use http::{Request, Version};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};

use crate::support::{Gateway, accept_request, start_with_listener};

const END_OF_CHUNKS: &str = "\r\n0\r\n\r\n";

#[tokio::test]
async fn forwarding_any_pair_of_versions_preserves_body_and_trailers() {
    let upstream = MockUpstream::start().await;
    let body = "0123456789".repeat(100_000);
    for (flags, upstream_version) in [("", "HTTP/1.1"), ("--upstream-http2", "HTTP/2.0")] {
        let gateway = Gateway::start(&upstream.url, &format!("--ceiling 1 {flags}")).await;
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let request = Request::put("/a%20b?c=d").version(version);
            let response =
                send_request(gateway.address, request.header("te", "trailers"), &body).await;
            let echo = response.parse_json();
            assert_eq!(
                [&echo["method"], &echo["version"]],
                ["PUT", upstream_version]
            );
            assert!(echo["uri"].as_str().unwrap().ends_with("/a%20b?c=d"));
            assert!(echo["body"] == body);
            assert_eq!(echo["headers"]["connection"] == "te", flags.is_empty());
            assert_eq!(response.trailers.unwrap()["x-outcome"], "done");
        }
    }
}

#[tokio::test]
async fn hop_by_hop_trailer_to_http2_upstream_is_removed() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1 --upstream-http2").await;
    let request = "POST / HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n\
                   1\r\na\r\n0\r\nkeep-alive: 1\r\n\r\n";
    let mut client = RawConnection::connect(gateway.address, request).await;
    assert_eq!(client.read_status().await, 200);
}

#[tokio::test]
async fn hop_by_hop_headers_in_both_directions_are_removed() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    let request = Request::get("/")
        .header("host", "front.test")
        .header("connection", "X-Secret, x-forwarded-host, host")
        .header("x-secret", "1")
        .header("keep-alive", "timeout=5")
        .header("proxy-authorization", "Basic eDp5")
        .header("upgrade", "h2c")
        .header("te", "gzip")
        .header("x-forwarded-for", "192.0.2.1")
        .header("x-forwarded-host", "removed.test")
        .header("x-kept", "1");
    let response = send_request(gateway.address, request, "").await;

    let mut headers = response.parse_json()["headers"].take();
    let via = headers.as_object_mut().unwrap().remove("via").unwrap();
    assert!(via.as_str().unwrap().starts_with("1.1 vcore "), "{via}");
    let expected = json!({
        "host": upstream.address.to_string(),
        "x-forwarded-for": "192.0.2.1, 127.0.0.1",
        "x-forwarded-host": "front.test",
        "x-forwarded-proto": "http",
        "x-kept": "1",
    });
    assert_eq!(headers, expected);
    for name in ["connection", "x-private", "keep-alive"] {
        assert!(!response.headers.contains_key(name), "{name}");
    }
}

#[tokio::test]
async fn forwarded_headers_are_kept_only_from_trusted_proxy() {
    let upstream = MockUpstream::start().await;
    for (setting, expected) in [
        ("", json!(["public.test", "https", "proto=https"])),
        (
            "trusted_proxies = ['192.0.2.0/24']",
            json!(["front.test", "http", null]),
        ),
    ] {
        let config = format!("{setting}\ncapacity.ceiling = 1");
        let gateway = Gateway::with_config(&upstream.url, &config).await;
        let request = Request::get("/")
            .header("host", "front.test")
            .header("x-forwarded-host", "public.test")
            .header("x-forwarded-proto", "https")
            .header("forwarded", "proto=https");
        let echo = send_request(gateway.address, request, "")
            .await
            .parse_json();
        let names = ["x-forwarded-host", "x-forwarded-proto", "forwarded"];
        assert_eq!(json!(names.map(|name| &echo["headers"][name])), expected);
    }
}

#[tokio::test]
async fn trusted_header_named_in_connection_is_still_applied() {
    let upstream = MockUpstream::start().await;
    let config = "trust_headers = ['cores']\ncapacity.ceiling = 4";
    let gateway = Gateway::with_config(&upstream.url, config).await;
    let request =
        "GET /?hold HTTP/1.1\r\nhost: a\r\nconnection: x-vcore-cores\r\nx-vcore-cores: 3\r\n\r\n";
    let _client = RawConnection::connect(gateway.address, request).await;
    upstream.wait_for_active_count(1).await;
    assert_eq!(gateway.get_load().await, (3, 0));
}

#[tokio::test]
async fn http2_request_to_http1_upstream_is_converted() {
    let upstream = MockUpstream::start().await;
    let url = format!("{}/base/", upstream.url);
    let gateway = Gateway::start(&url, "--ceiling 1 --preserve-host").await;
    let request = Request::get("/../a?b")
        .version(Version::HTTP_2)
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let echo = send_request(gateway.address, request, "")
        .await
        .parse_json();
    assert_eq!(echo["uri"], "/base/a?b");
    assert_eq!(echo["headers"]["cookie"], "a=1; b=2");
    assert_eq!(echo["headers"]["host"], gateway.address.to_string());
}

#[tokio::test]
async fn upstream_connection_is_reused_for_every_framing() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    let mut client =
        RawConnection::connect(gateway.address, "HEAD / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    assert_eq!(client.read_status().await, 200);

    let chunked =
        "GET / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
    client.write_text(chunked).await;
    assert!(
        client
            .read_until("\"version\"")
            .await
            .contains(r#""body":"ab""#)
    );
    client.read_until(END_OF_CHUNKS).await;

    let expecting =
        "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n";
    client.write_text(expecting).await;
    assert_eq!(client.read_status().await, 100);
    client.write_text("cd").await;
    assert!(
        client
            .read_until(END_OF_CHUNKS)
            .await
            .contains(r#""body":"cd""#)
    );

    client
        .write_text("GET http://elsewhere.test/a HTTP/1.0\r\n\r\n")
        .await;
    assert!(client.read_to_end().await.contains(r#""uri":"/a""#));
    // A request with a body skips a connection that a loaded machine has left idle for a second.
    assert!(upstream.get_connection_count() < upstream.get_request_count());
}

#[tokio::test]
async fn invalid_or_unsupported_request_is_not_forwarded() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    for (head, expected_status) in [
        ("CONNECT elsewhere.test:443 HTTP/1.1\r\nhost: a", 501),
        ("OPTIONS * HTTP/1.1\r\nhost: a", 501),
        (
            "PUT / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked",
            501,
        ),
        ("GET / HTTP/1.1\r\nhost: a\r\nhost: b", 400),
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nhost: ", 400),
        ("GET / HTTP/1.1\r\nhost: a b", 400),
        ("GET / HTTP/1.1\r\nhost: a/b", 400),
        ("GET / HTTP/1.1\r\nhost: a:port", 400),
        ("GET / HTTP/1.1\r\nhost: a@a", 400),
        ("GET http://user@a/ HTTP/1.1\r\nhost: a", 400),
        ("OPTIONS / HTTP/1.1\r\nhost: a\r\nmax-forwards: 0", 200),
        ("TRACE / HTTP/1.1\r\nhost: a\r\nmax-forwards: 0", 501),
        ("not a request", 400),
    ] {
        let mut client = RawConnection::connect(gateway.address, &format!("{head}\r\n\r\n")).await;
        assert_eq!(client.read_status().await, expected_status, "{head}");
    }
    assert_eq!(upstream.get_connection_count(), 0);
}

#[tokio::test]
async fn max_forwards_is_decremented_only_for_options_and_trace() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 1").await;
    for (method, expected) in [("OPTIONS", "2"), ("TRACE", "2"), ("GET", "3")] {
        let request = Request::get("/").method(method).header("max-forwards", "3");
        let echo = send_request(gateway.address, request.header("host", "[::1]:80"), "").await;
        assert_eq!(echo.parse_json()["headers"]["max-forwards"], expected);
    }
}

#[tokio::test]
async fn location_that_names_upstream_is_rewritten() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, port) = listener
        .local_addr()
        .map(|address| (address, address.port()))
        .unwrap();
    let gateway = Gateway::start(&format!("http://{address}/base"), "--ceiling 1").await;
    for (location, expected) in [
        (
            format!("http://{address}/base/a/?b#c"),
            Some("https://public.test/a/?b#c"),
        ),
        (
            format!("https://{address}/base"),
            Some("https://public.test/"),
        ),
        (
            format!("//LOCALHOST:{port}/base?a"),
            Some("https://public.test/?a"),
        ),
        (
            format!("http://public.test:{port}/base/a"),
            Some("https://public.test/a"),
        ),
        (
            "https://public.test/base/a".to_owned(),
            Some("https://public.test/a"),
        ),
        ("/base/a".to_owned(), Some("/a")),
        (
            "/base//other.test".to_owned(),
            Some("https://public.test//other.test"),
        ),
        ("/basement".to_owned(), None),
        ("relative?http://a".to_owned(), None),
        (format!("http://other.test:{port}/base/a"), None),
        ("http://127.0.0.1:1/base/a".to_owned(), None),
    ] {
        let request = Request::get("/")
            .header("x-forwarded-host", "public.test")
            .header("x-forwarded-proto", "https");
        let (response, ()) = tokio::join!(send_request(gateway.address, request, ""), async {
            let headers = format!("location: {location}\r\nconnection: close\r\ncontent-length: 0");
            let response = format!("HTTP/1.1 307 Redirect\r\n{headers}\r\n\r\n");
            accept_request(&listener).await.write_text(&response).await;
        });
        assert_eq!(response.headers["location"], expected.unwrap_or(&location));
    }
}

#[tokio::test]
async fn response_transfer_coding_is_kept_or_gives_502() {
    let (gateway, listener) = start_with_listener("--ceiling 2").await;
    let response = "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: gzip, chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
    for (version, expected) in [
        ("1.1", "transfer-encoding: gzip, chunked\r\n"),
        ("1.0", " 502 "),
    ] {
        let request = format!("GET / HTTP/{version}\r\nhost: a\r\n\r\n");
        let mut client = RawConnection::connect(gateway.address, &request).await;
        accept_request(&listener).await.write_text(response).await;
        let head = client.read_head().await;
        assert!(head.contains(expected), "{head}");
    }
}

#[tokio::test]
async fn generated_response_to_http2_head_has_no_body() {
    let upstream = MockUpstream::start().await;
    let gateway = Gateway::start(&upstream.url, "--ceiling 0").await;
    for (request, expected_status) in [
        (Request::head("/"), 430),
        (Request::head("/").header("host", "a b"), 400),
    ] {
        let response = send_request(gateway.address, request.version(Version::HTTP_2), "").await;
        assert_eq!(
            (response.status.as_u16(), &*response.text),
            (expected_status, "")
        );
    }
}

#[tokio::test]
async fn request_that_returns_to_its_gateway_gets_508() {
    let (gateway, listener) = start_with_listener("--ceiling 8").await;
    let address = gateway.address;
    tokio::spawn(async move {
        let (mut inbound, _) = listener.accept().await.unwrap();
        let mut outbound = tokio::net::TcpStream::connect(address).await.unwrap();
        tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await
    });
    assert_eq!(send_get(address, "/").await.status, 508);
    assert_eq!(gateway.get_load().await, (0, 0));
}

#[tokio::test]
async fn chain_of_two_gateways_is_not_a_loop() {
    let upstream = MockUpstream::start().await;
    let inner = Gateway::start(&upstream.url, "--ceiling 1").await;
    let outer = Gateway::start(&format!("http://{}", inner.address), "--ceiling 1").await;
    assert_eq!(send_get(outer.address, "/").await.status, 200);
}

#[tokio::test]
async fn https_upstream_is_verified_and_its_version_negotiated() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let start_gateway = async |upstream: &MockUpstream, trusted: &rcgen::Certificate| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, trusted.pem()).unwrap();
        let config = format!("upstream_ca = {:?}\ncapacity.ceiling = 1", file.path());
        Gateway::with_config(&upstream.url, &config).await
    };
    for (protocol, expected_version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "a test needs no choice of provider")]
        let mut tls = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap();
        tls.alpn_protocols = vec![protocol.into()];
        let upstream = MockUpstream::start_with_tls(Arc::new(tls).into()).await;

        let gateway = start_gateway(&upstream, &own.cert).await;
        let echo = send_get(gateway.address, "/").await.parse_json();
        assert_eq!(echo["version"], expected_version);
        let gateway = start_gateway(&upstream, &other.cert).await;
        let response = send_get(gateway.address, "/").await;
        assert!(
            response.status == 502 && response.text.contains("certificate"),
            "{response:?}"
        );
    }
}
