//! Validates a request's head, and edits the headers of forwarded messages (RFC 9110, section 7.6).

use std::net::Ipv6Addr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, Entry, FORWARDED, HOST, MAX_FORWARDS, TE,
    TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, request, response};

use crate::proxy_error::ProxyError;
use crate::transport::body::is_hop_by_hop;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The bytes of a host name or an IPv4 address.
static IS_HOST_BYTE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte.is_ascii() {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~');
        byte += 1;
    }
    table
};

/// A gateway's `Via` entry for HTTP/1.0, 1.1 and 2. Each ends in a random comment, by which the
/// gateway recognizes a request that it has already forwarded.
#[derive(Clone)]
pub(crate) struct ViaEntries([HeaderValue; 3]);

impl ViaEntries {
    pub fn generate() -> Self {
        let id = fastrand::u32(..);
        Self(["1.0", "1.1", "2"].map(|version| {
            // Leaked, once for each gateway, so that a request's copy needs no reference count.
            HeaderValue::from_static(format!("{version} vcore ({id:08x})").leak())
        }))
    }

    fn get_entry(&self, version: Version) -> &HeaderValue {
        match version {
            Version::HTTP_10 => &self.0[0],
            Version::HTTP_2 => &self.0[2],
            _ => &self.0[1],
        }
    }
}

/// What the upstream is told about a client connection.
pub(super) struct ForwardingInfo {
    pub client_ip: HeaderValue,
    pub scheme: HeaderValue,
    /// Whether the client's own `X-Forwarded-Host`, `X-Forwarded-Proto` and `Forwarded` are kept.
    pub is_trusted_proxy: bool,
    pub via: ViaEntries,
}

/// Which of the headers that need special handling a message has. Most have none, and one scan of
/// their names is much faster than a lookup of each.
#[derive(Clone, Copy, Default)]
pub(super) struct HeaderSummary {
    has_hop_by_hop: bool,
    has_transfer_encoding: bool,
    has_te_or_upgrade: bool,
    has_via: bool,
    has_forwarded: bool,
    pub has_expect: bool,
    pub has_location: bool,
    pub has_grpc: bool,
    pub has_vcore: bool,
}

impl HeaderSummary {
    pub fn scan(headers: &HeaderMap) -> Self {
        let mut summary = Self::default();
        for name in headers.keys() {
            match name.as_str() {
                "transfer-encoding" => summary.has_transfer_encoding = true,
                "te" | "upgrade" => summary.has_te_or_upgrade = true,
                "via" => summary.has_via = true,
                "forwarded" => summary.has_forwarded = true,
                "expect" => summary.has_expect = true,
                "location" | "content-location" => summary.has_location = true,
                name if name.starts_with("x-forwarded-") => summary.has_forwarded = true,
                name if name.starts_with("grpc-") => summary.has_grpc = true,
                name if name.starts_with("x-vcore-") => summary.has_vcore = true,
                name => summary.has_hop_by_hop |= is_hop_by_hop(name),
            }
        }
        summary.has_hop_by_hop |= summary.has_transfer_encoding || summary.has_te_or_upgrade;
        summary
    }
}

/// Rejects a request that cannot be forwarded, and sets `Host` to the authority of its target.
pub(super) fn validate_request(
    head: &mut request::Parts,
    summary: HeaderSummary,
    via: &ViaEntries,
) -> Result<(), ProxyError> {
    if head.method == Method::CONNECT || !head.uri.path().starts_with('/') {
        return Err(ProxyError::Unsupported("a target that is not a path"));
    }
    if summary.has_transfer_encoding && has_coding_besides_chunked(&head.headers) {
        return Err(ProxyError::Unsupported(
            "transfer codings other than chunked",
        ));
    }
    let is_own_entry = |token: &[u8]| via.0.iter().any(|entry| entry == token);
    if summary.has_via && split_tokens(&head.headers, &VIA).any(is_own_entry) {
        return Err(ProxyError::LoopDetected);
    }
    validate_host(head).map_err(|message| ProxyError::BadRequest(message.to_owned()))
}

/// RFC 9112, section 3.2.
fn validate_host(head: &mut request::Parts) -> Result<(), &'static str> {
    let mut values = head.headers.get_all(HOST).into_iter();
    let (header, authority) = (values.next(), head.uri.authority());
    if values.next().is_some() {
        return Err("duplicate Host header");
    }
    let is_required = match head.version {
        Version::HTTP_10 => false,
        Version::HTTP_2 => authority.is_none(),
        _ => true,
    };
    match header {
        None if is_required => return Err("missing Host header"),
        Some(host) if !is_host_and_port(host.as_bytes()) => return Err("invalid Host header"),
        _ => {}
    }
    if let Some(authority) = authority {
        let host = HeaderValue::from_str(authority.as_str()).ok();
        let host = host.filter(|host| is_host_and_port(host.as_bytes()));
        (head.headers).insert(HOST, host.ok_or("invalid authority in the request target")?);
    }
    Ok(())
}

/// Accepts a host name or an IP address, with an optional port.
fn is_host_and_port(text: &[u8]) -> bool {
    let host = match text.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(index) if text[index] == b':' => &text[..index],
        _ => text,
    };
    match host {
        [] => false,
        [b'[', address @ .., b']'] => {
            str::from_utf8(address).is_ok_and(|address| address.parse::<Ipv6Addr>().is_ok())
        }
        _ => host.iter().all(|&byte| IS_HOST_BYTE[usize::from(byte)]),
    }
}

