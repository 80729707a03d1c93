//! The interface through which the workloads drive `Capacity` and the baseline.

use vcore::admission::{Admit, Demand};
use vcore::fabric::{Capacity, Job, Sku, Submission, Trigger, WorkspaceRules};

/// Its smoothing is on, and its ceiling is never reached unless a workload lowers it.
pub const SKU: Sku = Sku::F2048;

#[derive(Clone, Copy)]
pub struct Setup {
    /// The cores that jobs may use.
    pub ceiling: u32,
    /// The ceiling of each workspace.
    pub workspace_ceiling: Option<u32>,
}

/// Each method returns `None` if the job did not start.
pub trait Subject: Clone + Send + Sync + 'static {
    const NAME: &'static str;
    type Job<'a>;
    type OwnedJob: Send;

    fn create(setup: Setup) -> Self;
    fn start_job(&self, trigger: Trigger, cores: u32) -> Option<Self::Job<'_>>;
    /// Starts a job as middleware does, in the workspace `name` if there is one.
    fn request_job(&self, name: Option<&str>, cores: u32) -> Option<Self::OwnedJob>;
}

#[inline(always)]
fn into_running<E>(result: Result<Submission<'_>, E>) -> Option<Job<'_>> {
    match result {
        Ok(Submission::Running(job)) => Some(job),
        _ => None,
    }
}

impl Subject for Capacity {
    const NAME: &'static str = "vcore";
    type Job<'a> = Job<'a>;
    type OwnedJob = Job<'static>;

    fn create(setup: Setup) -> Self {
        let rules = WorkspaceRules {
            ceiling: setup.workspace_ceiling,
            ..WorkspaceRules::default()
        };
        // Only a SKU has smoothing, so a lower ceiling is set through the usable cores.
        let builder = Capacity::builder(SKU).default_workspace_rules(rules);
        let capacity = builder.build().expect("the setup is valid");
        capacity.set_usable_cores(Some(setup.ceiling));
        capacity
    }

    #[inline(always)]
    fn start_job(&self, trigger: Trigger, cores: u32) -> Option<Job<'_>> {
        into_running(self.submit(trigger, cores))
    }

    #[inline(always)]
    fn request_job(&self, name: Option<&str>, cores: u32) -> Option<Job<'static>> {
        let mut demand = Demand::interactive(cores);
        demand.workspace = name.map(Into::into);
        into_running(self.request(&demand))
    }
}
