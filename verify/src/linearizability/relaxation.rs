//! The resources that other calls in flight may hold during a call.

use std::collections::BTreeMap;

use crate::history::{Call, Event, History};
use crate::limiter::Rejection;
use crate::model::{JobId, Outcome};

/// A submitted job that may have been in the queue.
pub(super) struct JobLifetime {
    job: JobId,
    cores: u32,
    submission: Event,
    /// `None` if its ticket was dropped before the outcome was read.
    outcome: Option<Outcome>,
    /// A time by which it had left the queue.
    end: u64,
}

impl JobLifetime {
    pub(super) fn list_all(history: &History) -> Vec<Self> {
        let events = history.events.iter();
        events
            .filter_map(|event| Self::find(history, event))
            .collect()
    }

    fn find(history: &History, submission: &Event) -> Option<Self> {
        let Call::Submit {
            job,
            cores,
            outcome,
            ..
        } = submission.call
        else {
            return None;
        };
        if !may_have_queued(outcome, overlaps_reconfiguration(history, submission)) {
            return None;
        }
        let events = history.events.iter();
        let endings = events.filter_map(|event| Some((find_ending(job, event.call)?, event.end)));
        // A ticket can be dropped while a third party is still cancelling its job.
        let ending = endings.min_by_key(|&(outcome, end)| (outcome.is_none(), end));
        let (outcome, end) = ending.unwrap_or((Some(Outcome::Queued), u64::MAX));
        Some(Self {
            job,
            cores,
            submission: *submission,
            outcome,
            end,
        })
    }

    /// Returns whether `event` may hold this job's queue slot.
    fn may_be_handled_by(&self, event: &Event) -> bool {
        event.overlaps_interval(self.submission.start, self.end)
    }

    /// Returns whether `event` may reserve cores for this job that the job does not receive:
    /// while the job is being submitted, or while it leaves the queue without them.
    fn may_have_unused_reservation(&self, event: &Event) -> bool {
        match self.outcome {
            Some(Outcome::Granted | Outcome::Queued) => {
                event.overlaps_interval(self.submission.start, self.submission.end)
            }
            _ => self.may_be_handled_by(event),
        }
    }
}

/// Returns whether a `submit` that returned `outcome` may have put its job in the queue.
pub(super) fn may_have_queued(outcome: Outcome, is_reconfiguring: bool) -> bool {
    match outcome {
        Outcome::Granted | Outcome::Queued => true,
        Outcome::Rejected(Rejection::Expired | Rejection::Evicted) => true,
        Outcome::Rejected(Rejection::TooLarge | Rejection::Closed) => is_reconfiguring,
        Outcome::Rejected(_) => false,
    }
}

/// Returns `Some` if `call` shows that `expected_job` has left the queue, with its outcome.
fn find_ending(expected_job: JobId, call: Call) -> Option<Option<Outcome>> {
    let (job, outcome) = match call {
        Call::Submit { job, outcome, .. } | Call::Poll { job, outcome } => (job, Some(outcome)),
        Call::Cancel { job, was_queued } if was_queued => {
            (job, Some(Outcome::Rejected(Rejection::Cancelled)))
        }
        Call::DropTicket { job, .. } => (job, None),
        _ => return None,
    };
    (job == expected_job && outcome != Some(Outcome::Queued)).then_some(outcome)
}

fn overlaps_reconfiguration(history: &History, event: &Event) -> bool {
    let mut calls = history.find_concurrent(event).map(|other| other.call);
    calls.any(|call| {
        matches!(
            call,
            Call::SetCeiling(_) | Call::SetQueueLimit(_) | Call::Close
        )
    })
}

/// Each other thread in flight may hold one queued job's slot and one queued job's cores. Without
/// a queued job there is no relaxation.
#[derive(Clone, Debug, Default)]
pub(super) struct Relaxation {
    pub(super) queue_slots: u32,
    pub(super) cores: u32,
    /// The cores of the largest job that is being submitted, which may briefly be the head.
    pub(super) arriving_cores: u32,
    /// Whether a limit is being changed, or the limiter closed.
    pub(super) is_reconfiguring: bool,
    /// For `set_ceiling`: the jobs that an earlier decrease may have missed as they arrived.
    pub(super) unswept_jobs: Vec<JobId>,
}

impl Relaxation {
    pub(super) fn compute(event: &Event, history: &History, lifetimes: &[JobLifetime]) -> Self {
        let mut relaxation = Self {
            is_reconfiguring: overlaps_reconfiguration(history, event),
            ..Self::default()
        };
        let mut cores_by_thread = BTreeMap::<usize, u32>::new();
        let is_mutating =
            |other: &&Event| !matches!(other.call, Call::Poll { .. } | Call::Snapshot(_));
        for other in history.find_concurrent(event).filter(is_mutating) {
            for lifetime in lifetimes.iter().filter(|it| it.may_be_handled_by(other)) {
                let cores = cores_by_thread.entry(other.thread).or_default();
                if lifetime.may_have_unused_reservation(other) {
                    *cores = lifetime.cores.max(*cores);
                }
                if lifetime.submission == *other {
                    relaxation.arriving_cores = lifetime.cores.max(relaxation.arriving_cores);
                }
            }
        }
        relaxation.queue_slots = cores_by_thread.len() as u32;
        relaxation.cores = cores_by_thread.values().sum();
        if let Call::SetCeiling(_) = event.call {
            let lifetimes = lifetimes.iter();
            let unswept = lifetimes.filter(|it| overlaps_reconfiguration(history, &it.submission));
            relaxation.unswept_jobs = unswept.map(|lifetime| lifetime.job).collect();
        }
        relaxation
    }
}
