//! A job that waits for a share transfer, and its refusal if none arrives.

use std::time::Duration;

use tokio::sync::oneshot;

use super::pending::TransferResult;
use crate::fabric::{Refusal, Size, Trigger, Workspace};
use crate::fleet::allocation::{PerResource, Rejection, TransferRequest};
use crate::{JobOptions, Priority, Refused};

/// The arguments of a submission.
#[derive(Clone, Copy)]
pub struct JobRequest {
    pub trigger: Trigger,
    pub size: Size,
    /// The cores on which `size` is admitted.
    pub cores: u32,
    pub priority: Priority,
    pub expiry: Option<Duration>,
}

pub struct Waiter {
    pub workspace: Workspace,
    pub job: JobRequest,
    pub sender: oneshot::Sender<TransferResult>,
}

impl JobRequest {
    /// Submits the job with what remains of its expiry.
    pub(super) fn submit_to(
        self,
        workspace: &Workspace,
        request: &TransferRequest,
        now: Duration,
    ) -> TransferResult {
        let mut options = JobOptions::new().priority(self.priority);
        if let Some(expiry) = request.expiry {
            let wait_time = now.saturating_sub(request.submit_time);
            options = options.expiry(expiry.saturating_sub(wait_time));
        }
        workspace.submit_owned_with(self.trigger, self.size, options)
    }
}

/// The result for a waiter that has left its queue. Sending it runs the job's waker.
#[must_use]
pub struct Reply(oneshot::Sender<TransferResult>, TransferResult);

impl Waiter {
    pub fn into_reply(self, result: TransferResult) -> Reply {
        Reply(self.sender, result)
    }
}

impl Reply {
    pub fn send_result(self) {
        // If the caller has dropped its `Pending`, dropping the result cancels the job.
        drop(self.0.send(self.1));
    }
}

/// Whether a larger share, of the capacity or of a workspace limit, could prevent `refusal`.
pub fn is_share_refusal(refusal: &Refusal) -> bool {
    matches!(
        refusal,
        Refusal::Gate(Refused::NoFreeCores { .. } | Refused::QueueFull { .. })
            | Refusal::WorkspaceFull { .. }
            | Refusal::WorkspaceRunningFull { .. }
            | Refusal::WorkspaceQueueFull { .. }
    )
}

/// Builds a refusal from the fleet's totals. The gate's own refusal describes only this replica.
pub fn build_refusal(
    request: &TransferRequest,
    rejection: Rejection,
    total: PerResource<u32>,
    share: u32,
) -> Refusal {
    let (needed, ceiling, queue_limit) = (request.cores, total.cores, total.queue_slots);
    let free = match rejection {
        _ if needed > ceiling => return Refused::TooLarge { needed, ceiling }.into(),
        Rejection::Expired => return Refused::Expired.into(),
        Rejection::ShareShort => {
            return Refusal::ShareShort {
                needed,
                share,
                ceiling,
            };
        }
        Rejection::FleetFull(free) => free,
    };
    let (free, queued) = (free.cores, queue_limit.saturating_sub(free.queue_slots));
    Refusal::Gate(match request.can_queue {
        true => Refused::QueueFull {
            needed,
            free,
            ceiling,
            queued,
            queue_limit,
        },
        false => Refused::NoFreeCores {
            needed,
            free,
            ceiling,
            queued,
        },
    })
}
