//! Why a job does not run, and why a setting is rejected.

use super::state_word::MAX_CORES;

/// Why a job does not run, with the values that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// The cores are in use, or are reserved for queued jobs, and this call does not wait.
    #[error("no free cores: needs {needed}; {free} of {ceiling} free; {queued} queued")]
    NoFreeCores {
        /// The cores requested.
        needed: u32,
        /// The cores not in use.
        free: u32,
        /// The current ceiling.
        ceiling: u32,
        /// The number of queued jobs.
        queued: u32,
    },
    /// The job would have to wait, and the queue has no free slot.
    #[error(
        "queue full: needs {needed}; {free} of {ceiling} free; {queued} of {queue_limit} queued"
    )]
    QueueFull {
        /// The cores requested.
        needed: u32,
        /// The cores not in use.
        free: u32,
        /// The current ceiling.
        ceiling: u32,
        /// The number of queued jobs.
        queued: u32,
        /// The current queue limit.
        queue_limit: u32,
    },
    /// The job would not fit even if it ran alone.
    #[error("larger than the ceiling: needs {needed} cores of {ceiling}")]
    TooLarge {
        /// The job's total size.
        needed: u32,
        /// The current ceiling.
        ceiling: u32,
    },
    /// The job reached its deadline in the queue.
    #[error("expired in the queue")]
    Expired,
    /// A third party cancelled the job in the queue.
    #[error("cancelled")]
    Cancelled,
    /// The gate is closed.
    #[error("the gate is closed")]
    Closed,
    /// The job requested no cores.
    #[error("a job needs at least one core")]
    ZeroCores,
    /// The queue was full, and the job's slot went to a job of a higher priority, or of a tenant
    /// with fewer queued jobs.
    #[error("evicted from the queue")]
    Evicted,
}

impl Refused {
    /// Returns the cause without its values, for counting and labelling.
    pub fn cause(self) -> Cause {
        match self {
            Self::NoFreeCores { .. } => Cause::NoFreeCores,
            Self::QueueFull { .. } => Cause::QueueFull,
            Self::TooLarge { .. } => Cause::TooLarge,
            Self::Expired => Cause::Expired,
            Self::Cancelled => Cause::Cancelled,
            Self::Closed => Cause::Closed,
            Self::ZeroCores => Cause::ZeroCores,
            Self::Evicted => Cause::Evicted,
        }
    }
}

/// The kind of a [`Refused`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Cause {
    /// See [`Refused::NoFreeCores`].
    NoFreeCores,
    /// See [`Refused::QueueFull`].
    QueueFull,
    /// See [`Refused::TooLarge`].
    TooLarge,
    /// See [`Refused::Expired`].
    Expired,
    /// See [`Refused::Cancelled`].
    Cancelled,
    /// See [`Refused::Closed`].
    Closed,
    /// See [`Refused::ZeroCores`].
    ZeroCores,
    /// See [`Refused::Evicted`].
    Evicted,
}

impl Cause {
    /// Every cause, each at the index `cause as usize`.
    pub const ALL: [Self; 8] = [
        Self::NoFreeCores,
        Self::QueueFull,
        Self::TooLarge,
        Self::Expired,
        Self::Cancelled,
        Self::Closed,
        Self::ZeroCores,
        Self::Evicted,
    ];

    /// Returns the name in snake case.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A limit that exceeds its maximum. The gate is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The ceiling is above [`Gate::MAX_CEILING`](super::Gate::MAX_CEILING).
    #[error("ceiling ({asked}) exceeds the maximum of {max}")]
    CeilingTooHigh {
        /// The value given.
        asked: u32,
        /// The maximum.
        max: u32,
    },
    /// The queue limit exceeds the maximum for any gate, or for this one.
    #[error("queue limit ({asked}) exceeds this gate's maximum of {max}")]
    QueueLimitTooHigh {
        /// The value given.
        asked: u32,
        /// The maximum.
        max: u32,
    },
}

impl ConfigError {
    #[inline]
    pub(super) fn check_ceiling(asked: u32) -> Result<(), Self> {
        let max = MAX_CORES;
        (asked <= max)
            .then_some(())
            .ok_or(Self::CeilingTooHigh { asked, max })
    }

    #[inline]
    pub(super) fn check_queue_limit(asked: u32, max: u32) -> Result<(), Self> {
        (asked <= max)
            .then_some(())
            .ok_or(Self::QueueLimitTooHigh { asked, max })
    }
}
