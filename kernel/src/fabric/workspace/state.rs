//! What a capacity stores for one workspace.

use std::sync::OnceLock;

use super::quota::Quota;
use super::rules::{AtomicCores, AtomicRules, RuleFlags, WorkspaceCores};
use crate::fabric::usage::meter::Meter;
use crate::sync::Lazy;

/// Allocated only for a workspace that has rules or a share of its own.
#[derive(Default)]
pub(crate) struct Overrides {
    pub(crate) rules: AtomicRules,
    /// In a fleet: this replica's part of each limit.
    pub(crate) share: AtomicCores,
}

pub(crate) struct WorkspaceState {
    pub(crate) overrides: Lazy<Overrides>,
    pub(crate) meter: Meter,
    pub(crate) quota: Quota,
    /// Set by the thread that allocated this state, before any other can find it.
    name: OnceLock<Box<str>>,
}

impl Default for WorkspaceState {
    fn default() -> Self {
        Self {
            overrides: Lazy::new(),
            meter: Meter::default(),
            quota: Quota::default(),
            name: OnceLock::new(),
        }
    }
}

impl WorkspaceState {
    pub(crate) fn set_name(&self, name: &str) {
        self.name.get_or_init(|| name.into());
    }

    #[inline]
    pub(crate) fn get_name(&self) -> &str {
        self.name.get().map_or("", |name| name)
    }

    pub(crate) fn get_or_create_overrides(&self) -> &Overrides {
        self.overrides.get_or_init(Overrides::default)
    }

    /// Returns the workspace's own rules if it has any, and otherwise `defaults`.
    #[inline(always)]
    pub(crate) fn select_rules<'a>(
        &'a self,
        defaults: &'a AtomicRules,
    ) -> (&'a AtomicRules, RuleFlags) {
        if let Some(Overrides { rules, .. }) = self.overrides.get()
            && let flags = rules.load_flags()
            && flags.is_set()
        {
            return (rules, flags);
        }
        (defaults, defaults.load_flags())
    }

    pub(crate) fn get_load(&self) -> WorkspaceCores {
        self.quota.get_load(self.meter.count_uncounted_cores())
    }
}
