//! One source of load, which runs on a thread or as a task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::resize::Resizer;
use super::round::Round;
use super::schedule::{DueEvent, Schedule};
use super::timeline::Timeline;
use super::workload::Workload;
use crate::audit::auditor::{Arrival, AuditState, Client};
use crate::audit::options::LoadShape;
use crate::{Capabilities, Limiter};

/// After this many consecutive rejections, a closed-loop worker with no running job sleeps. The
/// workers that hold the cores may need its processor, and rejections alone would inflate the rate.
const MAX_CONSECUTIVE_REJECTIONS: u64 = 16;
const MIN_BACKOFF: Duration = Duration::from_micros(50);
/// Cancelled jobs are at most this far from an end of the worker's queue, where removal is cheap.
const MAX_CANCEL_DEPTH: usize = 64;
/// The mean number of bursts between two changes of the limits.
const RESIZE_INTERVAL: u32 = 64;
/// How often an open-loop worker collects outcomes between its events.
const IDLE_POLL_INTERVAL: Duration = Duration::from_micros(5);

/// What all workers of a run share.
pub struct SharedLoad {
    pub workload: Workload,
    pub timeline: Timeline,
    pub resizer: Resizer,
    pub state: Arc<AuditState>,
    /// The most threads that can be inside the limiter beside a worker.
    pub other_thread_count: usize,
    /// Proportional to the worker count, so that sleeping workers cannot starve the others.
    pub max_backoff: Duration,
}

/// What the executor does with a worker next.
pub enum NextAction {
    /// Runs it again.
    Continue,
    /// Sleeps for about this long, or until one of its oldest tickets completes.
    BackOff(Duration),
    /// Runs it again no later than this, when its next open-loop event is due.
    WaitForEvent(Duration),
    /// The round has ended.
    Stop,
}

/// Aligned so that adjacent workers share no cache line.
#[repr(align(128))]
pub struct Worker<L: Limiter> {
    pub client: Client<L>,
    rng: Rng,
    schedule: Option<Schedule>,
    next_poll_time: Instant,
    consecutive_rejections: u64,
    backoff: Duration,
}

impl<L: Limiter> Worker<L> {
    /// A worker with a `schedule` is open-loop.
    pub fn new(client: Client<L>, schedule: Option<Schedule>, rng: Rng) -> Self {
        Self {
            client,
            schedule,
            next_poll_time: Instant::now(),
            rng,
            consecutive_rejections: 0,
            backoff: MIN_BACKOFF,
        }
    }

    /// Makes the next submissions of `round`.
    pub fn run_step(&mut self, shared: &SharedLoad, round: &Round) -> NextAction {
        let Some(mut schedule) = self.schedule.take() else {
            return self.run_closed_loop_batch(shared, round);
        };
        let action = self.run_open_loop_events(shared, round, &mut schedule);
        if matches!(action, NextAction::Stop) {
            schedule.pause_schedule();
        }
        self.schedule = Some(schedule);
        action
    }

    /// Submits up to `max_job_count` jobs that may wait, until one is rejected for capacity.
    pub fn fill_queue(&mut self, shared: &SharedLoad, max_job_count: u64) {
        self.client.start_burst();
        for _ in 0..max_job_count {
            if self.submit_job(shared, true).is_capacity_error() {
                break;
            }
        }
    }

    fn run_closed_loop_batch(&mut self, shared: &SharedLoad, round: &Round) -> NextAction {
        let Some(batch) = (!round.is_finished())
            .then(|| round.claim_batch(round.batch_size))
            .flatten()
        else {
            return NextAction::Stop;
        };
        let demand = self.record_position(shared, batch.start);
        let mut remaining_count = batch.end - batch.start;
        while remaining_count > 0 {
            let burst_size = remaining_count.min(shared.workload.burst_size);
            remaining_count -= burst_size;
            self.run_burst(shared, burst_size, demand);
            while self.try_run_departure(&shared.workload) {
                self.client.collect_outcomes(shared.other_thread_count);
            }
            if self.consecutive_rejections == 0 {
                self.backoff = MIN_BACKOFF;
            } else if self.consecutive_rejections >= MAX_CONSECUTIVE_REJECTIONS
                && round.try_return_batch(remaining_count)
            {
                self.backoff = shared.max_backoff.min(self.backoff * 2);
                return NextAction::BackOff(self.backoff);
            }
        }
        NextAction::Continue
    }

    /// Runs the events that are due.
    fn run_open_loop_events(
        &mut self,
        shared: &SharedLoad,
        round: &Round,
        schedule: &mut Schedule,
    ) -> NextAction {
        for _ in 0..round.batch_size {
            if round.is_finished() {
                return NextAction::Stop;
            }
            let (now, running_count) = (Instant::now(), self.client.count_running());
            match schedule.poll_event(now, running_count) {
                DueEvent::Arrival { delay } => {
                    let Some(batch) = round.claim_batch(1) else {
                        return NextAction::Stop;
                    };
                    self.client.sampler.arrival_delay = delay;
                    let demand = self.record_position(shared, batch.start);
                    self.run_burst(shared, 1, demand);
                }
                DueEvent::Departure => {
                    self.client.release_job(self.rng.usize(..running_count));
                    self.client.collect_outcomes(shared.other_thread_count);
                }
                DueEvent::NotYet { time_left } => {
                    if now >= self.next_poll_time {
                        self.next_poll_time = now + IDLE_POLL_INTERVAL;
                        self.client.collect_outcomes(shared.other_thread_count);
                    }
                    if self.client.count_running() > running_count {
                        // A job has started, and may end before `time_left`.
                        continue;
                    }
                    let round_time_left =
                        round.deadline.map_or(time_left, |deadline| deadline - now);
                    return NextAction::WaitForEvent(time_left.min(round_time_left));
                }
            }
            schedule.complete_event();
        }
        NextAction::Continue
    }

