//! The replica's thread, which joins the fleet, rejoins after each lost lease, and leaves.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::error::FleetError;
use super::etcd::{RETRY_DELAY, RecordId};
use super::leader::Candidate;
use super::lock::lock;
use super::records::StoredLimits;
use super::replica::{ReplicaContext, RunningWork, Session};

/// How long cancelled jobs have to release their cores, if the share is to be returned early.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The maximum time for each of the writes with which a replica leaves.
const MAX_LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_REJOIN_DELAY: Duration = Duration::from_secs(1);

/// A change of a replica's lease.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The replica has stopped admitting and cancelled its jobs, and will try to rejoin.
    Lost(&'a FleetError),
    /// It has a new lease.
    Rejoined,
}

pub type Observer = Box<dyn FnMut(Event<'_>) + Send>;

#[derive(Clone, Default)]
pub struct LeaveRequest {
    pub running_work: Option<RunningWork>,
}

/// The handle to the replica's thread. Dropping it makes the replica leave.
pub struct Membership {
    pub context: Arc<ReplicaContext>,
    pub runtime: Handle,
    leave_sender: watch::Sender<Option<LeaveRequest>>,
}

impl Membership {
    /// Starts the thread, and waits until the replica has joined.
    pub async fn start(context: ReplicaContext, observer: Observer) -> Result<Self, FleetError> {
        let context = Arc::new(context);
        let (leave_sender, leave_receiver) = watch::channel(None);
        let (join_sender, join_receiver) = oneshot::channel();
        let thread_context = context.clone();
        let run_thread = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(run_membership(
                thread_context,
                join_sender,
                leave_receiver,
                observer,
            )),
            Err(error) => drop(join_sender.send(Err(FleetError::Thread(error)))),
        };
        // The thread logs to the subscriber of the caller, which may not be the global one.
        let dispatch = tracing::dispatcher::get_default(|dispatch| {
            (!dispatch.is::<tracing::subscriber::NoSubscriber>()).then(|| dispatch.clone())
        });
        let thread = std::thread::Builder::new().name("vcore-fleet".to_owned());
        let spawned = thread.spawn(move || match dispatch {
            Some(dispatch) => tracing::dispatcher::with_default(&dispatch, run_thread),
            None => run_thread(),
        });
        spawned.map_err(FleetError::Thread)?;
        let runtime = join_receiver.await.unwrap_or(Err(FleetError::Left))?;
        Ok(Self {
            context,
            runtime,
            leave_sender,
        })
    }

    /// Runs a task on the replica's thread, where the etcd client has its runtime.
    pub async fn run_task<T: Send + 'static, Task>(
        &self,
        create_task: impl FnOnce(Arc<ReplicaContext>) -> Task,
    ) -> Result<T, FleetError>
    where
        Task: Future<Output = Result<T, FleetError>> + Send + 'static,
    {
        let result = self.runtime.spawn(create_task(self.context.clone())).await;
        result.unwrap_or(Err(FleetError::Left))
    }

    /// Only the first request takes effect.
    pub fn request_leave(&self, request: LeaveRequest) {
        self.leave_sender
            .send_modify(|current| *current = current.take().or(Some(request)));
    }

    pub async fn wait_until_left(&self) {
        self.leave_sender.closed().await;
    }
}

async fn run_membership(
    context: Arc<ReplicaContext>,
    join_sender: oneshot::Sender<Result<Handle, FleetError>>,
    mut leave_receiver: watch::Receiver<Option<LeaveRequest>>,
    mut observer: Observer,
) {
    let ReplicaContext {
        client,
        state,
        usage_writer,
        ..
    } = &*context;
    let mut session = match client.retry_request(|| join_fleet(&context)).await {
        Ok(session) => session,
        Err(error) => {
            usage_writer.close().await;
            return drop(join_sender.send(Err(error)));
        }
    };
    usage_writer.set_head_id(RecordId(session.lease.id));
    drop(join_sender.send(Ok(Handle::current())));

    let _guard = StopOnPanic(&context);
    let candidate = Candidate::default();
    let run_sessions = async {
        loop {
            tracing::info!(fleet = state.fleet_name, lease = %session.get_id(), "joined the fleet");
            let error = tokio::select! {
                biased;
                error = session.run() => error,
                never = candidate.run_campaigns(&context, session.get_id()) => match never {},
            };
            context.stop_admission(error.to_string());
            tracing::error!(%error, "stopped admitting");
            observer(Event::Lost(&error));
            session = rejoin_fleet(&context, &session, &candidate).await;
            observer(Event::Rejoined);
        }
    };
    let request = tokio::select! {
        never = run_sessions => never,
        never = usage_writer.run_periodically(client, state) => match never {},
        request = leave_receiver.wait_for(Option::is_some) => request.ok().and_then(|request| request.clone()),
    };
    leave_fleet(&context, &session, &candidate, request.unwrap_or_default()).await;
}

