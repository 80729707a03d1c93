//! How long shares take to move.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use vcore::fabric::{Sku, Trigger};
use vcore::fleet::Fleet;
use vcore_perf::compare::compute_median;
use vcore_test_support::etcd::EtcdCluster;
use vcore_test_support::wait_until_async;

use crate::replicas::join_replicas;

const SKU: Sku = Sku::F64;
const CORES: u32 = 4;
const JOB_TIME: Duration = Duration::from_millis(200);

/// Long enough for all demand to be forgotten.
const IDLE_TIME: Duration = Duration::from_millis(800);

/// The size of the run.
#[derive(clap::Args)]
pub struct Options {
    /// Replicas in the fleet
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=96))]
    replicas: u8,
    /// Times to repeat each measurement
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run_benchmark(options: &Options) -> anyhow::Result<()> {
    let etcd = EtcdCluster::start(3);
    let replicas = join_replicas(&etcd, SKU, options.replicas.into()).await?;
    let mut rounds = Vec::new();
    for busy in (0..replicas.len()).cycle().take(options.rounds.into()) {
        rounds.push(run_round(&replicas, &replicas[busy]).await?);
    }
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(["Until", "Median", "Worst"]);
    let names = [
        "one busy replica uses 85% of the ceiling",
        "shares are even, once all are overloaded",
        "a job as large as the ceiling starts, in an idle fleet",
    ];
    for (index, name) in names.into_iter().enumerate() {
        let mut times: Vec<f64> = rounds
            .iter()
            .map(|round| round[index].as_secs_f64())
            .collect();
        let values = [compute_median(&mut times), times[times.len() - 1]];
        let [median, worst] = values.map(|seconds| format!("{:.0} ms", seconds * 1e3));
        table.add_row([name, &median, &worst]);
    }
    println!("{table}");
    Ok(())
}

async fn run_round(replicas: &[Fleet], busy: &Fleet) -> anyhow::Result<[Duration; 3]> {
    let ceiling = SKU.max_vcores();
    sleep(IDLE_TIME).await;
    let one = start_overload(busy);
    let in_use = || busy.capacity().snapshot().in_use;
    let reached = measure_time_until("one is busy", async || in_use() * 100 >= ceiling * 85).await;

    let all: Vec<_> = replicas.iter().map(start_overload).collect();
    let mean = ceiling / replicas.len() as u32;
    let is_even = |replica: &Fleet| replica.status().share.abs_diff(mean) < CORES;
    let evened = measure_time_until("shares are even", async || replicas.iter().all(is_even)).await;
    drop((one, all));

    sleep(IDLE_TIME).await;
    let (start, workspace) = (Instant::now(), busy.capacity().default_workspace());
    drop(busy.admit(workspace, Trigger::INTERACTIVE, ceiling).await?);
    Ok([reached, evened, start.elapsed()])
}

/// Enough clients to fill the ceiling.
fn start_overload(replica: &Fleet) -> JoinSet<()> {
    let run_client = |replica: Fleet| async move {
        let workspace = replica.capacity().default_workspace();
        loop {
            let _job = replica.admit(workspace, Trigger::INTERACTIVE, CORES).await;
            sleep(JOB_TIME).await;
        }
    };
    (0..SKU.max_vcores() / CORES)
        .map(|_| run_client(replica.clone()))
        .collect()
}

async fn measure_time_until(description: &str, condition: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    wait_until_async(description, condition).await;
    start.elapsed()
}
