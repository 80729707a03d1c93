//! Open-loop clients, and the statistics of their requests. Times are in seconds.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use fastrand::Rng;
use http::Uri;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::case::{Case, Distribution, Selection};

pub struct RequestRecord {
    stream: usize,
    /// When the request was due, so that a late start counts as latency.
    arrival_time: f64,
    /// `None` if it was refused or timed out.
    latency: Option<f64>,
}

/// The same `seed` gives every limiter the same arrivals.
pub async fn send_load(
    case: &Case,
    address: SocketAddr,
    start_time: Instant,
    seed: u64,
) -> anyhow::Result<Vec<RequestRecord>> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let timeout = Duration::from_secs_f64(case.timeout);
    let mut requests = JoinSet::new();
    for (arrival_time, stream) in generate_arrivals(case, seed) {
        let due_time = start_time + Duration::from_secs_f64(arrival_time);
        sleep_until(due_time).await;
        let lag = due_time.elapsed();
        anyhow::ensure!(
            lag < timeout / 2,
            "the load generator is {lag:.1?} late: lower --max-rate"
        );
        let response = fetch_response(
            client.clone(),
            format!("http://{address}/{stream}").parse()?,
        );
        requests.spawn(async move {
            let is_served = timeout_at(due_time + timeout, response)
                .await
                .unwrap_or(Ok(false))?;
            let latency = is_served.then(|| due_time.elapsed().as_secs_f64());
            Ok(RequestRecord {
                stream,
                arrival_time,
                latency,
            })
        });
    }
    requests.join_all().await.into_iter().collect()
}

/// Arrivals continue for one timeout past the end, so that the last measured ones meet the same load.
fn generate_arrivals(case: &Case, seed: u64) -> Vec<(f64, usize)> {
    let mut rng = Rng::with_seed(seed);
    let mut arrivals = Vec::new();
    for (index, stream) in case.streams.iter().enumerate() {
        let mut time = 0.0;
        while time < case.get_duration() + case.timeout {
            time += Distribution::Exponential.draw_sample(&mut rng) / stream.rate;
            arrivals.push((time, index));
        }
    }
    arrivals.sort_by(|left, right| left.0.total_cmp(&right.0));
    arrivals
}

/// Returns whether the request was served.
async fn fetch_response(client: Client<HttpConnector, Body>, uri: Uri) -> anyhow::Result<bool> {
    let response = client.get(uri).await?;
    let is_served = response.status().is_success();
    response.into_body().collect().await?;
    Ok(is_served)
}

#[derive(Serialize)]
pub struct Statistics {
    pub label: &'static str,
    /// The cores of the responses that arrived in time in the period, over the backend's capacity.
    pub goodput: f64,
    /// The fraction of the period's requests that got a response in time.
    pub served: f64,
    /// The latencies of those, in mean service times.
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
}

pub fn compute_statistics(
    case: &Case,
    selection: &Selection,
    records: &[RequestRecord],
) -> Statistics {
    let Selection {
        label,
        stream,
        period,
    } = selection;
    let phase = case.get_phase(period.start);
    let records = records
        .iter()
        .filter(|record| stream.is_none_or(|stream| stream == record.stream));
    let served_cores: u32 = (records.clone())
        .filter(|record| {
            record
                .latency
                .is_some_and(|latency| period.contains(&(record.arrival_time + latency)))
        })
        .map(|record| case.streams[record.stream].cores)
        .sum();
    let capacity = f64::from(phase.worker_count) / phase.service_time * (period.end - period.start);

    let arrivals = records.filter(|record| period.contains(&record.arrival_time));
    let mut latencies: Vec<f64> = arrivals
        .clone()
        .filter_map(|record| record.latency)
        .collect();
    latencies.sort_by(f64::total_cmp);
    let get_percentile =
        |percent: usize| Some(latencies.get(latencies.len() * percent / 100)? / phase.service_time);
    Statistics {
        label,
        goodput: f64::from(served_cores) / capacity,
        served: latencies.len() as f64 / arrivals.count() as f64,
        p50: get_percentile(50),
        p90: get_percentile(90),
        p99: get_percentile(99),
    }
}
