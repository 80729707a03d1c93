//! One atomic location in a loom model, with two of loom's gaps closed.
//!
//! **Missed schedules.** loom remembers only a location's last access, so a thread's own load
//! hides another thread's load from the write that follows. Here each load counts as a write, to
//! the location or to a companion, which makes loom try any two accesses in both orders.
//!
//! **`SeqCst`.** loom lets a `SeqCst` load read a stale value, and its `SeqCst` fence orders far
//! more than the language does. Here their total order is the order of execution, and all that it
//! does is rule out stale reads. It adds no happens-before, so it hides no missing `Acquire`.
//!
//! 1. A write is *ordered* once it is made with `SeqCst`, or a thread that made or read it fences.
//! 2. A `SeqCst` load reads nothing older than an ordered write.
//! 3. Nor does any other load, if the write was ordered by the time of its thread's last fence.
//! 4. A weaker load that reads a recent write does not constrain the `SeqCst` load after it, which
//!    may come in the total order just after its thread's last one.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub(super) use loom::sync::atomic::AtomicU64 as Raw;

use super::lock_mutex;

/// A position in the total order.
type Timestamp = u64;
const NEVER: Timestamp = Timestamp::MAX;

fn create_timestamp() -> Timestamp {
    // All of a model's threads take turns on one real thread.
    thread_local!(static LAST: Cell<Timestamp> = const { Cell::new(0) });
    LAST.set(LAST.get() + 1);
    LAST.get()
}

struct Write {
    value: u64,
    /// The timestamp at which its writer was first seen, which identifies that thread.
    writer: Timestamp,
    written_at: Timestamp,
    ordered_at: Timestamp,
}

/// A location's writes, oldest first.
#[derive(Clone)]
struct Log(Arc<Mutex<Vec<Write>>>);

impl Log {
    /// Rule 1, for a write that the calling thread has just made.
    fn append(&self, value: u64, ordering: Ordering) {
        let (written_at, is_ordered) = (create_timestamp(), ordering == Ordering::SeqCst);
        let index = lock_mutex(&self.0).len();
        let writer = with_thread(|thread| {
            if is_ordered {
                thread.enter_total_order(written_at);
            } else {
                thread.unfenced.push((self.clone(), index));
            }
            thread.id
        });
        let ordered_at = if is_ordered { written_at } else { NEVER };
        lock_mutex(&self.0).push(Write {
            value,
            writer,
            written_at,
            ordered_at,
        });
    }

    fn get_newest_index(&self) -> usize {
        lock_mutex(&self.0).len() - 1
    }

    /// The oldest write that a load at `timestamp` may read.
    fn find_oldest_readable(&self, timestamp: Timestamp) -> usize {
        let is_ordered = |write: &Write| write.ordered_at <= timestamp;
        lock_mutex(&self.0)
            .iter()
            .rposition(is_ordered)
            .unwrap_or(0)
    }

    fn find_write(&self, value: u64, floor: usize) -> Option<usize> {
        let writes = lock_mutex(&self.0);
        (floor..writes.len()).find(|&index| writes[index].value == value)
    }

    fn mark_ordered(&self, index: usize, timestamp: Timestamp) {
        let write = &mut lock_mutex(&self.0)[index];
        write.ordered_at = write.ordered_at.min(timestamp);
    }

    /// Rules 1 and 4, for a write that the calling thread has just read.
    fn record_read(&self, index: usize, ordering: Ordering) {
        let Write {
            writer, written_at, ..
        } = lock_mutex(&self.0)[index];
        with_thread(|thread| {
            thread.unfenced.push((self.clone(), index));
            if ordering == Ordering::SeqCst {
                thread.enter_total_order(create_timestamp());
            } else {
                thread.may_lag |= writer != thread.id && written_at > thread.last_ordered_at;
            }
        });
    }
}

