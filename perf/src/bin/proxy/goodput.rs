//! Served requests per second at a full gateway, with and without ten refusals for each of them.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio::time::sleep;
use vcore_perf::compare::{Comparison, Contender, Options, Unit};

use crate::load::{Load, spawn_upstream};
use crate::servers::{LOAD_CPU, Server};

const CEILING: u32 = 32;
const QUEUE_LIMIT: u32 = 64;
const RUN_TIME: Duration = Duration::from_millis(20);
const WARM_UP_TIME: Duration = Duration::from_millis(300);

/// These clients keep the queue non-empty, and are too few to fill it.
const SATURATING_LOAD: Load = Load {
    connection_count: CEILING + QUEUE_LIMIT / 2,
    period: Duration::from_millis(1),
    disconnect_probability: 0.0,
    max_wait: Duration::ZERO,
};
/// Those that are not running or queued offer eleven times the capacity.
const EXCESS_LOAD: Load = Load {
    connection_count: CEILING + QUEUE_LIMIT + 11 * CEILING,
    period: RUN_TIME,
    ..SATURATING_LOAD
};

pub fn compare_loads(vcore: &Path, options: Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (upstream, _) = runtime.block_on(spawn_upstream(RUN_TIME))?;
    let config = format!("[capacity]\nceiling = {CEILING}\nqueue_limit = {QUEUE_LIMIT}");
    let (gateway, _) = Server::start_gateway(vcore, upstream, &config)?;
    let is_pinned = core_affinity::set_for_current(core_affinity::CoreId { id: LOAD_CPU });
    ensure!(is_pinned, "cannot pin the clients to CPU {LOAD_CPU}");

    let contenders = [
        ("vcore", EXCESS_LOAD),
        ("without refusals", SATURATING_LOAD),
    ]
    .map(|(name, load)| {
        let (runtime, address) = (&runtime, gateway.address);
        Contender::new(name, move |duration| {
            runtime
                .block_on(measure_goodput(address, load, duration))
                .expect("the load failed")
        })
    });
    let mut comparison = Comparison::new(options);
    comparison.measure_row("goodput while refusing", Unit::PerSecond, contenders.into());
    comparison.print_report()
}

async fn measure_goodput(
    gateway: SocketAddr,
    load: Load,
    duration: Duration,
) -> anyhow::Result<f64> {
    let (mut clients, counters) = load.spawn_clients(gateway);
    let read_counts =
        || [&counters.served, &counters.refused].map(|counter| counter.get_value() as f64);
    sleep(WARM_UP_TIME).await;
    let (start, initial_counts) = (Instant::now(), read_counts());
    sleep(duration).await;
    let (elapsed, counts) = (start.elapsed(), read_counts());
    if let Some(result) = clients.try_join_next() {
        result?.context("a client failed")?;
    }
    let [served, refused] = [0, 1].map(|index| counts[index] - initial_counts[index]);
    eprintln!("{:.1} refusals for each served request", refused / served);
    Ok(served / elapsed.as_secs_f64())
}
