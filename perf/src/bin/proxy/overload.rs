//! Ten times the capacity, from clients that disconnect at random.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::load::{Load, send_get, spawn_upstream};
use crate::servers::{Server, parse_field};

const CEILING: u32 = 50;
const RUN_TIME: Duration = Duration::from_millis(50);
const OVERLOAD_FACTOR: u32 = 10;
const DISCONNECT_PROBABILITY: f64 = 0.3;
/// The allowed growth of the gateway's memory over the second half of the run.
const MAX_MEMORY_GROWTH: f64 = 0.05;
/// The time that the gateway has to release everything after the clients have gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Number of clients, each with its own connection
    #[arg(long, default_value_t = 8_000, value_parser = clap::value_parser!(u32).range(1_000..=50_000))]
    connections: u32,
    /// Duration of the run
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(4..=3600))]
    seconds: u64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn check_overload(vcore: &Path, args: &Args) -> anyhow::Result<()> {
    let (upstream, peak_count) = spawn_upstream(RUN_TIME).await?;
    let config = format!("[capacity]\nceiling = {CEILING}\nqueue_limit = {CEILING}");
    let (gateway, admin) = Server::start_gateway(vcore, upstream, &config)?;
    let load = Load {
        connection_count: args.connections,
        period: RUN_TIME * args.connections / (CEILING * OVERLOAD_FACTOR),
        disconnect_probability: DISCONNECT_PROBABILITY,
        max_wait: 2 * RUN_TIME,
    };

    let start = Instant::now();
    let (mut clients, counters) = load.spawn_clients(gateway.address);
    let mut megabytes = Vec::new();
    for _ in 0..4 {
        sleep(Duration::from_secs(args.seconds) / 4).await;
        megabytes.push(gateway.read_resident_megabytes()?);
    }
    let connection_count = read_gauge(admin, "vcore_gateway_connections").await?;
    if let Some(result) = clients.try_join_next() {
        return result?.context("a client failed");
    }
    let capacity = f64::from(CEILING) * start.elapsed().div_duration_f64(RUN_TIME);
    clients.shutdown().await;
    sleep(RELEASE_TIMEOUT).await;

    let [sent, served, refused, disconnected, peak_count] = [
        &counters.sent,
        &counters.served,
        &counters.refused,
        &counters.disconnected,
        &*peak_count,
    ]
    .map(|counter| counter.get_value());
    println!(
        "requests: {sent} sent, {served} served, {refused} refused, {disconnected} disconnected"
    );
    println!("load: {:.1} times the capacity", sent as f64 / capacity);
    println!("open connections at the end: {connection_count}");
    println!("peak concurrency at the upstream: {peak_count}, with a ceiling of {CEILING}");
    println!("memory at each quarter, in MB: {megabytes:.1?}");
    for name in [
        "vcore_cores_in_use",
        "vcore_queue_length",
        "vcore_gateway_connections",
    ] {
        let value = read_gauge(admin, name).await?;
        println!("{name} afterwards: {value}");
        ensure!(value == 0, "{name} did not return to 0");
    }
    ensure!(
        peak_count <= CEILING.into(),
        "the upstream's concurrency exceeded the ceiling"
    );
    ensure!(
        megabytes[3] <= megabytes[1] * (1.0 + MAX_MEMORY_GROWTH),
        "memory grew"
    );
    Ok(())
}

/// Reads the first series of the gauge `name`, whatever its labels.
async fn read_gauge(admin: SocketAddr, name: &str) -> anyhow::Result<u64> {
    let mut stream = BufReader::new(TcpStream::connect(admin).await?);
    let (_, metrics) = send_get(&mut stream, "/metrics").await?;
    let series = metrics.lines().find_map(|line| {
        line.split(' ')
            .next()
            .filter(|series| series.starts_with(name))
    });
    parse_field(
        &metrics,
        series.with_context(|| format!("found no metric {name}"))?,
    )
}
