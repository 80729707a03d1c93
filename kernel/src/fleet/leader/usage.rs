//! Sums the usage records for the summary, merges them, and saves the smoothing ledger.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::usage_merge::{Merge, RecordInfo};
use crate::fabric::{CoreTime, Ledger};
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{Entry, Key, RangeWatcher, RecordId};
use crate::fleet::lock::lock;
use crate::fleet::records::{Summary, UsageRecord, parse_usage};
use crate::fleet::replica::ReplicaContext;

const MAINTENANCE_PERIOD: Duration = Duration::from_millis(250);

/// The delay before all usage records are read again after an error.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The ledger is saved once in this many lease TTLs, or once in a timepoint if that is shorter.
const LEASES_BETWEEN_SAVES: u32 = 3;

/// A large ledger is saved less often, to keep below this rate. A replica that restores an older
/// ledger charges the usage since then when it joins.
const MAX_LEDGER_BYTES_PER_SECOND: u32 = 64;

/// What the leader's allocation and usage tasks tell each other.
#[derive(Default)]
pub struct UsageStatus {
    /// All recorded usage under capacity billing, once the records have been read.
    pub total_usage: Cell<Option<CoreTime>>,
    pub is_ledger_damaged: Cell<bool>,
}

pub async fn run_usage_loop(context: &ReplicaContext, status: &UsageStatus) -> Infallible {
    let mut last_save = None;
    loop {
        let Err(error) = UsageAggregator::default()
            .run(context, status, &mut last_save)
            .await;
        // The client and the parser log the first failure.
        tracing::debug!(%error, "restarting usage aggregation");
        sleep(RESTART_DELAY).await;
    }
}

/// The last save of the ledger.
#[derive(Clone, Copy)]
struct LedgerSave {
    next_save_time: Instant,
    total_usage: CoreTime,
    limits_revision: i64,
}

#[derive(Default)]
struct UsageAggregator {
    /// The readable usage records.
    records: BTreeMap<RecordId, RecordInfo>,
    /// The usage under capacity billing in each key. A damaged key keeps its last value.
    usage_by_path: BTreeMap<String, CoreTime>,
    total_usage: CoreTime,
    /// A damaged key whose last value is unknown.
    damaged_path: Option<String>,
    is_compacted_usage_damaged: bool,
    revision: i64,
}

impl UsageAggregator {
    async fn run(
        mut self,
        context: &ReplicaContext,
        status: &UsageStatus,
        last_save: &mut Option<LedgerSave>,
    ) -> Result<Infallible, FleetError> {
        let (client, range) = (&context.client, context.client.keys.get_usage_range());
        let mut watcher =
            RangeWatcher::open(client, &range, |entry| self.apply_entry(&entry)).await?;
        if let Some(path) = self.damaged_path.take() {
            // The summary still includes the damaged records, and must not decrease.
            let summary: Summary = client.read_value(Key::Summary).await?.unwrap_or_default();
            self.set_usage(path, Some(summary.usage.saturating_sub(self.total_usage)));
        }
        loop {
            status.total_usage.set(Some(self.total_usage));
            self.save_ledger_if_due(context, status, last_save).await?;
            let merge = Merge::plan(&self.records, !self.is_compacted_usage_damaged);
            if let Some(merge) = merge
                && let Some(revision) = merge.commit(client).await?
            {
                while self.revision < revision {
                    self.apply_entries(&watcher.receive_changes().await?);
                }
                continue;
            }
            let deadline = Instant::now() + MAINTENANCE_PERIOD;
            while Instant::now() < deadline
                && let Ok(entries) = timeout_at(deadline, watcher.receive_changes()).await
            {
                self.apply_entries(&entries?);
            }
        }
    }

    fn apply_entries(&mut self, entries: &[Entry]) {
        entries.iter().for_each(|entry| self.apply_entry(entry));
    }

    fn apply_entry(&mut self, entry: &Entry) {
        self.revision = self.revision.max(entry.revision);
        let usage = if let Key::Usage(id) = entry.key {
            self.records.remove(&id);
            entry.parse_or_log().map(|record: UsageRecord| {
                let (written_at, partition) = (record.written_at, record.partition);
                self.records.insert(
                    id,
                    RecordInfo {
                        byte_count: entry.get_byte_count(),
                        written_at,
                        partition,
                    },
                );
                record.workspaces
            })
        } else {
            let usage = parse_usage(entry);
            self.is_compacted_usage_damaged = entry.exists() && usage.is_none();
            usage
        };
        if usage.is_some() || !entry.exists() {
            self.set_usage(
                entry.path.clone(),
                usage.map(|usage| usage.sum_capacity_usage()),
            );
        } else if !self.usage_by_path.contains_key(&entry.path) {
            self.damaged_path = Some(entry.path.clone());
        }
    }

    fn set_usage(&mut self, path: String, usage: Option<CoreTime>) {
        let old_usage = match usage {
            Some(usage) => self.usage_by_path.insert(path, usage),
            None => self.usage_by_path.remove(&path),
        };
        self.total_usage = (self.total_usage + usage.unwrap_or_default())
            .saturating_sub(old_usage.unwrap_or_default());
    }

    async fn save_ledger_if_due(
        &self,
        context: &ReplicaContext,
        status: &UsageStatus,
        last_save: &mut Option<LedgerSave>,
    ) -> Result<(), FleetError> {
        let (now, limits_revision) = (Instant::now(), *lock(&context.limits_revision));
        // A restore advances the ledger from `saved_at` at the current SKU's rate, so a change of
        // the limits needs a new save.
        let is_due = |last: LedgerSave| {
            last.limits_revision != limits_revision
                || (last.total_usage != self.total_usage && now >= last.next_save_time)
        };
        if !last_save.is_none_or(is_due) && !status.is_ledger_damaged.get() {
            return Ok(());
        }
        let (client, ledger) = (&context.client, context.build_saved_ledger());
        client
            .commit([], [client.keys.put(Key::Ledger, &ledger)])
            .await?;
        status.is_ledger_damaged.set(false);
        let byte_count = serde_json::to_vec(&ledger).map_or(0, |json| json.len());
        let period = (Ledger::TIMEPOINT.min(context.options.lease_ttl * LEASES_BETWEEN_SAVES))
            .max(Duration::from_secs(byte_count as u64) / MAX_LEDGER_BYTES_PER_SECOND);
        *last_save = Some(LedgerSave {
            next_save_time: now + period,
            total_usage: self.total_usage,
            limits_revision,
        });
        Ok(())
    }
}
