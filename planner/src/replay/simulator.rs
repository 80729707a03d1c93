//! The event loop. It advances the clock from event to event, and the capacity decides.

use std::collections::BinaryHeap;

use vcore::fabric::{self, Cause, CoreTime, Size, Submission, VCORES_PER_CU};

use super::capacity::VirtualCapacity;
use super::error::ReplayError;
use super::observer::{JobOutcome, Load, Observer};
use super::running::{FixedSizeJob, ScalingJob, ScalingSet, Submitted, rescale_time, scale_up_job};
use super::waiting::{Decision, WaitingSet};
use crate::history::{History, Job};
use crate::time::Micros;

/// The clock counts nanoseconds in 64 bits, which overflow after 584 years.
pub const MAX_VIRTUAL_TIME: Micros = Micros(500 * 365 * Micros::DAY.0);

pub struct Simulator<'a, O> {
    pub observer: O,
    /// The CU-hours of other workloads that have been charged to the capacity.
    pub other_cu_hours: f64,
    target: &'a VirtualCapacity,
    history: &'a History,
    ceiling: u32,
    now: Micros,
    period_index: u32,
    period_start: Micros,
    period_end: Micros,
    /// When the next hour of other workloads is charged, if the capacity has any.
    next_charge_time: Option<Micros>,
    used_cores: u32,
    started_count: u64,
    fixed_size: BinaryHeap<FixedSizeJob<'a>>,
    scaling: ScalingSet<'a>,
    waiting: WaitingSet<'a, Submitted<'a>>,
}

impl<'a, O: Observer> Simulator<'a, O> {
    /// Creates a simulator whose time 0 is the start of `history`.
    pub fn new(target: &'a VirtualCapacity, history: &'a History, observer: O) -> Self {
        let limits = target.capacity.settings().limits;
        let has_other_workloads = matches!(limits, fabric::Limits::Sku(_))
            && target.capacity.smooths()
            && history.other_workloads().compute_peak_cu() > 0.0;
        Self {
            observer,
            other_cu_hours: 0.0,
            target,
            history,
            ceiling: limits.ceiling(),
            now: Micros(0),
            period_index: 0,
            period_start: Micros(0),
            period_end: MAX_VIRTUAL_TIME,
            next_charge_time: has_other_workloads.then_some(Micros(0)),
            used_cores: 0,
            started_count: 0,
            fixed_size: BinaryHeap::new(),
            scaling: ScalingSet::default(),
            waiting: WaitingSet::new(),
        }
    }

    /// Restarts the history at the current time, for `period`. Earlier jobs keep running and
    /// waiting, but their outcomes are no longer reported.
    pub fn begin_period(&mut self, period: Micros) {
        self.period_index += 1;
        (self.period_start, self.period_end) = (self.now, self.now + period);
        self.next_charge_time = self.next_charge_time.and(Some(self.now));
    }

    /// Processes the events up to the end of the current period.
    pub fn finish_period(&mut self) {
        self.advance_to(self.period_end);
    }

    /// Processes the events up to the job's submit time, and submits it.
    pub fn submit_job(&mut self, job: &'a Job) {
        self.advance_to(job.submit - self.history.start() + self.period_start);
        self.observer.on_submit(&self.target.capacity);
        let submitted = Submitted {
            job,
            time: self.now,
            period_index: self.period_index,
        };
        let size = Size::elastic(job.min_cores, job.cores, job.node_cores);
        match self
            .target
            .get_workspace(job.workspace_index)
            .submit(job.trigger, size)
        {
            Ok(Submission::Running(mut handle)) => {
                // With no older job to scale up first, most jobs never enter the set.
                if self.scaling.is_empty() {
                    scale_up_job(&mut handle, job);
                }
                self.apply_decision(submitted, Ok(handle));
            }
            Err(refusal) => self.apply_decision(submitted, Err(refusal)),
            Ok(Submission::Queued(queued)) => {
                if let Some((submitted, decision)) = self.waiting.insert_job(submitted, queued) {
                    self.apply_decision(submitted, decision);
                }
            }
        }
        self.dispatch_jobs();
    }

    /// Runs until every job has ended.
    pub fn drain_jobs(&mut self) -> Result<(), ReplayError> {
        while let Some(time) = self.get_next_job_event() {
            if time >= MAX_VIRTUAL_TIME {
                return Err(ReplayError::TimeLimit);
            }
            self.advance_to(time);
        }
        Ok(())
    }

    /// Returns the time at which the next job ends or expires.
    fn get_next_job_event(&self) -> Option<Micros> {
        let first_end = find_earlier(
            self.fixed_size.peek().map(|job| job.end),
            self.scaling.peek_first_end().map(|(end, _)| end),
        );
        if self.waiting.count_jobs() == 0 {
            return first_end;
        }
        find_earlier(
            first_end,
            self.target.capacity.next_deadline().map(Micros::from),
        )
    }

    fn get_next_event(&self) -> Option<Micros> {
        let charge_time = self.next_charge_time.filter(|time| *time < self.period_end);
        let timer = find_earlier(charge_time, self.observer.get_next_sample_time());
        find_earlier(self.get_next_job_event(), timer)
    }

    /// Processes every event up to and including `time`.
    fn advance_to(&mut self, time: Micros) {
        while let Some(event_time) = self.get_next_event()
            && event_time <= time
        {
            // Advancing the clock expires jobs before others finish. The result is the same,
            // because the capacity never starts a job whose deadline has passed.
            self.set_clock(event_time);
            self.charge_other_workloads();
            self.finish_jobs();
            self.dispatch_jobs();
        }
        self.set_clock(time);
    }

