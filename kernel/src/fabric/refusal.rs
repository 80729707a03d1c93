//! Fabric's 430, with the cause and values that Fabric omits.

use std::fmt;
use std::time::Duration;

use strum::{EnumCount, VariantArray};

use crate::Refused;

/// Why a job did not start, or did not scale up.
///
/// It displays as its cause and values, such as `needs 16 VCores; 8 of 384 free; 64 of 64 queued`.
/// [`status`](Self::status), [`error_code`](Self::error_code) and [`message`](Self::message) are
/// what Fabric's clients match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The capacity's ceiling or queue refused it, or it left the queue without starting.
    #[error(fmt = format_in_vcores)]
    Gate(Refused),
    /// Job-level bursting is off, and the job is larger than the base VCores.
    #[error("needs {needed} VCores; with job-level bursting off a job gets at most {cap}")]
    OverJobCap {
        /// The cores that the job would hold.
        needed: u32,
        /// The maximum that one job may hold.
        cap: u32,
    },
    /// The workspace's running and queued jobs leave too little of its ceiling.
    #[error("needs {needed} VCores; its workspace has {held} of {ceiling} running or queued")]
    WorkspaceFull {
        /// The requested cores.
        needed: u32,
        /// The cores of the workspace's running and queued jobs.
        held: u32,
        /// The workspace's ceiling.
        ceiling: u32,
    },
    /// The workspace is at its `max_running_cores`, and the job cannot be queued.
    #[error("needs {needed} VCores; its workspace has {running} of {limit} running")]
    WorkspaceRunningFull {
        /// The requested cores.
        needed: u32,
        /// The cores of the workspace's jobs that run, or are in the capacity's queue.
        running: u32,
        /// The workspace's `max_running_cores`.
        limit: u32,
    },
    /// The job cannot run now, and the workspace is at its `max_queued_cores`.
    #[error("needs {needed} VCores; its workspace has {queued} of {limit} queued")]
    WorkspaceQueueFull {
        /// The requested cores.
        needed: u32,
        /// The cores of the workspace's queued jobs.
        queued: u32,
        /// The workspace's `max_queued_cores`.
        limit: u32,
    },
    /// The job is larger than its workspace's `ceiling` or `max_running_cores`.
    #[error("needs {needed} VCores; its workspace's ceiling is {ceiling}, so it can never fit")]
    OverWorkspaceCeiling {
        /// The requested cores.
        needed: u32,
        /// The workspace's ceiling.
        ceiling: u32,
    },
    /// A scale-up would take the job past its pool's maximum.
    #[error("needs {needed} VCores; its pool's maximum is {maximum}")]
    PoolAtMaximum {
        /// The cores that the job would hold.
        needed: u32,
        /// The pool's maximum, in cores.
        maximum: u32,
    },
    /// More than 24 hours of the capacity is owed.
    #[error(
        "capacity throttled: debt of {:.2} h exceeds the 24 h limit; retry after {}",
        owed.as_secs_f64() / 3600.0,
        humantime::format_duration(Duration::from_secs(clears_in.as_secs().max(1)))
    )]
    Overdrawn {
        /// The debt, as time of the whole capacity.
        owed: Duration,
        /// How long refusals last if running jobs use nothing more.
        clears_in: Duration,
    },
    /// [Surge protection](super::SurgeProtection) is active.
    #[error(
        "surge protection: the 24-hour load is {load_percent}%; \
         jobs are refused until it is below {recovery_percent}%"
    )]
    SurgeProtection {
        /// The load over the next 24 hours, rounded down.
        load_percent: u32,
        /// The load below which refusals end.
        recovery_percent: u32,
    },
    /// In a fleet: the capacity had free cores, but this replica's share of it did not.
    #[error(
        "replica share too small: needs {needed} VCores, share is {share}, \
         fleet ceiling is {ceiling}; no share transfer completed"
    )]
    ShareShort {
        /// The requested cores.
        needed: u32,
        /// This replica's share of the ceiling.
        share: u32,
        /// The fleet's ceiling.
        ceiling: u32,
    },
    /// In a fleet: this replica's lease may have ended.
    #[error("this replica has no lease on the fleet's capacity")]
    LeaseLost,
    /// In a fleet: the workspace belongs to another capacity.
    #[error("the workspace does not belong to this fleet's capacity")]
    ForeignWorkspace,
}

/// Formats a gate's refusal with VCores as the unit.
fn format_in_vcores(refused: &Refused, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match refused {
        Refused::NoFreeCores {
            needed,
            free,
            ceiling,
            queued,
        } => write!(
            f,
            "no free cores: needs {needed} VCores; {free} of {ceiling} free; {queued} queued"
        ),
        Refused::QueueFull {
            needed,
            free,
            ceiling,
            queued,
            queue_limit,
        } => write!(
            f,
            "queue full: needs {needed} VCores; {free} of {ceiling} free; \
             {queued} of {queue_limit} queued"
        ),
        Refused::TooLarge { needed, ceiling } => write!(
            f,
            "needs {needed} VCores; the ceiling is {ceiling}, so it can never fit"
        ),
        other => fmt::Display::fmt(other, f),
    }
}

