//! The wakers of queued jobs, by which a cut of the wait limit reaches them.
//!
//! A job's deadline in the gate cannot be shortened, so an overdue job is woken to remove itself.
//! Otherwise it would notice only when granted, and that grant counts against its tenant's share.
//! The lock is only ever tried: a job that is not registered still notices at its grant.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use atomic_waker::AtomicWaker;

use crate::time::Nanos;

/// Queue times and wakers, oldest first. A job's waker is dropped when it leaves the queue.
#[derive(Debug, Default)]
pub(super) struct Waiters(Mutex<VecDeque<(Nanos, Weak<AtomicWaker>)>>);

impl Waiters {
    /// `queue_length` bounds the entries of departed jobs that are kept.
    pub fn register_waker(&self, queue_time: Nanos, waker: &Arc<AtomicWaker>, queue_length: usize) {
        let Ok(mut entries) = self.0.try_lock() else {
            return;
        };
        if entries.len() > 2 * queue_length + 16 {
            entries.retain(|(_, waker)| waker.strong_count() > 0);
            entries.shrink_to(4 * queue_length + 32);
        }
        entries.push_back((queue_time, Arc::downgrade(waker)));
    }

    /// Wakes the jobs that were queued before `time`.
    pub fn wake_before(&self, time: Nanos) {
        let Ok(mut entries) = self.0.try_lock() else {
            return;
        };
        let count = entries
            .iter()
            .take_while(|(queue_time, _)| *queue_time < time)
            .count();
        let wakers: Vec<_> = entries
            .drain(..count)
            .filter_map(|(_, waker)| waker.upgrade())
            .collect();
        // A waker may run any code, so the lock is released first.
        drop(entries);
        wakers.iter().for_each(|waker| waker.wake());
    }
}
