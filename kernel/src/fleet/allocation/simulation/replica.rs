//! A simulated replica: a real gate, transfer queue and reporter.

use std::collections::VecDeque;
use std::time::Duration;

use crate::fleet::allocation::{
    FreeCapacity, Grant, PerResource, Rejection, Report, Reporter, Totals, TransferQueue,
    TransferRequest,
};
use crate::{Admission, Gate, OwnedPermit, OwnedTicket, QueuePolicy};

pub struct SimulatedReplica {
    total: PerResource<u32>,
    gate: Gate,
    /// The gate's queued jobs.
    tickets: VecDeque<(OwnedTicket, TransferRequest)>,
    transfer_queue: TransferQueue<()>,
    reporter: Reporter,
    pub grant: Grant,
    /// The jobs that have started since the caller last emptied this, and when each was submitted.
    pub started_jobs: Vec<(OwnedPermit, Duration)>,
    /// Likewise, the jobs that were rejected.
    pub rejections: Vec<Rejection>,
}

impl SimulatedReplica {
    pub fn new(total: PerResource<u32>) -> Self {
        let builder = Gate::builder(total.cores, total.queue_slots);
        let mut replica = Self {
            total,
            gate: builder.no_expiry().overtaking(true).build().unwrap(),
            tickets: VecDeque::new(),
            transfer_queue: TransferQueue::default(),
            reporter: Reporter::default(),
            grant: Grant::default(),
            started_jobs: Vec::new(),
            rejections: Vec::new(),
        };
        replica.apply_grant(Grant::default());
        replica
    }

    pub fn apply_grant(&mut self, grant: Grant) {
        self.grant = grant;
        self.gate.set_share(grant.cores.limit);
        self.gate.set_queue_limit(grant.queue_slots.limit).unwrap();
    }

    pub fn get_queue_length(&self) -> usize {
        self.tickets.len()
    }

    pub fn has_waiters(&self) -> bool {
        self.transfer_queue.get_waiter_count() > 0
    }

    /// Returns whether the job now waits for a transfer.
    pub fn submit_job(&mut self, request: TransferRequest, totals: Totals) -> bool {
        let must_wait = request.can_queue && self.transfer_queue.has_queueable_waiter();
        if !must_wait && self.submit_to_gate(&request) {
            return false;
        }
        let free = self.estimate_free_capacity(totals);
        match self.transfer_queue.check_request(
            &request,
            QueuePolicy::Fifo,
            free,
            request.submit_time,
        ) {
            Ok(position) => self.transfer_queue.push_waiter((), request, position),
            Err(rejection) => {
                self.rejections.push(rejection);
                return false;
            }
        }
        true
    }

    fn submit_to_gate(&mut self, request: &TransferRequest) -> bool {
        let result = match request.can_queue {
            true => self.gate.submit_owned(request.cores),
            false => self
                .gate
                .try_admit_owned(request.cores)
                .map(Admission::Running),
        };
        match result {
            Ok(Admission::Running(permit)) => self.started_jobs.push((permit, request.submit_time)),
            Ok(Admission::Queued(ticket)) => self.tickets.push_back((ticket, *request)),
            Err(_) => return false,
        }
        true
    }

    fn read_usage(&self) -> PerResource<u32> {
        let snapshot = self.gate.snapshot();
        PerResource::new(snapshot.in_use, snapshot.queued)
    }

    fn estimate_free_capacity(&self, totals: Totals) -> FreeCapacity {
        FreeCapacity::new(
            self.total,
            self.read_usage(),
            self.reporter.subtract_own_load(totals),
        )
    }

    pub fn start_granted_jobs(&mut self) {
        while let Some(result) = self
            .tickets
            .front_mut()
            .and_then(|(head, _)| head.try_wait())
        {
            let (_, request) = self.tickets.pop_front().unwrap();
            self.started_jobs
                .push((result.unwrap(), request.submit_time));
        }
    }

    pub fn take_sample(&mut self, totals: Totals, now: Duration) -> Option<Report> {
        for _ in 0..self.transfer_queue.start_pass(|()| false) {
            let Some(((), request)) = self.transfer_queue.start_attempt() else {
                break;
            };
            match self.submit_to_gate(&request) {
                true => self.transfer_queue.remove_waiter(),
                false => self.transfer_queue.keep_waiter(),
            }
        }
        self.start_granted_jobs();
        let free = self.estimate_free_capacity(totals);
        let evicted = self.transfer_queue.evict_waiters(free, now);
        self.rejections
            .extend(evicted.iter().map(|(.., rejection)| *rejection));
        let head_cores = self.tickets.front().map_or(0, |(_, request)| request.cores);
        let load = self.transfer_queue.take_load(self.read_usage(), head_cores);
        self.reporter
            .record_sample(load, self.grant, totals, self.total.cores, now)
    }
}
