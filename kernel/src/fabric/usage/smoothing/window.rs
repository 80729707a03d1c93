//! The usage in each of the last 2,880 timepoints: a queue of runs that is cheap to clone.

use std::sync::Arc;

/// Timepoints over which usage is spread: 24 hours.
pub(super) const TIMEPOINTS: u64 = 2880;

/// The maximum number of runs that a clone copies. The rest are shared.
const MAX_RECENT_RUNS: usize = 32;

/// Consecutive timepoints with the same usage.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// VCore-nanoseconds in each timepoint.
    pub(super) usage: u64,
    pub(super) timepoints: u64,
}

/// Always [`TIMEPOINTS`] long: `oldest`, then `sealed[sealed_start..]`, then `recent`.
#[derive(Debug)]
pub(super) struct Window {
    oldest: Run,
    sealed: Arc<[Run]>,
    sealed_start: usize,
    recent: Vec<Run>,
}

impl Window {
    /// Iterates from the oldest run.
    pub(super) fn iter(&self) -> impl Iterator<Item = Run> {
        std::iter::once(self.oldest).chain(self.iter_after_oldest())
    }

    fn iter_after_oldest(&self) -> impl Iterator<Item = Run> {
        self.sealed[self.sealed_start..]
            .iter()
            .chain(&self.recent)
            .copied()
    }

    /// Appends `entering`, truncated to the length of the oldest run, and returns the removed run.
    pub(super) fn slide(&mut self, entering: Run) -> Run {
        let timepoints = entering.timepoints.min(self.oldest.timepoints);
        let (usage, removed_usage) = (entering.usage, self.oldest.usage);
        match self.recent.last_mut() {
            Some(last) if last.usage == usage => last.timepoints += timepoints,
            _ => self.recent.push(Run { usage, timepoints }),
        }
        self.oldest.timepoints -= timepoints;
        if self.recent.len() >= MAX_RECENT_RUNS || self.sealed_start == self.sealed.len() {
            self.sealed = self.iter_after_oldest().collect();
            self.sealed_start = 0;
            self.recent.clear();
        }
        if self.oldest.timepoints == 0 {
            self.oldest = self.sealed[self.sealed_start];
            self.sealed_start += 1;
        }
        Run {
            usage: removed_usage,
            timepoints,
        }
    }
}

impl Clone for Window {
    /// Reserves the two runs that a change usually appends, which avoids a reallocation.
    fn clone(&self) -> Self {
        let mut recent = Vec::new();
        if !self.recent.is_empty() {
            recent.reserve_exact(self.recent.len() + 2);
            recent.extend_from_slice(&self.recent);
        }
        Self {
            sealed: Arc::clone(&self.sealed),
            recent,
            ..*self
        }
    }
}

impl Default for Window {
    fn default() -> Self {
        Self {
            oldest: Run {
                usage: 0,
                timepoints: TIMEPOINTS,
            },
            sealed: Arc::default(),
            sealed_start: 0,
            recent: Vec::new(),
        }
    }
}
