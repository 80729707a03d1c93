//! The layer's rejections: the default response, and the user's hook.

use bytes::Bytes;
use http::{Request, Response};

use super::rejection::RejectionFormat;
use crate::admission::Denial;
use crate::sync::ShardedArc;

/// Why the layer responds in place of the handler. See
/// [`AdmissionLayer::map_rejection`](super::AdmissionLayer::map_rejection).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rejection<'a> {
    /// The request never reached the handler.
    Denied(&'a Denial),
    /// The job was cancelled while the handler ran, so the request may have had effects.
    Interrupted,
}

type Hook = dyn Fn(Rejection<'_>, Response<Bytes>) -> Response<Bytes> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Responder {
    pub format: RejectionFormat,
    pub hook: Option<ShardedArc<Box<Hook>>>,
}

impl Responder {
    /// Returns a copy that renders in the protocol of `request`.
    #[inline(always)]
    pub fn for_request<In>(&self, request: &Request<In>) -> Self {
        Self {
            format: self.format.for_request(request.method(), request.headers()),
            hook: self.hook.clone(),
        }
    }

    #[cold]
    pub fn render_denial(&self, denial: &Denial, is_deadline_exceeded: bool) -> Response<Bytes> {
        let response = match is_deadline_exceeded {
            true => self.format.render_deadline_exceeded(denial),
            false => self.format.render(denial),
        };
        self.apply_hook(Rejection::Denied(denial), response)
    }

    #[cold]
    pub fn render_interrupted(&self) -> Response<Bytes> {
        self.apply_hook(Rejection::Interrupted, self.format.render_interrupted())
    }

    fn apply_hook(&self, rejection: Rejection<'_>, response: Response<Bytes>) -> Response<Bytes> {
        let Some(hook) = &self.hook else {
            return response;
        };
        let mut response = hook(rejection, response);
        if self.format.is_head() {
            response.body_mut().clear();
        }
        response
    }
}
