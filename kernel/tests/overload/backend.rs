//! A backend with a number of cores and an unbounded FIFO queue.

use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub struct Backend {
    pub total_cores: u32,
    busy_cores: u32,
    /// Job ids with their cores.
    queue: VecDeque<(usize, u32)>,
    running: BTreeMap<usize, u32>,
}

impl Backend {
    pub fn has_free_cores(&self, cores: u32) -> bool {
        self.busy_cores == 0 || self.busy_cores + cores <= self.total_cores
    }

    pub fn push_job(&mut self, id: usize, cores: u32) {
        self.queue.push_back((id, cores));
    }

    pub fn start_next_job(&mut self) -> Option<usize> {
        let &(id, cores) = self
            .queue
            .front()
            .filter(|job| self.has_free_cores(job.1))?;
        self.queue.pop_front();
        self.running.insert(id, cores);
        self.busy_cores += cores;
        Some(id)
    }

    pub fn remove_job(&mut self, id: usize) {
        match self.running.remove(&id) {
            Some(cores) => self.busy_cores -= cores,
            None => self.queue.retain(|job| job.0 != id),
        }
    }
}
