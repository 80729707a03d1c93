//! The result of a job, as its caller saw it.

/// The result of a job, as its caller saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The backend responded. This includes errors that are the caller's fault.
    Succeeded,
    /// The backend failed, timed out or reported overload.
    Failed,
    /// The caller left before the response.
    Abandoned,
}

impl Outcome {
    /// Classifies an HTTP status: 429, 430 and the server errors other than 501 are failures.
    #[inline]
    pub const fn from_status(status: u16) -> Self {
        match status {
            429 | 430 | 500 | 502..=599 => Self::Failed,
            _ => Self::Succeeded,
        }
    }
}
