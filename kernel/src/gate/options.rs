//! The settings that determine the order in which queued jobs are granted.

use std::time::Duration;

use crate::time::Nanos;

/// A job's priority level. The highest level that has a queued job is served first.
///
/// Levels compare in service order: `Critical` is the least, and `Low` the greatest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Priority {
    /// Served before every other level, and never evicted for one.
    Critical,
    /// Served before `Normal`.
    High,
    /// The default.
    #[default]
    Normal,
    /// Served last, and evicted first.
    Low,
}

impl Priority {
    /// Every level in service order, each at the index `priority as usize`.
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Normal, Self::Low];
}

/// The order in which jobs of one [`Priority`] are granted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum QueuePolicy {
    /// First in, first out, as in Microsoft Fabric.
    #[default]
    Fifo,
    /// Tenants with queued jobs are granted cores in proportion to their weights, each in FIFO
    /// order. A full queue evicts from the tenant that has the most jobs in it.
    Fair,
    /// FIFO until the oldest job has waited 100 ms, and then newest first, so that the jobs which
    /// are served have short waits.
    Lifo,
}

impl QueuePolicy {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::Fifo, Self::Fair, Self::Lifo];
}

/// A string that is not the name of a [`Priority`] or a [`QueuePolicy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {kind} {value:?}: expected one of {expected}")]
pub struct ParseNameError {
    kind: &'static str,
    value: String,
    expected: String,
}

/// Finds the variant that is named `value`, in any letter case.
fn parse_name<T>(kind: &'static str, value: &str, variants: &[T]) -> Result<T, ParseNameError>
where
    T: Copy + Into<&'static str>,
{
    let names = variants.iter().map(|&variant| variant.into());
    match names
        .clone()
        .position(|name: &str| name.eq_ignore_ascii_case(value))
    {
        Some(index) => Ok(variants[index]),
        None => Err(ParseNameError {
            kind,
            value: value.to_owned(),
            expected: names.collect::<Vec<_>>().join(", "),
        }),
    }
}

impl std::str::FromStr for Priority {
    type Err = ParseNameError;

    fn from_str(value: &str) -> Result<Self, ParseNameError> {
        parse_name("priority", value, &Self::ALL)
    }
}

impl std::str::FromStr for QueuePolicy {
    type Err = ParseNameError;

    fn from_str(value: &str) -> Result<Self, ParseNameError> {
        parse_name("queue policy", value, Self::ALL)
    }
}

/// How a job is treated if it has to wait. The options cost nothing for a job that runs at once.
///
/// ```
/// use std::time::Duration;
/// use vcore::{Gate, JobOptions, Priority};
///
/// let gate = Gate::new(8, 64)?;
/// let urgent = JobOptions::new().priority(Priority::High).expiry(Duration::from_secs(2));
/// let permit = gate.submit_with(4, urgent)?.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct JobOptions {
    pub(crate) priority: Priority,
    pub(crate) expiry: Nanos,
    /// Whether `expiry` is a time on the gate's clock, and not a duration.
    pub(super) is_expiry_absolute: bool,
    pub(super) tenant: u64,
    pub(super) weight: u32,
}

impl JobOptions {
    /// The defaults: normal priority, the gate's expiry, and tenant 0 with weight 1.
    #[inline]
    pub const fn new() -> Self {
        Self {
            priority: Priority::Normal,
            expiry: Nanos::NEVER,
            is_expiry_absolute: false,
            tenant: 0,
            weight: 1,
        }
    }

    /// Sets the priority level.
    #[inline]
    pub const fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Sets how long the job may wait, from its submission. The gate's expiry applies if it is
    /// shorter.
    #[inline]
    pub fn expiry(mut self, expiry: Duration) -> Self {
        self.expiry = expiry.into();
        self
    }

    /// Makes the job expire at `deadline` on the gate's clock. A remaining duration would be
    /// extended by any time that passes before the gate reads the clock.
    pub(crate) fn with_deadline(mut self, deadline: Nanos) -> Self {
        (self.expiry, self.is_expiry_absolute) = (deadline, deadline != Nanos::NEVER);
        self
    }

    /// Returns `true` if the job can expire before older jobs that have `gate_expiry`.
    #[inline]
    pub(super) fn has_own_expiry(&self, gate_expiry: Nanos) -> bool {
        self.expiry < gate_expiry || self.is_expiry_absolute
    }

    /// Sets the tenant for [`QueuePolicy::Fair`]. Jobs with equal `key` belong to one tenant. A
    /// `weight` of 0 counts as 1.
    #[inline]
    pub const fn tenant(mut self, key: u64, weight: u32) -> Self {
        self.tenant = key;
        self.weight = if weight == 0 { 1 } else { weight };
        self
    }
}

impl Default for JobOptions {
    fn default() -> Self {
        Self::new()
    }
}
