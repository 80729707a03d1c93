//! Job sizes and simulated work, which are the same for every contender.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

use vcore_perf::traffic::MAX_JOB_CORES;

/// A seeded cycle of job sizes.
pub struct JobSizes([u8; 256]);

impl JobSizes {
    pub fn new(seed: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        Self(std::array::from_fn(|_| rng.u8(1..=MAX_JOB_CORES as u8)))
    }

    #[inline]
    pub fn get_cores(&self, job_index: usize) -> u32 {
        self.0[job_index % self.0.len()].into()
    }
}

/// Arithmetic that takes a calibrated time.
pub struct BusyWork {
    step_count: u32,
    /// Each step depends on the previous one, so the processor cannot overlap two runs.
    state: u64,
}

impl BusyWork {
    pub fn from_nanos(nanos: u32) -> Self {
        static NANOS_PER_STEP: LazyLock<f64> = LazyLock::new(|| {
            const STEP_COUNT: u32 = 100_000;
            let measure_step = |_| {
                let start = Instant::now();
                BusyWork::from_steps(STEP_COUNT).run_steps();
                start.elapsed().as_secs_f64() * 1e9 / f64::from(STEP_COUNT)
            };
            (0..20).map(measure_step).fold(f64::MAX, f64::min)
        });
        Self::from_steps((f64::from(nanos) / *NANOS_PER_STEP).round() as u32)
    }

    fn from_steps(step_count: u32) -> Self {
        Self {
            step_count,
            state: 1,
        }
    }

    #[inline]
    pub fn run_steps(&mut self) {
        let mix_bits = |value: u64, _| (value ^ value >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.state = black_box((0..self.step_count).fold(black_box(self.state), mix_bits));
    }
}
