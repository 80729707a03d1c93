//! Random arrivals and departures, with no clock.
//!
//! With Poisson arrivals and exponential service times, a thread that is offered `a` jobs on
//! average and runs `n` has an arrival as its next event with probability `a / (a + n)`. Otherwise
//! a random running job ends. Drawing the events back to back gives the state distribution of an
//! Erlang system at the highest rate that the limiter can sustain.

use fastrand::Rng;

/// The largest job, in cores. Sizes are uniform from 1 to this value.
pub const MAX_JOB_CORES: u32 = 8;
/// The number of fractional bits in fixed-point job counts.
const FRACTION_BITS: u32 = 8;

/// A ceiling and the load that threads offer to it.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The number of threads, which offer equal loads.
    pub thread_count: usize,
    /// The ceiling, in jobs of the mean size.
    pub slot_count: u32,
    /// The offered load, in percent of the ceiling.
    pub load_percent: u32,
}

impl Traffic {
    /// Returns the ceiling in cores.
    pub fn compute_ceiling(self) -> u32 {
        self.slot_count * (MAX_JOB_CORES + 1) / 2
    }

    /// Returns the mean number of jobs that one thread would run if none were rejected.
    pub fn compute_offered_jobs(self) -> f64 {
        f64::from(self.slot_count * self.load_percent) / 100.0 / self.thread_count as f64
    }

    /// Returns the event source of the thread `thread_index`.
    pub fn create_source(self, thread_index: usize) -> EventSource {
        EventSource::new(self.compute_offered_jobs(), thread_index)
    }
}

/// What a thread does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A job arrives.
    Arrival {
        /// The job's size.
        cores: u32,
    },
    /// A running job ends.
    Departure {
        /// The job's index among the thread's running jobs.
        index: usize,
    },
}

/// One thread's sequence of events.
pub struct EventSource {
    rng: Rng,
    /// In fixed point.
    offered_jobs: u64,
}

impl EventSource {
    /// Creates a source that offers `offered_jobs` concurrent jobs on average.
    pub fn new(offered_jobs: f64, seed: usize) -> Self {
        Self {
            rng: Rng::with_seed(seed as u64),
            offered_jobs: (offered_jobs * f64::from(1 << FRACTION_BITS)) as u64,
        }
    }

    /// Draws the next event of a thread that runs `running_count` jobs.
    #[inline(always)]
    pub fn draw_event(&mut self, running_count: usize) -> Event {
        let random = self.rng.u64(..);
        let total_weight = self.offered_jobs + ((running_count as u64) << FRACTION_BITS);
        match (((random >> 32) * total_weight) >> 32).checked_sub(self.offered_jobs) {
            None => Event::Arrival {
                cores: random as u32 % MAX_JOB_CORES + 1,
            },
            Some(offset) => Event::Departure {
                index: (offset >> FRACTION_BITS) as usize,
            },
        }
    }

    /// Runs one event of a loss system, in which a rejected job is not retried. Returns `true` if
    /// a job was admitted.
    #[inline(always)]
    pub fn run_loss_event<Permit>(
        &mut self,
        running: &mut Vec<Permit>,
        try_acquire: impl FnOnce(u32) -> Option<Permit>,
    ) -> bool {
        match self.draw_event(running.len()) {
            Event::Arrival { cores } => try_acquire(cores)
                .map(|permit| running.push(permit))
                .is_some(),
            Event::Departure { index } => {
                drop(running.swap_remove(index));
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn loss_system_equal_sizes_matches_erlang_b() {
        let (slot_count, offered_jobs) = (10, 8.5);
        let expected = (1..=slot_count).fold(1.0, |blocking: f64, slots| {
            offered_jobs * blocking / (slots as f64 + offered_jobs * blocking)
        });
        let (mut source, mut running) = (EventSource::new(offered_jobs, 1), Vec::new());
        let (arrival_count, mut admitted_count) = (Cell::new(0.0), 0.0);
        for _ in 0..400_000 {
            let has_free_slot = running.len() < slot_count;
            admitted_count += f64::from(source.run_loss_event(&mut running, |_| {
                arrival_count.update(|count| count + 1.0);
                has_free_slot.then_some(())
            }));
        }
        let blocking = 1.0 - admitted_count / arrival_count.get();
        assert!(
            (blocking - expected).abs() < 0.01,
            "{blocking} != {expected}"
        );
    }
}
