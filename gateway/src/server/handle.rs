//! The public handle of a running gateway.

use tokio::sync::{Mutex, mpsc, oneshot};

use super::control::{Command, GatewayInfo};
use super::startup;
use super::validated::ValidatedConfig;
use crate::config::Config;
use crate::error::{BoxError, Error};

/// A gateway that runs on its own threads. Dropping the handle stops it without a drain.
#[derive(Debug)]
pub struct Gateway {
    info: GatewayInfo,
    commands: mpsc::UnboundedSender<Command>,
    exit_result: Mutex<mpsc::Receiver<Result<(), Error>>>,
}

impl Gateway {
    /// Validates `config` and the files that it names. Opens no port and no state directory.
    ///
    /// # Errors
    /// [`Error::Config`].
    pub fn check_config(config: Config) -> Result<(), Error> {
        ValidatedConfig::new(config).map(drop)
    }

    /// Starts a gateway, and returns once it accepts connections.
    ///
    /// # Errors
    /// [`Error::Config`] or [`Error::Resource`].
    pub async fn start(config: Config) -> Result<Self, Error> {
        let config = ValidatedConfig::new(config)?;
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (info_sender, info) = oneshot::channel();
        let (exit_sender, mut exit_result) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("gateway-control".to_owned());
        let spawned = thread.spawn(move || {
            let result = startup::run_gateway(config, command_receiver, info_sender);
            if let Err(mpsc::error::SendError(Err(error))) = exit_sender.blocking_send(result) {
                tracing::warn!(%error, "gateway stopped after its handle was dropped");
            }
        });
        spawned.map_err(Error::from_resource)?;
        match info.await {
            Ok(info) => Ok(Self {
                info,
                commands,
                exit_result: Mutex::new(exit_result),
            }),
            Err(_) => {
                Err((exit_result.recv().await.and_then(Result::err)).unwrap_or(Error::Stopped))
            }
        }
    }

    /// Returns the bound addresses and the initial limits.
    pub fn get_info(&self) -> &GatewayInfo {
        &self.info
    }

    /// Applies the result of `load_config` without dropping a request, and logs and counts the
    /// outcome. A changed key that needs a restart is logged and keeps its value.
    ///
    /// # Errors
    /// [`Error::Config`], after which nothing has changed, or [`Error::Stopped`].
    pub async fn reload_config<E: Into<BoxError>>(
        &self,
        load_config: impl FnOnce() -> Result<Config, E>,
    ) -> Result<(), Error> {
        let (result_sender, result) = oneshot::channel();
        let config = load_config().map(Box::new).map_err(Error::from_config);
        let command = Command::Reload(config, result_sender);
        self.commands.send(command).map_err(|_| Error::Stopped)?;
        result.await.unwrap_or(Err(Error::Stopped))
    }

    /// Starts the drain. A second call interrupts it. Does nothing if the gateway has exited.
    pub fn request_shutdown(&self) {
        self.commands.send(Command::Shutdown).ok();
    }

    /// Waits until the gateway has drained and saved its state. Cancel safe.
    ///
    /// # Errors
    /// [`Error::DrainInterrupted`], [`Error::Resource`] if the state was not saved, or
    /// [`Error::Stopped`] if an earlier call returned the result.
    pub async fn wait_for_exit(&self) -> Result<(), Error> {
        let result = self.exit_result.lock().await.recv().await;
        result.unwrap_or(Err(Error::Stopped))
    }
}
