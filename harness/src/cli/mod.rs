//! The command line. Every clap type is in this module.

pub mod gateway;
pub mod limits;
pub mod planner;
pub mod stress;

use std::io;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::report;

/// Admission control under Microsoft Fabric's Spark rules.
#[derive(Parser)]
#[command(name = "vcore", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "one value exists per process")]
enum Command {
    #[command(flatten)]
    Stress(stress::Command),
    #[command(flatten)]
    Planner(planner::Command),
    #[command(flatten)]
    Gateway(gateway::Command),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will source the script
        shell: clap_complete::Shell,
    },
}

/// Parses the process's arguments and runs the command that they name.
pub fn run_cli() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return print_usage_error(&error),
    };
    let result = match cli.command {
        Command::Stress(command) => stress::run_command(command),
        Command::Planner(command) => planner::run_command(command),
        Command::Gateway(command) => gateway::run_command(command),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report::print_to_stderr(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // `generate` panics on a write error, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "vcore", &mut script);
    Ok(report::print_to_stdout(String::from_utf8(script)?)?)
}

/// Prints help in full, and any other error as one line.
fn print_usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let lines: Vec<&str> = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    report::print_to_stderr(lines.join(" "));
    ExitCode::from(2)
}

/// Returns `true` for `vcore … | head`, which is not a failure. An error that has context is not
/// from standard output.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next();
    outermost
        .and_then(|error| error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
