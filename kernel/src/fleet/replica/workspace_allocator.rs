//! Divides one limit of one workspace among the replicas that use it, without the leader.
//!
//! Each such replica stores a [`Claim`] and watches the others. It runs the share allocation on all
//! claims and applies only its own result. A write commits only if no claim has changed since the
//! writer read them, so the sum of `reserved` never increases above the limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::context::ReplicaContext;
use super::transfers::ShareKey;
use crate::fabric::{Usage, Workspace};
use crate::fleet::allocation::{
    Allocation, AllocationInput, FairnessState, PerResource, ReplicaId, ResourceDemand, Totals,
    allocate_resource,
};
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{
    Entry, Key, Keys, MAX_OPERATIONS, RETRY_DELAY, RangeWatcher, RecordId, is_unacknowledged,
};
use crate::fleet::records::StoredJob;

/// A share that has had no load for this long is released.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How often allocation runs without an event, because time slices end and rules can change.
const ALLOCATION_PERIOD: Duration = Duration::from_millis(250);

/// The value of `Key::Report` under a workspace limit.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Claim {
    allocation: Allocation,
    demand: ResourceDemand,
    /// In wall-clock time, so that every replica computes the same order.
    fairness: FairnessState,
}

/// The keys under one workspace limit, as the watch has shown them.
#[derive(Default)]
struct LimitView {
    /// Each claim and its revision.
    claims: BTreeMap<ReplicaId, (Claim, i64)>,
    /// Each job record and its revision.
    jobs: BTreeMap<RecordId, (StoredJob, i64)>,
    /// The highest revision of any entry applied.
    revision: i64,
}

impl LimitView {
    fn apply_entries(&mut self, entries: &[Entry]) {
        entries.iter().for_each(|entry| self.apply_entry(entry));
    }

    fn apply_entry(&mut self, entry: &Entry) {
        self.revision = self.revision.max(entry.revision);
        match entry.key {
            Key::Report(id) if entry.exists() => {
                // A damaged claim keeps its last value, or else reserves the entire limit.
                let mut fallback = Claim::default();
                fallback.allocation.reserved = u32::MAX;
                let stored = self.claims.entry(id).or_insert((fallback, 0));
                *stored = (entry.parse_or_log().unwrap_or(stored.0), entry.revision);
            }
            Key::Report(id) => drop(self.claims.remove(&id)),
            Key::Job(id) if !entry.exists() => drop(self.jobs.remove(&id)),
            Key::Job(id) => self
                .jobs
                .extend(entry.parse_or_log().map(|job| (id, (job, entry.revision)))),
            _ => {}
        }
    }
}

pub struct WorkspaceAllocator {
    context: Arc<ReplicaContext>,
    replica_id: ReplicaId,
    share_key: ShareKey,
    workspace: Workspace,
    keys: Keys,
    report_receiver: watch::Receiver<ResourceDemand>,
    /// The workspace's usage when it last changed, and that time.
    last_activity: (Usage, Instant),
    /// Whether a request got no answer, so that a creation of the claim may still reach etcd.
    needs_tombstone: bool,
}

impl WorkspaceAllocator {
    /// Returns an allocator for each share that has none.
    pub fn create_for_new_shares(
        context: &Arc<ReplicaContext>,
        replica_id: ReplicaId,
    ) -> Vec<Self> {
        let mut transfers = context.state.lock_transfers();
        let share_keys = std::mem::take(&mut transfers.new_share_keys);
        let create_allocator = |share_key: ShareKey| {
            let share = &transfers.workspace_shares[&share_key];
            Self {
                context: context.clone(),
                replica_id,
                keys: (context.client.keys).for_workspace_limit(share.kind.into(), &share_key.0),
                share_key,
                workspace: share.workspace.clone(),
                report_receiver: share.report_sender.subscribe(),
                last_activity: (Usage::default(), Instant::now()),
                needs_tombstone: false,
            }
        };
        share_keys.into_iter().map(create_allocator).collect()
    }

