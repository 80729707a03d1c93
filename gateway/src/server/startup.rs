//! Acquires a gateway's resources, and selects its backend.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::control::{self, Command, GatewayInfo, Resources};
use super::open_files::fit_connection_limits;
use super::validated::ValidatedConfig;
use super::workers::Workers;
use crate::config::Config;
use crate::error::Error;
use crate::livy::Tracker;
use crate::state::{LimitsStore, StateDirectory, UsageStore};
use crate::telemetry::MetricsRecorder;
use crate::transport::listener::Listener;

/// The time that a previous gateway can need to exit after its `drain_timeout`.
const EXIT_MARGIN: Duration = Duration::from_secs(10);

/// The body of the control thread. Sends on `info_sender` once the gateway accepts connections.
pub fn run_gateway(
    validated: ValidatedConfig,
    commands: mpsc::UnboundedReceiver<Command>,
    info_sender: oneshot::Sender<GatewayInfo>,
) -> Result<(), Error> {
    let recorder = MetricsRecorder::new();
    let _recorder_guard = recorder.install_on_thread();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(Error::from_resource)?;
    let (listener, admin_limit, thread_count) = runtime
        .block_on(async { bind_client_port(&validated.config) })
        .map_err(Error::from_resource)?;
    let state = runtime.block_on(open_state_directory(&validated.config, listener.address));
    let state = state.map_err(Error::from_resource)?;

    let result = runtime.block_on(async {
        let config = &validated.config;
        let mut resources = Resources {
            listener,
            // Bound after the state is locked, because a previous gateway keeps both until it exits.
            admin_listener: Listener::bind(config.admin, admin_limit)
                .map_err(Error::from_resource)?,
            workers: Workers::start(thread_count, &recorder).map_err(Error::from_resource)?,
            recorder: recorder.clone(),
            restored_usage: Arc::default(),
            activity: None,
            limits_store: None,
            livy: None,
            commands,
            info_sender,
        };
        let capacity = validated.capacity.clone();

        #[cfg(feature = "etcd")]
        if let Some(name) = &config.fleet.name {
            let path = state.as_ref().map(StateDirectory::get_path);
            let replica =
                crate::fleet::replica::join(name, &config.fleet, capacity, path, config.has_livy())
                    .await;
            let replica = replica.map_err(Error::from_resource)?;
            let open_tracker = |settings| Tracker::open_in_fleet(replica.clone(), settings);
            let tracker = config.to_livy_settings().map(open_tracker).transpose();
            resources.livy = tracker.map_err(Error::from_resource)?;
            return control::serve_until_shutdown(replica, validated, resources).await;
        }
        // First, because the restored debt and jobs are measured against these limits.
        if let Some(directory) = state.clone() {
            let store = LimitsStore::open(directory, capacity.clone()).await;
            resources.limits_store = Some(store.map_err(Error::from_resource)?);
        }
        let open_tracker = |settings| Tracker::open(&capacity, state.clone(), settings);
        let tracker = config.to_livy_settings().map(open_tracker).transpose();
        resources.livy = tracker.map_err(Error::from_resource)?;
        let Some(directory) = state.clone() else {
            return control::serve_until_shutdown(capacity, validated, resources).await;
        };
        let store = UsageStore::open(directory, capacity.clone()).map_err(Error::from_resource)?;
        resources.restored_usage = store.get_restored_usage();
        resources.activity = Some(store.get_activity());
        let stop_token = CancellationToken::new();
        let serve = async {
            let _stop_guard = stop_token.drop_guard_ref();
            control::serve_until_shutdown(capacity, validated, resources).await
        };
        let (serve_result, save_result) =
            tokio::join!(serve, store.run_checkpoints(stop_token.clone()));
        save_result.map_err(Error::from_resource).and(serve_result)
    });
    // Close the admin port before `state` is unlocked.
    drop(runtime);
    result
}

/// Also returns the admin port's connection limit and the number of workers.
fn bind_client_port(config: &Config) -> anyhow::Result<(Listener, u32, usize)> {
    let thread_count = match config.threads {
        Some(count) => NonZero::<usize>::from(count).get(),
        None => std::thread::available_parallelism()?.get(),
    };
    let limits = fit_connection_limits(config.max_connections, thread_count)?;
    Ok((
        Listener::bind(config.listen, limits.client)?,
        limits.admin,
        thread_count,
    ))
}

async fn open_state_directory(
    config: &Config,
    bound_address: SocketAddr,
) -> anyhow::Result<Option<StateDirectory>> {
    // An ephemeral port does not identify a gateway across a restart.
    if config.state_dir.is_none() && config.listen.port() == 0 {
        return Ok(None);
    }
    let lock_timeout = config.drain_timeout.get() + EXIT_MARGIN;
    StateDirectory::open(config.state_dir.as_deref(), bound_address, lock_timeout).await
}
