//! The commands that read or write job histories.

mod input;
mod plan;
mod replay;
mod sample;
mod skus;

pub use self::input::ReadArgs;

/// A planning command and its arguments.
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Replay a job history on one capacity, in virtual time
    Replay(replay::ReplayArgs),
    /// Find the cheapest SKU or autoscale limit that serves a job history
    Plan(plan::PlanArgs),
    /// Write a synthetic month of a Fabric team's jobs
    Sample(sample::SampleArgs),
    /// List the SKUs and their limits
    Skus(skus::SkusArgs),
}

pub(super) fn run_command(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Replay(args) => replay::run_replay(&args),
        Command::Plan(args) => plan::run_plan(&args),
        Command::Sample(args) => sample::run_sample(&args),
        Command::Skus(args) => skus::print_skus(&args),
    }
}
