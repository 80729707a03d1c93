//! Overload control under open-loop load, in an axum server and in the gateway, beside its peers.

mod backend;
mod case;
mod catalog;
mod limiters;
mod load;
mod report;
#[allow(dead_code, reason = "the proxy benchmark uses the rest")]
#[path = "../proxy/servers.rs"]
mod servers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::case::{Case, Limiter};
use self::report::Run;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The time that a run's servers get to start.
const STARTUP_TIME: Duration = Duration::from_secs(1);

/// Overload control under open-loop load on loopback, beside its peers. It needs haproxy and taskset.
#[derive(Parser)]
struct Cli {
    /// The vcore binary
    #[arg(long, default_value = "target/release/vcore")]
    vcore: PathBuf,
    /// Run only the cases whose name contains this text
    #[arg(long)]
    only: Option<String>,
    /// Run cases concurrently, up to this many requests a second in total
    #[arg(long, default_value_t = 3_300, value_parser = clap::value_parser!(u32).range(1..))]
    max_rate: u32,
    /// The seed of the arrivals and the service times
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Draw goodput against offered load to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Also write the results to this file as JSON
    #[arg(long)]
    json: Option<PathBuf>,
}

async fn run_case(case: &Arc<Case>, limiter: Limiter, cli: &Cli) -> anyhow::Result<Run> {
    let start_time = Instant::now() + STARTUP_TIME;
    let backend = backend::create_backend(case, start_time, !cli.seed);
    let deployment = limiters::deploy_limiter(limiter, case, backend, &cli.vcore)?;
    let records = load::send_load(case, deployment.address, start_time, cli.seed).await?;
    let compute_statistics = |selection| load::compute_statistics(case, selection, &records);
    Ok(Run {
        case: case.name.clone(),
        limiter: limiter.format_name(),
        chart_load: case.chart_load,
        statistics: case.selections.iter().map(compute_statistics).collect(),
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Arc::new(Cli::parse());
    rlimit::increase_nofile_limit(u64::MAX)?;
    let rate_budget = Arc::new(Semaphore::new(cli.max_rate as usize));
    let is_selected = |case: &Case| {
        cli.only
            .as_ref()
            .is_none_or(|text| case.name.contains(text))
    };
    let mut tasks = Vec::new();
    for case in catalog::list_cases()
        .into_iter()
        .filter(is_selected)
        .map(Arc::new)
    {
        for &limiter in &case.limiters {
            let rate = (case.compute_total_rate() as u32).min(cli.max_rate);
            let permit = Arc::clone(&rate_budget).acquire_many_owned(rate).await?;
            let (case, cli) = (Arc::clone(&case), Arc::clone(&cli));
            tasks.push(tokio::spawn(async move {
                let _permit = permit;
                let run = run_case(&case, limiter, &cli).await;
                run.with_context(|| format!("{} in {:?}", limiter.format_name(), case.name))
            }));
        }
    }
    // One failed run does not discard the others' results.
    let (mut runs, mut failure_count) = (Vec::new(), 0);
    for task in tasks {
        match task.await? {
            Ok(run) => runs.push(run),
            Err(error) => {
                eprintln!("{error:#}");
                failure_count += 1;
            }
        }
    }
    report::print_table(&runs);
    if let Some(path) = &cli.json {
        std::fs::write(path, serde_json::to_vec_pretty(&runs)?)?;
    }
    anyhow::ensure!(failure_count == 0, "{failure_count} runs failed");
    cli.chart
        .as_ref()
        .map_or(Ok(()), |path| report::draw_chart(&runs, path))
}
