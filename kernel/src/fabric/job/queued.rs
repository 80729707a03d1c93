//! A job that waits.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use super::request::{ValidJob, check_job_size};
use super::running::Job;
use super::waiter::{Stage, Waiter};
use crate::fabric::refusal::Refusal;
use crate::fabric::state::CapacityRef;
use crate::fabric::table::id::JobId;
use crate::fabric::table::state::Phase;
use crate::fabric::workspace::deferred::DeferredJob;
use crate::fabric::workspace::quota::Reservation;
use crate::sync::{block_on, fence};
use crate::time::ClockReader;
use crate::{Admission, Refused, Ticket};

/// A [`QueuedJob`] that borrows nothing.
pub type OwnedQueuedJob = QueuedJob<'static>;

/// The [`Admission`] of a job on a [`Capacity`](crate::fabric::Capacity).
pub type Submission<'a> = Admission<Job<'a>, QueuedJob<'a>>;

impl Submission<'_> {
    /// Its id in the job table, which stays the same when it starts.
    pub fn id(&self) -> JobId {
        match self {
            Self::Running(job) => job.id(),
            Self::Queued(job) => job.id(),
        }
    }
}

/// A job in the queue. Await it, or [`wait`](Self::wait) for it. Dropping it cancels it.
///
/// Once granted it holds its cores, and is listed and metered as running, even before it is polled.
/// Two steps do need a poll, for which the job is woken: moving from its workspace's queue to the
/// capacity's, and queuing again after lower limits have reduced the maximum that it reserves.
///
/// # Panics
/// If it is awaited or waited for after it has returned its outcome.
#[must_use = "dropping a queued job cancels it"]
pub struct QueuedJob<'a> {
    id: JobId,
    cores: u32,
    /// `None` once the outcome has been returned. `drop` takes it, so it needs no drop glue.
    pending: ManuallyDrop<Option<PendingJob>>,
    lifetime: PhantomData<Job<'a>>,
}

struct PendingJob {
    ticket: Ticket<'static>,
    waiter: Arc<Waiter>,
}

impl PendingJob {
    #[inline(never)]
    fn abandon(mut self) {
        // If the removal succeeds, dropping the ticket cancels it or releases its cores. Otherwise
        // the ticket is complete, and a granted job owns the cores.
        if !self.waiter.try_remove()
            && let Some(Ok(permit)) = self.ticket.try_wait()
        {
            permit.into_cores();
            let Waiter {
                capacity, id, job, ..
            } = &*self.waiter;
            capacity.release_uncollected_job(*id, job.record);
        }
    }
}

impl<'a> QueuedJob<'a> {
    /// Adds a job that has a ticket of the gate to the table.
    pub(super) fn register_queued(
        capacity: CapacityRef<'static>,
        job: ValidJob,
        ticket: Ticket<'static>,
    ) -> Result<Submission<'a>, Refusal> {
        let job = set_deadline(&capacity, job);
        let id = capacity
            .table
            .insert_waiting(job.record, Phase::Queued, ticket.number());
        let stage = recheck_queued_job(&capacity, id, job, ticket.number());
        Self::attach_waiter(Waiter::new(capacity, id, job, stage), ticket)
    }

    /// Adds a job that has a ticket of the deferred queue to that queue and to the table.
    pub(super) fn register_deferred(
        capacity: CapacityRef<'static>,
        job: ValidJob,
        ticket: Ticket<'static>,
    ) -> Result<Submission<'a>, Refusal> {
        let job = set_deadline(&capacity, job);
        let (record, ticket_number) = (job.record, ticket.number());
        let id = capacity
            .table
            .insert_waiting(record, Phase::Deferred, ticket_number);
        let cores = record.cores;
        let deferred_job = DeferredJob {
            id,
            cores,
            ticket_number,
        };
        let key = capacity
            .deferred
            .insert(record.workspace_index, record.priority, deferred_job);
        capacity.promote_deferred_jobs(record.workspace_index);
        Self::attach_waiter(Waiter::new(capacity, id, job, Stage::Deferred(key)), ticket)
    }

    fn attach_waiter(
        waiter: Waiter,
        mut ticket: Ticket<'static>,
    ) -> Result<Submission<'a>, Refusal> {
        let waiter = Arc::new(waiter);
        let is_pending = ticket.set_callback(Arc::<Waiter>::clone(&waiter));
        let mut job = Self {
            id: waiter.id,
            cores: waiter.job.record.cores,
            pending: ManuallyDrop::new(Some(PendingJob { ticket, waiter })),
            lifetime: PhantomData,
        };
        if !is_pending && let Some(outcome) = job.try_wait() {
            return outcome.map(Submission::Running);
        }
        Ok(Submission::Queued(job))
    }

    /// Its id in the job table, which stays the same when it starts.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The cores that it waits for.
    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// Returns the outcome if there is one. It is returned once; later calls return `None`.
    pub fn try_wait(&mut self) -> Option<Result<Job<'a>, Refusal>> {
        let ticket_outcome = self.pending.as_mut()?.ticket.try_wait()?;
        let waiter = self.pending.take()?.waiter;
        let outcome = match ticket_outcome {
            Ok(permit) => collect_job(&waiter, permit.into_cores()),
            Err(refused) => match handle_rejection(&waiter, refused) {
                Ok(Submission::Queued(requeued)) => {
                    *self = requeued;
                    // A task that registered with the previous ticket must poll again.
                    waiter.owner.wake();
                    return None;
                }
                Ok(Submission::Running(job)) => Ok(job),
                Err(refusal) => Err(refusal),
            },
        };
        let capacity = &waiter.capacity;
        Some(capacity.check_lease(capacity.read_clock()).and(outcome))
    }

    /// Blocks the thread until the job runs.
    ///
    /// # Errors
    /// The job expired, was cancelled or evicted, or no longer fits; or the capacity was closed.
    pub fn wait(self) -> Result<Job<'a>, Refusal> {
        block_on(self)
    }
}

