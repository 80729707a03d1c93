//! The tasks that a replica runs for the duration of one lease.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::context::ReplicaContext;
use super::job_records::adopt_jobs;
use super::workspace_allocator::WorkspaceAllocator;
use crate::fleet::allocation::{ReplicaId, Report, SAMPLE_PERIOD, WAITER_SAMPLE_PERIOD};
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{ClusterCheck, Entry, Key, Lease, RETRY_DELAY};
use crate::fleet::lock::lock;
use crate::fleet::records::{StoredGrant, StoredLimits, StoredReport, Summary};

/// The minimum time between two samples, however many jobs request one.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(1);

/// How often an idle replica checks that it can write, and that its report is intact.
const PROBE_PERIOD: Duration = Duration::from_secs(2);

/// How often an endpoint whose cluster is unknown is queried again.
const CLUSTER_CHECK_PERIOD: Duration = Duration::from_secs(10);

pub struct Session {
    context: Arc<ReplicaContext>,
    pub lease: Lease,
    /// The revision of the report. A write that etcd receives late fails on it.
    report_revision: Cell<i64>,
    cluster_check: ClusterCheck,
}

impl Session {
    /// Acquires a lease, and enters the fleet with no share.
    pub async fn open(context: &Arc<ReplicaContext>) -> Result<Self, FleetError> {
        let client = &context.client;
        restore_ledger(context).await?;
        let lease = Lease::grant(client, context.options.lease_ttl).await?;
        let mut session = Self {
            context: context.clone(),
            lease,
            report_revision: Cell::new(0),
            cluster_check: ClusterCheck::new(client, Key::Report(ReplicaId(lease.id))),
        };
        session.write_report(Report::default()).await?;
        if let Err(mismatch) = session.cluster_check.check_endpoints(client).await {
            if let Err(error) = lease.revoke(client).await {
                tracing::warn!(%error, "cannot revoke an unused lease");
            }
            return Err(mismatch);
        }
        context
            .state
            .start_admission(session.get_id(), lease.get_deadline());
        Ok(session)
    }

    pub fn get_id(&self) -> ReplicaId {
        ReplicaId(self.lease.id)
    }

    /// Runs until the share can no longer be used, and returns why.
    pub async fn run(&self) -> FleetError {
        let ReplicaContext { client, state, .. } = &*self.context;
        let (report_sender, report_receiver) = watch::channel(Report::default());
        let on_renewal = |deadline| state.set_lease_deadline(deadline);
        tokio::select! {
            biased;
            error = self.lease.keep_alive(client, Key::Report(self.get_id()), on_renewal) => error,
            error = self.watch_common_keys() => error,
            error = self.watch_grant() => error,
            error = self.check_remaining_endpoints() => error,
            never = self.run_sample_loop(report_sender) => match never {},
            never = self.run_report_loop(report_receiver) => match never {},
        }
    }

    async fn run_sample_loop(&self, report_sender: watch::Sender<Report>) -> Infallible {
        let state = &self.context.state;
        let mut workspace_tasks = JoinSet::new();
        loop {
            if let Some(report) = state.take_sample() {
                report_sender.send_replace(report);
            }
            for allocator in WorkspaceAllocator::create_for_new_shares(&self.context, self.get_id())
            {
                workspace_tasks.spawn(allocator.run());
            }
            while let Some(result) = workspace_tasks.try_join_next() {
                if let Err(error) = result {
                    tracing::error!(%error, "the task of a workspace share failed");
                }
            }
            let period = match state.lock_transfers().count_waiters() {
                0 => SAMPLE_PERIOD,
                _ => WAITER_SAMPLE_PERIOD,
            };
            let deadline = Instant::now() + period;
            sleep(MIN_SAMPLE_INTERVAL).await;
            drop(timeout_at(deadline, state.sample_request.notified()).await);
        }
    }