/// Cancels the jobs if the thread panics, for example in an observer, because nothing would renew
/// the lease.
struct StopOnPanic<'a>(&'a ReplicaContext);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0
                .stop_admission("the fleet's thread panicked".to_owned());
        }
    }
}

async fn join_fleet(context: &Arc<ReplicaContext>) -> Result<Session, FleetError> {
    let capacity = &context.state.capacity;
    let entry = StoredLimits::read_or_create(&context.client, capacity).await?;
    let stored = StoredLimits::parse(&entry)?;
    if !stored.matches(capacity) {
        let configured = StoredLimits::from_capacity(capacity);
        tracing::warn!(%stored, %configured, "using the fleet's stored limits, which differ from the configured ones");
    }
    context.stop_admission("the replica has not joined yet".to_owned());
    context.apply_limits(stored, entry.revision)?;
    context.merge_configured_rules().await?;
    Session::open(context).await
}

async fn rejoin_fleet(
    context: &Arc<ReplicaContext>,
    old_session: &Session,
    candidate: &Candidate,
) -> Session {
    let (client, capacity) = (&context.client, &context.state.capacity);
    let (mut delay, mut last_reason) = (RETRY_DELAY, String::new());
    loop {
        sleep(delay).await;
        let attempt = async {
            // An etcd election restarts the countdown of every lease, so the old ones may still exist.
            if wait_for_drain(context).await {
                old_session.lease.revoke(client).await?;
            }
            candidate.resign(client).await?;
            let entry = StoredLimits::read_or_create(client, capacity).await?;
            // A restored or replaced etcd can have lower revisions.
            *lock(&context.limits_revision) = 0;
            context.apply_limits(
                StoredLimits::parse_or_keep(&entry, capacity)?,
                entry.revision,
            )?;
            context.reload_rules().await?;
            Session::open(context).await
        };
        let reason = match attempt.await {
            Ok(session) => return session,
            Err(error) => error.to_string(),
        };
        if reason != last_reason {
            tracing::error!(error = reason, "cannot rejoin the fleet");
            context.stop_admission(reason.clone());
            last_reason = reason;
        }
        delay = MAX_REJOIN_DELAY.min(delay * 2);
    }
}

async fn leave_fleet(
    context: &ReplicaContext,
    session: &Session,
    candidate: &Candidate,
    request: LeaveRequest,
) {
    let (client, usage_writer) = (&context.client, &context.usage_writer);
    context.stop_admission(FleetError::Left.to_string());
    let reserve_cores = async || match &request.running_work {
        Some(work) => work.reserve_cores(context, session.get_id()).await,
        None => Ok(()),
    };
    let release_leases = async {
        client.retry_request(|| candidate.resign(client)).await?;
        client.retry_request(&reserve_cores).await?;
        // A leader of release 0.1.0 ignores the reservation, so running work also keeps the lease.
        if wait_for_drain(context).await && request.running_work.is_none() {
            client
                .retry_request(|| session.lease.revoke(client))
                .await?;
        }
        Ok(())
    };
    let record_usage = async {
        wait_for_drain(context).await;
        client
            .retry_request(|| usage_writer.flush_usage(client))
            .await
    };
    let time_limit = context.options.lease_ttl.min(MAX_LEAVE_TIMEOUT) + DRAIN_TIMEOUT;
    let results = tokio::join!(
        timeout(time_limit, release_leases),
        timeout(time_limit, record_usage)
    );
    for (action, result) in [
        ("release the share", results.0),
        ("record usage", results.1),
    ] {
        match result {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot {action}"),
            Err(_) => tracing::warn!("cannot {action}: etcd timed out after {time_limit:?}"),
        }
    }
    usage_writer.close().await;
}

/// Returns whether every job released its cores within `DRAIN_TIMEOUT`.
async fn wait_for_drain(context: &ReplicaContext) -> bool {
    let drain = async {
        while context.state.capacity.snapshot().in_use > 0 {
            sleep(DRAIN_TIMEOUT / 100).await;
        }
    };
    timeout(DRAIN_TIMEOUT, drain).await.is_ok()
}
