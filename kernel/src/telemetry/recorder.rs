//! Passes each event to whichever of `metrics` and `tracing` is compiled in.

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "metrics")]
use super::{
    counts::{Event, UsageCounter},
    registry::{DEFAULT_MAX_WORKSPACE_LABELS, Registry},
};
use crate::admission::{Admit, Demand, Denial};
use crate::time::{Clock, Nanos};

pub(super) struct EventRecorder {
    pub name: Arc<str>,
    clock: Clock,
    #[cfg(feature = "metrics")]
    pub registry: Registry,
    /// For capacity billing and for autoscale billing.
    #[cfg(feature = "metrics")]
    pub usage_counters: [UsageCounter; 2],
}

/// A job in the queue, whose outcome has not been recorded.
pub(super) struct QueuedRecord {
    queue_time: Nanos,
    #[cfg(feature = "metrics")]
    series_index: usize,
    #[cfg(feature = "metrics")]
    priority: crate::Priority,
}

impl EventRecorder {
    pub fn new(name: &str, admitter: &impl Admit) -> Self {
        let name = Arc::from(name);
        Self {
            #[cfg(feature = "metrics")]
            registry: Registry::new(&name, DEFAULT_MAX_WORKSPACE_LABELS),
            #[cfg(feature = "metrics")]
            usage_counters: UsageCounter::create_pair(admitter.usage()),
            name,
            clock: admitter.get_clock(),
        }
    }

    #[inline(always)]
    pub fn record_admission(&self, demand: &Demand<'_>) {
        #[cfg(feature = "metrics")]
        self.registry.count_event(demand, Event::Admitted);
        #[cfg(feature = "tracing")]
        tracing::trace!(target: "vcore", gate = &*self.name, ?demand, "admitted");
    }

    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn record_denial(&self, demand: &Demand<'_>, denial: &Denial) {
        #[cfg(feature = "metrics")]
        self.registry
            .count_event(demand, Event::from_denial(denial));
        #[cfg(feature = "tracing")]
        self.trace_denial(denial);
    }

    pub fn record_enqueue(&self, demand: &Demand<'_>) -> QueuedRecord {
        #[cfg(feature = "tracing")]
        tracing::debug!(target: "vcore", gate = &*self.name, ?demand, "queued");
        QueuedRecord {
            queue_time: self.clock.read(),
            #[cfg(feature = "metrics")]
            series_index: self.registry.count_event(demand, Event::Queued),
            #[cfg(feature = "metrics")]
            priority: demand.priority,
        }
    }

    /// `denial` is `None` if the job was granted.
    pub fn record_dequeue(&self, record: QueuedRecord, denial: Option<&Denial>) {
        let wait_time = Duration::from(self.clock.read().saturating_sub(record.queue_time));
        #[cfg(feature = "metrics")]
        {
            let outcome = denial.map_or(Event::Admitted, Event::from_denial);
            let series = self.registry.get_series(record.series_index);
            series.record_wait(record.priority, outcome, wait_time);
        }
        #[cfg(feature = "tracing")]
        match denial {
            Some(denial) => self.trace_denial(denial),
            None => {
                tracing::debug!(target: "vcore", gate = &*self.name, waited = ?wait_time, "granted")
            }
        }
    }

    #[cfg(feature = "tracing")]
    fn trace_denial(&self, denial: &Denial) {
        let (gate, cause) = (&*self.name, denial.cause_name());
        tracing::debug!(target: "vcore", gate, cause, %denial, "refused");
    }
}

#[cfg(feature = "metrics")]
impl crate::admission::RunObserver for crate::sync::ShardedArc<EventRecorder> {
    fn find_series_index(&self, demand: &Demand<'_>) -> usize {
        self.registry.find_series_index(demand, true)
    }

    fn record_run(
        &self,
        series_index: usize,
        priority: crate::Priority,
        run_time: Duration,
        is_interrupted: bool,
    ) {
        let series = self.registry.get_series(series_index);
        series.record_run(priority, run_time, is_interrupted);
    }
}
