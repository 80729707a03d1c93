//! Seeded random scripts.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use super::{Operation, Script};
use crate::config::{Config, JobOptions, Priority};
use crate::limiter::Capabilities;
use crate::model::JobId;

/// The size of a random script.
pub(crate) struct Shape {
    pub(crate) setup_length: RangeInclusive<usize>,
    pub(crate) thread_count: RangeInclusive<usize>,
    /// The number of operations in all threads together.
    pub(crate) concurrent_length: usize,
}

impl Script {
    /// Generates a script. The same arguments give the same script.
    pub(crate) fn generate(seed: u64, capabilities: Capabilities, shape: Shape) -> Self {
        let mut rng = Rng::with_seed(seed);
        let is_weighted = capabilities.contains(Capabilities::WEIGHTS);
        let mut generator = Generator {
            capabilities,
            core_unit: if is_weighted && rng.u8(..4) == 0 {
                40
            } else {
                1
            },
            is_underloaded: rng.u8(..4) == 0,
            uses_options: rng.bool(),
            last_job: 0,
            rng,
        };
        let mut script = Self::new(generator.pick_ceiling(), generator.rng.u32(1..=4));
        let thread_count = generator.rng.usize(shape.thread_count);
        for _ in 0..generator.rng.usize(shape.setup_length) {
            let operation = generator.pick_operation(thread_count > 0);
            script.setup.push(operation);
        }
        script.threads.resize(thread_count, Vec::new());
        for thread in (0..thread_count).cycle().take(shape.concurrent_length) {
            script.threads[thread].push(generator.pick_operation(false));
        }
        script
    }
}

struct Generator {
    rng: Rng,
    capabilities: Capabilities,
    /// Every core count is a multiple of this. Limiters that cache cores need large counts.
    core_unit: u32,
    /// Whether the ceiling is high and jobs seldom queue, which exercises the fast paths.
    is_underloaded: bool,
    uses_options: bool,
    last_job: JobId,
}

impl Generator {
    fn pick_operation(&mut self, is_job_only: bool) -> Operation {
        // `TryAcquire` needs no capability, so the loop ends.
        loop {
            let operation = match self.rng.u8(if is_job_only { 12..40 } else { 0..40 }) {
                0..3 => Operation::SetCeiling(self.pick_ceiling()),
                3 => Operation::SetShare(self.pick_ceiling()),
                4..6 => Operation::SetQueueLimit(self.rng.u32(0..=4)),
                6..9 => Operation::AdvanceClock(self.pick_expiry().as_secs()),
                9 if self.rng.u8(..3) == 0 => Operation::Close,
                9 | 10 => Operation::Snapshot,
                11 => Operation::RestartThread,
                _ => self.pick_job_operation(),
            };
            if let Some(operation) = operation.restrict_to(self.capabilities) {
                return operation;
            }
        }
    }

    fn pick_job_operation(&mut self) -> Operation {
        let cores = self.core_unit * self.rng.u32(1..=3).min(self.rng.u32(1..=4));
        // The oldest jobs of a long script have usually ended.
        let old_job = self
            .rng
            .usize(self.last_job.saturating_sub(9)..=self.last_job);
        match self.rng.u8(..20) {
            0..2 => Operation::TryAcquire(self.create_job(), cores),
            2..8 if self.is_underloaded => Operation::TryAcquire(self.create_job(), cores),
            3..9 if self.uses_options => {
                Operation::SubmitWith(self.create_job(), cores, self.pick_options())
            }
            2..6 => Operation::Submit(self.create_job(), cores),
            6..10 => Operation::Await(self.create_job(), cores),
            10 => Operation::Grow(old_job, cores),
            11 => Operation::Shrink(old_job, self.core_unit),
            12..14 if !self.is_underloaded => Operation::Cancel(old_job),
            14 if !self.is_underloaded => Operation::Poll(old_job),
            15 if !self.is_underloaded => Operation::TryWait(old_job),
            _ => Operation::Drop(old_job),
        }
    }

    fn pick_options(&mut self) -> JobOptions {
        let tenant = self.rng.u64(..3);
        JobOptions {
            priority: match self.rng.bool() {
                true => Priority::Normal,
                false => Priority::ALL[self.rng.usize(..Priority::ALL.len())],
            },
            expiry: (self.rng.u8(..3) == 0).then(|| self.pick_expiry()),
            tenant,
            weight: 1 + tenant as u32,
        }
    }

    fn pick_expiry(&mut self) -> Duration {
        Duration::from_secs(self.rng.u64(1..=Config::DEFAULT_EXPIRY.as_secs()))
    }

    fn pick_ceiling(&mut self) -> u32 {
        self.core_unit
            * self
                .rng
                .u32(if self.is_underloaded { 6..=12 } else { 1..=4 })
    }

    fn create_job(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }
}
