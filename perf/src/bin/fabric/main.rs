//! `Capacity`, with the job table, the meter and smoothing on, against the same features built from
//! tokio's semaphore and concurrent maps. Then the cost of every other call.

mod baseline;
mod costs;
mod subject;
mod workloads;

use std::sync::Arc;

use clap::Parser;
use vcore::fabric::Capacity;
use vcore_perf::compare::{Comparison, Contender, Options, Unit};
use vcore_perf::traffic::Traffic;

use self::baseline::{BaselineCapacity, Dash, Scc};
use self::subject::Subject;
use self::workloads::{Interface, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn create_contender<S: Subject>(workload: Workload) -> Contender<'static> {
    Contender::new(S::NAME, workload.prepare::<S>())
}

fn list_rows() -> Vec<(String, Workload)> {
    let mut rows = Vec::new();
    let create_traffic = |thread_count, slot_count, load_percent| Traffic {
        thread_count,
        slot_count,
        load_percent,
    };
    for (thread_count, slot_count, load_percent) in [
        (2, 100, 70),
        (2, 100, 90),
        (2, 100, 100),
        (2, 1500, 95),
        (8, 100, 90),
    ] {
        let workload = Workload::ErlangLoss(
            create_traffic(thread_count, slot_count, load_percent),
            Interface::Borrowed,
        );
        rows.push((
            format!("Erlang, {thread_count} threads, {slot_count} slots, {load_percent}% load"),
            workload,
        ));
    }
    let workload = Workload::ErlangLoss(create_traffic(2, 100, 90), Interface::Owned);
    rows.push((
        "Erlang, owned jobs, 2 threads, 100 slots, 90% load".to_owned(),
        workload,
    ));
    for (slot_count, load_percent) in [(100, 90), (1500, 95)] {
        let workload = Workload::RemoteRelease(create_traffic(2, slot_count, load_percent));
        rows.push((
            format!(
                "Erlang with release on another thread, {slot_count} slots, {load_percent}% load"
            ),
            workload,
        ));
    }
    for (thread_count, threads) in [(1, "1 thread"), (2, "2 threads")] {
        for (variant, interface, workspace_ceiling) in [
            ("borrowed jobs", Interface::Borrowed, None),
            ("owned jobs", Interface::Owned, None),
            ("handle cloned for each job", Interface::ClonedHandle, None),
            ("workspace with a ceiling", Interface::Borrowed, Some(1024)),
        ] {
            let workload = Workload::NoShortage {
                thread_count,
                interface,
                workspace_ceiling,
            };
            rows.push((format!("No shortage, {variant}, {threads}"), workload));
        }
    }
    for workspace_count in [100, 10_000, 1_000_000] {
        let workload = Workload::NamedWorkspaces {
            thread_count: 2,
            workspace_count,
        };
        rows.push((
            format!("One of {workspace_count} workspaces by name, 2 threads"),
            workload,
        ));
    }
    rows
}

fn main() -> anyhow::Result<()> {
    let mut comparison = Comparison::new(Args::parse().options);
    for (name, workload) in list_rows() {
        let contenders = vec![
            create_contender::<Capacity>(workload),
            create_contender::<Arc<BaselineCapacity<Dash>>>(workload),
            create_contender::<Arc<BaselineCapacity<Scc>>>(workload),
        ];
        comparison.measure_row(&name, Unit::PerSecond, contenders);
    }
    comparison.print_report()?;
    if comparison.is_selected("costs") {
        println!("\n{}", costs::measure_costs()?);
    }
    Ok(())
}
