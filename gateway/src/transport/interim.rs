//! Interim (1xx) responses on their way from one connection to another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use http::{HeaderMap, Response};

/// The size that HTTP/2 adds to each header (RFC 9113, section 6.5.2).
const HEADER_OVERHEAD_BYTES: usize = 32;

/// A queue that takes no lock while it is empty, as it is for most requests. It wakes no task:
/// the consumer checks it after polling the producer.
#[derive(Default)]
pub(crate) struct InterimQueue {
    /// Written under the lock, which publishes the responses.
    has_responses: AtomicBool,
    responses: Mutex<Vec<Response<()>>>,
}

impl InterimQueue {
    pub fn is_empty(&self) -> bool {
        !self.has_responses.load(Ordering::Relaxed)
    }

    pub fn count_responses(&self) -> usize {
        self.lock().len()
    }

    pub fn push_response(&self, response: Response<()>) {
        let mut responses = self.lock();
        responses.push(response);
        self.has_responses.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn take_responses(&self) -> Vec<Response<()>> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut responses = self.lock();
        self.has_responses.store(false, Ordering::Relaxed);
        std::mem::take(&mut responses)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Response<()>>> {
        self.responses
            .lock()
            .expect("nothing panics under this lock")
    }
}

/// Returns the size of `headers` as HTTP/2 counts it, which exceeds their size in HTTP/1.
pub(crate) fn compute_header_size(headers: &HeaderMap) -> usize {
    (headers.iter())
        .map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES)
        .sum()
}
