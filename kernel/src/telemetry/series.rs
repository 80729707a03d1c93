//! The metrics of one workspace label.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, counter, histogram};

use super::counts::{Counts, Event};
use super::histogram_cache::CachedHistograms;
use super::names::{JOB_RUN_SECONDS, JOB_WAIT_SECONDS, WAIT_SECONDS};
use crate::gate::Priority;

pub(super) const JOBS_TOTAL: &str = "vcore_jobs_total";

pub(super) struct Series {
    gate: Arc<str>,
    pub workspace: Arc<str>,
    pub counts: Counts,
    pub run_times: CachedHistograms,
}

impl Series {
    pub fn new(gate: &Arc<str>, workspace: &str) -> Box<Self> {
        Box::new(Self {
            run_times: CachedHistograms::new(),
            gate: Arc::clone(gate),
            workspace: workspace.into(),
            counts: Counts::default(),
        })
    }

    /// Counts a queued job's outcome, and records its wait.
    pub fn record_wait(&self, priority: Priority, outcome: Event, wait_time: Duration) {
        self.counts.increment(priority, outcome);
        let labels = create_labels(
            &self.gate,
            &self.workspace,
            priority,
            outcome.get_outcome_label(),
        );
        histogram!(JOB_WAIT_SECONDS, labels).record(wait_time);
        if let Event::Admitted = outcome {
            histogram!(WAIT_SECONDS, "gate" => self.gate.clone()).record(wait_time);
        }
    }

    pub fn record_run(&self, priority: Priority, run_time: Duration, is_interrupted: bool) {
        if is_interrupted {
            self.counts.increment(priority, Event::Interrupted);
        }
        let create_labels = || create_labels(&self.gate, &self.workspace, priority, None);
        let get_handle = || histogram!(JOB_RUN_SECONDS, create_labels());
        (self.run_times).record_sample(priority, run_time.as_secs_f64(), get_handle);
    }

    /// Publishes the labelled counters, and returns the increase of `event` over all priorities.
    pub fn publish_event(&self, event: Event) -> u64 {
        let publish_level = |priority| {
            let increase = self.counts.take_increase(priority, event)?;
            if let outcome @ Some(_) = event.get_outcome_label() {
                counter!(
                    JOBS_TOTAL,
                    create_labels(&self.gate, &self.workspace, priority, outcome)
                )
                .increment(increase);
            }
            Some(increase)
        };
        Priority::ALL.into_iter().filter_map(publish_level).sum()
    }
}

fn create_labels(
    gate: &Arc<str>,
    workspace: &Arc<str>,
    priority: Priority,
    outcome: Option<&'static str>,
) -> Vec<Label> {
    let labels = [
        Label::new("gate", Arc::clone(gate)),
        Label::new("priority", <&str>::from(priority)),
        Label::new("workspace", Arc::clone(workspace)),
    ];
    let outcome = outcome.map(|outcome| Label::new("outcome", outcome));
    labels.into_iter().chain(outcome).collect()
}
