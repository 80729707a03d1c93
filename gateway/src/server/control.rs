//! The control loop: accepts connections and executes commands until shutdown, then drains.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use vcore::fabric::{Capacity, JobInfo, Limits};
use vcore::overload::{AdaptiveCeiling, OverloadControl};
use vcore::telemetry::Observed;

use super::data_plane::DataPlane;
use super::reload;
use super::validated::ValidatedConfig;
use super::workers::Workers;
use crate::admin::{self, AdminState};
use crate::backend::Backend;
use crate::config::{AdminToken, Config};
use crate::error::Error;
use crate::limits::{LimitsSnapshot, apply_differences};
use crate::livy::{LivyHandler, Poller, Tracker};
use crate::state::{LimitsStore, UsageMap, WorkspaceActivity};
use crate::telemetry::MetricsRecorder;
use crate::transport::listener::Listener;

const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The time that clients have to receive their refusals after an interrupted drain.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Command {
    Reload(
        Result<Box<Config>, Error>,
        oneshot::Sender<Result<(), Error>>,
    ),
    Shutdown,
}

/// A gateway's addresses and limits at its start. `Display` gives them in one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatewayInfo {
    /// The address that clients connect to.
    pub listen_address: SocketAddr,
    /// The address of the admin port.
    pub admin_address: SocketAddr,
    upstream: String,
    limits: Limits,
}

impl fmt::Display for GatewayInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "listening on {}, admin on {}, upstream {}, ceiling {}, queue limit {}",
            self.listen_address,
            self.admin_address,
            self.upstream,
            self.limits.ceiling(),
            self.limits.queue_limit(),
        )
    }
}

pub struct Resources {
    pub listener: Listener,
    pub admin_listener: Listener,
    pub workers: Workers,
    pub recorder: MetricsRecorder,
    pub restored_usage: Arc<UsageMap>,
    /// `None` if usage is not saved.
    pub activity: Option<WorkspaceActivity>,
    /// `None` in a fleet, and without a state directory.
    pub limits_store: Option<Arc<LimitsStore>>,
    /// `None` if no route's protocol is Livy.
    pub livy: Option<Arc<Tracker>>,
    /// Closed when the handle is dropped.
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub info_sender: oneshot::Sender<GatewayInfo>,
}

struct Server<B> {
    backend: B,
    config: Config,
    /// The limits in `config`, for comparison at the next reload.
    configured_limits: LimitsSnapshot,
    limits_store: Option<Arc<LimitsStore>>,
    admin_token: Arc<ArcSwapOption<AdminToken>>,
    data_plane: DataPlane<Observed<B>>,
    commands: mpsc::UnboundedReceiver<Command>,
    livy: Option<Arc<Tracker>>,
    /// Cancelled when the listener closes.
    drain_token: CancellationToken,
}

pub async fn serve_until_shutdown<B: Backend>(
    backend: B,
    validated: ValidatedConfig,
    resources: Resources,
) -> Result<(), Error> {
    let config = validated.config;
    let info = GatewayInfo {
        listen_address: resources.listener.address,
        admin_address: resources.admin_listener.address,
        upstream: validated.upstreams.to_string(),
        limits: backend.get_capacity().settings().limits,
    };
    let admitter = create_admitter(backend.clone(), &config);
    let (routes, tls) = (validated.routes, validated.tls);
    let mut server = Server {
        data_plane: DataPlane::new(
            admitter.clone(),
            resources.workers,
            routes,
            validated.upstreams,
            tls,
            resources.activity,
        ),
        backend,
        configured_limits: validated.limits,
        limits_store: resources.limits_store,
        admin_token: Arc::new(ArcSwapOption::from_pointee(config.admin_token.clone())),
        config,
        commands: resources.commands,
        livy: resources.livy,
        drain_token: CancellationToken::new(),
    };
    server.data_plane.replace_proxies(&server.config);
    let admin_state = AdminState {
        admitter,
        token: Arc::clone(&server.admin_token),
        recorder: resources.recorder.clone(),
        readiness: server.data_plane.readiness.clone(),
        upstreams: Arc::clone(&server.data_plane.upstreams),
        connections: resources.listener.connections.clone(),
        livy: server.livy.clone(),
        restored_usage: resources.restored_usage,
        limits_store: server.limits_store.clone(),
        drain_token: server.drain_token.clone(),
    };
    let poller = server.start_livy();
    reload::register_metrics();
    tokio::spawn(resources.recorder.run_upkeep());
    tokio::spawn(admin::serve_admin_port(
        resources.admin_listener,
        admin_state,
    ));
    // If the caller is gone, so is the sender of `commands`, which stops the gateway.
    resources.info_sender.send(info).ok();

    server
        .serve_until_shutdown_request(&resources.listener)
        .await;
    server.drain_and_stop(resources.listener, poller).await
}

fn create_admitter<B: Backend>(backend: B, config: &Config) -> OverloadControl<Observed<B>> {
    let control = OverloadControl::new(Observed::new("gateway", backend))
        // A batch must stay in the queue although other clients disconnect.
        .goodput_control(!config.has_livy());
    let min_cores = config.adaptive_min_cores.map_or(1, NonZero::get);
    match config.adaptive {
        true => control.adaptive(AdaptiveCeiling::new().min_cores(min_cores)),
        false => control,
    }
}

impl<B: Backend> Server<B> {
    /// Returns the poller's task.
    fn start_livy(&mut self) -> Option<JoinHandle<()>> {
        let tracker = self.livy.clone()?;
        self.data_plane.handler = Some(Arc::new(LivyHandler(Arc::clone(&tracker))));
        let poller = Poller {
            tracker,
            upstreams: Arc::clone(&self.data_plane.upstreams),
            routes: Arc::clone(&self.data_plane.routes),
            readiness: self.data_plane.readiness.clone(),
        };
        Some(tokio::spawn(poller.run_polls()))
    }