/// Replaces the job's expiry with a deadline, which a later ticket keeps.
fn set_deadline(capacity: &CapacityRef<'_>, mut job: ValidJob) -> ValidJob {
    let expiry = job.options.expiry.min(capacity.queue_rules.expiry);
    let deadline = ClockReader::new(&capacity.clock).compute_deadline(expiry);
    job.options = job.options.with_deadline(deadline);
    job
}

/// Takes over a job for which the gate has granted `cores`.
fn collect_job<'a>(waiter: &Waiter, cores: u32) -> Result<Job<'a>, Refusal> {
    let Waiter {
        capacity, id, job, ..
    } = waiter;
    waiter.record_grant();
    if let Some(state) = capacity.table.try_collect(*id) {
        let account = job.record.to_account(state.get_billing());
        return Ok(Job::new(
            capacity.to_counted(),
            *id,
            job.size,
            cores,
            account,
        ));
    }
    capacity.release_uncollected_job(*id, job.record);
    Err(Refused::Cancelled.into())
}

/// Submits the job to the gate again if `refused` is not final, and otherwise removes it.
fn handle_rejection<'a>(waiter: &Waiter, refused: Refused) -> Result<Submission<'a>, Refusal> {
    waiter.record_rejection();
    if let Some(row) = waiter.capacity.table.find_row(waiter.id) {
        let is_too_large =
            matches!(refused, Refused::TooLarge { .. }) || row.state.get_exceeded_cap().is_some();
        let is_promoted = row.state.get_phase() == Phase::Promoted;
        if (is_promoted || is_too_large) && !row.state.has_cancellation_mark() {
            return requeue(waiter);
        }
        waiter.try_remove();
    }
    let (state, needed) = (waiter.get_last_state(), waiter.job.record.cores);
    Err(match state.get_exceeded_cap() {
        // `cancel` returned `true`, even if the ticket had expired by then.
        _ if state.has_cancellation_mark() => Refused::Cancelled.into(),
        Some(cap) => {
            let cap = cap.max(waiter.job.record.node_cores);
            Refusal::OverJobCap { needed, cap }
        }
        None => refused.into(),
    })
}

/// Submits a job that holds its workspace's quota to the gate, with its original deadline.
#[cold]
fn requeue<'a>(waiter: &Waiter) -> Result<Submission<'a>, Refusal> {
    let Waiter {
        capacity,
        id,
        job: previous,
        ..
    } = waiter;
    let (capacity, id, index) = (capacity.to_counted(), *id, previous.record.workspace_index);
    let workspace = &capacity.workspaces[index];
    let rules = workspace.select_rules(&capacity.default_rules);
    let mut job = *previous;
    job.settings = capacity.load_settings();
    job.record.cores = job.record.cores.min(waiter.compute_current_cores());

    let options = capacity.add_tenant(job.options, workspace.get_name(), rules.0);
    let admission = check_job_size(job.record.cores, job.size, job.settings, rules)
        .and_then(|()| Ok(capacity.gate.submit_owned_with(job.record.cores, options)?))
        .inspect_err(|_| _ = waiter.try_remove())?;

    let freed_cores = previous.record.cores - job.record.cores;
    if job.record.is_counted && freed_cores > 0 {
        workspace.quota.release_queued(freed_cores);
        capacity.release_quota(index, Reservation::Admitted, freed_cores);
    }
    match admission {
        Admission::Running(permit) => {
            capacity.table.set_cores(id, job.record.cores);
            let waiter = Waiter::new(capacity, id, job, Stage::GrantedEarly);
            collect_job(&waiter, permit.into_cores()).map(Submission::Running)
        }
        Admission::Queued(ticket) => {
            capacity
                .table
                .requeue(id, job.record.cores, ticket.number());
            if capacity.table.get_state(id).has_cancellation_mark() {
                capacity.gate.raw().cancel(ticket.number());
            }
            let stage = recheck_queued_job(&capacity, id, job, ticket.number());
            QueuedJob::attach_waiter(Waiter::new(capacity, id, job, stage), ticket)
        }
    }
}

/// Applies any change of the settings that missed a job because it was not yet in the table.
fn recheck_queued_job(capacity: &CapacityRef<'_>, id: JobId, job: ValidJob, ticket: u64) -> Stage {
    // Either a change of the settings finds this job in the table, or this sees the change.
    fence(Ordering::SeqCst);
    let settings = capacity.load_settings();
    if settings
        .find_exceeded_cap(job.record.cores, job.record.node_cores)
        .is_some()
    {
        capacity
            .table
            .mark_over_cap(id, settings.get_max_job_cores());
        capacity.gate.raw().cancel(ticket);
    }
    match capacity.gate.raw().is_waiting(ticket) {
        true => Stage::Queued,
        false => Stage::GrantedEarly,
    }
}

impl<'a> Future for QueuedJob<'a> {
    type Output = Result<Job<'a>, Refusal>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(outcome) = self.try_wait() {
            return Poll::Ready(outcome);
        }
        let pending = self
            .pending
            .as_ref()
            .expect("`QueuedJob` polled after completion");
        pending.waiter.owner.register(cx.waker());
        self.try_wait().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for QueuedJob<'_> {
    // Passing the job by value lets the caller keep a `Submission` in registers.
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(pending) = self.pending.take() {
            pending.abandon();
        }
    }
}

impl fmt::Debug for QueuedJob<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QueuedJob");
        fields.field("id", &self.id());
        fields.field("cores", &self.cores()).finish()
    }
}
