//! The size that a job requests.

use super::pool::Pool;

/// What a job requests: a [`Pool`], a plain number of cores (`u32`), or an
/// [elastic](Self::elastic) range.
///
/// A job of plain cores has nodes of one core. It scales down to one, and up without a maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub(crate) node_cores: u32,
    /// The cores that the job needs in order to start.
    pub(crate) start_cores: u32,
    pub(crate) max_cores: u32,
}

impl Size {
    const NO_MAXIMUM: u32 = u32::MAX;

    /// A job that starts on `min_cores`, and scales in steps of `node_cores` up to `max_cores`.
    ///
    /// Unlike a [`Pool`], it is not checked against a capacity until it is submitted. `max_cores`
    /// is raised to `min_cores`, and `node_cores` to 1.
    pub fn elastic(min_cores: u32, max_cores: u32, node_cores: u32) -> Self {
        Self {
            node_cores: node_cores.max(1),
            start_cores: min_cores,
            max_cores: max_cores.max(min_cores).min(Self::NO_MAXIMUM - 1),
        }
    }

    /// Returns the minimum cores that a running job keeps.
    pub(crate) fn get_min_cores(self) -> u32 {
        match self.max_cores {
            Self::NO_MAXIMUM => 1,
            _ => self.start_cores,
        }
    }

    /// Returns the cores of one node for the cap on one job, which never splits a job's only node.
    #[inline]
    pub(crate) fn get_indivisible_cores(self) -> u32 {
        self.node_cores.min(self.start_cores)
    }

    /// Returns the starting cores plus all the whole nodes that fit in `limit` and the maximum.
    pub(crate) fn compute_reserved_cores(self, limit: u32) -> u32 {
        if self.max_cores == Self::NO_MAXIMUM {
            return self.start_cores;
        }
        let extra_cores = limit.min(self.max_cores).saturating_sub(self.start_cores);
        self.start_cores + (extra_cores - extra_cores % self.node_cores)
    }
}

impl From<u32> for Size {
    #[inline]
    fn from(cores: u32) -> Self {
        Self {
            node_cores: 1,
            start_cores: cores,
            max_cores: Self::NO_MAXIMUM,
        }
    }
}

impl From<Pool> for Size {
    #[inline]
    fn from(pool: Pool) -> Self {
        let node_cores = pool.node_size().vcores();
        Self {
            node_cores,
            start_cores: pool.min_nodes() * node_cores,
            max_cores: pool.max_nodes() * node_cores,
        }
    }
}

impl From<&Pool> for Size {
    #[inline]
    fn from(pool: &Pool) -> Self {
        Self::from(*pool)
    }
}
