//! A workspace's rules, and their atomic form.

use std::sync::atomic::Ordering;

use crate::fabric::error::SetupError;
use crate::sync::AtomicU32;

/// A workspace's own settings. Only `reserve_maximum` exists in Fabric.
///
/// ```
/// # use vcore::fabric::WorkspaceRules;
/// let rules = WorkspaceRules { max_running_cores: Some(16), ..WorkspaceRules::default() };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct WorkspaceRules {
    /// The maximum cores of its running and queued jobs together. Above it a job is refused.
    pub ceiling: Option<u32>,
    /// The maximum cores of its running jobs. Above it a job that may queue waits in the workspace's
    /// own queue, where it delays no other workspace. Any other job is refused.
    pub max_running_cores: Option<u32>,
    /// The maximum cores of its queued jobs. Above it a job that cannot run at once is refused.
    pub max_queued_cores: Option<u32>,
    /// Its relative share of the cores under [`QueuePolicy::Fair`](crate::QueuePolicy::Fair). It is
    /// at least 1, which is the default.
    pub weight: u32,
    /// Admit each job on its pool's maximum nodes, not on its minimum.
    pub reserve_maximum: bool,
}

impl Default for WorkspaceRules {
    fn default() -> Self {
        Self {
            ceiling: None,
            max_running_cores: None,
            max_queued_cores: None,
            weight: 1,
            reserve_maximum: false,
        }
    }
}

impl WorkspaceRules {
    pub(crate) fn validate(self) -> Result<Self, SetupError> {
        match self.weight {
            0 => Err(SetupError::Zero("weight")),
            _ => Ok(self),
        }
    }
}

/// A number of cores for each of a workspace's three limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkspaceCores {
    pub(crate) total: u32,
    /// Includes jobs in the capacity's queue, which start with no further check.
    pub(crate) running: u32,
    pub(crate) queued: u32,
}

impl WorkspaceCores {
    pub(crate) const NO_LIMIT: u32 = u32::MAX;

    /// As limits: returns the size of the largest job that can ever run.
    #[inline]
    pub(crate) fn get_max_job_cores(self) -> u32 {
        self.total.min(self.running)
    }

    /// As limits: lowers each one that is set to its `share`.
    pub(crate) fn restrict_to(self, share: Self) -> Self {
        let restrict = |limit: u32, share| match limit {
            Self::NO_LIMIT => limit,
            _ => limit.min(share),
        };
        Self {
            total: restrict(self.total, share.total),
            running: restrict(self.running, share.running),
            queued: restrict(self.queued, share.queued),
        }
    }
}

/// The three values are independent, so they are loaded and stored separately.
#[derive(Default)]
pub(crate) struct AtomicCores([AtomicU32; 3]);

impl AtomicCores {
    #[inline]
    pub(crate) fn load(&self) -> WorkspaceCores {
        let [total, running, queued] = &self.0;
        WorkspaceCores {
            total: total.load(Ordering::Relaxed),
            running: running.load(Ordering::Relaxed),
            queued: queued.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn store(&self, cores: WorkspaceCores) {
        for (atomic, value) in self
            .0
            .iter()
            .zip([cores.total, cores.running, cores.queued])
        {
            atomic.store(value, Ordering::Relaxed);
        }
    }
}

const IS_SET: u32 = 1;
const RESERVES_MAXIMUM: u32 = 1 << 1;
const HAS_CEILING: u32 = 1 << 2;
const HAS_RUNNING_LIMIT: u32 = 1 << 3;
const HAS_QUEUED_LIMIT: u32 = 1 << 4;

/// Which rules are in use. A workspace without limits needs no other load.
#[derive(Clone, Copy)]
pub(crate) struct RuleFlags(u32);

impl RuleFlags {
    #[inline(always)]
    pub(crate) fn is_set(self) -> bool {
        self.0 & IS_SET != 0
    }

    #[inline(always)]
    pub(crate) fn reserves_maximum(self) -> bool {
        self.0 & RESERVES_MAXIMUM != 0
    }

    #[inline(always)]
    pub(crate) fn has_limits(self) -> bool {
        self.0 & (HAS_CEILING | HAS_RUNNING_LIMIT | HAS_QUEUED_LIMIT) != 0
    }
}

/// Optional [`WorkspaceRules`] with one writer. During a change, a reader may combine old and new
/// fields.
#[derive(Default)]
pub(crate) struct AtomicRules {
    flags: AtomicU32,
    pub(crate) weight: AtomicU32,
    pub(crate) limits: AtomicCores,
}

impl AtomicRules {
    #[inline(always)]
    pub(crate) fn load_flags(&self) -> RuleFlags {
        RuleFlags(self.flags.load(Ordering::Acquire))
    }

    pub(crate) fn load(&self) -> Option<WorkspaceRules> {
        let (flags, limits) = (self.load_flags(), self.limits.load());
        let get_limit = |flag: u32, limit| (flags.0 & flag != 0).then_some(limit);
        flags.is_set().then(|| WorkspaceRules {
            ceiling: get_limit(HAS_CEILING, limits.total),
            max_running_cores: get_limit(HAS_RUNNING_LIMIT, limits.running),
            max_queued_cores: get_limit(HAS_QUEUED_LIMIT, limits.queued),
            weight: self.weight.load(Ordering::Relaxed),
            reserve_maximum: flags.reserves_maximum(),
        })
    }

    pub(crate) fn store(&self, rules: Option<WorkspaceRules>) {
        let Some(rules) = rules else {
            return self.flags.store(0, Ordering::Release);
        };
        let mut flags = IS_SET | (u32::from(rules.reserve_maximum) * RESERVES_MAXIMUM);
        let mut encode_limit = |flag: u32, limit: Option<u32>| {
            flags |= u32::from(limit.is_some()) * flag;
            limit.unwrap_or(WorkspaceCores::NO_LIMIT)
        };
        self.limits.store(WorkspaceCores {
            total: encode_limit(HAS_CEILING, rules.ceiling),
            running: encode_limit(HAS_RUNNING_LIMIT, rules.max_running_cores),
            queued: encode_limit(HAS_QUEUED_LIMIT, rules.max_queued_cores),
        });
        self.weight.store(rules.weight, Ordering::Relaxed);
        // Publishes the other fields to `load_flags`.
        self.flags.store(flags, Ordering::Release);
    }
}
