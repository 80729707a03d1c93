//! The errors of replaying a history.

use vcore::fabric::SetupError;

use crate::memory::OutOfMemory;

/// Why a replay or a plan failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The capacity's settings are invalid.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The last job would end after the virtual clock overflows.
    #[error("the replay exceeds the limit of 500 years of virtual time")]
    TimeLimit,
    /// A copy of the history does not fit in memory.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
    /// The period of a plan is too short for the history.
    #[error("--period must be at least {min_hours} h, to cover one hour and all submissions")]
    PeriodTooShort {
        /// The minimum, rounded up.
        min_hours: u64,
    },
}
