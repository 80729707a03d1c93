//! Watches the reports and writes the grants.
//!
//! Safety does not depend on there being one leader. Each transaction requires the summary and the
//! limits to be unchanged since its writer read them, and rewrites the summary. So the writer knew
//! every share, or larger shares that have since expired with their leases.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Compare, TxnOp};
use tokio::time::{Instant, sleep, timeout_at};

use super::jobs::{Adoption, JobIndex};
use super::usage::UsageStatus;
use crate::fleet::allocation::{Grant, PerResource, ReplicaId, ShareAllocator};
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{Entry, GrpcCode, Key, RETRY_DELAY, RangeWatcher};
use crate::fleet::records::{SavedLedger, StoredGrant, StoredLimits, StoredReport, Summary};
use crate::fleet::replica::ReplicaContext;

/// How often shares are allocated without a change in etcd, because time slices end.
const IDLE_ALLOCATION_PERIOD: Duration = Duration::from_millis(100);

/// Allocates shares. It returns only if this replica may not write, so that another can lead.
pub async fn run_allocation_loop(
    context: &ReplicaContext,
    usage_status: &UsageStatus,
) -> FleetError {
    loop {
        // After a conflict or an unacknowledged write, all keys are read again.
        match LeaderState::new(context, usage_status)
            .allocate_until_failure()
            .await
        {
            Err(Failure::Conflict) => {}
            Err(Failure::Error(error)) if GrpcCode::PermissionDenied.matches(&error) => {
                return error;
            }
            // The client logs the first failure.
            Err(Failure::Error(FleetError::Etcd(error))) => {
                tracing::debug!(%error, "restarting share allocation")
            }
            Err(Failure::Error(error)) => tracing::error!(%error, "cannot allocate shares"),
        }
        sleep(RETRY_DELAY).await;
    }
}

enum Failure {
    /// Another writer changed a key that the transaction depends on.
    Conflict,
    Error(FleetError),
}

impl From<FleetError> for Failure {
    fn from(error: FleetError) -> Self {
        Self::Error(error)
    }
}

/// The leader's copy of the keys that allocation depends on. Only the watch changes it.
struct LeaderState<'a> {
    context: &'a ReplicaContext,
    usage_status: &'a UsageStatus,
    allocator: ShareAllocator,
    jobs: JobIndex,
    total: PerResource<u32>,
    limits_revision: i64,
    /// `None` if the summary is absent or damaged.
    summary: Option<Summary>,
    summary_revision: i64,
}

impl<'a> LeaderState<'a> {
    fn new(context: &'a ReplicaContext, usage_status: &'a UsageStatus) -> Self {
        Self {
            context,
            usage_status,
            allocator: ShareAllocator::default(),
            jobs: JobIndex::default(),
            total: PerResource::default(),
            limits_revision: 0,
            summary: None,
            summary_revision: 0,
        }
    }

    async fn allocate_until_failure(mut self) -> Result<Infallible, Failure> {
        let (client, start_time) = (&self.context.client, Instant::now());
        let (range, mut snapshot) = (client.keys.get_allocation_range(), Vec::new());
        let mut watcher = RangeWatcher::open(client, &range, |entry| snapshot.push(entry)).await?;
        self.apply_entries(snapshot)?;
        loop {
            let allocation_time = Instant::now();
            let written_revision = match self.jobs.plan_adoption(&self.allocator) {
                Some(adoption) => self.commit_adoption(adoption).await?,
                None => self.commit_allocation(allocation_time - start_time).await?,
            };
            let mut has_changes = false;
            while self.summary_revision < written_revision {
                has_changes |= self.apply_entries(watcher.receive_changes().await?)?;
            }
            let interval = self.allocator.get_allocation_interval();
            let get_deadline = |has_changes| match has_changes {
                true => allocation_time + interval,
                false => allocation_time + interval.max(IDLE_ALLOCATION_PERIOD),
            };
            while let Ok(entries) =
                timeout_at(get_deadline(has_changes), watcher.receive_changes()).await
            {
                has_changes |= self.apply_entries(entries?)?;
                if Instant::now() >= get_deadline(has_changes) {
                    break;
                }
            }
        }
    }

