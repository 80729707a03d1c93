//! Jobs that fit the fleet but not the local share, while they wait for a share transfer.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::messages::{PerResource, Totals};
use super::reporter::Load;
use crate::{Priority, QueuePolicy};

/// The maximum time that a job waits for a transfer.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

const MAX_WAITERS: usize = 1024;

/// How long a job waits although the totals show a full fleet, in case they are stale.
const STALE_TOTALS_TIMEOUT: Duration = Duration::from_millis(250);

/// After a `FleetFull` eviction, only the first job in the queue waits for newer totals during this
/// interval. Others are rejected immediately.
const FLEET_FULL_TTL: Duration = Duration::from_secs(1);

/// Under [`QueuePolicy::Lifo`], new jobs go first once a waiter is this old.
const LIFO_THRESHOLD: Duration = Duration::from_millis(100);

/// A job's size and scheduling options.
#[derive(Clone, Copy, Debug)]
pub struct TransferRequest {
    pub cores: u32,
    /// Whether a queue slot also satisfies the request.
    pub can_queue: bool,
    pub submit_time: Duration,
    /// The limit on the job's wait, from `submit_time`.
    pub expiry: Option<Duration>,
    pub priority: Priority,
    /// Identifies the workspace under [`QueuePolicy::Fair`].
    pub tenant: u64,
    pub weight: u32,
}

impl TransferRequest {
    pub fn new(cores: u32, can_queue: bool, submit_time: Duration) -> Self {
        Self {
            cores,
            can_queue,
            submit_time,
            expiry: None,
            priority: Priority::default(),
            tenant: 0,
            weight: 1,
        }
    }

    fn get_amounts(&self) -> PerResource<u32> {
        PerResource::new(self.cores, u32::from(self.can_queue))
    }

    fn fits(&self, free: PerResource<u32>) -> bool {
        self.cores <= free.cores || (self.can_queue && free.queue_slots > 0)
    }
}

/// Why a job may not wait, or may wait no longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The job does not fit the fleet. Holds the amounts that are neither used nor waited for.
    FleetFull(PerResource<u32>),
    /// The transfer timed out, or the transfer queue is full.
    ShareShort,
    /// The job's expiry has passed.
    Expired,
}

/// One replica's three estimates of the fleet's free capacity, the largest first.
#[derive(Clone, Copy, Debug)]
pub struct FreeCapacity {
    /// If every other replica has become idle since its last report.
    upper_bound: PerResource<u32>,
    /// According to the other replicas' last reports.
    reported: PerResource<u32>,
    /// `reported`, minus the requests of the other replicas' waiting jobs.
    unrequested: PerResource<u32>,
}

impl FreeCapacity {
    pub fn new(total: PerResource<u32>, local_used: PerResource<u32>, others: Totals) -> Self {
        let upper_bound = total.saturating_sub(local_used);
        let reported = upper_bound.saturating_sub(others.used);
        let unrequested = reported.saturating_sub(others.waiting);
        Self {
            upper_bound,
            reported,
            unrequested,
        }
    }

    /// Applies a local limit that no transfer can raise.
    pub fn limit_cores(mut self, max_cores: u32) -> Self {
        for estimate in [
            &mut self.upper_bound,
            &mut self.reported,
            &mut self.unrequested,
        ] {
            estimate.cores = estimate.cores.min(max_cores);
        }
        self
    }
}

/// Where a new waiter belongs. It is valid until the queue changes.
pub struct Position {
    index: usize,
    finish_tag: u64,
}

struct Waiter<T> {
    request: TransferRequest,
    /// The virtual finish time of weighted fair queuing. 0 under the other policies.
    finish_tag: u64,
    job: T,
}

/// The waiting jobs of one replica, ordered by priority and then by the queue policy.
pub struct TransferQueue<T> {
    waiters: Vec<Waiter<T>>,
    /// The sum of the requests in `waiters`.
    waiting: PerResource<u32>,
    /// The sum of the requests rejected since the last [`take_load`](Self::take_load).
    rejected: PerResource<u32>,
    largest_rejected_job: u32,
    fleet_full_until: Duration,
    /// The largest `finish_tag` that has been served.
    virtual_time: u64,
    pass: Pass,
}

