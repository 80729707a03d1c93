//! The extension point for a protocol whose jobs outlive their HTTP request.

use std::pin::Pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::Response;
use http::header::{CONTENT_LENGTH, TRAILER};
use vcore::admission::Demand;

use super::admitter::Job;
use super::headers::{self, HeaderSummary};
use super::location;
use super::transaction::Transaction;
use crate::proxy_error::ProxyError;
use crate::routing::Class;
use crate::upstream::Upload;

/// What the pipeline does with a request that a [`RouteHandler`] has seen.
pub(crate) enum HandlerAction {
    /// Admits and forwards it as usual.
    Admit,
    /// Forwards it, streaming, without admission.
    Forward,
    /// Sends this response.
    Respond(Response<Bytes>),
}

pub(crate) type HandlerFuture<'a> =
    Pin<Box<dyn Future<Output = Result<HandlerAction, ProxyError>> + Send + 'a>>;

/// Sees each request that is not exempt, between routing and admission.
pub(crate) trait RouteHandler: Send + Sync {
    /// The future runs to its end even if the client disconnects. An error is sent to the client.
    fn handle_request<'a>(&'a self, transaction: &'a mut Transaction) -> HandlerFuture<'a>;
}

pub(crate) type SharedHandler = Option<Arc<dyn RouteHandler>>;

/// The operations of a [`RouteHandler`].
impl Transaction {
    /// Returns `None` for an exempt request.
    pub fn get_class(&self) -> Option<&Class> {
        self.class.as_ref()
    }

    /// Takes the whole request body. One over `max_bytes` gives status 400.
    pub async fn read_body(&mut self, max_bytes: usize) -> Result<Bytes, ProxyError> {
        let timeouts = self.get_proxy().settings.timeouts;
        self.send_continue();
        let upload = self.upload.clone();
        let read_frames = async {
            let mut body = BytesMut::new();
            while let Some(frame) = upload.read_frame(timeouts.client).await? {
                body.extend_from_slice(&frame.into_data().unwrap_or_default());
                if body.len() > max_bytes {
                    let message = format!("the request body exceeds {max_bytes} bytes");
                    return Err(ProxyError::BadRequest(message));
                }
            }
            Ok(body.freeze())
        };
        let result = tokio::time::timeout(timeouts.transfer, read_frames).await;
        result.unwrap_or(Err(ProxyError::TransferTimeout(timeouts.transfer)))
    }

    /// Waits for the cores of `demand`. The request leaves the queue if its client disconnects.
    pub async fn admit_demand(&mut self, demand: &Demand<'_>) -> Result<Job, ProxyError> {
        let admission = self.submit_demand(demand);
        self.wait_for_admission(admission).await
    }

    /// Forwards the request with `body`, and reads the whole response even if the client
    /// disconnects. Call it at most once, and then return [`HandlerAction::Respond`].
    pub async fn fetch_response(
        &mut self,
        body: Bytes,
        max_response_bytes: usize,
    ) -> Result<Response<Bytes>, ProxyError> {
        self.update_record(|record| record.mark_forwarded());
        let mut head = self.head.clone();
        headers::prepare_request_headers(&mut head, self.header_summary, &self.client.forwarding);
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(TRAILER);

        let proxy = Arc::clone(&self.client.proxy);
        let (upload, timeouts) = (Upload::from_bytes(body), proxy.settings.timeouts);
        let response = crate::upstream::fetch_response(
            &proxy.upstreams,
            &head,
            upload,
            timeouts,
            max_response_bytes,
        );
        let (mut response, body) = response.await?.into_parts();
        self.update_record(|record| record.count_upstream_status(response.status));
        let summary = HeaderSummary::scan(&response.headers);
        headers::prepare_response_head(&mut response, summary, head.version)?;
        location::rewrite_locations(
            &mut response.headers,
            &head.headers,
            proxy.upstreams.get_targets(),
        );
        Ok(Response::from_parts(response, body))
    }
}
