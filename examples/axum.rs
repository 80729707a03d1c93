//! An axum server behind an F2 capacity, with metrics.
//!
//! ```sh
//! cargo run -p vcore-examples --example axum
//! curl localhost:3000/report & curl localhost:3000/report &   # 16 cores each: one must queue
//! curl -i localhost:3000/query                                # 8 cores, interactive: 430
//! curl localhost:3000/metrics
//! ```

use std::time::Duration;

use axum::routing::get;
use axum::{Extension, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use vcore::fabric::{Capacity, OwnedJob, Sku};
use vcore::telemetry::{Observed, WAIT_BUCKETS};
use vcore::tower::{AdmissionLayer, Demand, PermitHandle};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let capacity = Capacity::builder(Sku::F2)
        .expiry(Duration::from_secs(30))
        .smoothing(false)
        .build()?;
    let capacity = Observed::new("api", capacity);
    let admission = AdmissionLayer::new(capacity, |request| match request.uri.path() {
        "/metrics" => None,
        "/report" => Some(Demand::background(16).workspace("reports")),
        _ => Some(Demand::interactive(8)),
    });

    let exporter = PrometheusBuilder::new()
        .set_buckets(WAIT_BUCKETS)?
        .install_recorder()?;
    // The exporter buffers histogram samples until its upkeep runs or it is scraped.
    let upkeep_handle = exporter.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep_handle.run_upkeep();
        }
    });
    let control = admission.control().clone();
    let render_metrics = move || {
        control.publish();
        std::future::ready(exporter.render())
    };
    let app = Router::new()
        .route("/report", get(run_report))
        .route("/query", get(run_query))
        .route("/metrics", get(render_metrics))
        .layer(admission.share_permit());

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn run_report() -> &'static str {
    tokio::time::sleep(Duration::from_secs(5)).await;
    "report done\n"
}

/// Takes four more cores if they are free, and runs without them if not.
async fn run_query(Extension(job): Extension<PermitHandle<OwnedJob>>) -> String {
    let cores = job.with(|job| {
        let _ = job.scale_up(4);
        job.cores()
    });
    format!("ran on {} cores\n", cores.unwrap_or(0))
}
