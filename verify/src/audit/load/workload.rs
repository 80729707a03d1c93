//! The parameters of the load: which jobs arrive, and the demand at each point of the run.

use std::time::Duration;

use fastrand::Rng;

use crate::audit::auditor::{QueueClasses, create_tenant_options};
use crate::audit::options::{AuditOptions, LoadShape};
use crate::{Capabilities, Config, JobOptions, Priority};

/// The default job sizes and their weights: mostly Spark node sizes, and a few small ones that can
/// fill the ceiling exactly.
const DEFAULT_SIZES: [(u32, usize); 8] = [
    (1, 10),
    (2, 10),
    (4, 80),
    (8, 90),
    (16, 45),
    (32, 15),
    (64, 4),
    (128, 1),
];
const MAX_BURST_SIZE: f64 = 32.0;
/// Job expiries and clock advances are multiples of the limiter's expiry divided by this.
const EXPIRY_STEP_COUNT: u32 = 16;

/// The parameters that every worker follows.
pub struct Workload {
    pub shape: LoadShape,
    /// The number of jobs that a worker submits before it collects outcomes.
    pub burst_size: u64,
    /// The probability that a running job grows or shrinks after a submission.
    pub scale_probability: f32,
    /// The probability that a queued job is cancelled after a job queues.
    pub cancel_probability: f32,
    /// The probability that the clock advances after a job queues.
    pub clock_advance_probability: f32,
    /// One worker's mean number of running jobs under [`AuditOptions::load`].
    pub offered_jobs: Option<f64>,
    /// One worker's part of the queue limit, which it enforces if the limiter has no queue limit.
    pub max_queued_per_worker: usize,
    no_wait_probability: f32,
    sizes: Vec<u32>,
    classes: QueueClasses,
    expiry_step: Duration,
    use_deadlines: bool,
    /// One worker's part of the ceiling.
    cores_per_worker: f64,
    /// One worker's part of the cores that a full queue waits for.
    queued_cores_per_worker: f64,
    /// The number of times that a mixed load rises and falls.
    cycle_count: f64,
}

impl Workload {
    pub fn new(
        config: &Config,
        options: &AuditOptions,
        capabilities: Capabilities,
        classes: QueueClasses,
    ) -> Self {
        let sizes = list_sizes(config, options, capabilities);
        let mean_size = compute_mean_size(&sizes, config.ceiling);
        let (ceiling, queue_limit) = (f64::from(config.ceiling), f64::from(config.queue_limit));
        let worker_count = options.count_workers() as f64;
        let slot_count = ceiling / mean_size;
        let is_varied = matches!(options.shape, LoadShape::Mixed | LoadShape::Saturation);
        let can_expire = options.expire_jobs && capabilities.contains(Capabilities::EXPIRY);
        let can_scale = capabilities.intersects(Capabilities::GROW | Capabilities::SHRINK);
        let enable_if = |is_enabled: bool, probability: f32| {
            if is_varied && is_enabled {
                probability
            } else {
                0.0
            }
        };
        // Advances are about three queue lengths apart, so most jobs start and some expire. On a
        // real clock an advance is a sleep, so they are rarer, and an open loop has none.
        let queue_lengths_per_advance = if config.background_timer { 48.0 } else { 3.0 };
        let can_advance_clock = can_expire && !(config.background_timer && options.rate.is_some());
        let max_burst_size = if options.load.is_some() {
            1.0
        } else {
            MAX_BURST_SIZE
        };
        Self {
            shape: options.shape,
            burst_size: (slot_count / worker_count / 4.0).clamp(1.0, max_burst_size) as u64,
            scale_probability: enable_if(can_scale && options.load.is_none(), 0.1),
            cancel_probability: enable_if(true, 0.1),
            clock_advance_probability: enable_if(
                can_advance_clock,
                1.0 / (queue_lengths_per_advance * (queue_limit as f32 + 8.0)),
            ),
            offered_jobs: options
                .load
                .map(|load| load * slot_count.max(1.0) / worker_count),
            max_queued_per_worker: (queue_limit / worker_count).ceil() as usize,
            no_wait_probability: enable_if(true, 0.25),
            sizes,
            classes,
            expiry_step: config.expiry / EXPIRY_STEP_COUNT,
            use_deadlines: can_expire
                && options.use_deadlines
                && capabilities.contains(Capabilities::JOB_OPTIONS),
            cores_per_worker: ceiling / worker_count,
            queued_cores_per_worker: queue_limit * mean_size / worker_count,
            // A short run has fewer cycles, so that each has time to fill the queue.
            cycle_count: (options.submissions as f64 / (16.0 * (slot_count + queue_limit) + 1.0))
                .clamp(1.0, 3.0)
                .floor(),
        }
    }

