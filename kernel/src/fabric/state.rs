//! The state that all jobs of a capacity share.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering;

use super::refusal::Refusal;
use super::settings::limits::Settings;
use super::settings::packed::PackedSettings;
use super::table::job_table::JobTable;
use super::usage::meter::ShardingBudget;
use super::usage::reader::UsageReader;
use super::usage::smoothing::tracker::DebtTracker;
use super::workspace::deferred::DeferredQueue;
use super::workspace::rules::{AtomicRules, WorkspaceCores};
use super::workspace::state::WorkspaceState;
use super::workspace::table::WorkspaceTable;
use crate::sync::{ArcRef, AtomicBool, AtomicU64, fence};
use crate::time::Nanos;
use crate::{Clock, Gate, QueuePolicy};

/// A borrowed or counted reference to a capacity's state.
pub(super) type CapacityRef<'a> = ArcRef<'a, CapacityState>;

/// The queue settings, which are fixed when the capacity is built.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueueRules {
    pub(super) policy: QueuePolicy,
    pub(super) allows_overtaking: bool,
    pub(super) expiry: Nanos,
}

pub(super) struct CapacityState {
    pub(super) gate: Gate,
    pub(super) deferred: DeferredQueue,
    pub(super) queue_rules: QueueRules,
    pub(super) table: JobTable,
    pub(super) workspaces: WorkspaceTable,
    pub(super) default_rules: AtomicRules,
    /// In a fleet: whether each workspace is limited to its share.
    pub(super) has_workspace_shares: AtomicBool,
    pub(super) debt: DebtTracker,
    pub(super) usage_reader: UsageReader,
    pub(super) sharding_budget: ShardingBudget,
    /// A clone of the gate's, which saves a pointer load.
    pub(super) clock: Clock,
    /// Seeded at random, as workspace names can come from clients.
    name_hasher: foldhash::quality::RandomState,
    settings: AtomicU64,
    /// [`Nanos::NEVER`] if no lease is needed.
    lease_end: AtomicU64,
}

impl CapacityState {
    pub(super) fn new(
        gate: Gate,
        deferred: DeferredQueue,
        queue_rules: QueueRules,
        settings: Settings,
        debt: DebtTracker,
    ) -> Self {
        Self {
            clock: gate.clock().clone(),
            gate,
            deferred,
            queue_rules,
            table: JobTable::new(),
            workspaces: WorkspaceTable::new(),
            default_rules: AtomicRules::default(),
            has_workspace_shares: AtomicBool::new(false),
            debt,
            usage_reader: UsageReader::default(),
            sharding_budget: ShardingBudget::new(),
            name_hasher: foldhash::quality::RandomState::default(),
            settings: AtomicU64::new(PackedSettings::new(settings).0),
            lease_end: AtomicU64::new(Nanos::NEVER.0),
        }
    }

    #[inline(always)]
    pub(super) fn read_clock(&self) -> Nanos {
        self.clock.read_coarse()
    }

    #[inline]
    pub(super) fn hash_name(&self, name: &str) -> u64 {
        self.name_hasher.hash_one(name)
    }

    #[inline(always)]
    pub(super) fn load_settings(&self) -> PackedSettings {
        PackedSettings(self.settings.load(Ordering::Acquire))
    }

    /// Only for the holder of the control lock.
    pub(super) fn store_settings(&self, settings: PackedSettings) {
        // A job that reads a new epoch also sees the limits that were lowered before it began.
        self.settings.store(settings.0, Ordering::Release);
    }

    pub(super) fn store_lease_end(&self, end: Nanos) {
        // A job that reads a new lease also sees the share that was set before it.
        self.lease_end.store(end.0, Ordering::Release);
    }

    /// Returns `true` for a fleet's replica.
    pub(super) fn needs_lease(&self) -> bool {
        self.lease_end.load(Ordering::Acquire) != Nanos::NEVER.0
    }

    #[inline(always)]
    pub(super) fn check_lease(&self, now: Nanos) -> Result<(), Refusal> {
        // No clock reaches `Nanos::NEVER`.
        if now.0 >= self.lease_end.load(Ordering::Acquire) {
            std::hint::cold_path();
            return Err(Refusal::LeaseLost);
        }
        Ok(())
    }

    /// Returns the limits that the workspace's rules set. A job's size is checked against these.
    #[inline]
    pub(super) fn get_rule_limits(&self, workspace: &WorkspaceState) -> WorkspaceCores {
        workspace.select_rules(&self.default_rules).0.limits.load()
    }

    /// Returns the limits that apply on this replica.
    #[inline]
    pub(super) fn get_local_limits(&self, workspace: &WorkspaceState) -> WorkspaceCores {
        let limits = self.get_rule_limits(workspace);
        if !self.has_workspace_shares.load(Ordering::Relaxed) {
            return limits;
        }
        let share = workspace
            .overrides
            .get()
            .map(|overrides| overrides.share.load());
        limits.restrict_to(share.unwrap_or_default())
    }

    /// Returns `true` if a reservation under `limits` raced with a change of the workspace's share,
    /// and must be repeated. Otherwise the thread that changes the share sees the reservation.
    #[inline]
    pub(super) fn is_share_stale(
        &self,
        workspace: &WorkspaceState,
        limits: WorkspaceCores,
    ) -> bool {
        if !self.has_workspace_shares.load(Ordering::Relaxed) {
            return false;
        }
        // Pairs with the fence in `Workspace::set_share`.
        fence(Ordering::SeqCst);
        self.get_local_limits(workspace) != limits
    }
}