    /// Runs until the share is idle, then deletes or empties the claim.
    pub async fn run(mut self) {
        let log_error = |error| tracing::debug!(%error, "retrying a workspace share");
        let revision = loop {
            match self.allocate_until_idle().await {
                Ok(revision) => break revision,
                Err(error) => {
                    self.needs_tombstone |= is_unacknowledged(&error);
                    log_error(error);
                }
            }
            sleep(RETRY_DELAY).await;
        };
        // If a new allocator for this share has written since, the comparison fails.
        let (keys, key) = (&self.keys, Key::Report(self.replica_id));
        let operation = match self.needs_tombstone {
            true => keys.put_with_lease(self.replica_id.0, key, &Claim::default()),
            false => keys.delete(key),
        };
        let client = &self.context.client;
        while let Err(error) = client
            .commit([keys.compare_revision(key, revision)], [operation.clone()])
            .await
        {
            log_error(error);
            sleep(RETRY_DELAY).await;
        }
    }

    /// Returns the revision of this replica's claim.
    async fn allocate_until_idle(&mut self) -> Result<i64, FleetError> {
        let (client, mut view) = (self.context.client.clone(), LimitView::default());
        let range = self.keys.get_full_range();
        let mut watcher =
            RangeWatcher::open(&client, &range, |entry| view.apply_entry(&entry)).await?;
        loop {
            if self.remove_share_if_idle() {
                return Ok(view.claims.get(&self.replica_id).map_or(0, |claim| claim.1));
            }
            let min_revision = self.update_claim(&view).await?;
            while view.revision < min_revision {
                view.apply_entries(&watcher.receive_changes().await?);
            }
            if min_revision == 0 {
                tokio::select! {
                    entries = watcher.receive_changes() => view.apply_entries(&entries?),
                    Ok(()) = self.report_receiver.changed() => {}
                    () = sleep(ALLOCATION_PERIOD) => {}
                }
            }
        }
    }

    /// Returns `true` if the share was removed. The limit is set to 0 before the load is read, so
    /// that no job can start in between.
    fn remove_share_if_idle(&mut self) -> bool {
        let usage = self.workspace.usage();
        if usage != self.last_activity.0 || self.report_receiver.borrow().has_waiters {
            self.last_activity = (usage, Instant::now());
        }
        let has_limit = self.share_key.1.get_limit(&self.workspace).is_some();
        if has_limit && self.last_activity.1.elapsed() < IDLE_TIMEOUT {
            return false;
        }
        self.set_allocation(Allocation::default());
        let mut transfers = self.context.state.lock_transfers();
        let share = transfers.workspace_shares.get(&self.share_key);
        let has_waiters = share.is_some_and(|share| share.transfer_queue.get_waiter_count() > 0);
        if has_waiters || (has_limit && self.read_used_cores() > 0) {
            self.last_activity.1 = Instant::now();
            return false;
        }
        transfers.workspace_shares.remove(&self.share_key);
        true
    }

    fn read_used_cores(&self) -> u32 {
        self.share_key.1.select(self.workspace.get_load())
    }

    fn set_allocation(&self, allocation: Allocation) {
        let state = &self.context.state;
        let mut transfers = state.lock_transfers();
        if let Some(share) = transfers.workspace_shares.get_mut(&self.share_key)
            && std::mem::replace(&mut share.allocation, allocation) != allocation
        {
            let shares = transfers.get_workspace_shares(&self.workspace);
            // A larger share can grant queued jobs, whose wakers may submit.
            drop(transfers);
            self.workspace.set_share(shares);
            state.sample_request.notify_one();
        }
    }