#[derive(Default)]
struct Thread {
    id: Timestamp,
    /// Its last access or fence in the total order.
    last_ordered_at: Timestamp,
    /// Whether rule 4 applies to its next `SeqCst` load.
    may_lag: bool,
    fenced_at: Timestamp,
    unfenced: Vec<(Log, usize)>,
}

impl Thread {
    fn enter_total_order(&mut self, timestamp: Timestamp) {
        (self.last_ordered_at, self.may_lag) = (timestamp, false);
    }

    /// How late in the total order a load must come.
    fn get_load_timestamp(&self, ordering: Ordering) -> Timestamp {
        match ordering {
            Ordering::SeqCst if self.may_lag => self.last_ordered_at,
            Ordering::SeqCst => NEVER - 1,
            _ => self.fenced_at,
        }
    }
}

fn with_thread<R: Default>(access: impl FnOnce(&mut Thread) -> R) -> R {
    loom::thread_local! {
        static THREAD: RefCell<Thread> = {
            let now = create_timestamp();
            RefCell::new(Thread { id: now, last_ordered_at: now, ..Thread::default() })
        };
    }
    let found = THREAD.try_with(|thread| access(&mut thread.borrow_mut()));
    found.unwrap_or_default()
}

pub(crate) fn fence(ordering: Ordering) {
    if ordering != Ordering::SeqCst {
        return loom::sync::atomic::fence(ordering);
    }
    loom::sync::atomic::fence(Ordering::AcqRel);
    run_store_load_fence();
}

/// What a `SeqCst` fence does beyond acquiring and releasing.
pub(crate) fn run_store_load_fence() {
    with_thread(|thread| {
        thread.fenced_at = create_timestamp();
        thread.enter_total_order(thread.fenced_at);
        for (log, index) in thread.unfenced.drain(..) {
            log.mark_ordered(index, thread.fenced_at);
        }
    });
}

pub(super) struct Location {
    raw: Raw,
    companion: Raw,
    log: Log,
}

impl Location {
    pub(super) fn new(value: u64) -> Self {
        let log = Log(Arc::default());
        log.append(value, Ordering::Relaxed);
        Self {
            raw: Raw::new(value),
            companion: Raw::new(0),
            log,
        }
    }

    pub(super) fn read(&self, ordering: Ordering) -> u64 {
        let timestamp = with_thread(|thread| thread.get_load_timestamp(ordering));
        if self.log.find_oldest_readable(timestamp) < self.log.get_newest_index() {
            self.companion.fetch_add(1, Ordering::Relaxed);
            // loom's own rule for `SeqCst` would overrule the fourth.
            let value = self.raw.load(match ordering {
                Ordering::SeqCst => Ordering::Acquire,
                weaker => weaker,
            });
            if let Some(index) = self
                .log
                .find_write(value, self.log.find_oldest_readable(timestamp))
            {
                self.log.record_read(index, ordering);
                return value;
            }
        }
        self.read_newest(ordering)
    }

    /// A compare-and-swap that fails reads the newest value, and loom counts it as a write.
    fn read_newest(&self, ordering: Ordering) -> u64 {
        const UNLIKELY: u64 = 0xD1CE_D1CE_D1CE_D1CE;
        let (Ok(value) | Err(value)) = self
            .raw
            .compare_exchange(UNLIKELY, UNLIKELY, ordering, ordering);
        self.log.record_read(self.log.get_newest_index(), ordering);
        value
    }

    /// Runs a read-modify-write that, if it succeeds, leaves `new(old)`.
    pub(super) fn modify(
        &self,
        (success, failure): (Ordering, Ordering),
        access: impl FnOnce(&Raw) -> Result<u64, u64>,
        new: impl FnOnce(u64) -> u64,
    ) -> Result<u64, u64> {
        let outcome = access(&self.raw);
        match outcome {
            Ok(old) => self.log.append(new(old), success),
            Err(_) => self.log.record_read(self.log.get_newest_index(), failure),
        }
        outcome
    }
}
