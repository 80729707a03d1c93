//! One gateway's Prometheus recorder.

use std::sync::Arc;
use std::time::Duration;

use metrics::LocalRecorderGuard;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use vcore::telemetry::WAIT_BUCKETS;

/// The exporter retains every histogram sample until its upkeep runs.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct MetricsRecorder(Arc<PrometheusRecorder>);

impl MetricsRecorder {
    pub fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(WAIT_BUCKETS);
        let builder = builder.expect("WAIT_BUCKETS is not empty");
        let recorder = Self(Arc::new(builder.build_recorder()));
        metrics::with_local_recorder(&*recorder.0, super::errors::register_metrics);
        recorder
    }

    /// Directs the calling thread's `metrics` macros to this recorder until the guard is dropped.
    pub fn install_on_thread(&self) -> LocalRecorderGuard<'_> {
        metrics::set_default_local_recorder(&*self.0)
    }

    /// Returns the Prometheus text format.
    pub fn render_text(&self) -> String {
        self.0.handle().render()
    }

    pub async fn run_upkeep(self) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.0.handle().run_upkeep();
        }
    }
}