    /// Updates the timeline, and returns the demand at `position`.
    fn record_position(&self, shared: &SharedLoad, position: u64) -> u64 {
        let progress = shared.timeline.compute_progress(position);
        shared
            .timeline
            .sample_load(progress, &*self.client.limiter, &shared.state);
        shared.workload.compute_demand(progress).unwrap_or(u64::MAX)
    }

    /// With `a` jobs offered and `n` running, the next event of an M/M/c system is the end of a
    /// random job with probability `n / (a + n)`. Returns `false` if it is an arrival.
    #[inline]
    fn try_run_departure(&mut self, workload: &Workload) -> bool {
        let Some(offered_jobs) = workload.offered_jobs else {
            return false;
        };
        let running_count = self.client.count_running() as f64;
        let index = self.rng.f64() * (offered_jobs + running_count);
        if index < running_count {
            self.client.release_job(index as usize);
        }
        index < running_count
    }

    /// Submits `burst_size` jobs, collects outcomes, and ends the jobs that exceed `demand`.
    fn run_burst(&mut self, shared: &SharedLoad, burst_size: u64, demand: u64) {
        let workload = &shared.workload;
        let mut has_overflowed = false;
        self.client.start_burst();
        for _ in 0..burst_size {
            let may_wait = workload.draw_may_wait(&mut self.rng);
            match self.submit_job(shared, may_wait) {
                Arrival::Started => self.consecutive_rejections = 0,
                Arrival::Queued => self.handle_queued_job(shared),
                arrival if arrival.is_capacity_error() => {
                    has_overflowed |= may_wait;
                    self.consecutive_rejections += 1;
                }
                Arrival::Rejected(_) => {}
            }
            if self.rng.f32() < workload.scale_probability && self.client.count_running() > 0 {
                self.scale_random_job(workload);
            }
        }
        if shared.resizer.is_enabled() && self.rng.u32(..RESIZE_INTERVAL) == 0 {
            let has_resized = shared
                .resizer
                .try_resize(&*self.client.limiter, &mut self.rng);
            self.client.counts.resizes += u64::from(has_resized);
        }
        self.client.collect_outcomes(shared.other_thread_count);
        if self.client.count_running() > 0 {
            self.consecutive_rejections = 0;
        }
        if workload.offered_jobs.is_none() {
            // In overload, jobs end only as fast as is needed to keep the queue about full.
            let min_job_count = if has_overflowed {
                burst_size as usize
            } else {
                0
            };
            self.client.release_oldest_jobs(min_job_count, demand);
        }
        if has_overflowed && workload.shape == LoadShape::CancelStorm {
            (0..self.client.count_queued()).for_each(|_| self.cancel_random_job(shared));
        }
    }

    /// Submits one job. It does not wait if the limiter could not bound or reject its wait.
    #[inline]
    fn submit_job(&mut self, shared: &SharedLoad, may_wait: bool) -> Arrival {
        let (workload, capabilities) = (&shared.workload, L::CAPABILITIES);
        let cores = workload.draw_cores(&mut self.rng);
        if may_wait
            && capabilities.contains(Capabilities::QUEUE)
            && (capabilities.contains(Capabilities::SIZE_VALIDATION)
                || cores <= shared.state.config.ceiling)
            && (capabilities.contains(Capabilities::QUEUE_LIMIT)
                || self.client.count_queued() < workload.max_queued_per_worker)
        {
            self.client
                .submit_job(cores, workload.draw_options(&mut self.rng))
        } else {
            self.client.try_acquire(cores)
        }
    }

    fn scale_random_job(&mut self, workload: &Workload) {
        let index = self.rng.usize(..self.client.count_running());
        match self.rng.u8(..3) {
            0 if L::CAPABILITIES.contains(Capabilities::SHRINK) => self.client.shrink_job(index),
            1.. if L::CAPABILITIES.contains(Capabilities::GROW) => {
                self.client
                    .grow_job(index, workload.draw_cores(&mut self.rng));
            }
            _ => {}
        }
    }

    /// After a job has queued, may cancel a job or advance the clock.
    fn handle_queued_job(&mut self, shared: &SharedLoad) {
        let workload = &shared.workload;
        // A cancel storm can refill the queue indefinitely while the running jobs' workers are
        // descheduled, so there a queued job does not count as progress.
        if workload.shape != LoadShape::CancelStorm {
            self.consecutive_rejections = 0;
        }
        if self.rng.f32() < workload.cancel_probability {
            self.cancel_random_job(shared);
        }
        if self.rng.f32() < workload.clock_advance_probability {
            self.client
                .limiter
                .advance_clock(workload.draw_expiry_fraction(&mut self.rng));
        }
    }

    fn cancel_random_job(&mut self, shared: &SharedLoad) {
        let class_count = shared.state.classes.count_classes();
        let first_class = self.rng.usize(..class_count);
        let mut classes = (first_class..class_count).chain(0..first_class);
        let Some(class) = classes.find(|&class| self.client.count_queued_in_class(class) > 0)
        else {
            return;
        };
        let last_index = self.client.count_queued_in_class(class) - 1;
        let depth = self.rng.usize(..=last_index.min(MAX_CANCEL_DEPTH));
        let index = if self.rng.bool() {
            depth
        } else {
            last_index - depth
        };
        if self.rng.bool() {
            self.client.cancel_job(class, index);
        } else {
            self.client.drop_ticket(class, index);
        }
    }
}
