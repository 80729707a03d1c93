//! Building a capacity.

use std::collections::BTreeMap;
use std::time::Duration;

use super::control::Control;
use super::handle::Capacity;
use crate::fabric::error::SetupError;
use crate::fabric::settings::expiry::Expiry;
use crate::fabric::settings::limits::{Limits, Settings};
use crate::fabric::sku::VCORES_PER_CU;
use crate::fabric::state::{CapacityState, QueueRules};
use crate::fabric::usage::core_time::CoreTime;
use crate::fabric::usage::smoothing::ledger::Ledger;
use crate::fabric::usage::smoothing::rules::{Overage, SmoothingRules, SurgeProtection};
use crate::fabric::usage::smoothing::tracker::DebtTracker;
use crate::fabric::workspace::deferred::DeferredQueue;
use crate::fabric::workspace::rules::WorkspaceRules;
use crate::time::Nanos;
use crate::{Clock, Gate, QueuePolicy};

/// The lowest default of `max_queue_limit`: twice the queue limit of the largest SKU.
const MIN_DEFAULT_MAX_QUEUE_LIMIT: u32 = 16_384;

impl Capacity {
    /// A capacity with Fabric's defaults, from a [`Sku`](crate::fabric::Sku), [`Limits`] or
    /// [`Settings`].
    ///
    /// # Errors
    /// Those of [`CapacityBuilder::build`].
    pub fn new(settings: impl Into<Settings>) -> Result<Self, SetupError> {
        Self::builder(settings).build()
    }

    /// Starts to build a capacity with other than the default clock, queue, smoothing or workspaces.
    pub fn builder(settings: impl Into<Settings>) -> CapacityBuilder {
        CapacityBuilder {
            settings: settings.into(),
            clock: Clock::real(),
            expiry: Expiry::default(),
            queue_policy: QueuePolicy::default(),
            overtaking: None,
            max_queue_limit: None,
            smoothing: true,
            smoothing_rules: SmoothingRules::default(),
            default_workspace_rules: WorkspaceRules::default(),
            workspaces: BTreeMap::new(),
        }
    }
}

/// Builds a [`Capacity`]. Created by [`Capacity::builder`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct CapacityBuilder {
    settings: Settings,
    clock: Clock,
    expiry: Expiry,
    queue_policy: QueuePolicy,
    overtaking: Option<bool>,
    max_queue_limit: Option<u32>,
    smoothing: bool,
    smoothing_rules: SmoothingRules,
    default_workspace_rules: WorkspaceRules,
    workspaces: BTreeMap<String, WorkspaceRules>,
}

impl CapacityBuilder {
    /// The settings that the capacity will start with.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Replaces the limits, and keeps every other setting.
    pub fn limits(mut self, limits: impl Into<Limits>) -> Self {
        self.settings.limits = limits.into();
        self
    }

