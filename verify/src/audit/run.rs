//! A run: rounds of concurrent load, with a checkpoint after each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::auditor::checkpoint::Checkpoint;
use super::auditor::{AuditState, Client, Limits, QueueClasses, final_checks, policy};
use super::counts::JobCounts;
use super::latency::{LatencySample, LatencySampler};
use super::load::{Executor, Resizer, Round, Schedule, SharedLoad, Timeline, Worker, Workload};
use super::options::AuditOptions;
use super::report::{AuditError, AuditReport, RoundReport, Verdict};
use crate::config::CONGESTION_DELAY;
use crate::{Capabilities, Config, Limiter};

/// Enough for several checkpoints in each overload phase of a short run.
const MIN_ROUND_COUNT: u32 = 24;
/// The most submissions that a checkpoint makes to fill the queue.
const MAX_FILL_SIZE: u64 = 4_096;
/// The submissions that the last long round leaves for its checkpoint.
const LAST_FILL_SIZE: u64 = 64;

/// Audits the limiter that `create_limiter` builds from `config`.
///
/// # Errors
/// A check failed, no job was admitted, an option is invalid, or a thread could not be started.
pub fn run_audit<L: Limiter>(
    config: &Config,
    create_limiter: impl FnOnce(&Config) -> L,
    options: &AuditOptions,
) -> Result<AuditReport, AuditError> {
    let report = run_load(
        config,
        &[Arc::new(create_limiter(config))],
        options,
        &mut |_| (),
    )?;
    match report.verdict {
        Verdict::Failed => Err(AuditError::Failed {
            seed: options.seed,
            report: Box::new(report),
        }),
        Verdict::Inconclusive => Err(AuditError::Inconclusive),
        Verdict::Passed | Verdict::Skipped => Ok(report),
    }
}

/// Runs the load until it ends or a check fails, and returns the report whatever its verdict.
///
/// `handles` refer to one limiter with the settings `config`, and are assigned to the workers
/// cyclically. `observe_round` is called after each round.
///
/// # Errors
/// An option is invalid, `handles` is empty, or a thread could not be started.
pub fn run_load<L: Limiter>(
    config: &Config,
    handles: &[Arc<L>],
    options: &AuditOptions,
    observe_round: &mut dyn FnMut(RoundReport<'_>),
) -> Result<AuditReport, AuditError> {
    const { L::CAPABILITIES.assert_consistent() };
    if let Some(requirement) = options
        .find_invalid_option()
        .or(handles.is_empty().then_some("handles must not be empty"))
    {
        return Err(AuditError::InvalidOptions(requirement));
    }
    let executor = Executor::new(options)?;
    let mut run = Run::new(config, handles, options);
    while run.compute_progress() < 1.0 && run.shared.state.list_violations().is_empty() {
        let round = run.create_round();
        executor.run_round(&mut run.workers, &run.shared, round)?;
        if options.check_outcomes {
            run.run_checkpoint();
        }
        run.report_round(observe_round);
    }
    run.finish_jobs();
    run.report_round(observe_round);
    Ok(run.create_report())
}

struct Run<'a, L: Limiter> {
    limiter: &'a L,
    options: &'a AuditOptions,
    shared: Arc<SharedLoad>,
    workers: Vec<Worker<L>>,
    rng: Rng,
    checkpoint_count: u64,
    observer_time: Duration,
}

