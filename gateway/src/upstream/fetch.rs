//! Requests whose responses are read into memory.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{Response, request};

use super::exchange::Exchange;
use super::group::UpstreamGroup;
use super::upload::Upload;
use crate::proxy_error::ProxyError;
use crate::settings::Timeouts;

/// Sends a request to an endpoint of `group`, with the usual retries. `head.uri` is a path, which
/// is appended to the upstream's base path.
///
/// # Errors
/// `Connect` and `ConnectTimeout` guarantee that a non-idempotent request was not processed. After
/// any other error it may have been.
pub(crate) async fn fetch_response(
    group: &Arc<UpstreamGroup>,
    head: &request::Parts,
    body: Upload,
    timeouts: Timeouts,
    max_response_bytes: usize,
) -> Result<Response<Bytes>, ProxyError> {
    let mut exchange = Exchange::new(Arc::clone(group), body, 1, timeouts);
    let response = poll_fn(|cx| exchange.poll_head(cx, head)).await?;
    let mut body = BytesMut::new();
    while let Some(frame) = poll_fn(|cx| exchange.poll_frame(cx)).await? {
        body.extend_from_slice(&frame.into_data().unwrap_or_default());
        if body.len() > max_response_bytes {
            return Err(ProxyError::InvalidResponse(
                "its body is over the size limit",
            ));
        }
    }
    Ok(Response::from_parts(response, body.freeze()))
}