    /// Computes this replica's allocation, and commits it if it has changed. Returns the revision
    /// of the commit, or 0 if there was none.
    async fn update_claim(&mut self, view: &LimitView) -> Result<i64, FleetError> {
        let Some(limit) = self.share_key.1.get_limit(&self.workspace) else {
            return Ok(0);
        };
        let (stored, stored_revision) = view
            .claims
            .get(&self.replica_id)
            .copied()
            .unwrap_or_default();
        let mut claim = Claim {
            demand: *self.report_receiver.borrow_and_update(),
            ..stored
        };
        // Jobs adopted from another replica are in the local load, and become part of this claim.
        let (adopted_jobs, withheld_cores) = self.classify_jobs(view);
        let applied_limit = self.publish_other_claims(view, withheld_cores);
        // After a failed write, the stored limit can differ from the applied one.
        claim.allocation.limit = stored.allocation.limit.min(applied_limit);

        self.allocate(&mut claim, view, limit.saturating_sub(withheld_cores));
        let is_increase = claim.allocation.limit > applied_limit;
        if !is_increase {
            self.set_allocation(claim.allocation);
        }
        // The load is read after the decrease, so it bounds the usage until the next increase.
        claim.allocation.reserved = claim.allocation.limit.max(self.read_used_cores());
        if claim == stored && !is_increase && adopted_jobs.is_empty() {
            return Ok(0);
        }

        let (keys, key) = (&self.keys, Key::Report(self.replica_id));
        let mut conditions = vec![
            keys.compare_all_reports(view.revision),
            keys.compare_revision(key, stored_revision),
        ];
        let mut operations = vec![keys.put_with_lease(self.replica_id.0, key, &claim)];
        for id in adopted_jobs.into_iter().take(MAX_OPERATIONS) {
            let (job, revision) = &view.jobs[&id];
            conditions.push(keys.compare_revision(Key::Job(id), *revision));
            operations.push(keys.put(
                Key::Job(id),
                &StoredJob {
                    owner: self.replica_id,
                    ..job.clone()
                },
            ));
        }
        let revision = self.context.client.commit(conditions, operations).await?;
        if revision.is_some() {
            self.set_allocation(claim.allocation);
        }
        Ok(revision.unwrap_or(0))
    }

    /// Passes the other replicas' load to the share, and returns the share's current limit.
    fn publish_other_claims(&self, view: &LimitView, withheld_cores: u32) -> u32 {
        let mut others = Totals {
            used: PerResource::new(withheld_cores, 0),
            ..Totals::default()
        };
        for (_, (claim, _)) in view.claims.iter().filter(|(id, _)| **id != self.replica_id) {
            others.used = others
                .used
                .saturating_add(PerResource::new(claim.demand.used, 0));
            others.waiting = others
                .waiting
                .saturating_add(PerResource::new(claim.demand.waiting, 0));
            others.replica_count += 1;
        }
        let mut transfers = self.context.state.lock_transfers();
        transfers
            .workspace_shares
            .get_mut(&self.share_key)
            .map_or(0, |share| {
                share.others = others;
                share.allocation.limit
            })
    }

    /// Returns the jobs that this replica has adopted but not yet claimed, and the cores of the
    /// other jobs whose owner has no claim.
    fn classify_jobs(&self, view: &LimitView) -> (Vec<RecordId>, u32) {
        let (mut adopted_jobs, mut withheld_cores) = (Vec::new(), 0_u32);
        for (id, (job, _)) in &view.jobs {
            if job.owner == self.replica_id || view.claims.contains_key(&job.owner) {
                continue;
            }
            match self.context.has_adopted_job(*id) {
                true => adopted_jobs.push(*id),
                false => withheld_cores = withheld_cores.saturating_add(job.cores),
            }
        }
        (adopted_jobs, withheld_cores)
    }

    fn allocate(&self, claim: &mut Claim, view: &LimitView, total: u32) {
        let get_input = |claim: &Claim| AllocationInput {
            allocation: claim.allocation,
            demand: claim.demand,
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        claim.fairness.update(get_input(claim), now);
        let mut claims: BTreeMap<_, _> = view
            .claims
            .iter()
            .map(|(id, (claim, _))| (*id, *claim))
            .collect();
        claims.insert(self.replica_id, *claim);
        let inputs: Vec<_> = claims
            .values()
            .map(|claim| (claim.fairness, get_input(claim)))
            .collect();
        let own_index = claims.range(..self.replica_id).count();
        claim.allocation = allocate_resource(total, &inputs)[own_index];
    }
}