impl<'a, L: Limiter> Run<'a, L> {
    fn new(config: &Config, handles: &'a [Arc<L>], options: &'a AuditOptions) -> Self {
        let has_job_options = L::CAPABILITIES.contains(Capabilities::JOB_OPTIONS);
        let classes =
            QueueClasses::new(config.queue_policy, has_job_options, options.use_priorities);
        let resizer = Resizer::new(config, L::CAPABILITIES, options.resize_limits);
        let state = Arc::new(AuditState::new(
            *config,
            classes,
            resizer.min_limits.cores,
            options,
        ));
        let (worker_count, mut rng) = (options.count_workers(), Rng::with_seed(options.seed));
        let workload = Workload::new(config, options, L::CAPABILITIES, classes);
        let create_worker = |handle: &Arc<L>| {
            let sampler = LatencySampler::new(rng.fork(), options.rate.is_some());
            let client = Client::new(Arc::clone(handle), Arc::clone(&state), sampler);
            let create_schedule = |rate| {
                Schedule::new(
                    rate / worker_count as f64,
                    workload.offered_jobs,
                    rng.fork(),
                )
            };
            Worker::new(client, options.rate.map(create_schedule), rng.fork())
        };
        let workers = handles
            .iter()
            .cycle()
            .take(worker_count)
            .map(create_worker)
            .collect();
        let shared = Arc::new(SharedLoad {
            workload,
            resizer,
            state,
            other_thread_count: options.thread_count - 1 + usize::from(config.background_timer),
            max_backoff: Duration::from_micros(200) * worker_count as u32,
            timeline: Timeline::start_run(options),
        });
        Self {
            limiter: &handles[0],
            options,
            shared,
            workers,
            rng,
            checkpoint_count: 0,
            observer_time: Duration::ZERO,
        }
    }

    fn count_submissions(&self) -> u64 {
        self.workers
            .iter()
            .map(|worker| worker.client.counts.submitted)
            .sum()
    }

    fn count_remaining(&self) -> u64 {
        self.options.submissions - self.count_submissions()
    }

    fn compute_progress(&self) -> f64 {
        self.shared
            .timeline
            .compute_progress(self.count_submissions())
    }

    fn create_round(&self) -> Round {
        let worker_count = self.workers.len();
        // Long enough to span a time slice of each thread, and to make the checkpoint's cost small.
        let max_size = (worker_count as u64 * 16_384).clamp(1 << 18, 1 << 21);
        let max_size = max_size.max(self.shared.state.config.queue_limit.into());
        let size = max_size.min(self.options.submissions.div_ceil(MIN_ROUND_COUNT.into()));
        let size = match self.count_remaining() {
            remaining @ ..=LAST_FILL_SIZE => size.min(remaining),
            remaining => size.min(remaining - LAST_FILL_SIZE),
        };
        let deadline = self.options.duration.and_then(|duration| {
            let round_end = self.shared.timeline.start.elapsed() + duration / MIN_ROUND_COUNT;
            self.shared
                .timeline
                .start
                .checked_add(round_end.min(duration))
        });
        let start = self.count_submissions();
        Round::new(start..start + size, worker_count, deadline)
    }

