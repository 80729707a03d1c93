//! [`Admit`] for a capacity.

use std::task::{Context, Poll};

use super::handle::Capacity;
use super::workspace::Workspace;
use super::workspace_map::validate_name;
use crate::admission::{Admit, Demand, Denial, Hold};
use crate::fabric::error::SetupError;
use crate::fabric::job::queued::{OwnedQueuedJob, Submission};
use crate::fabric::job::request::JobRequest;
use crate::fabric::job::running::OwnedJob;
use crate::fabric::job::submit::{submit_first_job, try_start_job};
use crate::fabric::refusal::Refusal;
use crate::fabric::usage::core_time::Usage;
use crate::{Clock, Snapshot};

fn deny_workspace(error: SetupError) -> Denial {
    Denial::Workspace(Box::new(error))
}

impl Demand<'_> {
    /// Returns this demand's workspace in `capacity`, creating it if it is new.
    ///
    /// # Errors
    /// [`Denial::Workspace`], if the workspace cannot be created.
    #[inline]
    pub fn workspace_of<'c>(&self, capacity: &'c Capacity) -> Result<&'c Workspace, Denial> {
        match &self.workspace {
            None => Ok(capacity.default_workspace()),
            Some(name) => capacity.workspace(name).map_err(deny_workspace),
        }
    }

    #[inline(always)]
    fn to_job_request(&self) -> JobRequest {
        JobRequest {
            trigger: self.trigger,
            size: self.cores.into(),
            options: self.to_job_options(),
        }
    }
}

impl Capacity {
    #[cold]
    fn request_first_job(
        &self,
        name: &str,
        demand: &Demand<'_>,
    ) -> Result<Submission<'static>, Denial> {
        validate_name(name).map_err(deny_workspace)?;
        submit_first_job(&self.0.state, name, demand.to_job_request(), || {
            Ok(demand.workspace_of(self)?.index)
        })
    }
}

impl Admit for Capacity {
    type Permit = OwnedJob;
    type Waiting = OwnedQueuedJob;
    type Refusal = Refusal;

    /// Creates the demand's workspace only if the job runs or is queued.
    #[inline(always)]
    fn request(&self, demand: &Demand<'_>) -> Result<Submission<'static>, Denial> {
        let workspace = match &demand.workspace {
            None => self.default_workspace(),
            Some(name) => match self.find_workspace(name) {
                Some(workspace) => workspace,
                None => return self.request_first_job(name, demand),
            },
        };
        Ok(workspace.submit_owned_with(demand.trigger, demand.cores, demand.to_job_options())?)
    }

    #[inline(always)]
    fn try_start(&self, demand: &Demand<'_>) -> Option<OwnedJob> {
        let workspace = match &demand.workspace {
            None => self.default_workspace(),
            Some(name) => self.find_workspace(name)?,
        };
        try_start_job(
            &workspace.capacity,
            workspace.index,
            demand.to_job_request(),
        )
    }

    fn set_usable_cores(&self, cores: u32) {
        Capacity::set_usable_cores(self, Some(cores));
    }

    fn snapshot(&self) -> Snapshot {
        Capacity::snapshot(self)
    }

    fn get_clock(&self) -> Clock {
        Capacity::clock(self).clone()
    }

    fn usage(&self) -> Option<Usage> {
        Some(Capacity::usage(self))
    }
}

impl Hold for OwnedJob {
    const CANCELLABLE: bool = true;

    #[inline]
    fn is_cancelled(&self) -> bool {
        OwnedJob::is_cancelled(self)
    }

    #[inline]
    fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        OwnedJob::poll_cancelled(self, cx)
    }
}
