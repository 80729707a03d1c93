//! Event counts for each priority, sharded by thread.

use std::array;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::admission::Denial;
use crate::fabric::{Cause, CoreTime, Usage};
use crate::gate::Priority;
use crate::sync::{PerThread, ThreadIndex};

#[derive(Clone, Copy)]
pub(super) enum Event {
    Admitted,
    Queued,
    Interrupted,
    BadWorkspace,
    Refused(Cause),
}

impl Event {
    const FIRST_CAUSE_INDEX: usize = 4;
    pub const COUNT: usize = Self::FIRST_CAUSE_INDEX + Cause::ALL.len();

    pub fn iter_all() -> impl Iterator<Item = Self> {
        let others = [
            Self::Admitted,
            Self::Queued,
            Self::Interrupted,
            Self::BadWorkspace,
        ];
        others.into_iter().chain(Cause::ALL.map(Self::Refused))
    }

    pub fn from_denial(denial: &Denial) -> Self {
        match denial {
            Denial::Refused(refusal) => Self::Refused(refusal.cause()),
            Denial::Workspace(_) => Self::BadWorkspace,
        }
    }

    #[inline]
    pub fn get_index(self) -> usize {
        match self {
            Self::Admitted => 0,
            Self::Queued => 1,
            Self::Interrupted => 2,
            Self::BadWorkspace => 3,
            Self::Refused(cause) => Self::FIRST_CAUSE_INDEX + cause as usize,
        }
    }

    /// The `outcome` label, if the event is the result of an admission request.
    pub fn get_outcome_label(self) -> Option<&'static str> {
        match self {
            Self::Admitted => Some("admitted"),
            Self::Queued | Self::Interrupted => None,
            Self::BadWorkspace => Some(Denial::BAD_WORKSPACE),
            Self::Refused(cause) => Some(cause.name()),
        }
    }
}

struct Table([[AtomicU64; Event::COUNT]; Priority::ALL.len()]);

impl Default for Table {
    fn default() -> Self {
        Self(array::from_fn(|_| array::from_fn(|_| AtomicU64::new(0))))
    }
}

impl Table {
    #[inline]
    fn get_count(&self, priority: Priority, event: Event) -> &AtomicU64 {
        &self.0[priority as usize][event.get_index()]
    }
}

#[derive(Default)]
pub(super) struct Counts {
    shards: PerThread<Table>,
    /// For threads that have no index.
    fallback: Table,
    published: Table,
}

impl Counts {
    #[inline]
    pub fn increment(&self, priority: Priority, event: Event) {
        let Some(index) = ThreadIndex::get_current() else {
            self.fallback
                .get_count(priority, event)
                .fetch_add(1, Ordering::Relaxed);
            return;
        };
        // A shard has one writer, so a load and a store lose nothing.
        let count = self
            .shards
            .get_or_init(index, Table::default)
            .get_count(priority, event);
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    /// Returns the increase since the last call, or `None` if the event has never occurred.
    pub fn take_increase(&self, priority: Priority, event: Event) -> Option<u64> {
        let tables = self.shards.iter().chain([&self.fallback]);
        let total: u64 = tables
            .map(|table| table.get_count(priority, event).load(Ordering::Relaxed))
            .sum();
        let published = self.published.get_count(priority, event);
        (total > 0).then(|| take_increase(published, total))
    }
}

/// Publishes a usage total in CU-seconds. The counter neither stalls when its gate is rebuilt with
/// a new capacity, nor counts twice when the same capacity is observed again.
pub(super) struct UsageCounter {
    initial_seconds: u64,
    published_seconds: AtomicU64,
}

impl UsageCounter {
    /// Returns the counters for capacity billing and for autoscale billing.
    pub fn create_pair(usage: Option<Usage>) -> [Self; 2] {
        let usage = usage.unwrap_or_default();
        [usage.capacity, usage.autoscale]
            .map(to_cu_seconds)
            .map(|seconds| Self {
                initial_seconds: seconds,
                published_seconds: AtomicU64::new(seconds),
            })
    }

    pub fn publish_total(&self, counter: &metrics::Counter, total: CoreTime) {
        // `absolute` never lowers a counter.
        counter.absolute(self.initial_seconds);
        counter.increment(take_increase(&self.published_seconds, to_cu_seconds(total)));
    }
}

fn to_cu_seconds(usage: CoreTime) -> u64 {
    (usage.cu_hours() * 3600.0) as u64
}

/// Returns the part of `total` above `published`. Concurrent calls get disjoint parts.
fn take_increase(published: &AtomicU64, total: u64) -> u64 {
    total.saturating_sub(published.fetch_max(total, Ordering::Relaxed))
}
