//! The gate's throughput and latency beside its peers'. `gate_memory` compares their sizes.

mod chart;
mod rows;
mod workloads;

use std::path::PathBuf;

use clap::Parser;
use vcore_perf::compare::{Comparison, Options};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the gate and its peers in interleaved rounds, and prints a Markdown table of the results.
#[derive(Parser)]
#[command(mut_arg("millis", |argument| argument.default_value("50")))]
struct Args {
    #[command(flatten)]
    options: Options,
    /// Also draw throughput against load in this SVG file; needs the "Erlang loss, 2 threads" rows
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut comparison = Comparison::new(args.options);
    rows::measure_rows(&mut comparison);
    comparison.print_report()?;
    if comparison.is_selected("Refused share of the Erlang arrivals") {
        print_rejected_fractions();
    }
    args.chart
        .map_or(Ok(()), |path| chart::draw_chart(&comparison.rows, &path))
}

/// Shows how often each load of the Erlang rows reaches the ceiling.
fn print_rejected_fractions() {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    let load_names = rows::LOAD_PERCENTS.map(|load_percent| format!("{load_percent}% load"));
    table.set_header(
        ["Arrivals refused".to_owned()]
            .into_iter()
            .chain(load_names),
    );
    for slot_count in rows::SLOT_COUNTS {
        let cells = rows::LOAD_PERCENTS.map(|load_percent| {
            let traffic = rows::create_traffic(1, slot_count, load_percent);
            format!(
                "{:.2}%",
                100.0 * workloads::loss::measure_rejected_fraction(traffic)
            )
        });
        table.add_row([format!("{slot_count} slots")].into_iter().chain(cells));
    }
    println!("\n{table}");
}
