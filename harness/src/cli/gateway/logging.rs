//! The gateway's log on standard error.

use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};
use vcore_gateway::config::LogFormat;
use vcore_gateway::{ACCESS_LOG_TARGET, Config};

/// Lines beyond this backlog are dropped, so that a blocked reader cannot block requests.
const MAX_BUFFERED_LINES: usize = 32_768;
const DROP_REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Installs the global subscriber. Dropping the guard flushes the log.
pub fn install_subscriber(config: &Config) -> anyhow::Result<WorkerGuard> {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_BUFFERED_LINES)
        .finish(std::io::stderr());
    tokio::spawn(report_dropped_lines(writer.error_counter()));
    // Another crate of the same build can enable the `ansi` feature, which colours by default.
    let layer = fmt::layer().with_ansi(false).with_writer(writer);
    let layer = match config.log_format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let filter = Targets::new()
        .with_default(config.log_level.min(Level::WARN))
        .with_target("vcore", config.log_level)
        .with_target(ACCESS_LOG_TARGET, Level::INFO);
    let subscriber = tracing_subscriber::registry().with(layer).with(filter);
    tracing::subscriber::set_global_default(subscriber)?;
    Ok(guard)
}

async fn report_dropped_lines(counter: ErrorCounter) {
    let mut reported_count = 0;
    loop {
        tokio::time::sleep(DROP_REPORT_INTERVAL).await;
        let dropped_count = counter.dropped_lines();
        // If this line is dropped too, the count grows and it is repeated.
        if dropped_count > reported_count {
            tracing::warn!(
                total = dropped_count,
                "log lines dropped: standard error is read too slowly"
            );
            reported_count = dropped_count;
        }
    }
}
