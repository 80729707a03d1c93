//! The operations on one job's permit or ticket.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use super::Recorder;
use crate::config::JobOptions;
use crate::history::Call;
use crate::limiter::{Capabilities, Limiter, Rejection, Submission};
use crate::model::{JobId, Outcome};
use crate::script::Operation;

struct RecordingWaker {
    was_woken: AtomicBool,
    yields: bool,
}

impl Wake for RecordingWaker {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Relaxed);
        if self.yields {
            std::thread::yield_now();
        }
    }
}

enum Handle<L: Limiter> {
    Permit(L::Permit),
    /// With the latest waker that was registered.
    Ticket(L::Ticket, Option<Arc<RecordingWaker>>),
}

pub(super) struct Job<L: Limiter> {
    pub(super) id: JobId,
    cores: u32,
    handle: Handle<L>,
}

impl<L: Limiter> Job<L> {
    pub(super) fn get_ticket(&self) -> Option<&L::Ticket> {
        match &self.handle {
            Handle::Ticket(ticket, _) => Some(ticket),
            Handle::Permit(_) => None,
        }
    }

    /// Returns whether the job's outcome has not been read.
    pub(super) fn is_queued(&self) -> bool {
        self.get_ticket().is_some()
    }

    /// Returns whether the job has a registered waker that has not been woken.
    pub(super) fn is_unwoken(&self) -> bool {
        matches!(&self.handle, Handle::Ticket(_, Some(waker)) if !waker.was_woken.load(Ordering::Relaxed))
    }
}

impl<L: Limiter> Recorder<L> {
    /// Runs `operation` if it applies to the job in `slot`, or creates one there.
    pub(super) fn call_for_job(
        &self,
        operation: Operation,
        slot: &mut Option<Job<L>>,
    ) -> Option<Call> {
        let default = JobOptions::DEFAULT;
        match operation {
            Operation::TryAcquire(job, cores) => self.try_acquire(job, cores, slot),
            Operation::Submit(job, cores) => self.submit(job, cores, default, None, slot),
            Operation::SubmitWith(job, cores, options) => {
                self.submit(job, cores, options, None, slot)
            }
            Operation::Await(job, cores) => {
                self.submit(job, cores, default, Some(self.create_waker()), slot)
            }
            Operation::Poll(_) => self.poll_ticket(Some(self.create_waker()), slot),
            Operation::TryWait(_) => self.poll_ticket(None, slot),
            Operation::Grow(_, cores) => self.try_grow(slot.as_mut()?, cores),
            Operation::Shrink(_, cores) => self.shrink(slot.as_mut()?, cores),
            Operation::Drop(job) => slot.take().map(|Job { cores, handle, .. }| match handle {
                Handle::Permit(_) => Call::Release { job, cores },
                Handle::Ticket(..) => Call::DropTicket { job, cores },
            }),
            _ => None,
        }
    }

    fn try_acquire(&self, job: JobId, cores: u32, slot: &mut Option<Job<L>>) -> Option<Call> {
        self.check_size(cores)?;
        Some(Call::TryAcquire {
            job,
            cores,
            held_cores: 0,
            outcome: store_result(job, cores, self.limiter.try_acquire(cores), slot),
        })
    }

    fn submit(
        &self,
        job: JobId,
        cores: u32,
        options: JobOptions,
        waker: Option<Arc<RecordingWaker>>,
        slot: &mut Option<Job<L>>,
    ) -> Option<Call> {
        self.check_size(cores)?;
        let task_waker = waker.clone().map(Waker::from);
        let outcome = match self.limiter.submit(cores, options, task_waker.as_ref()) {
            Submission::Running(permit) => store_result(job, cores, Ok(permit), slot),
            Submission::Rejected(rejection) => Outcome::Rejected(rejection),
            Submission::Queued(ticket) => {
                *slot = Some(Job {
                    id: job,
                    cores,
                    handle: Handle::Ticket(ticket, waker),
                });
                Outcome::Queued
            }
        };
        Some(Call::Submit {
            job,
            cores,
            options,
            outcome,
        })
    }

    fn poll_ticket(
        &self,
        new_waker: Option<Arc<RecordingWaker>>,
        slot: &mut Option<Job<L>>,
    ) -> Option<Call> {
        let &mut Job {
            id: job,
            cores,
            handle: Handle::Ticket(ref mut ticket, ref mut waker),
        } = slot.as_mut()?
        else {
            return None;
        };
        let task_waker = new_waker.map(|new_waker| Waker::from(waker.insert(new_waker).clone()));
        let outcome = match self.limiter.poll_ticket(ticket, task_waker.as_ref()) {
            Some(result) => store_result(job, cores, result, slot),
            None => Outcome::Queued,
        };
        Some(Call::Poll { job, outcome })
    }

    fn try_grow(&self, job: &mut Job<L>, cores: u32) -> Option<Call> {
        let (Handle::Permit(permit), held_cores) = (&mut job.handle, job.cores) else {
            return None;
        };
        self.check_size(held_cores + cores)?;
        let result = self.limiter.try_grow(permit, cores);
        if result.is_ok() {
            job.cores += cores;
        }
        Some(Call::TryAcquire {
            job: job.id,
            cores,
            held_cores,
            outcome: Outcome::from_result(&result),
        })
    }

    fn shrink(&self, job: &mut Job<L>, cores: u32) -> Option<Call> {
        match &mut job.handle {
            Handle::Permit(permit) if cores < job.cores => self.limiter.shrink(permit, cores),
            _ => return None,
        }
        job.cores -= cores;
        Some(Call::Release { job: job.id, cores })
    }

    /// Returns `None` for a size that is outside the limiter's contract.
    fn check_size(&self, cores: u32) -> Option<()> {
        let is_validated = self.capabilities.contains(Capabilities::SIZE_VALIDATION);
        (is_validated || (1..=self.config.ceiling).contains(&cores)).then_some(())
    }

    fn create_waker(&self) -> Arc<RecordingWaker> {
        Arc::new(RecordingWaker {
            was_woken: AtomicBool::new(false),
            yields: self.environment.yields_in_wakers,
        })
    }

    /// Uses the cores of `job` if it is running. Returns its ID if that is a data race.
    pub(super) fn detect_data_race(&self, job: Option<&Job<L>>) -> Option<JobId> {
        let access_data = self.environment.access_protected_data.as_ref()?;
        job.filter(|job| !job.is_queued() && !access_data(job.cores))
            .map(|job| job.id)
    }
}

fn store_result<L: Limiter>(
    id: JobId,
    cores: u32,
    result: Result<L::Permit, Rejection>,
    slot: &mut Option<Job<L>>,
) -> Outcome {
    let outcome = Outcome::from_result(&result);
    let handle = result.ok().map(Handle::Permit);
    *slot = handle.map(|handle| Job { id, cores, handle });
    outcome
}
