//! What the queueing workloads share: a peer's queue limit and timeout, a runtime and a waker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::task::Wake;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::runtime::{Builder, Runtime};
use vcore_comparison::Semaphore;
use vcore_perf::workers::pin_thread;

use super::immediate::create_padded;

/// The gate's default expiry.
const TIMEOUT: Duration = Duration::from_hours(24);

/// Whether peers get the features that the gate has built in. The gate is the same in both modes.
#[derive(Clone, Copy, PartialEq)]
pub enum PeerMode {
    /// With a queue limit and a timeout.
    Bounded,
    Bare,
}

/// A semaphore with the queue limit and timeout that its [`PeerMode`] adds.
pub struct Queue<S> {
    pub semaphore: CachePadded<S>,
    queued_count: CachePadded<AtomicU32>,
    queue_limit: u32,
    mode: PeerMode,
}

struct QueueSlot<'a>(&'a AtomicU32);

impl Drop for QueueSlot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<S: Semaphore> Queue<S> {
    pub fn new(ceiling: u32, queue_limit: u32, mode: PeerMode) -> Self {
        Self {
            semaphore: create_padded(ceiling, queue_limit),
            queued_count: CachePadded::default(),
            queue_limit,
            mode,
        }
    }

    pub async fn acquire(&self, cores: u32) -> Option<S::Permit<'_>> {
        if S::IS_BOUNDED || self.mode == PeerMode::Bare {
            return self.semaphore.acquire(cores).await;
        }
        self.wait_bounded(|| self.semaphore.acquire(cores)).await
    }

    pub async fn acquire_owned(&self, cores: u32) -> Option<S::OwnedPermit> {
        if S::IS_BOUNDED || self.mode == PeerMode::Bare {
            return self.semaphore.acquire_owned(cores).await;
        }
        self.wait_bounded(|| self.semaphore.acquire_owned(cores))
            .await
    }

    async fn wait_bounded<P, F: Future<Output = Option<P>>>(
        &self,
        acquire: impl FnOnce() -> F,
    ) -> Option<P> {
        let _slot = QueueSlot(&self.queued_count);
        if self.queued_count.fetch_add(1, Ordering::Relaxed) >= self.queue_limit {
            return None;
        }
        tokio::time::timeout(TIMEOUT, acquire()).await.ok()?
    }
}

/// Creates a tokio runtime with a timer and pinned workers.
pub fn create_runtime(worker_count: usize) -> Runtime {
    let started_count = AtomicUsize::new(0);
    Builder::new_multi_thread()
        .worker_threads(worker_count)
        .on_thread_start(move || pin_thread(started_count.fetch_add(1, Ordering::Relaxed)))
        .enable_time()
        .build()
        .expect("the tokio runtime starts")
}

/// A waker that sets a flag. It has a reference count, as an executor's waker does.
#[derive(Default)]
pub struct WakeFlag(CachePadded<AtomicBool>);

impl WakeFlag {
    /// Clears the flag, and returns whether it was set.
    #[inline]
    pub fn take_wake(&self) -> bool {
        self.0.load(Ordering::Relaxed) && self.0.swap(false, Ordering::Acquire)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}