impl From<Refused> for Refusal {
    #[inline]
    fn from(refused: Refused) -> Self {
        Self::Gate(refused)
    }
}

impl Refusal {
    /// The HTTP status of every refusal.
    pub const STATUS: u16 = 430;

    /// Fabric's message for `TooManyRequestsForCapacity`, verbatim.
    pub const MESSAGE: &'static str = "HTTP Response code 430: This Spark job can't be run because \
        you have hit a Spark compute or API rate limit. To run this Spark job, cancel an active \
        Spark job through the Monitoring hub, or choose a larger capacity SKU or try again later.";

    /// Fabric's message for `CapacityLimitExceeded`, verbatim.
    pub const THROTTLING_MESSAGE: &'static str =
        "Your organization's Fabric compute capacity has exceeded its limits. Try again later.";

    /// The HTTP status: 430.
    pub const fn status(&self) -> u16 {
        Self::STATUS
    }

    /// `CapacityLimitExceeded` while overdrawn or under surge protection, and otherwise
    /// `TooManyRequestsForCapacity`.
    pub const fn error_code(&self) -> &'static str {
        if self.is_throttling() {
            "CapacityLimitExceeded"
        } else {
            "TooManyRequestsForCapacity"
        }
    }

    /// Fabric's message for the [error code](Self::error_code).
    pub const fn message(&self) -> &'static str {
        if self.is_throttling() {
            Self::THROTTLING_MESSAGE
        } else {
            Self::MESSAGE
        }
    }

    const fn is_throttling(&self) -> bool {
        matches!(self, Self::Overdrawn { .. } | Self::SurgeProtection { .. })
    }

    /// How long a retry is sure to be refused as well, where that is known.
    pub const fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Overdrawn { clears_in, .. } => Some(*clears_in),
            _ => None,
        }
    }

    /// The cause without its values, for counting.
    pub const fn cause(&self) -> Cause {
        match self {
            Self::Gate(Refused::NoFreeCores { .. }) => Cause::NoFreeCores,
            Self::Gate(Refused::QueueFull { .. }) => Cause::QueueFull,
            Self::Gate(Refused::TooLarge { .. })
            | Self::OverJobCap { .. }
            | Self::OverWorkspaceCeiling { .. } => Cause::TooLarge,
            Self::Gate(Refused::Expired) => Cause::Expired,
            Self::Gate(Refused::Cancelled) => Cause::Cancelled,
            Self::Gate(Refused::Closed) => Cause::Closed,
            Self::Gate(Refused::ZeroCores) => Cause::ZeroCores,
            Self::Gate(Refused::Evicted) => Cause::Evicted,
            Self::WorkspaceFull { .. }
            | Self::WorkspaceRunningFull { .. }
            | Self::WorkspaceQueueFull { .. } => Cause::WorkspaceFull,
            Self::PoolAtMaximum { .. } => Cause::PoolAtMaximum,
            Self::Overdrawn { .. } => Cause::Overdrawn,
            Self::ShareShort { .. } => Cause::ShareShort,
            Self::LeaseLost => Cause::LeaseLost,
            Self::SurgeProtection { .. } => Cause::SurgeProtection,
            Self::ForeignWorkspace => Cause::ForeignWorkspace,
        }
    }
}

/// The kind of a [`Refusal`]. `cause as usize` is its index in [`Cause::ALL`].
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    EnumCount,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Cause {
    /// Too few cores were free, and the job could not wait.
    NoFreeCores,
    /// The queue was full.
    QueueFull,
    /// The job can never fit: not in the capacity, its workspace or the cap on one job.
    TooLarge,
    /// The job waited until its deadline.
    Expired,
    /// The job was cancelled while it waited.
    Cancelled,
    /// The capacity is closed.
    Closed,
    /// The job asked for no cores.
    ZeroCores,
    /// The workspace is at one of its limits.
    WorkspaceFull,
    /// The job is at its pool's maximum.
    PoolAtMaximum,
    /// More than 24 hours of the capacity is owed.
    Overdrawn,
    /// This replica's share of a fleet's capacity was too small.
    ShareShort,
    /// This replica has no lease on a fleet's capacity.
    LeaseLost,
    /// The job was removed from a full queue in favor of another.
    Evicted,
    /// Surge protection is active.
    SurgeProtection,
    /// The workspace does not belong to the fleet's capacity.
    ForeignWorkspace,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().unwrap();

    /// The name, in snake case. The gate's causes keep theirs.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
