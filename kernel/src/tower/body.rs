//! A response body that holds its request's cores until it ends.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::permit::PermitSlot;
use crate::Refused;
use crate::admission::Hold;

type BoxError = Box<dyn Error + Send + Sync>;

pin_project! {
    /// The handler's body, or the body of a rejection.
    ///
    /// If the job is cancelled while its body streams, the body fails with
    /// [`Refused::Cancelled`], so that the client sees that it is truncated.
    pub struct ResponseBody<B, P>
    where
        P: Hold,
    {
        #[pin]
        body: Option<B>,
        slot: PermitSlot<P>,
        // Boxed, so that a handler's response stays small.
        text: Option<Box<Bytes>>,
    }
}

impl<B: Body, P: Hold> ResponseBody<B, P> {
    #[inline]
    pub(super) fn new(body: B, slot: PermitSlot<P>) -> Self {
        Self {
            body: Some(body),
            slot,
            text: None,
        }
    }

    /// Whether the request still holds its cores.
    pub fn holds_cores(&self) -> bool {
        self.slot.has_permit()
    }

    /// Ready once the job has been cancelled. Reading the body checks this too, so it is only
    /// for an owner that pauses its reading.
    #[inline]
    pub fn poll_cancelled(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.project().slot.poll_cancelled(context)
    }
}

/// A body of fixed text, which holds no cores.
impl<B, P: Hold> From<Bytes> for ResponseBody<B, P> {
    fn from(text: Bytes) -> Self {
        Self {
            body: None,
            slot: PermitSlot::EMPTY,
            text: (!text.is_empty()).then(|| Box::new(text)),
        }
    }
}

impl<B, P: Hold> Default for ResponseBody<B, P> {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl<B, P> Body for ResponseBody<B, P>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
    P: Hold,
{
    type Data = Bytes;
    type Error = BoxError;

    #[inline(always)]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.as_mut().project();
        let Some(mut body) = this.body.as_pin_mut() else {
            return Poll::Ready(this.text.take().map(|text| Ok(Frame::data(*text))));
        };
        if !this.slot.is_cancelled() {
            match body.as_mut().poll_frame(context) {
                Poll::Ready(Some(Ok(frame))) => {
                    if !frame.is_data() || body.is_end_stream() {
                        this.slot.release_permit();
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                Poll::Ready(Some(Err(error))) => {
                    this.slot.release_permit();
                    return Poll::Ready(Some(Err(error.into())));
                }
                Poll::Ready(None) => {
                    this.slot.release_permit();
                    return Poll::Ready(None);
                }
                Poll::Pending => ready!(this.slot.poll_cancelled(context)),
            }
        }
        self.set(Self::default());
        Poll::Ready(Some(Err(Refused::Cancelled.into())))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.body {
            Some(body) => body.is_end_stream(),
            None => self.text.is_none(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.body {
            Some(body) => body.size_hint(),
            None => SizeHint::with_exact(self.text.as_ref().map_or(0, |text| text.len() as u64)),
        }
    }
}

impl<B, P: Hold> fmt::Debug for ResponseBody<B, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody")
            .field("holds_cores", &self.slot.has_permit())
            .finish_non_exhaustive()
    }
}