    /// Draws whether a job may wait in the queue.
    #[inline]
    pub fn draw_may_wait(&self, rng: &mut Rng) -> bool {
        rng.f32() >= self.no_wait_probability
    }

    #[inline]
    pub fn draw_cores(&self, rng: &mut Rng) -> u32 {
        self.sizes[rng.usize(..self.sizes.len())]
    }

    #[inline]
    pub fn draw_options(&self, rng: &mut Rng) -> JobOptions {
        let mut options = JobOptions::DEFAULT;
        if self.classes.tenant_count > 1 {
            // Tenant 0 has the lowest weight and submits the most jobs.
            options =
                create_tenant_options(rng.usize(..self.classes.tenant_count + 2).saturating_sub(2));
        }
        if self.classes.level_count > 1 {
            options.priority = match rng.u8(..20) {
                0 => Priority::Critical,
                1..4 => Priority::High,
                4..14 => Priority::Normal,
                _ => Priority::Low,
            };
        }
        if self.use_deadlines && rng.bool() {
            options.expiry = Some(self.draw_expiry_fraction(rng));
        }
        options
    }

    /// Draws a duration up to the limiter's expiry.
    pub fn draw_expiry_fraction(&self, rng: &mut Rng) -> Duration {
        self.expiry_step * rng.u32(1..=EXPIRY_STEP_COUNT)
    }

    /// Returns the cores, running and queued, that a worker keeps at `progress` through the run.
    /// `None` means overload, in which it keeps all that it gets.
    pub fn compute_demand(&self, progress: f64) -> Option<u64> {
        let intensity = match self.shape {
            LoadShape::Light => 0.1,
            LoadShape::Mixed => 1.0 - (2.0 * (progress * self.cycle_count).fract() - 1.0).abs(),
            LoadShape::Saturation | LoadShape::CancelStorm | LoadShape::Backlog => 1.0,
        };
        let cores = match intensity {
            ..0.5 => self.cores_per_worker * intensity * 2.0,
            0.5..0.75 => {
                self.cores_per_worker + self.queued_cores_per_worker * (intensity - 0.5) * 4.0
            }
            _ => return None,
        };
        Some(cores as u64)
    }
}

fn list_sizes(config: &Config, options: &AuditOptions, capabilities: Capabilities) -> Vec<u32> {
    if !capabilities.contains(Capabilities::WEIGHTS) {
        return vec![1];
    }
    if !options.job_sizes.is_empty() {
        return options.job_sizes.clone();
    }
    let max_size = match options.shape {
        LoadShape::Light => config.ceiling / options.count_workers() as u32 / 4,
        _ => config.ceiling,
    };
    let mut sizes: Vec<u32> = DEFAULT_SIZES
        .into_iter()
        .filter(|&(cores, _)| cores <= max_size.max(1))
        .flat_map(|(cores, weight)| std::iter::repeat_n(cores, weight))
        .collect();
    if options.shape == LoadShape::Mixed && capabilities.contains(Capabilities::SIZE_VALIDATION) {
        sizes.extend(config.ceiling.checked_add(1));
    }
    sizes
}

/// Returns the mean of the sizes that fit `ceiling`, and at least 1.
fn compute_mean_size(sizes: &[u32], ceiling: u32) -> f64 {
    let list_fitting = || sizes.iter().filter(|&&cores| cores <= ceiling);
    let total: f64 = list_fitting().copied().map(f64::from).sum();
    (total / list_fitting().count().max(1) as f64).max(1.0)
}
