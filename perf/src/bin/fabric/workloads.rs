//! Each workload returns jobs started per second, each with its release.

use std::hint::black_box;
use std::time::Duration;

use vcore::fabric::Trigger;
use vcore_perf::remote_release::measure_remote_release;
use vcore_perf::traffic::Traffic;
use vcore_perf::workers::run_workers;

use crate::subject::{SKU, Setup, Subject};

/// How a job is submitted.
#[derive(Clone, Copy)]
pub enum Interface {
    Borrowed,
    /// `Admit::request`, whose jobs are owned.
    Owned,
    /// The same on a clone of the handle, as in a service that is cloned for each request.
    ClonedHandle,
}

#[derive(Clone, Copy)]
pub enum Workload {
    /// No job is refused. Each is released at once.
    NoShortage {
        thread_count: usize,
        interface: Interface,
        workspace_ceiling: Option<u32>,
    },
    /// Random arrivals and departures near the ceiling. A refused job is not retried.
    ErlangLoss(Traffic, Interface),
    /// The same, with each job released by the thread that did not start it.
    RemoteRelease(Traffic),
    /// Each job names a random workspace, and every workspace has a ceiling.
    NamedWorkspaces {
        thread_count: usize,
        workspace_count: usize,
    },
}

pub fn create_names(count: usize) -> Vec<String> {
    (0..count)
        .map(|index| format!("tenant-{index:09}"))
        .collect()
}

impl Workload {
    /// Returns a function that takes one sample. All its samples use one `S`.
    pub fn prepare<S: Subject>(self) -> impl FnMut(Duration) -> f64 {
        let mut state = None;
        move |duration| {
            let (subject, names) = state.get_or_insert_with(|| self.create_state::<S>());
            self.measure_throughput(subject, names, duration)
        }
    }

    fn create_state<S: Subject>(self) -> (S, Vec<String>) {
        let (ceiling, workspace_ceiling, workspace_count) = match self {
            Self::NoShortage {
                workspace_ceiling, ..
            } => (SKU.max_vcores(), workspace_ceiling, 0),
            Self::ErlangLoss(traffic, _) | Self::RemoteRelease(traffic) => {
                (traffic.compute_ceiling(), None, 0)
            }
            Self::NamedWorkspaces {
                workspace_count, ..
            } => (SKU.max_vcores(), Some(64), workspace_count),
        };
        let (subject, names) = (
            S::create(Setup {
                ceiling,
                workspace_ceiling,
            }),
            create_names(workspace_count),
        );
        for name in &names {
            drop(subject.request_job(Some(name), 1).expect("the job fits"));
        }
        (subject, names)
    }

    fn measure_throughput<S: Subject>(
        self,
        subject: &S,
        names: &[String],
        duration: Duration,
    ) -> f64 {
        let start_owned = |cores| subject.request_job(None, cores);
        match self {
            Self::NoShortage {
                thread_count,
                interface,
                ..
            } => match interface {
                Interface::Borrowed => measure_immediate(thread_count, duration, |cores| {
                    subject.start_job(Trigger::Pipeline, cores)
                }),
                Interface::Owned => measure_immediate(thread_count, duration, start_owned),
                Interface::ClonedHandle => measure_immediate(thread_count, duration, |cores| {
                    black_box(subject.clone()).request_job(None, cores)
                }),
            },
            Self::ErlangLoss(traffic, Interface::Borrowed) => {
                measure_loss(traffic, duration, |cores| {
                    subject.start_job(Trigger::Notebook, cores)
                })
            }
            Self::ErlangLoss(traffic, _) => measure_loss(traffic, duration, start_owned),
            Self::RemoteRelease(traffic) => measure_remote_release(traffic, duration, start_owned),
            Self::NamedWorkspaces { thread_count, .. } => {
                run_workers(thread_count, duration, |_| {
                    let mut rng = fastrand::Rng::new();
                    move |_| {
                        black_box(subject.request_job(Some(&names[rng.usize(..names.len())]), 4))
                            .is_some()
                    }
                })
                .per_second()
            }
        }
    }
}

fn measure_immediate<Job>(
    thread_count: usize,
    duration: Duration,
    start_job: impl Fn(u32) -> Option<Job> + Sync,
) -> f64 {
    let start_job = &start_job;
    let create_operation = |_| {
        move |call_index: usize| black_box(start_job(black_box(4 << (call_index % 4)))).is_some()
    };
    run_workers(thread_count, duration, create_operation).per_second()
}

fn measure_loss<Job>(
    traffic: Traffic,
    duration: Duration,
    start_job: impl Fn(u32) -> Option<Job> + Sync,
) -> f64 {
    let start_job = &start_job;
    let create_operation = |thread_index| {
        let (mut source, mut running) = (traffic.create_source(thread_index), Vec::new());
        move |_| source.run_loss_event(&mut running, start_job)
    };
    run_workers(traffic.thread_count, duration, create_operation).per_second()
}
