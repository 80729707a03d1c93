//! What the benchmarks share.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

pub const CEILING: u32 = 384;
pub const QUEUE_LIMIT: u32 = 64;

/// Polls `future` once. Pass a pinned reference to keep it.
pub fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}