    /// The clock of expiry, the meter and smoothing. The real one by default.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = clock.into();
        self
    }

    /// How long a job may wait in the queue. 24 hours by default.
    pub fn expiry(mut self, expiry: Duration) -> Self {
        self.expiry = Expiry::After(expiry);
        self
    }

    /// Lets jobs wait indefinitely.
    pub fn no_expiry(mut self) -> Self {
        self.expiry = Expiry::Never;
        self
    }

    /// The order in which queued jobs of one priority are granted. Fabric's FIFO by default. Under
    /// [`QueuePolicy::Fair`] each workspace is a tenant, with its [weight](WorkspaceRules::weight).
    pub fn queue_policy(mut self, policy: QueuePolicy) -> Self {
        self.queue_policy = policy;
        self
    }

    /// Whether jobs that never queue, and scale-ups, may take free cores while jobs are queued.
    ///
    /// A stream of them can keep a large queued job waiting until it expires. So the default is off
    /// under [`QueuePolicy::Fair`], and otherwise on.
    pub fn overtaking(mut self, is_allowed: bool) -> Self {
        self.overtaking = Some(is_allowed);
        self
    }

    /// The largest queue limit that a later change can set. By default the largest of 16,384, twice
    /// the first limit, and the quota.
    pub fn max_queue_limit(mut self, limit: u32) -> Self {
        self.max_queue_limit = Some(limit);
        self
    }

    /// Whether a SKU's debt is tracked, and new jobs are refused while it is overdrawn. On by
    /// default.
    pub fn smoothing(mut self, on: bool) -> Self {
        self.smoothing = on;
        self
    }

    /// Turns capacity overage on. It needs smoothing.
    pub fn overage(mut self, overage: Overage) -> Self {
        self.smoothing_rules.overage = Some(overage);
        self
    }

    /// Turns surge protection on. It needs smoothing.
    pub fn surge_protection(mut self, surge_protection: SurgeProtection) -> Self {
        self.smoothing_rules.surge_protection = Some(surge_protection);
        self
    }

    /// Whether [`Throttling`](crate::fabric::Throttling) includes the total time at each stage. Off
    /// by default, as each throttled timepoint is then evaluated separately.
    pub fn track_throttling(mut self, is_enabled: bool) -> Self {
        self.smoothing_rules.tracks_throttling = is_enabled;
        self
    }

    /// Adds a constant background load of other workloads, in CU, to the debt. It takes no cores and
    /// is not part of the usage. A negative load counts as zero.
    pub fn background_load(mut self, cu: f64) -> Self {
        let usage_per_cu = CoreTime::of(VCORES_PER_CU, Ledger::TIMEPOINT).as_nanos() as f64;
        self.smoothing_rules.background_usage = CoreTime::from_nanos((cu * usage_per_cu) as u128);
        self
    }

    /// The rules of every workspace that has none of its own, the one named `default` included.
    pub fn default_workspace_rules(mut self, rules: WorkspaceRules) -> Self {
        self.default_workspace_rules = rules;
        self
    }

    /// Adds a workspace with rules of its own. The name `default` sets those of the default
    /// workspace.
    pub fn workspace(mut self, name: impl Into<String>, rules: WorkspaceRules) -> Self {
        self.workspaces.insert(name.into(), rules);
        self
    }

    /// Validates the settings and creates the capacity.
    ///
    /// # Errors
    /// A value is out of range, the SKU does not support the billing model, or a workspace's name is
    /// invalid.
    pub fn build(self) -> Result<Capacity, SetupError> {
        let settings = self.settings.validate()?;
        let smoothing_rules = self.smoothing_rules.validate()?;
        let queue_limit = settings.limits.queue_limit();
        let max_queue_limit = self.max_queue_limit.unwrap_or_else(|| {
            let limit = (2 * queue_limit).max(settings.quota_cu.unwrap_or(0));
            limit.clamp(MIN_DEFAULT_MAX_QUEUE_LIMIT, Gate::MAX_QUEUE_LIMIT)
        });
        let control = Control::new(settings, max_queue_limit)?;

        let queue_rules = QueueRules {
            policy: self.queue_policy,
            allows_overtaking: self
                .overtaking
                .unwrap_or(self.queue_policy != QueuePolicy::Fair),
            expiry: match self.expiry {
                Expiry::After(duration) => duration.into(),
                Expiry::Never => Nanos::NEVER,
            },
        };
        let build_gate = |ceiling, policy| {
            let builder = Gate::builder(ceiling, queue_limit)
                .queue_policy(policy)
                .overtaking(queue_rules.allows_overtaking)
                .max_queue_limit(max_queue_limit)
                .clock(self.clock.clone());
            match self.expiry {
                Expiry::After(duration) => builder.expiry(duration).build(),
                Expiry::Never => builder.no_expiry().build(),
            }
        };
        let gate = build_gate(settings.limits.ceiling(), self.queue_policy)?;
        // Fair eviction keeps one workspace's backlog from filling the deferred queue for all.
        let deferred = DeferredQueue::new(build_gate(Gate::MAX_CEILING, QueuePolicy::Fair)?);
        let debt = DebtTracker::new(
            settings.limits,
            self.smoothing,
            smoothing_rules,
            self.clock.read_coarse(),
        );

        let state = CapacityState::new(gate, deferred, queue_rules, settings, debt);
        let capacity = Capacity::from_parts(state, control);
        capacity.set_default_workspace_rules(self.default_workspace_rules)?;
        for (name, rules) in &self.workspaces {
            capacity.set_workspace_rules(name, Some(*rules))?;
        }
        Ok(capacity)
    }
}
