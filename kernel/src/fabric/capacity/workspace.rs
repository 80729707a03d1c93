//! The handle through which a workspace's jobs are submitted.

use std::fmt;
use std::task::Poll;

use crate::JobOptions;
use crate::fabric::job::queued::Submission;
use crate::fabric::job::request::{JobRequest, compute_initial_cores};
use crate::fabric::job::running::Job;
use crate::fabric::job::submit::{adopt_job, submit_job, try_admit_job};
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::size::Size;
use crate::fabric::state::CapacityRef;
use crate::fabric::trigger::Trigger;
use crate::fabric::usage::core_time::Usage;
use crate::fabric::usage::reader::MeterKey;
use crate::fabric::workspace::rules::WorkspaceRules;
use crate::fabric::workspace::state::WorkspaceState;
use crate::sync::poll_cooperatively;

/// One tenant of a [`Capacity`](crate::fabric::Capacity). Clones are the same workspace.
///
/// The `_owned` methods return jobs that outlive the borrow, for the cost of a reference count.
#[derive(Clone)]
pub struct Workspace {
    pub(super) capacity: CapacityRef<'static>,
    /// Its index in the capacity's `workspaces`, which increases in order of creation.
    pub(super) index: u32,
    /// Its key in the workspace map, stored here because it fits in the padding.
    pub(super) name_hash: u32,
}

#[inline(always)]
fn create_request(trigger: Trigger, size: impl Into<Size>, options: JobOptions) -> JobRequest {
    let size = size.into();
    JobRequest {
        trigger,
        size,
        options,
    }
}

/// Makes a task that retries on refusal yield to the other tasks of its thread.
#[inline]
async fn consume_task_budget() {
    std::future::poll_fn(|context| poll_cooperatively(context, |_| Poll::Ready(()))).await;
}

impl Workspace {
    #[inline]
    pub(super) fn get_state(&self) -> &WorkspaceState {
        &self.capacity.workspaces[self.index]
    }

    /// The name that it was created with.
    #[inline]
    pub fn name(&self) -> &str {
        self.get_state().get_name()
    }

    /// Its own rules, or the capacity's default rules if it has none.
    pub fn rules(&self) -> WorkspaceRules {
        let rules = self.get_own_rules();
        rules
            .or_else(|| self.capacity.default_rules.load())
            .unwrap_or_default()
    }

    pub(super) fn get_own_rules(&self) -> Option<WorkspaceRules> {
        self.get_state().overrides.get()?.rules.load()
    }

    /// What its jobs have used so far, the running ones included. It never decreases.
    ///
    /// It is exact when no call is in flight. Beside a release in flight, it can be high by what that
    /// job uses during the release. Readers of usage share a lock, which no job takes.
    pub fn usage(&self) -> Usage {
        let (key, meter) = (MeterKey::Workspace(self.index), &self.get_state().meter);
        self.capacity
            .usage_reader
            .read_usage(key, meter, &self.capacity.clock)
    }

    /// The cores of its running and queued jobs, if it has a limit on cores.
    pub fn held_cores(&self) -> Option<u32> {
        let state = self.get_state();
        let (_, flags) = state.select_rules(&self.capacity.default_rules);
        flags.has_limits().then(|| state.get_load().total)
    }

    /// The cores on which a job of this size would be admitted now.
    pub fn cores_needed(&self, size: impl Into<Size>) -> u32 {
        let rules = self.get_state().select_rules(&self.capacity.default_rules);
        compute_initial_cores(size.into(), self.capacity.load_settings(), rules)
    }

    /// Runs the job, queues it or refuses it, as its trigger and the billing model determine.
    ///
    /// A job that may queue is ordered by the queue policy. One that may not takes any free cores,
    /// unless [overtaking](crate::fabric::CapacityBuilder::overtaking) is off.
    ///
    /// # Errors
    /// The job can never fit; it does not fit now and cannot be queued; its workspace is at a limit;
    /// or the capacity is throttled or closed.
    #[inline(always)]
    pub fn submit(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Submission<'_>, Refusal> {
        self.submit_with(trigger, size, JobOptions::new())
    }

