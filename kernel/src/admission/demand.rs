//! The parameters of one admission request.

use std::borrow::Cow;
use std::time::Duration;

use crate::fabric::trigger::Trigger;
use crate::gate::{JobOptions, Priority};

/// The parameters of one admission request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand<'a> {
    /// The cores that the job holds while it runs.
    pub cores: u32,
    /// Determines whether the job may be queued.
    pub trigger: Trigger,
    /// The workspace that is billed, or `None` for the default workspace. It is also the tenant
    /// under [`QueuePolicy::Fair`](crate::QueuePolicy::Fair), which is its only use on a bare gate.
    pub workspace: Option<Cow<'a, str>>,
    /// The job's level in the queue.
    pub priority: Priority,
    /// The longest time that the job may be queued. The admitter's expiry applies if it is shorter.
    pub expiry: Option<Duration>,
}

impl<'a> Demand<'a> {
    /// A job started by `trigger`, in the default workspace.
    pub const fn new(trigger: Trigger, cores: u32) -> Self {
        Self {
            cores,
            trigger,
            workspace: None,
            priority: Priority::Normal,
            expiry: None,
        }
    }

    /// A job that is refused if `cores` are not free.
    pub const fn interactive(cores: u32) -> Self {
        Self::new(Trigger::INTERACTIVE, cores)
    }

    /// A job that is queued if `cores` are not free.
    pub const fn background(cores: u32) -> Self {
        Self::new(Trigger::BACKGROUND, cores)
    }

    /// Bills the job to the workspace `name`, which a capacity creates on first use.
    #[must_use]
    pub fn workspace(mut self, name: impl Into<Cow<'a, str>>) -> Self {
        self.workspace = Some(name.into());
        self
    }

    /// Sets the job's level in the queue. The default is [`Priority::Normal`].
    #[must_use]
    pub const fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Limits the time that the job may be queued. Of several calls, the shortest applies.
    #[must_use]
    pub fn expiry(mut self, expiry: Duration) -> Self {
        self.expiry = Some(self.expiry.map_or(expiry, |current| current.min(expiry)));
        self
    }

    /// Returns a copy that borrows the workspace name, and so does not allocate.
    #[inline]
    pub fn to_borrowed(&self) -> Demand<'_> {
        Demand {
            workspace: self.workspace.as_deref().map(Cow::Borrowed),
            ..*self
        }
    }

    /// Returns `priority` and `expiry` as a gate's options, with the default tenant.
    #[inline]
    pub fn to_job_options(&self) -> JobOptions {
        let options = JobOptions::new().priority(self.priority);
        self.expiry.map_or(options, |expiry| options.expiry(expiry))
    }
}
