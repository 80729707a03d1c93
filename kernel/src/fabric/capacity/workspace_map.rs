//! A capacity's workspaces by name: an insert-only hash trie, so that no call takes a lock.

use super::workspace::Workspace;
use crate::fabric::bounds::{MAX_NAME_CHARS, MAX_WORKSPACES};
use crate::fabric::error::SetupError;
use crate::fabric::state::CapacityRef;
use crate::fabric::workspace::rules::WorkspaceRules;
use crate::fabric::workspace::table::WorkspaceTable;
use crate::sync::{IS_MODEL, Lazy};

/// The bits of a name's hash that select a root, and then a child at each level. Most nodes are
/// leaves, so the fan-out below the roots is small.
const ROOT_BITS: u32 = if IS_MODEL { 0 } else { 10 };
const CHILD_BITS: u32 = if IS_MODEL { 0 } else { 2 };

pub(super) const DEFAULT_NAME: &str = "default";

struct Node {
    workspace: Workspace,
    children: [Lazy<Node>; 1 << CHILD_BITS],
}

pub(super) struct WorkspaceMap {
    pub(super) default_workspace: Workspace,
    roots: Box<[Lazy<Node>; 1 << ROOT_BITS]>,
}

pub(super) fn validate_name(name: &str) -> Result<(), SetupError> {
    match name.chars().count() {
        1..=MAX_NAME_CHARS => Ok(()),
        chars => Err(SetupError::WorkspaceName { chars }),
    }
}

fn initialize_workspace(
    capacity: &CapacityRef<'_>,
    index: u32,
    name: &str,
    rules: Option<WorkspaceRules>,
) -> Workspace {
    let workspace = Workspace {
        capacity: capacity.to_counted(),
        index,
        name_hash: capacity.hash_name(name) as u32,
    };
    let state = workspace.get_state();
    state.set_name(name);
    if rules.is_some() {
        state.get_or_create_overrides().rules.store(rules);
    }
    workspace
}

impl WorkspaceMap {
    pub(super) fn new(capacity: &CapacityRef<'_>) -> Self {
        let default_workspace =
            initialize_workspace(capacity, WorkspaceTable::DEFAULT_INDEX, DEFAULT_NAME, None);
        default_workspace.get_state().meter.enable_sharding();
        Self {
            default_workspace,
            roots: Box::new(std::array::from_fn(|_| Lazy::new())),
        }
    }

    /// Returns the workspace, or the empty link at which it would be inserted.
    #[inline]
    fn search(&self, name: &str) -> Result<&Workspace, &Lazy<Node>> {
        if name == DEFAULT_NAME {
            return Ok(&self.default_workspace);
        }
        let name_hash = self.default_workspace.capacity.hash_name(name) as u32;
        let mut link = &self.roots[name_hash as usize % self.roots.len()];
        let mut path = name_hash.rotate_right(ROOT_BITS);
        while let Some(Node {
            workspace,
            children,
        }) = link.get()
        {
            if workspace.name_hash == name_hash && workspace.name() == name {
                return Ok(workspace);
            }
            link = &children[path as usize % children.len()];
            path = path.rotate_right(CHILD_BITS);
        }
        Err(link)
    }

    #[inline]
    pub(super) fn find(&self, name: &str) -> Option<&Workspace> {
        self.search(name).ok()
    }

    /// Returns the workspace, which is created with `rules` if it is new.
    #[cold]
    pub(super) fn find_or_insert(
        &self,
        name: &str,
        rules: Option<WorkspaceRules>,
    ) -> Result<&Workspace, SetupError> {
        let capacity = &self.default_workspace.capacity;
        validate_name(name)?;
        let mut new_workspace = None;
        // A retry means that this or another thread filled the link.
        loop {
            let link = match self.search(name) {
                Ok(workspace) => return Ok(workspace),
                Err(link) => link,
            };
            if new_workspace.is_none() && capacity.workspaces.len() >= MAX_WORKSPACES {
                return Err(SetupError::TooManyWorkspaces);
            }
            let workspace = new_workspace.get_or_insert_with(|| {
                initialize_workspace(capacity, capacity.workspaces.push_workspace(), name, rules)
            });
            link.get_or_init(|| Node {
                workspace: workspace.clone(),
                children: std::array::from_fn(|_| Lazy::new()),
            });
        }
    }

    /// Iterates over every workspace, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Workspace> {
        let mut unvisited: Vec<&Node> = self.roots.iter().filter_map(Lazy::get).collect();
        let others = std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            unvisited.extend(node.children.iter().filter_map(Lazy::get));
            Some(&node.workspace)
        });
        std::iter::once(&self.default_workspace).chain(others)
    }
}
