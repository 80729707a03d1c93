//! `vcore gateway` on loopback: its speed beside nginx and HAProxy, and its behaviour under overload.

mod goodput;
mod load;
mod overload;
mod servers;
mod throughput;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use vcore_perf::compare::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures `vcore gateway` on loopback. Needs Linux, taskset and two CPUs.
#[derive(Parser)]
struct Cli {
    /// The binary to measure
    #[arg(long, default_value = "target/release/vcore", global = true)]
    vcore: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Forwarded and refused requests per second, beside nginx and HAProxy. Needs both, and wrk
    #[command(mut_arg("millis", |arg| arg.default_value("1000")))]
    Throughput(Options),
    /// Served requests per second while ten times as many are refused, and while none is
    #[command(mut_arg("millis", |arg| arg.default_value("1000")))]
    Goodput(Options),
    /// Checks the ceiling and memory at ten times the capacity, with clients that disconnect at random
    Overload(overload::Args),
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    match cli.command {
        Command::Throughput(options) => throughput::compare_proxies(&cli.vcore, options),
        Command::Goodput(options) => goodput::compare_loads(&cli.vcore, options),
        Command::Overload(args) => overload::check_overload(&cli.vcore, &args),
    }
}