/// Decrements `Max-Forwards`. Returns `false` if it is 0, which makes the gateway the final
/// recipient (RFC 9110, section 7.6.2).
pub(super) fn decrement_max_forwards(head: &mut request::Parts) -> bool {
    if matches!(head.method, Method::OPTIONS | Method::TRACE)
        && let Some(value) = head.headers.get_mut(MAX_FORWARDS)
        && let Some(count) = value
            .to_str()
            .ok()
            .and_then(|text| text.parse::<u64>().ok())
    {
        *value = count.saturating_sub(1).into();
        return count > 0;
    }
    true
}

fn is_websocket_handshake(head: &request::Parts) -> bool {
    has_token(&head.headers, &UPGRADE, "websocket")
        && has_token(&head.headers, &CONNECTION, "upgrade")
        && head.method == Method::GET
        && head.version == Version::HTTP_11
}

/// Converts the headers of a client's request to those for the upstream.
pub(super) fn prepare_request_headers(
    head: &mut request::Parts,
    summary: HeaderSummary,
    info: &ForwardingInfo,
) {
    let is_websocket = summary.has_te_or_upgrade && is_websocket_handshake(head);
    let headers = &mut head.headers;
    let host = headers.get(HOST).cloned();
    // gRPC needs `TE: trailers`.
    let accepts_trailers = summary.has_te_or_upgrade && has_token(headers, &TE, "trailers");
    if summary.has_hop_by_hop {
        remove_hop_by_hop_headers(headers);
    }
    // The gateway sends its own `100 Continue`.
    if summary.has_expect {
        headers.remove(EXPECT);
    }
    if summary.has_forwarded && !info.is_trusted_proxy {
        remove_headers_where(headers, describes_original_request);
    }

    headers.reserve(4);
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        insert_upgrade_headers(headers);
    }
    if head.version == Version::HTTP_2 {
        join_values(headers, &COOKIE, b"; ");
    }
    headers.append(VIA, info.via.get_entry(head.version).clone());
    if headers.append(&FORWARDED_FOR, info.client_ip.clone()) {
        join_values(headers, &FORWARDED_FOR, b", ");
    }
    (headers.entry(&FORWARDED_PROTO)).or_insert_with(|| info.scheme.clone());
    if let Some(host) = host {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }
}

/// Converts the head of an upstream's response to that for a client that speaks `client_version`.
pub(super) fn prepare_response_head(
    head: &mut response::Parts,
    summary: HeaderSummary,
    client_version: Version,
) -> Result<(), ProxyError> {
    // hyper decodes only `chunked`, so the client must be told of any other coding.
    let mut codings = None;
    if summary.has_transfer_encoding && has_coding_besides_chunked(&head.headers) {
        if client_version != Version::HTTP_11 {
            let reason = "its transfer coding can be relayed only to an HTTP/1.1 client";
            return Err(ProxyError::InvalidResponse(reason));
        }
        join_values(&mut head.headers, &TRANSFER_ENCODING, b", ");
        codings = head.headers.get(TRANSFER_ENCODING).cloned();
    }
    if summary.has_hop_by_hop {
        remove_hop_by_hop_headers(&mut head.headers);
    }
    if let Some(codings) = codings {
        head.headers.insert(TRANSFER_ENCODING, codings);
    }
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        insert_upgrade_headers(&mut head.headers);
    }
    head.version = Version::HTTP_11;
    Ok(())
}

/// Converts the headers of an upstream's interim response, which has no body to frame.
pub(super) fn prepare_interim_headers(headers: &mut HeaderMap) {
    remove_hop_by_hop_headers(headers);
    headers.remove(CONTENT_LENGTH);
}

/// Removes the headers that `predicate` selects.
pub(super) fn remove_headers_where(
    headers: &mut HeaderMap,
    predicate: impl Fn(&HeaderName) -> bool,
) {
    while let Some(name) = headers.keys().find(|name| predicate(name)).cloned() {
        headers.remove(name);
    }
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    let mut listed_names = Vec::new();
    if let Entry::Occupied(entry) = headers.entry(CONNECTION) {
        for value in entry.iter().filter(|value| *value != "keep-alive") {
            let tokens = value.as_bytes().split(|byte| *byte == b',');
            listed_names
                .extend(tokens.flat_map(|token| HeaderName::from_bytes(token.trim_ascii())));
        }
        entry.remove();
    }
    while let Some(name) = headers
        .keys()
        .find(|name| is_hop_by_hop(name.as_str()))
        .cloned()
    {
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
    for name in listed_names.into_iter().filter(|name| name != HOST) {
        headers.remove(name);
    }
}

/// Returns `true` for a header from which an upstream would take the request's scheme or host.
/// `X-Forwarded-For` is a list whose last entry is always the gateway's own.
fn describes_original_request(name: &HeaderName) -> bool {
    name == FORWARDED
        || matches!(
            name.as_str().strip_prefix("x-forwarded-"),
            Some("host" | "port" | "proto" | "protocol" | "scheme" | "ssl")
        )
}

fn insert_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn has_coding_besides_chunked(headers: &HeaderMap) -> bool {
    split_tokens(headers, &TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}

fn has_token(headers: &HeaderMap, name: &HeaderName, expected: &str) -> bool {
    split_tokens(headers, name).any(|token| token.eq_ignore_ascii_case(expected.as_bytes()))
}

/// Returns the comma-separated elements of all values of `name`.
pub(super) fn split_tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// Replaces the values of `name` with one.
fn join_values(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    let values = headers.get_all(name).into_iter();
    let values: Vec<&[u8]> = values.map(HeaderValue::as_bytes).collect();
    if values.len() > 1 {
        let joined = HeaderValue::from_bytes(&values.join(separator));
        headers.insert(name, joined.expect("valid values join into a valid one"));
    }
}
