//! The counters against which a workspace's limits are checked.

use std::sync::atomic::Ordering;

use super::rules::WorkspaceCores;
use crate::fabric::refusal::Refusal;
use crate::sync::{AtomicU32, AtomicU64};

const DEFERRED_SHIFT: u32 = 32;

/// What a job does if the workspace's running limit is reached, or jobs are waiting for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QuotaMode {
    /// It waits behind those jobs.
    Defer,
    /// It passes those jobs if it fits, and is otherwise rejected.
    Overtake,
    Reject,
}

/// The counter that holds a job's cores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reservation {
    /// The job is running, or is on its way through the gate.
    Admitted,
    /// The job waits for the workspace's running limit.
    Deferred,
}

impl Reservation {
    #[inline]
    fn encode_cores(self, cores: u32) -> u64 {
        match self {
            Self::Admitted => u64::from(cores),
            Self::Deferred => u64::from(cores) << DEFERRED_SHIFT,
        }
    }
}

/// Counts only the jobs that were submitted under a limit, as counting costs a shared write. The
/// methods take the `uncounted` cores of any other running jobs as an argument.
#[derive(Default)]
pub(crate) struct Quota {
    /// Deferred cores above admitted cores. They share a word so that every release sees whether a
    /// job waits for it.
    reserved_cores: AtomicU64,
    /// Deferred cores, and admitted cores that have not started.
    queued_cores: AtomicU32,
}

#[inline]
fn compute_running_cores(word: u64, uncounted: u32) -> u32 {
    (word as u32).saturating_add(uncounted)
}

#[inline]
fn compute_total_cores(word: u64, uncounted: u32) -> u32 {
    compute_running_cores(word, uncounted).saturating_add((word >> DEFERRED_SHIFT) as u32)
}

#[inline]
fn fits_limit(used: u32, needed: u32, limit: u32) -> bool {
    u64::from(used) + u64::from(needed) <= u64::from(limit)
}

impl Quota {
    #[inline]
    pub(crate) fn reserve(
        &self,
        needed: u32,
        limits: WorkspaceCores,
        uncounted: u32,
        mode: QuotaMode,
    ) -> Result<Reservation, Refusal> {
        let mut word = self.reserved_cores.load(Ordering::Relaxed);
        // A retry means that another job of this workspace reserved or released cores.
        loop {
            let (held, ceiling) = (compute_total_cores(word, uncounted), limits.total);
            if !fits_limit(held, needed, ceiling) {
                return Err(Refusal::WorkspaceFull {
                    needed,
                    held,
                    ceiling,
                });
            }
            let (running, limit) = (compute_running_cores(word, uncounted), limits.running);
            let is_next = held == running || mode == QuotaMode::Overtake;
            let reservation = match mode {
                _ if is_next && fits_limit(running, needed, limit) => Reservation::Admitted,
                QuotaMode::Defer => Reservation::Deferred,
                _ => {
                    return Err(Refusal::WorkspaceRunningFull {
                        needed,
                        running,
                        limit,
                    });
                }
            };
            let next = word + reservation.encode_cores(needed);
            match self.reserved_cores.compare_exchange(
                word,
                next,
                Ordering::Acquire,
                Ordering::Relaxed,
            ) {
                Ok(_) => return Ok(reservation),
                Err(actual) => word = actual,
            }
        }
    }

    /// Adds admitted cores if the running cores stay within `limit`.
    pub(crate) fn try_admit(&self, cores: u32, limit: u32, uncounted: u32) -> bool {
        let add_cores = |word| {
            fits_limit(compute_running_cores(word, uncounted), cores, limit)
                .then_some(word + u64::from(cores))
        };
        // A retry means that another job of this workspace reserved or released cores.
        let result =
            self.reserved_cores
                .try_update(Ordering::Acquire, Ordering::Relaxed, add_cores);
        result.is_ok()
    }

    /// Returns `true` if any cores remain deferred.
    #[inline]
    pub(crate) fn release(&self, reservation: Reservation, cores: u32) -> bool {
        let change = reservation.encode_cores(cores);
        // The job's work happens before that of the job which reserves its cores.
        let word = self.reserved_cores.fetch_sub(change, Ordering::Release) - change;
        word >> DEFERRED_SHIFT != 0
    }

    pub(crate) fn reserve_queued(&self, needed: u32, limit: u32) -> Result<(), Refusal> {
        let add_cores = |queued| fits_limit(queued, needed, limit).then(|| queued + needed);
        // A retry means that another job of this workspace entered or left a queue.
        match self
            .queued_cores
            .try_update(Ordering::Relaxed, Ordering::Relaxed, add_cores)
        {
            Ok(_) => Ok(()),
            Err(queued) => Err(Refusal::WorkspaceQueueFull {
                needed,
                queued,
                limit,
            }),
        }
    }

    pub(crate) fn release_queued(&self, cores: u32) {
        self.queued_cores.fetch_sub(cores, Ordering::Relaxed);
    }

    pub(crate) fn get_load(&self, uncounted: u32) -> WorkspaceCores {
        let word = self.reserved_cores.load(Ordering::Relaxed);
        WorkspaceCores {
            total: compute_total_cores(word, uncounted),
            running: compute_running_cores(word, uncounted),
            queued: self.queued_cores.load(Ordering::Relaxed),
        }
    }
}
