//! Shared fixtures and assertions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use vcore::ManualClock;
use vcore::fabric::{
    Capacity, CapacityBuilder, Cause, Job, Limits, QueuedJob, Refusal, Settings, Size, Submission,
    Trigger, Workspace, WorkspaceRules,
};

pub const HOUR: Duration = Duration::from_hours(1);
pub const TIMEPOINT: Duration = Duration::from_secs(30);

pub const RESERVE_MAXIMUM: WorkspaceRules = WorkspaceRules {
    ceiling: None,
    max_running_cores: None,
    max_queued_cores: None,
    weight: 1,
    reserve_maximum: true,
};

pub fn create_ceiling_rules(cores: u32) -> WorkspaceRules {
    WorkspaceRules {
        ceiling: Some(cores),
        ..WorkspaceRules::default()
    }
}

pub fn create_custom_limits(ceiling: u32, queue_limit: u32) -> Limits {
    Limits::Custom {
        ceiling,
        queue_limit,
    }
}

pub fn build_with_clock(builder: CapacityBuilder) -> (Capacity, ManualClock) {
    let clock = ManualClock::new();
    (builder.clock(&clock).build().unwrap(), clock)
}

pub fn create_with_clock(settings: impl Into<Settings>) -> (Capacity, ManualClock) {
    build_with_clock(Capacity::builder(settings))
}

pub fn create_capacity(settings: impl Into<Settings>) -> Capacity {
    create_with_clock(settings).0
}

/// Submits background jobs and asserts their outcome.
pub trait SubmitExt {
    fn get_workspace(&self) -> &Workspace;

    #[track_caller]
    fn start_job(&self, size: impl Into<Size>) -> Job<'_> {
        match self.get_workspace().submit(Trigger::BACKGROUND, size) {
            Ok(Submission::Running(job)) => job,
            other => panic!("expected a running job: {other:?}"),
        }
    }

    #[track_caller]
    fn queue_job(&self, size: impl Into<Size>) -> QueuedJob<'_> {
        match self.get_workspace().submit(Trigger::BACKGROUND, size) {
            Ok(Submission::Queued(job)) => job,
            other => panic!("expected a queued job: {other:?}"),
        }
    }

    #[track_caller]
    fn expect_refusal(&self, size: impl Into<Size>) -> Refusal {
        self.get_workspace()
            .submit(Trigger::BACKGROUND, size)
            .unwrap_err()
    }

    /// Starts jobs until one does not fit.
    fn fill_with_jobs(&self, size: impl Into<Size> + Copy) -> Vec<Job<'_>> {
        std::iter::from_fn(|| {
            self.get_workspace()
                .try_admit(Trigger::BACKGROUND, size)
                .ok()
        })
        .collect()
    }
}

impl SubmitExt for Workspace {
    fn get_workspace(&self) -> &Workspace {
        self
    }
}

impl SubmitExt for Capacity {
    fn get_workspace(&self) -> &Workspace {
        self.default_workspace()
    }
}

#[track_caller]
pub fn expect_grant<'a>(job: &mut QueuedJob<'a>) -> Job<'a> {
    job.try_wait().expect("the job is still queued").unwrap()
}

#[track_caller]
pub fn expect_rejection(job: &mut QueuedJob<'_>) -> Cause {
    job.try_wait()
        .expect("the job is still queued")
        .unwrap_err()
        .cause()
}

#[derive(Default)]
pub struct WakeCounter(AtomicU32);

impl WakeCounter {
    pub fn create_with_waker() -> (Arc<Self>, Waker) {
        let wake_counter = Arc::new(Self::default());
        (Arc::clone(&wake_counter), wake_counter.into())
    }

    pub fn get_count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// The same cases on every run.
pub fn create_proptest_config(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(430),
        failure_persistence: None,
        ..Default::default()
    }
}
