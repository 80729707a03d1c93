//! The queued jobs. Wakers identify the decided ones, because the queue policy can pick any.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use vcore::fabric::{self, QueuedJob, Refusal};

pub type Decision<'a> = Result<fabric::Job<'a>, Refusal>;

struct SlotWaker {
    index: usize,
    sender: mpsc::Sender<usize>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        // The receiver is gone only while the set is being dropped.
        let _ = self.sender.send(self.index);
    }
}

struct Slot<'a, T> {
    waker: Waker,
    entry: Option<(T, QueuedJob<'a>)>,
}

/// Queued jobs, each with a value of type `T`.
pub struct WaitingSet<'a, T> {
    slots: Vec<Slot<'a, T>>,
    free_indexes: Vec<usize>,
    sender: mpsc::Sender<usize>,
    woken_indexes: mpsc::Receiver<usize>,
}

impl<'a, T> WaitingSet<'a, T> {
    pub fn new() -> Self {
        let (sender, woken_indexes) = mpsc::channel();
        Self {
            slots: Vec::new(),
            free_indexes: Vec::new(),
            sender,
            woken_indexes,
        }
    }

    pub fn count_jobs(&self) -> usize {
        self.slots.len() - self.free_indexes.len()
    }

    /// Inserts `queued` and registers its waker. Returns the decision if it is already made.
    pub fn insert_job(&mut self, value: T, queued: QueuedJob<'a>) -> Option<(T, Decision<'a>)> {
        let index = self.free_indexes.pop().unwrap_or_else(|| {
            let (index, sender) = (self.slots.len(), self.sender.clone());
            let waker = Arc::new(SlotWaker { index, sender }).into();
            self.slots.push(Slot { waker, entry: None });
            index
        });
        self.slots[index].entry = Some((value, queued));
        self.poll_slot(index)
    }

    /// Removes and returns a job that the capacity has started or rejected.
    pub fn pop_decided(&mut self) -> Option<(T, Decision<'a>)> {
        while self.count_jobs() > 0 {
            let index = self.woken_indexes.try_recv().ok()?;
            if let Some(decided) = self.poll_slot(index) {
                return Some(decided);
            }
        }
        None
    }

    fn poll_slot(&mut self, index: usize) -> Option<(T, Decision<'a>)> {
        let slot = &mut self.slots[index];
        let (_, queued) = slot.entry.as_mut()?;
        let Poll::Ready(decision) = Pin::new(queued).poll(&mut Context::from_waker(&slot.waker))
        else {
            return None;
        };
        self.free_indexes.push(index);
        slot.entry.take().map(|(value, _)| (value, decision))
    }
}
