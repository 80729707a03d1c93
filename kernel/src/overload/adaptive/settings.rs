//! The settings of the adaptive ceiling.

/// The settings of the adaptive ceiling. The maximum is the admitter's own ceiling.
///
/// See [`OverloadControl::adaptive`](crate::overload::OverloadControl::adaptive).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct AdaptiveCeiling {
    pub(super) min_cores: u32,
    pub(super) initial_cores: Option<u32>,
}

impl AdaptiveCeiling {
    /// The defaults: a minimum of one job, and an initial limit of 64 jobs.
    pub const fn new() -> Self {
        Self {
            min_cores: 1,
            initial_cores: None,
        }
    }

    /// Sets the least usable cores. The limit is also never below the size of a queued job.
    pub const fn min_cores(mut self, cores: u32) -> Self {
        self.min_cores = if cores == 0 { 1 } else { cores };
        self
    }

    /// Sets the usable cores before the first measurement. The default is 64 times the size of the
    /// first job. While the backend keeps up, the limit doubles with each measurement.
    pub const fn initial_cores(mut self, cores: u32) -> Self {
        self.initial_cores = Some(cores);
        self
    }
}

impl Default for AdaptiveCeiling {
    fn default() -> Self {
        Self::new()
    }
}
