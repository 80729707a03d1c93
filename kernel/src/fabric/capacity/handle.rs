//! A capacity: submission, pools and totals.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use super::control::{Control, Share};
use super::workspace::Workspace;
use super::workspace_map::{DEFAULT_NAME, WorkspaceMap};
use crate::fabric::bounds::{MAX_NAME_CHARS, MAX_WORKSPACES};
use crate::fabric::error::SetupError;
use crate::fabric::job::queued::Submission;
use crate::fabric::job::running::Job;
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::limits::Settings;
use crate::fabric::settings::pool::{NodeSize, Pool};
use crate::fabric::settings::size::Size;
use crate::fabric::state::{CapacityRef, CapacityState};
use crate::fabric::trigger::Trigger;
use crate::fabric::usage::core_time::Usage;
use crate::sync::ShardedArc;
use crate::{Clock, QueuePolicy, Snapshot};

/// VCores that workspaces share under Fabric's rules. Clones are the same capacity.
///
/// Submitting, scaling, releasing, listing and cancelling are lock-free. Changes of the settings
/// are serialized with each other, and block nothing else. See the [module](crate::fabric) for an
/// example.
#[derive(Clone)]
pub struct Capacity(pub(super) ShardedArc<CapacityInner>);

/// The parts of a capacity that its jobs do not keep alive.
pub(super) struct CapacityInner {
    pub(super) state: CapacityRef<'static>,
    pub(super) workspaces: WorkspaceMap,
    pub(super) control: Control,
    /// The sum of what was restored into workspaces, which smoothing must not charge.
    pub(super) restored_usage: Mutex<Usage>,
}

impl Capacity {
    /// The name of the workspace that every capacity has.
    pub const DEFAULT_WORKSPACE: &'static str = DEFAULT_NAME;

    /// The maximum number of workspaces of one capacity. None is ever removed.
    pub const MAX_WORKSPACES: u32 = MAX_WORKSPACES;

    /// The maximum number of characters in a workspace's name.
    pub const MAX_NAME_CHARS: usize = MAX_NAME_CHARS;

    pub(super) fn from_parts(state: CapacityState, control: Control) -> Self {
        let state = ShardedArc::new(state);
        Self(ShardedArc::new(CapacityInner {
            workspaces: WorkspaceMap::new(&state),
            state,
            control,
            restored_usage: Mutex::default(),
        }))
    }

    #[inline]
    pub(super) fn get_state(&self) -> &CapacityState {
        &self.0.state
    }

    pub(super) fn run_locked<T>(&self, change: impl FnOnce(&mut Share) -> T) -> T {
        self.0.control.run_locked(&self.get_state().gate, change)
    }

    /// The current settings.
    pub fn settings(&self) -> Settings {
        **self.0.control.settings.load()
    }

    /// Returns the order in which queued jobs of one priority are granted.
    pub fn get_queue_policy(&self) -> QueuePolicy {
        self.get_state().queue_rules.policy
    }

    /// The workspace named `default`.
    #[inline]
    pub fn default_workspace(&self) -> &Workspace {
        &self.0.workspaces.default_workspace
    }

    /// A custom pool, checked against the current settings.
    ///
    /// # Errors
    /// The node counts are out of order or range, the minimum could never start, or the maximum
    /// exceeds the ceiling.
    pub fn pool(
        &self,
        node_size: NodeSize,
        min_nodes: u32,
        max_nodes: u32,
    ) -> Result<Pool, SetupError> {
        Pool::new(self.settings(), node_size, min_nodes, max_nodes)
    }

    /// The default starter pool: Medium nodes, from one up to the SKU's default. Under autoscale
    /// billing or custom limits, up to ten.
    ///
    /// # Errors
    /// The ceiling is below one Medium node.
    pub fn starter_pool(&self) -> Result<Pool, SetupError> {
        Pool::create_starter(self.settings())
    }

    /// [`Workspace::submit`] on the default workspace.
    ///
    /// # Errors
    /// Those of [`Workspace::submit`].
    #[inline(always)]
    pub fn submit(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Submission<'_>, Refusal> {
        self.default_workspace().submit(trigger, size)
    }

    /// [`Workspace::submit_owned`] on the default workspace.
    ///
    /// # Errors
    /// Those of [`Workspace::submit`].
    #[inline(always)]
    pub fn submit_owned(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Submission<'static>, Refusal> {
        self.default_workspace().submit_owned(trigger, size)
    }

    /// [`Workspace::admit`] on the default workspace.
    ///
    /// # Errors
    /// Those of [`Workspace::admit`].
    pub async fn admit(&self, trigger: Trigger, size: impl Into<Size>) -> Result<Job<'_>, Refusal> {
        self.default_workspace().admit(trigger, size).await
    }

    /// [`Workspace::admit_owned`] on the default workspace.
    ///
    /// # Errors
    /// Those of [`Workspace::admit`].
    pub async fn admit_owned(
        &self,
        trigger: Trigger,
        size: impl Into<Size>,
    ) -> Result<Job<'static>, Refusal> {
        self.default_workspace().admit_owned(trigger, size).await
    }

    /// The cores in use, the jobs in the capacity's queue and the limits on both. Too slow for a hot
    /// path.
    pub fn snapshot(&self) -> Snapshot {
        self.get_state().gate.snapshot()
    }

    /// The clock of expiry, the meter and smoothing.
    pub fn clock(&self) -> &Clock {
        &self.get_state().clock
    }

    /// When the next queued job expires, on [`clock`](Self::clock).
    pub fn next_deadline(&self) -> Option<Duration> {
        let gates = [&self.get_state().gate, &self.get_state().deferred.gate];
        gates
            .into_iter()
            .filter_map(|gate| gate.next_deadline())
            .min()
    }

    /// Refuses all queued and later jobs. Running jobs continue.
    pub fn close(&self) {
        // In this order, no deferred job is promoted by the removal of a queued one.
        self.get_state().deferred.gate.close();
        self.get_state().gate.close();
    }
}

impl fmt::Debug for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Capacity");
        fields.field("settings", &self.settings());
        fields.field("snapshot", &self.snapshot()).finish()
    }
}
