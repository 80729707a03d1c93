//! A request body, shared by the pipeline and the upstream connection that sends it.
//!
//! One buffer serves two purposes: it holds what is read ahead while the request is queued, and
//! what has been sent while the request may still need a retry.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use crate::proxy_error::ProxyError;
use crate::transport::body::{IncomingBody, TransportError};

/// The limit on what one queued request reads ahead.
const MAX_READ_AHEAD_BYTES: usize = 1 << 20;
/// A request that has buffered more than this cannot be retried.
const MAX_RETAINED_BYTES: usize = 2 << 20;
/// The limit on what all queued requests have read ahead, in bytes.
static READ_AHEAD_BUDGET: Semaphore = Semaphore::const_new(64 << 20);
/// A buffered frame below this size is copied, so that it does not keep a large read buffer alive.
const MIN_SHARED_FRAME_BYTES: usize = 4096;

/// The progress of an [`Upload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UploadState {
    /// The next frame has not arrived from the client.
    WaitingForClient { since: Instant },
    /// The upstream connection has not asked for the next frame.
    WaitingForUpstream { since: Instant },
    /// The upstream connection has taken every frame.
    Complete,
    /// The upstream connection stopped reading before the end.
    Rejected,
}

impl UploadState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Complete | Self::Rejected)
    }
}

/// The pipeline's handle to a request body. It is `None` for a request without one.
#[derive(Clone, Default)]
pub(crate) struct Upload(Option<Arc<Mutex<Shared>>>);

struct Shared {
    /// `None` once it has ended or failed.
    source: Option<IncomingBody>,
    is_source_polled: bool,
    /// Set if the source failed. The error itself is reported once.
    is_truncated: bool,
    error: Option<TransportError>,
    length: Option<u64>,
    /// The data bytes that the current reader has taken.
    sent_bytes: u64,

    frames: VecDeque<Frame<Bytes>>,
    /// The number of `frames` that the current reader has taken.
    sent_count: usize,
    buffered_bytes: usize,
    read_ahead_permit: Option<SemaphorePermit<'static>>,
    retains_frames: bool,
    /// `false` once a frame has been sent and not retained.
    is_replayable: bool,

    /// Identifies the current reader. Any earlier one fails when it is polled.
    reader_id: u32,
    state: UploadState,
    reader_waker: Option<Waker>,
    owner_waker: Option<Waker>,
}

impl Upload {
    pub fn new(body: IncomingBody) -> Self {
        match body.is_end_stream() {
            true => Self(None),
            false => Self::from_shared(Shared::new(body.size_hint().exact(), Some(body))),
        }
    }

    pub fn from_bytes(body: Bytes) -> Self {
        if body.is_empty() {
            return Self(None);
        }
        let mut shared = Shared::new(Some(body.len() as u64), None);
        shared.push_frame(&Frame::data(body));
        Self::from_shared(shared)
    }

    fn from_shared(shared: Shared) -> Self {
        Self(Some(Arc::new(Mutex::new(shared))))
    }

