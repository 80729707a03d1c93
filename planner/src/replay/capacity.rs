//! A capacity on a manual clock, with a history's workspaces.

use foldhash::HashMap;
use vcore::ManualClock;
use vcore::fabric::{Capacity, CapacityBuilder, Limits, SetupError, Workspace};

use crate::history::fold_name;

pub struct VirtualCapacity {
    pub capacity: Capacity,
    pub clock: ManualClock,
    /// Indexed like the history's workspaces. If empty, all jobs use the default workspace.
    workspaces: Vec<Workspace>,
    /// The configured workspaces that the history does not have.
    pub unmatched_workspaces: Vec<String>,
}

impl VirtualCapacity {
    pub fn new(builder: CapacityBuilder) -> Result<Self, SetupError> {
        let clock = ManualClock::new();
        let is_sku = matches!(builder.settings().limits, Limits::Sku(_));
        Ok(Self {
            capacity: builder
                .clock(clock.clone())
                .track_throttling(is_sku)
                .build()?,
            clock,
            workspaces: Vec::new(),
            unmatched_workspaces: Vec::new(),
        })
    }

    /// Routes each job to its workspace. Configured names match in any letter case.
    pub fn bind_workspaces(&mut self, names: &[String]) -> Result<(), SetupError> {
        let configured = self.capacity.workspaces().into_iter();
        let mut configured: HashMap<_, _> = configured
            .map(|workspace| (fold_name(workspace.name()), workspace))
            .collect();
        for name in names {
            let workspace = match configured.remove(&fold_name(name)) {
                Some(workspace) => workspace,
                None => self.capacity.workspace(name)?,
            };
            self.workspaces.push(workspace.clone());
        }
        configured.remove(Capacity::DEFAULT_WORKSPACE);
        let unmatched = configured
            .values()
            .map(|workspace| workspace.name().to_owned());
        self.unmatched_workspaces = unmatched.collect();
        self.unmatched_workspaces.sort_unstable();
        Ok(())
    }

    pub fn get_workspace(&self, index: u16) -> &Workspace {
        let workspace = self.workspaces.get(usize::from(index));
        workspace.unwrap_or_else(|| self.capacity.default_workspace())
    }
}
