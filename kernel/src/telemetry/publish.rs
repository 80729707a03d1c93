//! Publishes the gauges and the counters to the installed recorder.

use std::sync::Arc;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use super::names::{JOB_RUN_SECONDS, JOB_WAIT_SECONDS, WAIT_SECONDS};
use super::observed::Observed;
use crate::admission::Admit;
use crate::gate::Priority;
use crate::overload::OverloadControl;

impl<A: Admit> Observed<A> {
    /// Updates the `metrics` recorder. Call it before each scrape, or on a timer.
    pub fn publish(&self) {
        self.publish_snapshot();
        self.recorder.registry.publish_counters();
        for series in self.recorder.registry.iter_series() {
            series.run_times.invalidate_handles();
        }
        self.publish_usage();
        describe_histogram!(WAIT_SECONDS, "Time in the queue of jobs that were granted");
        describe_histogram!(
            JOB_WAIT_SECONDS,
            "Time in the queue of jobs with any outcome"
        );
        describe_histogram!(JOB_RUN_SECONDS, "Time that jobs held their cores");
        // Registering it shows an empty histogram before the first wait.
        let _ = histogram!(WAIT_SECONDS, "gate" => self.get_gate_label());
    }

    fn get_gate_label(&self) -> Arc<str> {
        Arc::clone(&self.recorder.name)
    }

    fn publish_snapshot(&self) {
        let snapshot = self.snapshot();
        for (name, help, value) in [
            ("vcore_cores_in_use", "Cores held by jobs", snapshot.in_use),
            (
                "vcore_ceiling_cores",
                "Maximum cores in use",
                snapshot.ceiling,
            ),
            (
                "vcore_usable_cores",
                "The ceiling, or a lower share or adaptive limit",
                snapshot.share,
            ),
            ("vcore_queue_length", "Queued jobs", snapshot.queued),
            (
                "vcore_queue_limit",
                "Maximum queued jobs",
                snapshot.queue_limit,
            ),
        ] {
            describe_gauge!(name, help);
            gauge!(name, "gate" => self.get_gate_label()).set(value);
        }
    }

    /// A counter of `metrics` is an integer, so the fractional hours are a gauge.
    fn publish_usage(&self) {
        const SECONDS: &str = "vcore_usage_cu_seconds_total";
        const HOURS: &str = "vcore_usage_cu_hours";
        let Some(usage) = self.usage() else { return };
        describe_counter!(SECONDS, "CU-seconds used by this process");
        describe_gauge!(HOURS, "CU-hours used by this process");
        let totals = [("capacity", usage.capacity), ("autoscale", usage.autoscale)];
        for ((billing, total), counter) in totals.into_iter().zip(&self.recorder.usage_counters) {
            let labels = [("gate", self.get_gate_label()), ("billing", billing.into())];
            gauge!(HOURS, &labels).set(total.cu_hours());
            counter.publish_total(&counter!(SECONDS, &labels), total);
        }
    }
}

impl<A: Admit> OverloadControl<Observed<A>> {
    /// [`Observed::publish`], and the wait limit of each priority.
    pub fn publish(&self) {
        const WAIT_LIMIT: &str = "vcore_wait_limit_seconds";
        self.admitter().publish();
        describe_gauge!(
            WAIT_LIMIT,
            "Longest wait that goodput control allows, or 0 for no limit"
        );
        for priority in Priority::ALL {
            let (gate, level) = (self.admitter().get_gate_label(), <&str>::from(priority));
            gauge!(WAIT_LIMIT, "gate" => gate, "priority" => level)
                .set(self.get_wait_limit(priority).unwrap_or_default());
        }
    }
}
