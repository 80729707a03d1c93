//! A [`Capacity`], with its job table and meter, as a [`Limiter`].

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use vcore::fabric::{
    self, Capacity, Cause, Limits, OwnedJob, OwnedQueuedJob, Refusal, RunningJobs, Trigger,
    Workspace, WorkspaceRules,
};
use vcore::{Admission, ManualClock};
use vcore_verify::audit::{TENANT_COUNT, create_tenant_options};
use vcore_verify::{
    Capabilities, Config, GateLimiter, JobOptions, Limiter, QueuePolicy, Rejection, Snapshot,
    Submission,
};

/// A capacity as one of its workspaces uses it.
pub struct CapacityLimiter {
    capacity: Capacity,
    workspace: Workspace,
    /// Under the fair policy, the workspace of each tenant, which submits the jobs that may wait.
    tenants: Arc<[Workspace]>,
    /// `None` on the real clock.
    clock: Option<ManualClock>,
}

/// Builds the capacity, and returns a handle for its default workspace and each configured one.
pub fn create_handles(
    capacity_config: &fabric::Config,
    config: &Config,
) -> anyhow::Result<Vec<Arc<CapacityLimiter>>> {
    let mut builder = capacity_config
        .builder()?
        .expiry(config.expiry)
        .overtaking(config.overtaking);
    let clock = (!config.background_timer).then(ManualClock::new);
    if let Some(clock) = &clock {
        builder = builder.clock(clock);
    }
    if config.queue_policy == QueuePolicy::Lifo {
        // Its long expiry moves the clock far enough for the debt to reject every job.
        builder = builder.smoothing(false);
    }
    let capacity = builder.build()?;
    let workspaces = capacity.workspaces();
    let add_tenant = |index| {
        let rules = WorkspaceRules {
            weight: create_tenant_options(index).weight,
            ..WorkspaceRules::default()
        };
        capacity
            .add_workspace(&format!("vcore-stress-tenant-{index}"), rules)
            .cloned()
    };
    let tenant_count = if config.queue_policy == QueuePolicy::Fair {
        TENANT_COUNT
    } else {
        0
    };
    let tenants: Arc<[Workspace]> = (0..tenant_count)
        .map(add_tenant)
        .collect::<Result<_, _>>()?;
    let create_handle = |workspace: &Workspace| {
        Arc::new(CapacityLimiter {
            capacity: capacity.clone(),
            workspace: workspace.clone(),
            tenants: Arc::clone(&tenants),
            clock: clock.clone(),
        })
    };
    Ok(workspaces.into_iter().map(create_handle).collect())
}

impl CapacityLimiter {
    fn set_limits(&self, ceiling: u32, queue_limit: u32) {
        let mut settings = self.capacity.settings();
        settings.limits = Limits::Custom {
            ceiling,
            queue_limit,
        };
        let result = self.capacity.set_settings(settings, RunningJobs::Drain);
        result.expect("the limits are at most those that the capacity was built with");
    }
}

impl Limiter for CapacityLimiter {
    type Permit = OwnedJob;
    type Ticket = OwnedQueuedJob;

    const CAPABILITIES: Capabilities =
        Capabilities::all().difference(Capabilities::SET_SHARE.union(Capabilities::CLOSE));

    #[inline]
    fn try_acquire(&self, cores: u32) -> Result<OwnedJob, Rejection> {
        self.workspace
            .try_admit_owned(Trigger::INTERACTIVE, cores)
            .map_err(convert_refusal)
    }

    #[inline]
    fn submit(&self, cores: u32, options: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        let workspace = self
            .tenants
            .get(options.tenant as usize)
            .unwrap_or(&self.workspace);
        let outcome = match workspace.submit_owned_with(
            Trigger::BACKGROUND,
            cores,
            GateLimiter::convert_options(options),
        ) {
            Ok(Admission::Running(job)) => Ok(job),
            Ok(Admission::Queued(mut ticket)) => {
                match waker.and_then(|_| self.poll_ticket(&mut ticket, waker)) {
                    Some(outcome) => outcome,
                    None => return Submission::Queued(ticket),
                }
            }
            Err(refusal) => Err(convert_refusal(refusal)),
        };
        outcome.map_or_else(Submission::Rejected, Submission::Running)
    }

    fn poll_ticket(
        &self,
        ticket: &mut OwnedQueuedJob,
        waker: Option<&Waker>,
    ) -> Option<Result<OwnedJob, Rejection>> {
        let result = match waker {
            None => ticket.try_wait()?,
            Some(waker) => match Pin::new(ticket).poll(&mut Context::from_waker(waker)) {
                Poll::Ready(result) => result,
                Poll::Pending => return None,
            },
        };
        Some(match result {
            // The job table can also cancel a job that has just started, whose owner then ends it.
            Ok(job) if job.is_cancelled() => Err(Rejection::Cancelled),
            result => result.map_err(convert_refusal),
        })
    }

    fn cancel(&self, ticket: &OwnedQueuedJob) -> bool {
        self.capacity.cancel(ticket.id())
    }

    fn try_grow(&self, job: &mut OwnedJob, cores: u32) -> Result<(), Rejection> {
        job.scale_up(cores).map_err(convert_refusal)
    }

    fn shrink(&self, job: &mut OwnedJob, cores: u32) {
        job.scale_down(cores);
    }

    fn set_ceiling(&self, ceiling: u32) {
        self.set_limits(ceiling, self.capacity.settings().limits.queue_limit());
    }

    fn set_queue_limit(&self, queue_limit: u32) {
        self.set_limits(self.capacity.settings().limits.ceiling(), queue_limit);
    }

    #[inline]
    fn read_clock(&self) -> Duration {
        self.capacity.clock().now()
    }

    fn advance_clock(&self, duration: Duration) {
        match &self.clock {
            Some(clock) => clock.advance(duration),
            None => thread::sleep(duration),
        }
    }

    fn read_snapshot(&self) -> Snapshot {
        let snapshot = self.capacity.snapshot();
        Snapshot {
            in_use: snapshot.in_use,
            queued: snapshot.queued,
            ceiling: snapshot.ceiling,
        }
    }
}

/// The causes that the kit has a variant for. Any other is `Rejection::Other(cause as u8)`.
const SHARED_CAUSES: [(Cause, Rejection); 8] = [
    (Cause::NoFreeCores, Rejection::NoFreeCores),
    (Cause::QueueFull, Rejection::QueueFull),
    (Cause::TooLarge, Rejection::TooLarge),
    (Cause::Expired, Rejection::Expired),
    (Cause::Cancelled, Rejection::Cancelled),
    (Cause::Closed, Rejection::Closed),
    (Cause::ZeroCores, Rejection::ZeroCores),
    (Cause::Evicted, Rejection::Evicted),
];

#[inline]
fn convert_refusal(refusal: Refusal) -> Rejection {
    convert_cause(refusal.cause())
}

/// Returns the rejection that stands for `cause`.
#[inline]
pub fn convert_cause(cause: Cause) -> Rejection {
    let shared = SHARED_CAUSES
        .into_iter()
        .find(|&(shared_cause, _)| shared_cause == cause);
    shared.map_or(Rejection::Other(cause as u8), |(_, rejection)| rejection)
}
