//! Lets web pages read refusals. The upstream still answers preflights and sets its own CORS headers.

use anyhow::ensure;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, Uri};

const ANY_ORIGIN: &str = "*";
const EXPOSED_HEADERS: &str = "retry-after, x-vcore-cause, x-request-id, grpc-status, grpc-message";

/// The origins in `cors_origins`, serialized as browsers send them.
pub struct CorsPolicy(Vec<String>);

/// The `Access-Control-Allow-Origin` value for one request.
pub struct AllowedOrigin(HeaderValue);

impl CorsPolicy {
    pub fn new(origins: &[String]) -> anyhow::Result<Self> {
        let origins = origins.iter().map(|origin| normalize_origin(origin));
        origins.collect::<Result<_, _>>().map(Self)
    }

    /// Returns `None` if the request has no `Origin`, or one that is not allowed.
    pub fn match_origin(&self, request_headers: &HeaderMap) -> Option<AllowedOrigin> {
        if self.0.is_empty() {
            return None;
        }
        let origin = request_headers.get(ORIGIN)?;
        if self.0.iter().any(|allowed| allowed == origin) {
            return Some(AllowedOrigin(origin.clone()));
        }
        let allows_any = self.0.iter().any(|allowed| allowed == ANY_ORIGIN);
        allows_any.then_some(AllowedOrigin(HeaderValue::from_static(ANY_ORIGIN)))
    }

    pub(super) fn is_allowed_preflight(&self, method: &Method, headers: &HeaderMap) -> bool {
        method == Method::OPTIONS
            && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            && self.match_origin(headers).is_some()
    }
}

impl AllowedOrigin {
    /// Adds the CORS headers to a response that the gateway generated: a refusal or an error.
    pub fn add_headers(self, response_headers: &mut HeaderMap) {
        if self.0 != ANY_ORIGIN {
            let allowed = HeaderValue::from_static("true");
            response_headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, allowed);
        }
        let exposed = HeaderValue::from_static(EXPOSED_HEADERS);
        response_headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        response_headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, self.0);
        response_headers.append(VARY, ORIGIN.into());
    }
}

fn normalize_origin(text: &str) -> anyhow::Result<String> {
    if text == ANY_ORIGIN {
        return Ok(text.to_owned());
    }
    let origin = text.trim_end_matches('/').to_ascii_lowercase();
    let is_origin = |uri: Uri| uri.scheme().is_some() && uri.path() == "/";
    ensure!(
        origin.parse().is_ok_and(is_origin) && !origin.contains(['*', '?', '#', '@']),
        "invalid CORS origin {text:?}: expected scheme://host[:port] or \"*\""
    );
    let default_port = match origin.split_once(':') {
        Some(("https", _)) => ":443",
        Some(("http", _)) => ":80",
        _ => "",
    };
    Ok(origin
        .strip_suffix(default_port)
        .unwrap_or(&origin)
        .to_owned())
}