/// The progress of submitting each waiter in order. Jobs can arrive during each submission.
#[derive(Default)]
struct Pass {
    /// The waiter that is being submitted, or else the next one.
    index: usize,
    is_submitting: bool,
    /// Whether a job that can queue has kept waiting. Later ones must not take its queue slot.
    skips_queueable_jobs: bool,
}

impl<T> Default for TransferQueue<T> {
    fn default() -> Self {
        Self {
            waiters: Vec::new(),
            waiting: PerResource::default(),
            rejected: PerResource::default(),
            largest_rejected_job: 0,
            fleet_full_until: Duration::ZERO,
            virtual_time: 0,
            pass: Pass::default(),
        }
    }
}

impl<T> TransferQueue<T> {
    /// Whether a job waits for a queue slot. Later jobs that can queue must not bypass it.
    pub fn has_queueable_waiter(&self) -> bool {
        self.waiting.queue_slots > 0
    }

    pub fn get_waiter_count(&self) -> usize {
        self.waiters.len()
    }

    /// Returns a position for the job if the fleet may have capacity for it and for the waiters
    /// ahead of it. A rejected job still counts as demand.
    pub fn check_request(
        &mut self,
        request: &TransferRequest,
        policy: QueuePolicy,
        free: FreeCapacity,
        now: Duration,
    ) -> Result<Position, Rejection> {
        let (index, finish_tag) = self.find_position(request, policy, now);
        // A job that is being submitted may already be counted in `free`.
        let submitted = (self.pass.is_submitting && self.pass.index < index)
            .then(|| &self.waiters[self.pass.index]);
        let requested_ahead = (self.waiters[index..].iter().chain(submitted))
            .map(|waiter| waiter.request.get_amounts())
            .fold(self.waiting, PerResource::saturating_sub);
        let trusts_totals = index > 0 && now < self.fleet_full_until;
        let estimate = if trusts_totals {
            free.unrequested
        } else {
            free.upper_bound
        };
        let rejection = if !request.fits(estimate.saturating_sub(requested_ahead)) {
            Rejection::FleetFull(free.unrequested.saturating_sub(requested_ahead))
        } else if index >= MAX_WAITERS {
            Rejection::ShareShort
        } else {
            return Ok(Position { index, finish_tag });
        };
        self.record_rejection(request);
        Err(rejection)
    }

    /// If this exceeds `MAX_WAITERS`, the next `evict_waiters` removes the last waiter.
    pub fn push_waiter(&mut self, job: T, request: TransferRequest, position: Position) {
        let Position { index, finish_tag } = position;
        if self.pass.is_submitting && index <= self.pass.index {
            self.pass.index += 1;
        }
        self.insert_waiter(
            index,
            Waiter {
                request,
                finish_tag,
                job,
            },
        );
    }

    /// Returns the index and the `finish_tag` of a new waiter.
    fn find_position(
        &self,
        request: &TransferRequest,
        policy: QueuePolicy,
        now: Duration,
    ) -> (usize, u64) {
        // `Priority` orders the most urgent level first.
        let rank = request.priority as u8;
        let start = (self.waiters).partition_point(|waiter| (waiter.request.priority as u8) < rank);
        let end = (self.waiters).partition_point(|waiter| (waiter.request.priority as u8) <= rank);
        let peers = &self.waiters[start..end];
        let is_old = |waiter: &Waiter<T>| now >= waiter.request.submit_time + LIFO_THRESHOLD;
        match policy {
            QueuePolicy::Fair => {
                let previous = peers
                    .iter()
                    .rfind(|peer| peer.request.tenant == request.tenant);
                let start_tag = previous.map_or(self.virtual_time, |peer| peer.finish_tag);
                let cost = (u64::from(request.cores) << 10) / u64::from(request.weight.max(1));
                let finish_tag = start_tag.saturating_add(cost);
                let offset = peers.partition_point(|peer| peer.finish_tag <= finish_tag);
                (start + offset, finish_tag)
            }
            QueuePolicy::Lifo if peers.iter().any(is_old) => (start, 0),
            _ => (end, 0),
        }
    }

    /// Removes the cancelled jobs, and starts a pass over the others. Returns their number, which
    /// bounds the attempts of the pass.
    pub fn start_pass(&mut self, is_cancelled: impl Fn(&T) -> bool) -> usize {
        for waiter in self
            .waiters
            .extract_if(.., |waiter| is_cancelled(&waiter.job))
        {
            self.waiting = self.waiting.saturating_sub(waiter.request.get_amounts());
        }
        self.pass = Pass::default();
        self.waiters.len()
    }

