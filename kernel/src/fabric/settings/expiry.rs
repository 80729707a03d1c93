//! The maximum time in the queue.

use std::fmt;
use std::time::Duration;

/// How long a job may wait in the queue. It parses from text such as `30s`, `24h` or `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// This long from its submission.
    After(Duration),
    /// Indefinitely.
    Never,
}

impl Default for Expiry {
    /// Fabric's 24 hours.
    fn default() -> Self {
        Self::After(Duration::from_hours(24))
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(duration) => humantime::format_duration(*duration).fmt(f),
            Self::Never => f.write_str("none"),
        }
    }
}