    fn set_clock(&mut self, time: Micros) {
        if time > self.now {
            self.now = time;
            self.target.clock.advance_to(time.into());
        }
    }

    fn charge_other_workloads(&mut self) {
        if self.next_charge_time != Some(self.now) {
            return;
        }
        let interval = Micros::HOUR.min(self.period_end.saturating_sub(self.now));
        let history_time = self.history.start() + (self.now - self.period_start);
        let cu_hours = self.history.other_workloads().get_cu_at(history_time) * interval.as_hours();
        self.charge_cu_hours(cu_hours);
        self.other_cu_hours += cu_hours;
        self.next_charge_time = Some(self.now + Micros::HOUR);
    }

    /// Adds `cu_hours` to the capacity's smoothing debt.
    pub fn charge_cu_hours(&self, cu_hours: f64) {
        let vcore_nanos = cu_hours * f64::from(VCORES_PER_CU) * 3600e9;
        self.target
            .capacity
            .add_remote_usage(CoreTime::from_nanos(vcore_nanos as u128));
    }

    fn finish_jobs(&mut self) {
        while self
            .fixed_size
            .peek()
            .is_some_and(|job| job.end <= self.now)
            && let Some(FixedSizeJob { job, handle, .. }) = self.fixed_size.pop()
        {
            self.record_cores(job, -i64::from(handle.cores()));
            self.scaling.resume_workspace(job.workspace_index);
        }
        while let Some((end, sequence_number)) = self.scaling.peek_first_end()
            && end <= self.now
        {
            let scaling = self.scaling.remove_job(sequence_number);
            self.report_completion(&scaling);
            self.record_cores(scaling.submitted.job, -i64::from(scaling.handle.cores()));
        }
    }

    /// Collects the capacity's decisions on queued jobs, then offers free cores to running jobs.
    fn dispatch_jobs(&mut self) {
        while let Some((submitted, decision)) = self.waiting.pop_decided() {
            self.apply_decision(submitted, decision);
        }
        self.scale_up_jobs();
        let load = Load {
            cores: self.used_cores,
            queue_length: self.waiting.count_jobs() as u32,
        };
        self.observer.on_load(self.now, load, &self.target.capacity);
    }

    /// Scales up the oldest jobs, until one finds no free cores.
    fn scale_up_jobs(&mut self) {
        while let Some((sequence_number, job)) = self.scaling.peek_candidate()
            && self.ceiling.saturating_sub(self.used_cores) >= job.node_cores
        {
            let mut scaling = self.scaling.remove_job(sequence_number);
            let old_cores = scaling.handle.cores();
            let cause = scale_up_job(&mut scaling.handle, job);
            let new_cores = scaling.handle.cores();
            let remaining_time = match scaling.start == self.now {
                // Rescaling twice would round a job that gets all its cores at once.
                true => rescale_time(job.duration, job.cores, new_cores),
                false => rescale_time(scaling.end - self.now, old_cores, new_cores),
            };
            scaling.end = self.now + remaining_time;
            self.record_cores(job, i64::from(new_cores - old_cores));
            match cause {
                None | Some(Cause::TooLarge | Cause::PoolAtMaximum) => self.schedule_end(scaling),
                Some(Cause::WorkspaceFull) => {
                    self.scaling.insert_job(sequence_number, scaling);
                    self.scaling.suspend_workspace(job.workspace_index);
                }
                Some(_) => return self.scaling.insert_job(sequence_number, scaling),
            }
        }
    }

    fn apply_decision(&mut self, submitted: Submitted<'a>, decision: Decision<'a>) {
        let job = submitted.job;
        // A job that leaves a queue can free its workspace's limit.
        self.scaling.resume_workspace(job.workspace_index);
        let handle = match decision {
            Ok(handle) => handle,
            Err(refusal) => {
                return self.report_outcome(submitted, JobOutcome::Rejected(refusal.cause()));
            }
        };
        self.record_cores(job, handle.cores().into());
        let scaling = ScalingJob {
            submitted,
            start: self.now,
            end: self.now + rescale_time(job.duration, job.cores, handle.cores()),
            handle,
        };
        self.started_count += 1;
        if scaling.handle.cores() < job.cores {
            self.scaling.insert_job(self.started_count, scaling);
        } else {
            self.schedule_end(scaling);
        }
    }

    /// Schedules the end of a job that has its final size.
    fn schedule_end(&mut self, scaling: ScalingJob<'a>) {
        self.report_completion(&scaling);
        let (job, end, handle) = (scaling.submitted.job, scaling.end, scaling.handle);
        self.fixed_size.push(FixedSizeJob { end, job, handle });
    }

    fn report_completion(&mut self, scaling: &ScalingJob) {
        let outcome = JobOutcome::Completed {
            wait: scaling.start - scaling.submitted.time,
            run_time: scaling.end - scaling.start,
        };
        self.report_outcome(scaling.submitted, outcome);
    }

    fn report_outcome(&mut self, submitted: Submitted, outcome: JobOutcome) {
        if submitted.period_index == self.period_index {
            self.observer.on_outcome(self.now, submitted.job, outcome);
        }
    }

    fn record_cores(&mut self, job: &Job, delta: i64) {
        self.used_cores = (i64::from(self.used_cores) + delta) as u32;
        self.observer.on_cores_changed(job, delta);
    }
}

fn find_earlier(a: Option<Micros>, b: Option<Micros>) -> Option<Micros> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
