//! Carries one response from the pipeline to the connection, and tells the pipeline if the client has gone.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::Reason;
use http::{Response, response};
use hyper::body::{Body, Frame, SizeHint};

/// The sender waits while this much is buffered.
const MAX_BUFFERED_BYTES: usize = 128 * 1024;
/// A small frame can keep a large read buffer alive, so their number is limited too.
const MAX_BUFFERED_FRAMES: usize = 16;
/// The next frame is taken only after HTTP/2 flow control has released the previous one. Small
/// frames keep the progress of a slow client visible.
const MAX_HTTP2_FRAME_BYTES: usize = 32 * 1024;

#[derive(Default)]
struct State {
    head: Option<response::Parts>,
    is_head_taken: bool,
    frames: VecDeque<Frame<Bytes>>,
    buffered_bytes: usize,
    /// The whole body, if it ended with its first frame before the head was taken.
    complete_body: Option<Bytes>,
    /// How the response ends: in full, or with a reset.
    end: Option<Result<(), Reason>>,
    is_receiver_dropped: bool,
    sender_waker: Option<Waker>,
    receiver_waker: Option<Waker>,
}

impl State {
    fn is_full(&self) -> bool {
        self.buffered_bytes >= MAX_BUFFERED_BYTES || self.frames.len() >= MAX_BUFFERED_FRAMES
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

pub(super) fn create_channel(is_http2: bool) -> (ResponseSender, ResponseReceiver) {
    let shared = Shared::default();
    let receiver = ResponseReceiver {
        shared: shared.clone(),
        max_frame_bytes: if is_http2 {
            MAX_HTTP2_FRAME_BYTES
        } else {
            usize::MAX
        },
        is_flushed: false,
    };
    (ResponseSender(shared), receiver)
}

/// The pipeline's end. Dropping it before the end of the response resets the response.
pub(super) struct ResponseSender(Shared);

impl ResponseSender {
    /// Starts the response, replacing one that is not yet committed.
    pub fn send_head(&self, head: response::Parts) {
        let mut state = self.0.lock();
        state.head = Some(head);
        state.frames.clear();
        state.buffered_bytes = 0;
        state.complete_body = None;
        state.end = None;
    }

    /// Buffers `frame`, regardless of the limits, and then ends the response if `is_last`.
    pub fn send_frame(&self, frame: Option<Frame<Bytes>>, is_last: bool) {
        let mut state = self.0.lock();
        let is_whole = is_last && !state.is_head_taken && state.frames.is_empty();
        match frame {
            Some(frame) if !is_whole || !frame.is_data() => {
                state.buffered_bytes += frame.data_ref().map_or(0, Bytes::len);
                state.frames.push_back(frame);
            }
            _ if is_whole => {
                let data = frame.and_then(|frame| frame.into_data().ok());
                state.complete_body = Some(data.unwrap_or_default());
            }
            _ => {}
        }
        if is_last {
            state.end = Some(Ok(()));
        }
        wake(&mut state.receiver_waker);
    }

    /// Resets the stream with `reason`, or closes an HTTP/1 connection, unless the response is complete.
    pub fn reset(&self, reason: Reason) {
        let mut state = self.0.lock();
        state.end.get_or_insert(Err(reason));
        wake(&mut state.receiver_waker);
    }

    /// Returns `true` once the response can no longer be replaced.
    pub fn is_committed(&self) -> bool {
        let state = self.0.lock();
        state.is_head_taken || state.end.is_some()
    }

    /// Returns the number of buffered bytes if the buffer is full.
    pub fn get_backlog(&self) -> Option<usize> {
        let state = self.0.lock();
        state.is_full().then_some(state.buffered_bytes)
    }

    /// Ready once the connection has dropped the response. `cx` is also woken when a full buffer shrinks.
    pub fn poll_disconnected(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.is_receiver_dropped {
            return Poll::Ready(());
        }
        match &mut state.sender_waker {
            Some(waker) => waker.clone_from(cx.waker()),
            None => state.sender_waker = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

impl Drop for ResponseSender {
    fn drop(&mut self) {
        self.reset(Reason::INTERNAL_ERROR);
    }
}

/// The connection's end.
pub(super) struct ResponseReceiver {
    shared: Shared,
    max_frame_bytes: usize,
    /// Whether the connection has had the chance to write the frames that precede a reset.
    is_flushed: bool,
}

impl ResponseReceiver {
    /// Takes the response out of `receiver` once it has a head. It registers no waker, because the
    /// caller polls the sender.
    pub fn take_response(
        receiver: &mut Option<Self>,
    ) -> Option<Result<Response<ResponseBody>, h2::Error>> {
        let mut state = receiver.as_ref()?.shared.lock();
        let Some(head) = state.head.take() else {
            return state.end?.err().map(|reason| Err(reason.into()));
        };
        state.is_head_taken = true;
        let body = match state.complete_body.take() {
            Some(data) => ResponseBody::Complete(data),
            None => {
                drop(state);
                ResponseBody::Streaming(receiver.take()?)
            }
        };
        Some(Ok(Response::from_parts(head, body)))
    }

    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let state = &mut *self.shared.lock();
        if state.is_full() {
            wake(&mut state.sender_waker);
        }
        let frame = match state.frames.front_mut().and_then(Frame::data_mut) {
            Some(data) if data.len() > self.max_frame_bytes => {
                Some(Frame::data(data.split_to(self.max_frame_bytes)))
            }
            _ => state.frames.pop_front(),
        };
        if let Some(frame) = frame {
            state.buffered_bytes -= frame.data_ref().map_or(0, Bytes::len);
            return Poll::Ready(Some(Ok(frame)));
        }
        match state.end {
            Some(Ok(())) => return Poll::Ready(None),
            Some(Err(reason)) if self.is_flushed => return Poll::Ready(Some(Err(reason.into()))),
            Some(Err(_)) => {
                self.is_flushed = true;
                cx.waker().wake_by_ref();
            }
            None => state.receiver_waker = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

impl Drop for ResponseReceiver {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.is_receiver_dropped = true;
        state.frames.clear();
        wake(&mut state.sender_waker);
    }
}

/// The body that is sent to the client.
pub(super) enum ResponseBody {
    Complete(Bytes),
    Streaming(ResponseReceiver),
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        match &mut *self {
            Self::Complete(data) if data.is_empty() => Poll::Ready(None),
            Self::Complete(data) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Self::Streaming(receiver) => receiver.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Complete(data) if data.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Complete(data) => SizeHint::with_exact(data.len() as u64),
            Self::Streaming(_) => SizeHint::new(),
        }
    }
}