    fn lock(&self) -> Option<MutexGuard<'_, Shared>> {
        let shared = self.0.as_ref()?;
        Some(shared.lock().expect("nothing panics under this lock"))
    }

    /// Returns `true` if the client has yet to send part of the body.
    pub fn has_unread_data(&self) -> bool {
        self.lock().is_some_and(|shared| shared.source.is_some())
    }

    /// Returns `true` once the body has been polled, which makes hyper send `100 Continue`.
    pub fn is_started(&self) -> bool {
        self.lock().is_none_or(|shared| shared.is_source_polled)
    }

    /// Stops reading from the client, which leaves the body truncated.
    pub fn close_source(&self) {
        if let Some(mut shared) = self.lock() {
            shared.is_truncated |= shared.source.take().is_some();
        }
    }

    /// Buffers the body, within the limits, so that a close behind it becomes visible. Ready only
    /// if the body fails.
    pub fn poll_read_ahead(&self, cx: &mut Context<'_>) -> Poll<ProxyError> {
        let Some(mut shared) = self.lock() else {
            return Poll::Pending;
        };
        while shared.buffered_bytes < MAX_READ_AHEAD_BYTES
            && READ_AHEAD_BUDGET.available_permits() > 0
            && let Some(frame) = ready!(shared.poll_source(cx))
        {
            let size = shared.push_frame(&frame);
            let size = size.min(READ_AHEAD_BUDGET.available_permits());
            if let Ok(permit) = READ_AHEAD_BUDGET.try_acquire_many(size as u32) {
                match &mut shared.read_ahead_permit {
                    Some(held) => held.merge(permit),
                    None => shared.read_ahead_permit = Some(permit),
                }
            }
        }
        shared.take_error().map_or(Poll::Pending, Poll::Ready)
    }

    /// Takes the next frame, for a body that is not being forwarded.
    pub async fn read_frame(
        &self,
        client_timeout: Duration,
    ) -> Result<Option<Frame<Bytes>>, ProxyError> {
        let next_frame = poll_fn(|cx| {
            let Some(mut shared) = self.lock() else {
                return Poll::Ready(Ok(None));
            };
            let frame = ready!(shared.poll_next_frame(cx));
            Poll::Ready(shared.take_error().map_or(Ok(frame), Err))
        });
        let result = timeout(client_timeout, next_frame).await;
        result.unwrap_or(Err(ProxyError::ClientTimeout(client_timeout)))
    }

    /// Returns the body from its start, for one attempt. With `retains_frames`, what it sends is
    /// kept for a retry.
    pub(super) fn open_reader(&self, retains_frames: bool) -> RequestBody {
        self.close_reader();
        let reader_id = self.lock().map_or(0, |mut shared| {
            shared.sent_count = 0;
            shared.sent_bytes = 0;
            shared.retains_frames = retains_frames;
            shared.set_state(UploadState::WaitingForUpstream {
                since: Instant::now(),
            });
            shared.reader_id
        });
        RequestBody {
            upload: self.clone(),
            reader_id,
        }
    }

    /// Makes the current reader fail, which resets an HTTP/2 stream.
    pub(super) fn close_reader(&self) {
        if let Some(mut shared) = self.lock() {
            shared.reader_id += 1;
            shared.reader_waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns `true` if [`open_reader`](Self::open_reader) can still produce the whole body.
    pub(super) fn is_replayable(&self) -> bool {
        (self.lock()).is_none_or(|shared| shared.is_replayable && !shared.is_truncated)
    }

    /// Frees the frames that were kept for a retry.
    pub(super) fn stop_retaining(&self) {
        if let Some(mut shared) = self.lock() {
            shared.stop_retaining();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn get_state(&self) -> UploadState {
        (self.lock()).map_or(UploadState::Complete, |shared| shared.state)
    }

    /// Returns the state or the client's error, and wakes `cx` when either changes.
    pub(super) fn watch_state(&self, cx: &mut Context<'_>) -> Result<UploadState, ProxyError> {
        let Some(mut shared) = self.lock() else {
            return Ok(UploadState::Complete);
        };
        shared.owner_waker = Some(cx.waker().clone());
        shared.take_error().map_or(Ok(shared.state), Err)
    }
}

impl Shared {
    fn new(length: Option<u64>, source: Option<IncomingBody>) -> Self {
        Self {
            source,
            is_source_polled: false,
            is_truncated: false,
            error: None,
            length,
            sent_bytes: 0,
            frames: VecDeque::new(),
            sent_count: 0,
            buffered_bytes: 0,
            read_ahead_permit: None,
            retains_frames: false,
            is_replayable: true,
            reader_id: 0,
            state: UploadState::Rejected,
            reader_waker: None,
            owner_waker: None,
        }
    }

    fn take_error(&mut self) -> Option<ProxyError> {
        self.error.take().map(ProxyError::InvalidRequestBody)
    }

    fn set_state(&mut self, state: UploadState) {
        self.state = state;
        // `WaitingForUpstream` only postpones the owner's deadline, so it needs no wake-up.
        if !matches!(state, UploadState::WaitingForUpstream { .. }) {
            self.owner_waker.take().into_iter().for_each(Waker::wake);
        }
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && !self.is_truncated && self.sent_count == self.frames.len()
    }

    /// Reads one frame from the client. `None` means that the body has ended or failed.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Frame<Bytes>>> {
        let Some(source) = &mut self.source else {
            return Poll::Ready(None);
        };
        self.is_source_polled = true;
        let result = ready!(Pin::new(&mut *source).poll_frame(cx)).transpose();
        if !matches!(&result, Ok(Some(frame)) if frame.is_data() && !source.is_end_stream()) {
            self.source = None;
        }
        Poll::Ready(result.unwrap_or_else(|error| {
            self.is_truncated = true;
            self.error = Some(error);
            self.owner_waker.take().into_iter().for_each(Waker::wake);
            None
        }))
    }

    /// Returns the next buffered frame, or else reads one from the client.
    fn poll_next_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Frame<Bytes>>> {
        let frame = match self.frames.get(self.sent_count) {
            Some(frame) => {
                self.sent_count += 1;
                clone_frame(frame)
            }
            None => {
                let Some(frame) = ready!(self.poll_source(cx)) else {
                    return Poll::Ready(None);
                };
                if self.retains_frames {
                    self.push_frame(&frame);
                    self.sent_count += 1;
                }
                frame
            }
        };
        if !self.retains_frames || self.buffered_bytes > MAX_RETAINED_BYTES {
            self.stop_retaining();
        }
        Poll::Ready(Some(frame))
    }

    /// Buffers `frame`, and returns the bytes that it is charged.
    fn push_frame(&mut self, frame: &Frame<Bytes>) -> usize {
        let length = frame.data_ref().map_or(0, Bytes::len);
        self.frames.push_back(match frame.data_ref() {
            Some(data) if length < MIN_SHARED_FRAME_BYTES => {
                Frame::data(Bytes::copy_from_slice(data))
            }
            _ => clone_frame(frame),
        });
        let size = length + size_of::<Frame<Bytes>>();
        self.buffered_bytes += size;
        size
    }

    fn stop_retaining(&mut self) {
        self.retains_frames = false;
        self.is_replayable = false;
        self.frames.drain(..std::mem::take(&mut self.sent_count));
        if self.frames.is_empty() {
            self.read_ahead_permit = None;
        }
    }
}

fn clone_frame(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(data.clone()),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}

/// The body that one attempt sends. A truncated body never ends, so the upstream cannot
/// take it for a complete one.
pub(super) struct RequestBody {
    upload: Upload,
    reader_id: u32,
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(mut shared) = self.upload.lock() else {
            return Poll::Ready(None);
        };
        if shared.reader_id != self.reader_id {
            return Poll::Ready(Some(Err(h2::Reason::CANCEL.into())));
        }
        if let Poll::Ready(frame) = shared.poll_next_frame(cx)
            && !shared.is_truncated
        {
            let data = frame.as_ref().and_then(Frame::data_ref);
            shared.sent_bytes += data.map_or(0, Bytes::len) as u64;
            let state = match shared.is_end_stream() {
                true => UploadState::Complete,
                false => UploadState::WaitingForUpstream {
                    since: Instant::now(),
                },
            };
            shared.set_state(state);
            return Poll::Ready(frame.map(Ok));
        }
        if !matches!(shared.state, UploadState::WaitingForClient { .. }) {
            let since = Instant::now();
            shared.set_state(UploadState::WaitingForClient { since });
        }
        shared.reader_waker = Some(cx.waker().clone());
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        (self.upload.lock())
            .is_none_or(|shared| shared.reader_id == self.reader_id && shared.is_end_stream())
    }

    /// The hint is read only before the first frame.
    fn size_hint(&self) -> SizeHint {
        let length = self.upload.lock().map_or(Some(0), |shared| shared.length);
        length.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut shared) = self.upload.lock()
            && shared.reader_id == self.reader_id
        {
            // In HTTP/1, hyper stops at the declared length, without waiting for the end.
            let state = match shared.is_end_stream() || shared.length == Some(shared.sent_bytes) {
                true => UploadState::Complete,
                false => UploadState::Rejected,
            };
            shared.set_state(state);
        }
    }
}
