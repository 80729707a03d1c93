//! `vcore gateway`: starts the library's gateway, and forwards signals to it.

use vcore_gateway::config::LogFormat;
use vcore_gateway::{Config, Error, Gateway};

use super::args::GatewayArgs;
use super::logging::install_subscriber;
use super::signals::{ReloadSignal, ShutdownSignals};
use crate::report;

pub async fn run_gateway(args: &GatewayArgs) -> anyhow::Result<()> {
    let config = args.load_config()?;
    let (log_guard, log_format) = (install_subscriber(&config)?, config.log_format);
    let result = serve_until_exit(args, config).await;
    if let (Err(error), LogFormat::Json) = (&result, log_format) {
        // The caller would print the error as a line of text.
        tracing::error!(error = format!("{error:#}"), "exiting");
        drop(log_guard);
        std::process::exit(1);
    }
    result
}

async fn serve_until_exit(args: &GatewayArgs, config: Config) -> anyhow::Result<()> {
    if args.check {
        Gateway::check_config(config)?;
        return Ok(report::print_to_stdout("The configuration is valid.")?);
    }

    let mut reload_signal = ReloadSignal::install()?;
    let gateway = Gateway::start(config).await?;
    // Until here, the default action of these signals aborts a start that is waiting for etcd.
    let mut shutdown_signals = ShutdownSignals::install()?;
    if let Err(error) = report::print_to_stdout(gateway.get_info()) {
        tracing::warn!(%error, "cannot write to standard output");
    }
    loop {
        tokio::select! {
            result = gateway.wait_for_exit() => return Ok(result?),
            () = shutdown_signals.wait_for_signal() => gateway.request_shutdown(),
            () = reload_signal.wait_for_signal() => {
                // The gateway logs the outcome of every reload that it attempts.
                if let Err(Error::Stopped) = gateway.reload_config(|| args.load_config()).await {
                    tracing::warn!("SIGHUP ignored during the drain");
                }
            }
        }
    }
}
