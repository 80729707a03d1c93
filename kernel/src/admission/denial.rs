//! The error of an admission request.

use crate::fabric::error::SetupError;
use crate::fabric::refusal::Refusal;
use crate::gate::Refused;

/// Why a [`Demand`](super::Demand) was not admitted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// A limit refused the job, or it left the queue without starting.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The workspace name is invalid, or the workspace cannot be created.
    #[error(transparent)]
    Workspace(Box<SetupError>),
}

impl Denial {
    /// The cause name of [`Denial::Workspace`].
    pub const BAD_WORKSPACE: &str = "bad_workspace";

    /// The cause in snake case, as used in headers and metric labels.
    pub fn cause_name(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.cause().name(),
            Self::Workspace(_) => Self::BAD_WORKSPACE,
        }
    }
}

impl From<Refused> for Denial {
    #[inline]
    fn from(refused: Refused) -> Self {
        Self::Refused(refused.into())
    }
}
