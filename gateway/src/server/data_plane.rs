//! Connects the control plane to the proxies: creates them, and hands them connections.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use vcore::OwnedPermit;
use vcore::admission::{Admission, Admit, Demand, Denial};
use vcore::fabric::OwnedJob;
use vcore::overload::OverloadControl;

use super::workers::Workers;
use crate::config::Config;
use crate::proxy::{Admitter, Job, Proxy, QueuedJob, SharedHandler, ViaEntries, serve_client};
use crate::readiness::Readiness;
use crate::routing::{RouteTable, SharedRoutes};
use crate::state::{ActivityShard, WorkspaceActivity};
use crate::telemetry::{ErrorCause, Telemetry, report_error};
use crate::transport::listener::Listener;
use crate::upstream::UpstreamGroup;

pub struct DataPlane<A> {
    admitter: OverloadControl<A>,
    activity: Option<WorkspaceActivity>,
    workers: Workers,
    pub routes: SharedRoutes,
    pub tls: Option<TlsAcceptor>,
    pub readiness: Readiness,
    pub handler: SharedHandler,
    pub upstreams: Arc<ArcSwap<UpstreamGroup>>,
    via: ViaEntries,
    /// One for each worker.
    proxies: Vec<Arc<Proxy>>,
    /// Cancelled to close the connections of `proxies` after their requests in progress.
    drain_token: CancellationToken,
    connection_tasks: TaskTracker,
}

impl<A: Admit<Permit = OwnedJob>> DataPlane<A> {
    /// Call [`Self::replace_proxies`] before the first connection.
    pub fn new(
        admitter: OverloadControl<A>,
        workers: Workers,
        routes: RouteTable,
        upstreams: Arc<UpstreamGroup>,
        tls: Option<TlsAcceptor>,
        activity: Option<WorkspaceActivity>,
    ) -> Self {
        upstreams.spawn_maintenance();
        Self {
            admitter,
            activity,
            workers,
            routes: Arc::new(Arc::new(routes).into()),
            tls,
            readiness: Readiness::default(),
            handler: None,
            upstreams: Arc::new(upstreams.into()),
            via: ViaEntries::generate(),
            proxies: Vec::new(),
            drain_token: CancellationToken::new(),
            connection_tasks: TaskTracker::new(),
        }
    }

    /// Takes effect at the next [`Self::replace_proxies`].
    pub fn replace_upstreams(&self, upstreams: Arc<UpstreamGroup>) {
        upstreams.spawn_maintenance();
        self.upstreams.store(upstreams);
    }

    /// Gives each worker a new proxy, and drains the connections of the previous ones.
    pub fn replace_proxies(&mut self, config: &Config) {
        let settings = config.to_proxy_settings();
        self.proxies = self.workers.create_states(|| {
            Arc::new(Proxy {
                admitter: Box::new(WorkerAdmitter {
                    control: self.admitter.clone(),
                    activity: self.activity.as_ref().map(WorkspaceActivity::create_shard),
                }),
                routes: Arc::clone(&self.routes),
                upstreams: self.upstreams.load_full(),
                settings: settings.clone(),
                telemetry: Telemetry::new(config.access_log),
                via: self.via.clone(),
            })
        });
        std::mem::take(&mut self.drain_token).cancel();
    }

    /// Accepts connections until `future` completes, and returns its output.
    pub async fn accept_during<F: Future>(&self, listener: &Listener, future: F) -> F::Output {
        let mut future = pin!(future);
        loop {
            tokio::select! {
                (stream, client, permit) = listener.accept_connection(self.tls.as_ref()) => {
                    self.dispatch_connection(stream, client, permit);
                }
                output = &mut future => return output,
            }
        }
    }

    /// Moves `stream` to a worker. `permit` is released when the connection closes.
    fn dispatch_connection(&self, stream: TcpStream, client: SocketAddr, permit: OwnedPermit) {
        let stream = stream.into_std();
        let (tls, drain_token) = (self.tls.clone(), self.drain_token.clone());
        self.workers.spawn_task(|index| {
            let proxy = Arc::clone(&self.proxies[index]);
            let handler = self.handler.clone();
            self.connection_tasks.track_future(async move {
                match stream.and_then(TcpStream::from_std) {
                    Ok(stream) => {
                        serve_client(proxy, handler, stream, client, tls, drain_token).await
                    }
                    Err(error) => report_error(ErrorCause::AcceptFailed, &error),
                }
                drop(permit);
            })
        });
    }

    /// Closes each connection after its requests in progress, and waits until all have closed.
    pub async fn drain_connections(&self) {
        self.drain_token.cancel();
        self.connection_tasks.close();
        self.connection_tasks.wait().await;
    }

    pub fn count_connections(&self) -> usize {
        self.connection_tasks.len()
    }
}

/// Submits one worker's jobs, and records their workspaces for the next checkpoint.
struct WorkerAdmitter<A> {
    control: OverloadControl<A>,
    activity: Option<ActivityShard>,
}

impl<A: Admit<Permit = OwnedJob>> Admitter for WorkerAdmitter<A> {
    fn submit_demand(&self, demand: &Demand<'_>) -> Result<Admission<Job, QueuedJob>, Denial> {
        let admission = self.control.submit_demand(demand)?;
        if let (Some(activity), Some(name)) = (&self.activity, &demand.workspace) {
            activity.record_submission(name);
        }
        Ok(admission)
    }
}
