//! The jobs that wait for their workspace's `max_running_cores`.

use std::ops::Bound;
use std::sync::atomic::Ordering;

use crossbeam_skiplist::SkipMap;

use crate::fabric::table::id::JobId;
use crate::sync::AtomicU64;
use crate::{Gate, Priority};

/// Orders the jobs by workspace, then by priority, then by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeferredKey {
    workspace_index: u32,
    priority: Priority,
    sequence_number: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct DeferredJob {
    pub(crate) id: JobId,
    pub(crate) cores: u32,
    pub(crate) ticket_number: u64,
}

/// The queues of all workspaces in one map, so that an empty queue costs no memory.
pub(crate) struct DeferredQueue {
    /// Holds a ticket for each job, and has a share of zero so that it grants none. It provides the
    /// queue limit, expiry and wake-ups: cancelling a ticket wakes the job's owner.
    pub(crate) gate: Gate,
    jobs: SkipMap<DeferredKey, DeferredJob>,
    next_sequence_number: AtomicU64,
}

impl DeferredQueue {
    pub(crate) fn new(gate: Gate) -> Self {
        gate.set_share(0);
        Self {
            gate,
            jobs: SkipMap::new(),
            next_sequence_number: AtomicU64::new(0),
        }
    }

    pub(crate) fn insert(
        &self,
        workspace_index: u32,
        priority: Priority,
        job: DeferredJob,
    ) -> DeferredKey {
        let key = DeferredKey {
            workspace_index,
            priority,
            sequence_number: self.next_sequence_number.fetch_add(1, Ordering::Relaxed),
        };
        self.jobs.insert(key, job);
        key
    }

    pub(crate) fn remove(&self, key: DeferredKey) {
        self.jobs.remove(&key);
    }

    /// Returns the first job of the first workspace whose index is at least `workspace_index`.
    fn find_first_from(&self, workspace_index: u32) -> Option<(DeferredKey, DeferredJob)> {
        let lowest_key = DeferredKey {
            workspace_index,
            priority: Priority::ALL[0],
            sequence_number: 0,
        };
        let entry = self.jobs.lower_bound(Bound::Included(&lowest_key))?;
        Some((*entry.key(), *entry.value()))
    }

    pub(crate) fn find_head(&self, workspace_index: u32) -> Option<(DeferredKey, DeferredJob)> {
        let first = self.find_first_from(workspace_index);
        first.filter(|(key, _)| key.workspace_index == workspace_index)
    }

    /// Iterates over the indexes of the workspaces that have a deferred job.
    pub(crate) fn iter_workspace_indexes(&self) -> impl Iterator<Item = u32> {
        let find_from = |index| Some(self.find_first_from(index)?.0.workspace_index);
        std::iter::successors(find_from(0), move |index| find_from(index + 1))
    }
}
