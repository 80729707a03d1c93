//! What the calling thread last learned from a policy index. While the queue is unchanged, a
//! refusal reads this in place of taking an index from the shared pool.

use std::cell::Cell;

use crate::gate::options::{JobOptions, Priority, QueuePolicy};
use crate::gate::queue::{QueueVersion, QueueView, TicketNumber, Waiter};

/// How many kinds of refused job a thread remembers.
const RANK_SLOT_COUNT: usize = 16;

/// The options that decide whether a job can evict another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::gate) struct EvictionRank {
    priority: Priority,
    tenant: u64,
}

impl EvictionRank {
    #[inline]
    pub(in crate::gate) fn new(policy: QueuePolicy, options: &JobOptions) -> Self {
        Self {
            priority: options.priority,
            tenant: match policy {
                QueuePolicy::Fair => options.tenant,
                QueuePolicy::Fifo | QueuePolicy::Lifo => 0,
            },
        }
    }

    #[inline]
    fn get_slot_index(self) -> usize {
        (self.tenant as usize).wrapping_add(self.priority as usize) % RANK_SLOT_COUNT
    }
}

thread_local! {
    static NEXT_JOB: Cell<Option<(QueueVersion, TicketNumber)>> = const { Cell::new(None) };
    static VERSION_WITHOUT_DEADLINE: Cell<Option<QueueVersion>> = const { Cell::new(None) };
    static RANKS_WITHOUT_VICTIM: [Cell<Option<(QueueVersion, EvictionRank)>>; RANK_SLOT_COUNT] =
        const { [const { Cell::new(None) }; RANK_SLOT_COUNT] };
}

#[inline]
pub(in crate::gate) fn record_next_job(view: &QueueView<'_>, ticket: TicketNumber) {
    NEXT_JOB.set(view.get_version().map(|version| (version, ticket)));
}

/// Returns the job that an index selected in this version of the queue, if it is still waiting.
#[inline]
pub(in crate::gate) fn load_next_job(view: &QueueView<'_>) -> Option<Waiter> {
    let (_, ticket) = (NEXT_JOB.get()).filter(|entry| Some(entry.0) == view.get_version())?;
    view.load_waiter(ticket)
}

pub(in crate::gate) fn record_no_deadline(view: &QueueView<'_>) {
    VERSION_WITHOUT_DEADLINE.set(view.get_version());
}

/// Returns `true` if an index found no job with a deadline at `version`.
#[inline]
pub(in crate::gate) fn has_no_deadline(version: QueueVersion) -> bool {
    VERSION_WITHOUT_DEADLINE.get() == Some(version)
}

pub(in crate::gate) fn record_no_victim(view: &QueueView<'_>, rank: EvictionRank) {
    let entry = view.get_version().map(|version| (version, rank));
    RANKS_WITHOUT_VICTIM.with(|slots| slots[rank.get_slot_index()].set(entry));
}

/// Returns `true` if an index found no job for `rank` to evict at `version`.
#[inline]
pub(in crate::gate) fn has_no_victim(version: QueueVersion, rank: EvictionRank) -> bool {
    RANKS_WITHOUT_VICTIM.with(|slots| slots[rank.get_slot_index()].get()) == Some((version, rank))
}