    /// Writes the latest report whenever there is a new one.
    async fn run_report_loop(&self, mut receiver: watch::Receiver<Report>) -> Infallible {
        loop {
            let has_changed = timeout(PROBE_PERIOD, receiver.changed()).await.is_ok();
            if !has_changed && self.probe_report().await {
                continue;
            }
            let report = *receiver.borrow_and_update();
            if let Err(error) = self.write_report(report).await {
                // The client logs the first failure.
                tracing::debug!(%error, "retrying a report");
                receiver.mark_changed();
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Returns `true` if the stored report is the last one written, and etcd accepts writes.
    async fn probe_report(&self) -> bool {
        let (client, key) = (&self.context.client, Key::Report(self.get_id()));
        let has_share = self.context.state.lock_transfers().grant.cores.limit > 0;
        if !has_share || client.get_write_error().is_some() {
            // etcd checks the quota and the permissions even though the comparison is false.
            let (false_condition, put) = (
                client.keys.compare_revision(key, -1),
                client.keys.put(key, &()),
            );
            if client.commit([false_condition], [put]).await.is_err() {
                return false;
            }
        }
        client
            .read_revision(key)
            .await
            .is_ok_and(|revision| revision == self.report_revision.get())
    }

    async fn write_report(&self, report: Report) -> Result<(), FleetError> {
        let (client, key) = (&self.context.client, Key::Report(self.get_id()));
        let report = StoredReport {
            report,
            adopts_jobs: self.context.options.adopts_jobs,
        };
        // A retry means that an unacknowledged write was committed, or that the report was damaged.
        loop {
            let is_unchanged = client
                .keys
                .compare_revision(key, self.report_revision.get());
            let put = client.keys.put_with_lease(self.lease.id, key, &report);
            if let Some(revision) = client.commit([is_unchanged], [put]).await? {
                self.report_revision.set(revision);
                return Ok(());
            }
            self.report_revision.set(client.read_revision(key).await?);
        }
    }

    async fn watch_grant(&self) -> FleetError {
        let (context, id) = (&*self.context, self.get_id());
        let keys = &context.client.keys;
        let mut has_grant = false;
        let apply_entries = async |entries: Vec<Entry>, is_snapshot: bool| {
            let is_missing = is_snapshot && has_grant && entries.is_empty();
            if is_missing || entries.iter().any(|entry| !entry.exists()) {
                let path = keys.get_path(Key::Grant(id));
                return Err(FleetError::LeaseLost(format!(
                    "etcd key {path} was deleted: lease {id} expired or was revoked"
                )));
            }
            let mut latest_grant = None;
            // A snapshot may follow assignments that the previous watch missed.
            let mut adoption_revision = (is_snapshot && context.options.adopts_jobs).then_some(0);
            for entry in &entries {
                let stored: StoredGrant = entry.parse()?;
                if stored.assigns_jobs {
                    adoption_revision.get_or_insert(entry.revision);
                }
                latest_grant = Some(stored.grant);
            }
            // Adopted jobs take their cores first, or queued jobs would be granted them.
            if let Some(revision) = adoption_revision {
                adopt_jobs(context, id, revision).await?;
            }
            if let Some(grant) = latest_grant {
                context.state.apply_grant(grant);
                has_grant = true;
            }
            Ok(())
        };
        context
            .client
            .watch_range(&keys.get_range(Key::Grant(id)), apply_entries)
            .await
    }

    async fn watch_common_keys(&self) -> FleetError {
        let (context, capacity) = (&*self.context, &self.context.state.capacity);
        let apply_entries = async |entries: Vec<Entry>, is_snapshot: bool| {
            if is_snapshot {
                context.has_no_leader.send_replace(true);
            }
            for entry in &entries {
                match entry.key {
                    Key::Limits => context.apply_limits(
                        StoredLimits::parse_or_keep(entry, capacity)?,
                        entry.revision,
                    )?,
                    Key::Rules if let Some(rules) = entry.parse_or_log() => {
                        context.apply_rules(rules, entry.revision);
                    }
                    Key::Leader => drop(context.has_no_leader.send_replace(!entry.exists())),
                    Key::Summary if let Some(summary) = entry.parse_or_log::<Summary>() => {
                        context.state.lock_transfers().totals = summary.totals;
                        let own_usage = context.usage_writer.get_sent_usage();
                        lock(&context.remote_usage).charge_usage(
                            capacity,
                            summary.usage,
                            own_usage,
                        );
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        context
            .client
            .watch_range(&context.client.keys.get_common_range(), apply_entries)
            .await
    }

    /// Checks the endpoints that were unreachable when the session was opened.
    async fn check_remaining_endpoints(&self) -> FleetError {
        let mut cluster_check = self.cluster_check.clone();
        loop {
            sleep(CLUSTER_CHECK_PERIOD).await;
            if let Err(error) = cluster_check.check_endpoints(&self.context.client).await {
                return error;
            }
        }
    }
}

async fn restore_ledger(context: &ReplicaContext) -> Result<(), FleetError> {
    let client = &context.client;
    if let Some(saved) = client.read_value(Key::Ledger).await? {
        let own_usage = context.usage_writer.read_own_usage();
        lock(&context.remote_usage).restore_ledger(&context.state.capacity, saved, own_usage);
        return Ok(());
    }
    // Without a ledger, the age of the fleet's usage is unknown. Charging it all now would throttle
    // the replica for usage that may have been paid off long ago.
    let summary: Summary = client.read_value(Key::Summary).await?.unwrap_or_default();
    let own_usage = context.usage_writer.read_own_usage();
    lock(&context.remote_usage).skip_usage(summary.usage, own_usage);
    Ok(())
}
