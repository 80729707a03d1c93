//! Defers a thread's small writes until its ready tasks have run, and then sends them in one burst.
//!
//! A send that finds its receiver asleep pays for the wake-up, which can cost as much as parsing a
//! request. In a burst, only the first send does. No write waits for a timer or for other input.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// A full batch is sent at once, which bounds the delay of its first write.
const MAX_BATCH_SIZE: usize = 64;

/// A socket that has deferred data.
pub(super) trait DeferredWrite: Send + Sync {
    /// Sends the data without blocking.
    fn send_deferred(self: Arc<Self>);
}

#[derive(Default)]
struct Batch(Mutex<Vec<Arc<dyn DeferredWrite>>>);

thread_local! {
    /// The task that will send the batch owns it.
    static CURRENT_BATCH: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) };
}

impl Batch {
    fn lock(&self) -> MutexGuard<'_, Vec<Arc<dyn DeferredWrite>>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

/// Adds `socket` to the calling thread's batch. It must be called within a runtime.
pub(super) fn defer_write(socket: Arc<dyn DeferredWrite>) {
    let batch = CURRENT_BATCH.with_borrow_mut(|current| {
        current.upgrade().unwrap_or_else(|| {
            let batch = Arc::new(Batch::default());
            *current = Arc::downgrade(&batch);
            let owner = Arc::clone(&batch);
            // A new task is queued behind those that are ready now.
            tokio::spawn(async move { drop(owner) });
            batch
        })
    });
    let mut sockets = batch.lock();
    sockets.push(socket);
    if sockets.len() == MAX_BATCH_SIZE {
        sockets.drain(..).for_each(DeferredWrite::send_deferred);
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.lock().drain(..).for_each(DeferredWrite::send_deferred);
    }
}