    /// Returns the next job to submit. It stays in the queue until the caller calls
    /// [`keep_waiter`](Self::keep_waiter) or [`remove_waiter`](Self::remove_waiter).
    pub fn start_attempt(&mut self) -> Option<(&T, TransferRequest)> {
        let pass = &mut self.pass;
        pass.index += (self.waiters[pass.index..].iter())
            .position(|waiter| !(waiter.request.can_queue && pass.skips_queueable_jobs))?;
        pass.is_submitting = true;
        let waiter = &self.waiters[pass.index];
        Some((&waiter.job, waiter.request))
    }

    /// Ends an attempt whose job must keep waiting.
    pub fn keep_waiter(&mut self) {
        self.pass.skips_queueable_jobs |= self.waiters[self.pass.index].request.can_queue;
        self.pass.index += 1;
        self.pass.is_submitting = false;
    }

    /// Ends an attempt whose job leaves the queue.
    pub fn remove_waiter(&mut self) -> T {
        let waiter = self.waiters.remove(self.pass.index);
        self.pass.is_submitting = false;
        self.waiting = self.waiting.saturating_sub(waiter.request.get_amounts());
        self.virtual_time = self.virtual_time.max(waiter.finish_tag);
        waiter.job
    }

    /// Removes and returns the jobs that may wait no longer.
    pub fn evict_waiters(
        &mut self,
        free: FreeCapacity,
        now: Duration,
    ) -> Vec<(T, TransferRequest, Rejection)> {
        let mut evicted = Vec::new();
        self.waiting = PerResource::default();
        for waiter in std::mem::take(&mut self.waiters) {
            let (request, index) = (waiter.request, self.waiters.len());
            let wait_time = now.saturating_sub(request.submit_time);
            // The first waiter ignores the other replicas' waiters. Otherwise two jobs that request
            // the same free cores would both be evicted.
            let estimate = if index == 0 {
                free.reported
            } else {
                free.unrequested
            };
            let fits = request.fits(estimate.saturating_sub(self.waiting));
            let rejection = if request.expiry.is_some_and(|expiry| wait_time >= expiry) {
                Rejection::Expired
            } else if wait_time >= STALE_TOTALS_TIMEOUT && !fits {
                self.fleet_full_until = now + FLEET_FULL_TTL;
                Rejection::FleetFull(free.unrequested.saturating_sub(self.waiting))
            } else if wait_time >= TRANSFER_TIMEOUT || index >= MAX_WAITERS {
                Rejection::ShareShort
            } else {
                self.insert_waiter(index, waiter);
                continue;
            };
            self.record_rejection(&request);
            evicted.push((waiter.job, request, rejection));
        }
        evicted
    }

    /// Returns the replica's load, and resets the rejection counts. `head_cores`, the size of the
    /// first job in the capacity's queue, is the estimate for every job in it.
    pub fn take_load(&mut self, used: PerResource<u32>, head_cores: u32) -> PerResource<Load> {
        let rejected = std::mem::take(&mut self.rejected);
        let head_cores = if used.queue_slots > 0 { head_cores } else { 0 };
        let largest_job = head_cores.max(std::mem::take(&mut self.largest_rejected_job));
        let waiter_sizes = self.waiters.iter().map(|waiter| waiter.request.cores);
        let cores = Load {
            used: used.cores,
            queued: used.queue_slots.saturating_mul(head_cores),
            waiting: self.waiting.cores,
            rejected: rejected.cores,
            largest_blocked_job: waiter_sizes.fold(largest_job, u32::max),
        };
        let queue_slots = Load {
            used: used.queue_slots,
            queued: 0,
            waiting: self.waiting.queue_slots,
            rejected: rejected.queue_slots,
            largest_blocked_job: u32::from(self.has_queueable_waiter() || rejected.queue_slots > 0),
        };
        PerResource { cores, queue_slots }
    }

    fn insert_waiter(&mut self, index: usize, waiter: Waiter<T>) {
        self.waiting = self.waiting.saturating_add(waiter.request.get_amounts());
        self.waiters.insert(index, waiter);
    }

    fn record_rejection(&mut self, request: &TransferRequest) {
        self.rejected = self.rejected.saturating_add(request.get_amounts());
        self.largest_rejected_job = self.largest_rejected_job.max(request.cores);
    }
}