    /// [`submit`](Self::submit), with a priority and an expiry. The workspace is the job's tenant,
    /// whatever `options` sets.
    ///
    /// # Errors
    /// Those of [`submit`](Self::submit).
    #[inline(always)]
    pub fn submit_with(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
        options: JobOptions,
    ) -> Result<Submission<'_>, Refusal> {
        let request = create_request(trigger, size, options);
        submit_job(&self.capacity, self.index, request, || {
            self.capacity.borrow()
        })
    }

    /// [`submit`](Self::submit), for a job that outlives the borrow.
    ///
    /// # Errors
    /// Those of [`submit`](Self::submit).
    #[inline(always)]
    pub fn submit_owned(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Submission<'static>, Refusal> {
        self.submit_owned_with(trigger, size, JobOptions::new())
    }

    /// [`submit_with`](Self::submit_with), for a job that outlives the borrow.
    ///
    /// # Errors
    /// Those of [`submit`](Self::submit).
    #[inline(always)]
    pub fn submit_owned_with(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
        options: JobOptions,
    ) -> Result<Submission<'static>, Refusal> {
        let request = create_request(trigger, size, options);
        submit_job(&self.capacity, self.index, request, || {
            self.capacity.to_counted()
        })
    }

    /// Runs the job on free cores or refuses it, whatever its trigger.
    ///
    /// # Errors
    /// Those of [`submit`](Self::submit) for a trigger that never queues.
    #[inline(always)]
    pub fn try_admit(&self, trigger: Trigger, size: impl Into<Size>) -> Result<Job<'_>, Refusal> {
        let request = create_request(trigger, size, JobOptions::new());
        try_admit_job(&self.capacity, self.index, request, || {
            self.capacity.borrow()
        })
    }

    /// [`try_admit`](Self::try_admit), for a job that outlives the borrow.
    ///
    /// # Errors
    /// Those of [`try_admit`](Self::try_admit).
    #[inline(always)]
    pub fn try_admit_owned(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Job<'static>, Refusal> {
        let request = create_request(trigger, size, JobOptions::new());
        try_admit_job(&self.capacity, self.index, request, || {
            self.capacity.to_counted()
        })
    }

    /// Starts a job for work that an earlier process admitted and that is still running. It checks no
    /// limit, so the cores in use can exceed the ceiling. New jobs then wait until they are below it.
    ///
    /// # Errors
    /// `cores` is zero or more than a gate can count. On a fleet's replica the error is always
    /// [`Refusal::LeaseLost`], as the job would be outside its share.
    pub fn restore_job(&self, trigger: Trigger, cores: u32) -> Result<Job<'static>, Refusal> {
        if self.capacity.needs_lease() {
            return Err(Refusal::LeaseLost);
        }
        adopt_job(&self.capacity, self.index, trigger, cores)
    }

    /// Submits the job when first polled, and waits until it runs. Dropping the future cancels it.
    ///
    /// # Errors
    /// Those of [`submit`](Self::submit) and of [`QueuedJob::wait`](crate::fabric::QueuedJob::wait).
    pub async fn admit(&self, trigger: Trigger, size: impl Into<Size>) -> Result<Job<'_>, Refusal> {
        consume_task_budget().await;
        self.submit(trigger, size)?.await
    }

    /// [`admit`](Self::admit), for a job that outlives the borrow.
    ///
    /// # Errors
    /// Those of [`admit`](Self::admit).
    pub async fn admit_owned(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Job<'static>, Refusal> {
        consume_task_budget().await;
        self.submit_owned(trigger, size)?.await
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Workspace");
        fields.field("name", &self.name());
        fields.field("rules", &self.rules()).finish()
    }
}
