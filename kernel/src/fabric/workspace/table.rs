//! The states of a capacity's workspaces, by index.

use std::ops::Index;

use super::state::WorkspaceState;
use crate::fabric::paged_array::PagedArray;

/// The default workspace is inline, which spares its jobs three dependent loads at each end.
pub(crate) struct WorkspaceTable {
    default_workspace: WorkspaceState,
    /// Each is at its index minus one.
    other_workspaces: PagedArray<WorkspaceState>,
}

impl WorkspaceTable {
    pub(crate) const DEFAULT_INDEX: u32 = 0;

    pub(crate) fn new() -> Self {
        Self {
            default_workspace: WorkspaceState::default(),
            other_workspaces: PagedArray::new(),
        }
    }

    pub(crate) fn len(&self) -> u32 {
        1 + self.other_workspaces.len()
    }

    /// Appends a workspace that has no name yet, and returns its index.
    pub(crate) fn push_workspace(&self) -> u32 {
        1 + self.other_workspaces.push_default()
    }
}

impl Index<u32> for WorkspaceTable {
    type Output = WorkspaceState;

    #[inline(always)]
    fn index(&self, index: u32) -> &WorkspaceState {
        match index {
            Self::DEFAULT_INDEX => &self.default_workspace,
            _ => &self.other_workspaces[index - 1],
        }
    }
}
