//! Rewrites a URL that names an upstream, so that a client that follows it returns to the gateway.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::headers::{FORWARDED_HOST, FORWARDED_PROTO, split_tokens};
use crate::upstream::Target;

/// Rewrites `Location` and `Content-Location`. `request` has the headers that the upstream was sent.
pub(super) fn rewrite_locations(
    response: &mut HeaderMap,
    request: &HeaderMap,
    targets: &[Arc<Target>],
) {
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(value) = response.get_mut(name)
            && let Ok(url) = str::from_utf8(value.as_bytes())
            && let Some(url) = (targets.iter()).find_map(|target| rewrite_url(url, request, target))
            && let Ok(url) = HeaderValue::from_bytes(url.as_bytes())
        {
            *value = url;
        }
    }
}

/// Returns `None` if `url` needs no change, or is not reachable through the gateway.
fn rewrite_url(url: &str, request: &HeaderMap, target: &Target) -> Option<String> {
    let (scheme, authority, path) = split_url(url)?;
    let public_scheme = get_first_token(request, &FORWARDED_PROTO)?;
    let public_host = get_first_token(request, &FORWARDED_HOST);
    if let Some(authority) = &authority {
        let is_gateway = |host: Option<&str>| host.is_some_and(|host| authority == host);
        let names_gateway = is_gateway(public_host) || is_gateway(get_first_token(request, &HOST));
        // With `--preserve-host`, an upstream puts its base path after the gateway's own name.
        if names_gateway {
            let path = strip_base_path(path, target).filter(|_| !target.base_path.is_empty())?;
            let scheme = scheme.unwrap_or(public_scheme);
            return Some(format!("{scheme}://{authority}{path}"));
        }
        // Without a port, another scheme means another server, unless it echoes `X-Forwarded-Proto`.
        let has_known_scheme = scheme.is_none_or(|scheme| {
            target.scheme == *scheme || scheme.eq_ignore_ascii_case(public_scheme)
        });
        let is_target = match authority.port_u16() {
            Some(port) => port == target.port && is_target_host(authority, public_host, target),
            None => {
                has_known_scheme
                    && matches!(target.port, 80 | 443)
                    && authority
                        .host()
                        .eq_ignore_ascii_case(target.authority.host())
            }
        };
        if !is_target {
            return None;
        }
    } else if target.base_path.is_empty() {
        return None;
    }
    let path = strip_base_path(path, target)?;
    let separator = if path.starts_with('/') { "" } else { "/" };
    match public_host {
        // A relative URL that starts with two slashes would name another host.
        Some(host) if authority.is_some() || path.starts_with("//") || path.starts_with("/\\") => {
            Some(format!("{public_scheme}://{host}{separator}{path}"))
        }
        _ => Some(format!("{separator}{path}")),
    }
}

/// Splits an absolute, scheme-relative or path-absolute URL into scheme, authority and the rest.
/// `http::Uri` would drop the fragment.
fn split_url(url: &str) -> Option<(Option<&str>, Option<Authority>, &str)> {
    let (scheme, rest) = match url.strip_prefix("//") {
        Some(rest) => (None, rest),
        None if url.starts_with('/') => return Some((None, None, url)),
        None => url
            .split_once("://")
            .map(|(scheme, rest)| (Some(scheme), rest))?,
    };
    let is_http = |scheme: &str| {
        ["http", "https"]
            .iter()
            .any(|s| s.eq_ignore_ascii_case(scheme))
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    (scheme.is_none_or(is_http)).then_some((scheme, Some(authority.parse().ok()?), path))
}

/// Servers build a URL from the `Host` that they were sent, from their own address, or from the
/// client's host name and their own port.
fn is_target_host(authority: &Authority, public_host: Option<&str>, target: &Target) -> bool {
    let is_local = |host: &str| match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || ip.is_unspecified(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    };
    let host = authority.host();
    let public_authority = public_host.and_then(|host| host.parse::<Authority>().ok());
    host.eq_ignore_ascii_case(target.authority.host())
        || (is_local(host) && is_local(&target.host))
        || public_authority.is_some_and(|public| host.eq_ignore_ascii_case(public.host()))
}

fn strip_base_path<'a>(path: &'a str, target: &Target) -> Option<&'a str> {
    let rest = path.strip_prefix(&target.base_path)?;
    (rest.is_empty() || rest.starts_with(['/', '?', '#'])).then_some(rest)
}

fn get_first_token<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    str::from_utf8(split_tokens(headers, name).next()?).ok()
}