    /// Returns `false` if `entries` is empty. A damaged grant is an error, because its share is
    /// unknown; its replica then replaces its lease, which deletes it.
    fn apply_entries(&mut self, entries: Vec<Entry>) -> Result<bool, FleetError> {
        for entry in &entries {
            match entry.key {
                Key::Limits => {
                    self.total = StoredLimits::parse_or_keep(entry, &self.context.state.capacity)?
                        .get_total();
                    self.limits_revision = entry.revision;
                }
                Key::Summary => {
                    (self.summary, self.summary_revision) = (entry.parse_or_log(), entry.revision)
                }
                Key::Report(id) => self.apply_report(id, entry),
                Key::Grant(id) if entry.exists() => self.allocator.set_grant(id, entry.parse()?),
                Key::Grant(id) => {
                    self.allocator.remove_replica(id);
                    self.jobs.set_adopter(id, false);
                }
                Key::Job(id) => self.jobs.apply_entry(id, entry),
                Key::Ledger if entry.parse_or_log::<SavedLedger>().is_none() => {
                    self.usage_status.is_ledger_damaged.set(true);
                }
                _ => {}
            }
        }
        Ok(!entries.is_empty())
    }

    fn apply_report(&mut self, id: ReplicaId, entry: &Entry) {
        let stored = entry.parse_or_log::<StoredReport>();
        self.jobs
            .set_adopter(id, stored.as_ref().is_some_and(|stored| stored.adopts_jobs));
        match entry.exists() {
            true => self
                .allocator
                .set_report(id, stored.map(|stored| stored.report)),
            false => self.allocator.remove_report(id),
        }
    }

    fn build_summary(&self, orphan_cores: u32) -> Summary {
        let mut totals = self.allocator.compute_totals();
        totals.used.cores = totals.used.cores.saturating_add(orphan_cores);
        let stored_usage = self.summary.map(|summary| summary.usage);
        let usage = self
            .usage_status
            .total_usage
            .get()
            .or(stored_usage)
            .unwrap_or_default();
        Summary { totals, usage }
    }

    /// Commits the changed grants and the summary. Returns the summary's revision.
    async fn commit_allocation(&mut self, now: Duration) -> Result<i64, Failure> {
        let orphan_cores = self.jobs.sum_orphan_cores(&self.allocator);
        let summary = self.build_summary(orphan_cores);
        let available = self.total.saturating_sub(PerResource::new(orphan_cores, 0));
        let mut transactions = self.allocator.allocate_shares(available, now);
        if transactions.is_empty() && Some(summary) != self.summary {
            transactions.push(Vec::new());
        }
        let mut revision = self.summary_revision;
        for grants in transactions {
            let puts = grants
                .into_iter()
                .map(|(id, grant)| self.put_grant(id, grant, false));
            revision = self
                .commit_fenced(revision, summary, Vec::new(), puts.collect())
                .await?;
        }
        Ok(revision)
    }

    /// Moves the withheld cores of some orphans into the adopter's share.
    async fn commit_adoption(&self, Adoption { adopter, jobs }: Adoption) -> Result<i64, Failure> {
        let keys = &self.context.client.keys;
        let mut grant = self.allocator.get_grant(adopter).unwrap_or_default();
        // `reserved` cannot decrease until a report has this count, and so includes the jobs.
        grant.cores.increase_count += 1;
        let (mut conditions, mut operations) = (Vec::new(), Vec::new());
        for (id, job, revision) in &jobs {
            grant.cores.reserved = grant.cores.reserved.saturating_add(job.cores);
            grant.cores.limit = grant.cores.limit.saturating_add(job.cores);
            conditions.push(keys.compare_revision(Key::Job(*id), *revision));
            operations.push(keys.put(Key::Job(*id), job));
        }
        operations.push(self.put_grant(adopter, grant, true));
        let summary = self.build_summary(self.jobs.sum_orphan_cores(&self.allocator));
        self.commit_fenced(self.summary_revision, summary, conditions, operations)
            .await
    }

    fn put_grant(&self, id: ReplicaId, grant: Grant, assigns_jobs: bool) -> TxnOp {
        let keys = &self.context.client.keys;
        keys.put_with_lease(
            id.0,
            Key::Grant(id),
            &StoredGrant {
                grant,
                assigns_jobs,
            },
        )
    }

    /// Commits `operations` and `summary`, if the limits and the summary are unchanged.
    async fn commit_fenced(
        &self,
        summary_revision: i64,
        summary: Summary,
        mut conditions: Vec<Compare>,
        mut operations: Vec<TxnOp>,
    ) -> Result<i64, Failure> {
        let (client, keys) = (&self.context.client, &self.context.client.keys);
        conditions.push(keys.compare_revision(Key::Summary, summary_revision));
        conditions.push(keys.compare_revision(Key::Limits, self.limits_revision));
        operations.push(keys.put(Key::Summary, &summary));
        client
            .commit(conditions, operations)
            .await?
            .ok_or(Failure::Conflict)
    }
}
