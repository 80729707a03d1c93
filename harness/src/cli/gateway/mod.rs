//! `vcore gateway`, and the commands that use a gateway's admin port.

mod admin_client;
mod args;
mod fleet;
mod jobs;
mod logging;
mod run;
mod signals;

/// A gateway command and its arguments.
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run a reverse proxy that admits, queues or refuses each request
    Gateway(Box<args::GatewayArgs>),
    /// List a gateway's running and queued jobs
    Jobs(jobs::JobsArgs),
    /// Cancel one of a gateway's jobs
    Cancel(jobs::CancelArgs),
}

pub(super) fn run_command(command: Command) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        match command {
            Command::Gateway(args) => run::run_gateway(&args).await,
            Command::Jobs(args) => jobs::list_jobs(args).await,
            Command::Cancel(args) => jobs::cancel_job(args).await,
        }
    })
}