    async fn serve_until_shutdown_request(&mut self, listener: &Listener) {
        while let Some(Command::Reload(config, result_sender)) = (self
            .data_plane
            .accept_during(listener, self.commands.recv()))
        .await
        {
            let result = async { self.reload_config(*config?, listener).await }.await;
            reload::report_result(&result);
            // The caller does not have to wait for the result.
            result_sender.send(result).ok();
        }
    }

    async fn reload_config(
        &mut self,
        mut config: Config,
        listener: &Listener,
    ) -> Result<(), Error> {
        let ignored_keys = reload::reset_restart_only_keys(&self.config, &mut config);
        if config.has_livy() != self.livy.is_some() {
            return Err(Error::from_config(
                "adding the first Livy route, or removing the last, needs a restart",
            ));
        }
        let new = ValidatedConfig::new(config)?;
        // In a fleet this waits for etcd.
        let update = apply_differences(&self.backend, &self.configured_limits, &new.limits);
        let result = self.data_plane.accept_during(listener, update).await;
        result.map_err(Error::from_config)?;

        self.data_plane.routes.store(Arc::new(new.routes));
        self.data_plane.tls = new.tls;
        self.admin_token
            .store(new.config.admin_token.clone().map(Arc::new));
        if reload::needs_new_upstreams(&self.config, &new.config) {
            self.data_plane.replace_upstreams(new.upstreams);
        }
        if reload::needs_new_proxies(&self.config, &new.config) {
            self.data_plane.replace_proxies(&new.config);
        }
        if let Some(store) = self.limits_store.clone() {
            let save = store.save_limits(Some(new.limits.clone()));
            self.data_plane.accept_during(listener, save).await;
        }
        (self.config, self.configured_limits) = (new.config, new.limits);
        if !ignored_keys.is_empty() {
            tracing::warn!(
                keys = ignored_keys.join(", "),
                "changed keys need a restart"
            );
        }
        Ok(())
    }

    async fn drain_and_stop(
        mut self,
        listener: Listener,
        poller: Option<JoinHandle<()>>,
    ) -> Result<(), Error> {
        let is_complete = self.drain_requests(listener).await;
        let capacity = self.backend.get_capacity();
        // Spark jobs keep running, so the poller must not delete those that are cancelled below.
        poller.inspect(JoinHandle::abort);
        let jobs = list_requests(capacity, self.livy.as_deref());
        // Close first: cancelling a running job would otherwise start a queued one.
        capacity.close();
        if let Some(tracker) = &self.livy
            && timeout(FLUSH_TIMEOUT, tracker.flush_store()).await.is_err()
        {
            tracing::warn!("the last changes of Livy jobs were not stored in time");
        }
        let abandon_timeout = (!jobs.is_empty()).then(|| self.config.get_max_abandon_timeout());
        let result = self.backend.shut_down(abandon_timeout).await;
        capacity.cancel_running();
        if !is_complete {
            // Connections that outlast this are counted below.
            (timeout(FLUSH_TIMEOUT, self.data_plane.drain_connections()).await).ok();
        }
        result.map_err(Error::from_resource)?;

        let refused_count = jobs.iter().filter(|job| job.place.is_some()).count();
        let aborted_count = self.data_plane.count_connections();
        if !jobs.is_empty() || aborted_count > 0 {
            return Err(Error::DrainInterrupted {
                cancelled_count: jobs.len() - refused_count,
                refused_count,
                aborted_count,
            });
        }
        tracing::info!("stopped");
        Ok(())
    }

    /// Returns `false` after `drain_timeout` or a second shutdown request.
    async fn drain_requests(&mut self, listener: Listener) -> bool {
        let readiness = &self.data_plane.readiness;
        readiness.register_check("shutdown", || Err("draining".to_owned()));
        let (delay, drain_timeout) = (
            self.config.drain_delay.get(),
            self.config.drain_timeout.get(),
        );
        tracing::info!(?delay, timeout = ?drain_timeout, "draining");
        let wait_for_delay = timeout(delay, wait_for_shutdown_request(&mut self.commands));
        let interruption = self
            .data_plane
            .accept_during(&listener, wait_for_delay)
            .await;
        drop(listener);
        self.drain_token.cancel();
        interruption.is_err()
            && tokio::select! {
                () = wait_until_idle(&self.data_plane, self.backend.get_capacity(), self.livy.as_deref()) => true,
                () = sleep(drain_timeout) => false,
                () = wait_for_shutdown_request(&mut self.commands) => false,
            }
    }
}

/// Waits for the connections to close, and then for the jobs of disconnected clients to end.
async fn wait_until_idle<B: Backend>(
    data_plane: &DataPlane<Observed<B>>,
    capacity: &Capacity,
    livy: Option<&Tracker>,
) {
    data_plane.drain_connections().await;
    while capacity.snapshot().in_use > livy.map_or(0, Tracker::sum_detached_cores) {
        sleep(IDLE_POLL_INTERVAL).await;
    }
}

/// Returns the jobs of requests in progress, without the Spark jobs that outlive theirs.
fn list_requests(capacity: &Capacity, livy: Option<&Tracker>) -> Vec<JobInfo> {
    let labels = livy.map(Tracker::list_labels).unwrap_or_default();
    let mut jobs = capacity.jobs();
    jobs.retain(|job| labels.get(&job.id).is_none_or(|label| label.is_creating));
    jobs
}

/// A reload that arrives meanwhile fails with [`Error::Stopped`].
async fn wait_for_shutdown_request(commands: &mut mpsc::UnboundedReceiver<Command>) {
    while let Some(Command::Reload(..)) = commands.recv().await {}
}
