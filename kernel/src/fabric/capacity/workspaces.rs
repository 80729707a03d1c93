//! Finding, creating and configuring a capacity's workspaces.

use std::collections::BTreeMap;

use super::handle::Capacity;
use super::workspace::Workspace;
use crate::fabric::error::SetupError;
use crate::fabric::workspace::rules::WorkspaceRules;

impl Capacity {
    /// The workspace with exactly this name. If it is new, it is created under the default rules.
    ///
    /// # Errors
    /// The name is empty or too long, or the capacity has [`Self::MAX_WORKSPACES`].
    #[inline]
    pub fn workspace(&self, name: &str) -> Result<&Workspace, SetupError> {
        let workspace = self.find_workspace(name);
        workspace.map_or_else(|| self.0.workspaces.find_or_insert(name, None), Ok)
    }

    /// Returns the workspace with exactly this name, if it exists.
    #[inline]
    pub fn find_workspace(&self, name: &str) -> Option<&Workspace> {
        self.0.workspaces.find(name)
    }

    /// Creates a workspace with rules of its own.
    ///
    /// # Errors
    /// Those of [`workspace`](Self::workspace); the weight is 0; or it exists with other rules.
    pub fn add_workspace(
        &self,
        name: &str,
        rules: WorkspaceRules,
    ) -> Result<&Workspace, SetupError> {
        let workspace = self
            .0
            .workspaces
            .find_or_insert(name, Some(rules.validate()?))?;
        if workspace.rules() != rules {
            return Err(SetupError::WorkspaceExists(name.to_owned()));
        }
        Ok(workspace)
    }

    /// Every workspace, in order of creation.
    pub fn workspaces(&self) -> Vec<&Workspace> {
        let mut workspaces: Vec<&Workspace> = self.0.workspaces.iter().collect();
        workspaces.sort_by_cached_key(|workspace| workspace.index);
        workspaces
    }

    /// Returns the rules of each workspace that has its own.
    pub fn get_configured_workspaces(&self) -> BTreeMap<String, WorkspaceRules> {
        let get_entry = |workspace: &Workspace| {
            let rules = workspace.get_own_rules()?;
            Some((workspace.name().to_owned(), rules))
        };
        self.0.workspaces.iter().filter_map(get_entry).collect()
    }

    /// Sets a workspace's own rules, creating it if necessary. With `None` it follows the default
    /// rules again.
    ///
    /// Jobs that run, or are in the capacity's queue, continue even if they exceed a new limit. A job
    /// that was queued while the workspace had no limit counts against one only once it starts.
    ///
    /// # Errors
    /// Those of [`workspace`](Self::workspace), or the weight is 0.
    pub fn set_workspace_rules(
        &self,
        name: &str,
        rules: Option<WorkspaceRules>,
    ) -> Result<(), SetupError> {
        let rules = rules.map(WorkspaceRules::validate).transpose()?;
        let workspace = self.0.workspaces.find_or_insert(name, rules)?;
        let overrides = workspace.get_state().get_or_create_overrides();
        self.run_locked(|_| overrides.rules.store(rules));
        self.get_state().promote_deferred_jobs(workspace.index);
        Ok(())
    }

    /// Returns the rules of every workspace that has none of its own.
    pub fn get_default_workspace_rules(&self) -> WorkspaceRules {
        self.get_state().default_rules.load().unwrap_or_default()
    }

    /// Sets the rules of every workspace that has none of its own, existing or new. Each has the
    /// limits to itself. See [`set_workspace_rules`](Self::set_workspace_rules) for current jobs.
    ///
    /// # Errors
    /// The weight is 0.
    pub fn set_default_workspace_rules(&self, rules: WorkspaceRules) -> Result<(), SetupError> {
        let (state, rules) = (self.get_state(), rules.validate()?);
        self.run_locked(|_| state.default_rules.store(Some(rules)));
        for workspace_index in state.deferred.iter_workspace_indexes() {
            state.promote_deferred_jobs(workspace_index);
        }
        Ok(())
    }
}