    fn open_checkpoint(&mut self) -> Checkpoint<'_, L> {
        Checkpoint {
            limiter: self.limiter,
            state: &self.shared.state,
            clients: self
                .workers
                .iter_mut()
                .map(|worker| &mut worker.client)
                .collect(),
            limits: self.shared.resizer.get_current_limits(),
        }
    }

    fn run_checkpoint(&mut self) {
        let (shared, options) = (Arc::clone(&self.shared), self.options);
        let has_timer = shared.state.config.background_timer;
        // Extra submissions and releases would change a fixed rate or load.
        let is_overloaded = options.rate.or(options.load).is_none()
            && shared
                .workload
                .compute_demand(self.compute_progress())
                .is_none();
        if shared.resizer.is_enabled() && !has_timer {
            let mut checkpoint = self.open_checkpoint();
            shared
                .state
                .set_bounds(checkpoint.check_state().compute_max(checkpoint.limits));
        }
        if is_overloaded {
            self.fill_queue(&shared);
        }
        if has_timer {
            self.open_checkpoint()
                .wait_for_timer(options.timer_tolerance);
        }
        self.open_checkpoint().check_state();
        if is_overloaded && !has_timer {
            self.check_boundaries(&shared);
        }
        if shared.resizer.is_enabled() {
            let limits = shared
                .resizer
                .draw_limits(shared.resizer.configured, &mut self.rng);
            self.reset_limits(&shared, limits);
        }
        self.checkpoint_count += 1;
    }

    fn fill_queue(&mut self, shared: &SharedLoad) {
        let max_job_count = self.count_remaining().min(MAX_FILL_SIZE);
        let index = self.checkpoint_count as usize % self.workers.len();
        self.workers[index].fill_queue(shared, max_job_count);
    }

    /// Replaces the queued jobs with new ones, and checks their order just before the congestion
    /// delay and at it.
    fn check_lifo_transition(&mut self, shared: &SharedLoad) {
        const NANOSECOND: Duration = Duration::from_nanos(1);
        self.limiter.advance_clock(shared.state.config.expiry);
        for duration in [CONGESTION_DELAY - NANOSECOND, NANOSECOND] {
            self.open_checkpoint().check_state();
            self.fill_queue(shared);
            self.limiter.advance_clock(duration);
            let mut checkpoint = self.open_checkpoint();
            checkpoint.check_state();
            policy::check_dispatch_order(&mut checkpoint);
        }
    }

    /// Tests the cases that expose an off-by-one error or a wrong policy: an arrival at a full queue,
    /// a release, a cancelled head and a job's exact deadline.
    fn check_boundaries(&mut self, shared: &SharedLoad) {
        let (workload, classes) = (&shared.workload, shared.state.classes);
        let has_classes = classes.count_classes() > 1;
        if has_classes && self.count_remaining() > 0 {
            let (cores, options) = (
                workload.draw_cores(&mut self.rng),
                workload.draw_options(&mut self.rng),
            );
            policy::check_eviction(&mut self.open_checkpoint(), cores, options);
        }
        let mut checkpoint = self.open_checkpoint();
        if has_classes || classes.is_lifo {
            policy::check_dispatch_order(&mut checkpoint);
        }
        if workload.cancel_probability > 0.0 {
            checkpoint.cancel_head();
            checkpoint.check_state();
        }
        if workload.clock_advance_probability > 0.0
            && let Some(time_left) = checkpoint.get_time_to_deadline()
        {
            checkpoint.limiter.advance_clock(time_left);
            checkpoint.check_state();
        }
        if classes.is_lifo && workload.clock_advance_probability > 0.0 {
            self.check_lifo_transition(shared);
        }
    }

    /// Sets `limits`, and ends jobs until the cores in use are within them, so that the next round
    /// can be checked against them.
    fn reset_limits(&mut self, shared: &SharedLoad, limits: Limits) {
        let usage = self.open_checkpoint().check_state();
        shared.state.set_bounds(usage.compute_max(limits));
        shared.resizer.reset_limits(self.limiter, limits);
        let mut checkpoint = self.open_checkpoint();
        checkpoint.check_state();
        checkpoint.release_jobs_down_to(limits.cores);
        let queued = checkpoint.check_state().queued.max(limits.queued);
        shared.state.set_bounds(Limits { queued, ..limits });
    }

    fn report_round(&mut self, observe_round: &mut dyn FnMut(RoundReport<'_>)) {
        let start = Instant::now();
        let mut latencies: Vec<LatencySample> = Vec::new();
        for worker in &mut self.workers {
            latencies.append(&mut worker.client.sampler.samples);
        }
        observe_round(RoundReport {
            progress: self.compute_progress(),
            latencies: &latencies,
        });
        self.observer_time += start.elapsed();
    }

    fn finish_jobs(&mut self) {
        let shared = Arc::clone(&self.shared);
        final_checks::drain_jobs(&mut self.open_checkpoint());
        if !self.options.check_outcomes {
            return;
        }
        self.reset_limits(&shared, shared.resizer.configured);
        self.checkpoint_count += 1;
        final_checks::check_all_cores_free(self.limiter, &shared.state);
        if shared.state.classes.tenant_count > 1 && !shared.state.config.background_timer {
            final_checks::check_fair_shares(self.limiter, &shared.state);
        }
    }

    fn create_report(self) -> AuditReport {
        let SharedLoad {
            state, timeline, ..
        } = &*self.shared;
        let mut counts = JobCounts::default();
        self.workers
            .iter()
            .for_each(|worker| counts += &worker.client.counts);
        let (violations, [peak_cores, peak_queue]) = (state.list_violations(), state.get_peaks());
        let verdict = if !self.options.check_outcomes {
            Verdict::Skipped
        } else if !violations.is_empty() {
            Verdict::Failed
        } else if counts.count_admitted() == 0 {
            Verdict::Inconclusive
        } else {
            Verdict::Passed
        };
        AuditReport {
            verdict,
            violations,
            counts,
            elapsed: timeline.start.elapsed() - self.observer_time,
            checkpoint_count: self.checkpoint_count,
            peak_cores,
            peak_queue,
            timeline: timeline.take_samples(),
        }
    }
}
