//! Saves the usage and the smoothing debt of a gateway that is not in a fleet.
//!
//! `usage.json` has every workspace's total, and is rewritten rarely. `checkpoint.json` has the
//! ledger and the totals that have changed since. A total never decreases, so loading takes the
//! maximum of the two, and a crash between the two writes loses nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use vcore::fabric::{Capacity, Ledger, Usage};

use super::activity::WorkspaceActivity;
use super::directory::StateDirectory;
use crate::telemetry::{ErrorCause, report_error};

const FORMAT: u32 = 1;
const TOTALS_FILE: &str = "usage";
const CHECKPOINT_FILE: &str = "checkpoint";

/// Half of the second that a crash may lose. The other half is for the write.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// `checkpoint.json` is not compacted while it has at most this many workspaces.
const COMPACTION_THRESHOLD: usize = 256;

pub type UsageMap = BTreeMap<String, Usage>;

#[derive(Serialize, Deserialize)]
struct Checkpoint<Workspaces> {
    saved_at: SystemTime,
    ledger: Ledger,
    workspaces: Workspaces,
}

pub struct UsageStore {
    directory: StateDirectory,
    capacity: Capacity,
    /// The usage of earlier processes. It is not added to `capacity`, whose counters would appear
    /// to Prometheus to reset from their whole value after a crash.
    restored: Arc<UsageMap>,
    activity: WorkspaceActivity,
    /// The workspaces that had jobs at the last checkpoint.
    busy_names: HashSet<String>,
    /// The totals that are newer than `usage.json`.
    changed: UsageMap,
    /// The number of workspaces in `usage.json`.
    compacted_count: usize,
    /// This process's total at the last checkpoint.
    saved_total: Usage,
    /// Entries written to `checkpoint.json` since the last compaction.
    written_count: usize,
}

impl UsageStore {
    /// Loads the saved state, and restores the ledger of `capacity`.
    pub fn open(directory: StateDirectory, capacity: Capacity) -> anyhow::Result<Self> {
        let totals = directory.load_file(TOTALS_FILE, FORMAT)?;
        let mut restored: UsageMap = totals.unwrap_or_default();
        if let Some(checkpoint) =
            directory.load_file::<Checkpoint<UsageMap>>(CHECKPOINT_FILE, FORMAT)?
        {
            // If the system clock has moved back, no debt is forgiven.
            let age = checkpoint.saved_at.elapsed().unwrap_or_default();
            capacity.restore_ledger(checkpoint.ledger, age);
            for (name, usage) in checkpoint.workspaces {
                let total = restored.entry(name).or_default();
                total.capacity = total.capacity.max(usage.capacity);
                total.autoscale = total.autoscale.max(usage.autoscale);
            }
            directory.save_file(TOTALS_FILE, FORMAT, &restored)?;
        }
        Ok(Self {
            directory,
            capacity,
            compacted_count: restored.len(),
            restored: Arc::new(restored),
            activity: WorkspaceActivity::default(),
            busy_names: HashSet::new(),
            changed: UsageMap::new(),
            saved_total: Usage::default(),
            written_count: 0,
        })
    }

    pub fn get_restored_usage(&self) -> Arc<UsageMap> {
        Arc::clone(&self.restored)
    }

    /// Every job with a workspace other than the default must be recorded in the result.
    pub fn get_activity(&self) -> WorkspaceActivity {
        self.activity.clone()
    }

    /// Saves periodically, and a last time once `stop_token` is cancelled. Returns that result.
    pub async fn run_checkpoints(mut self, stop_token: CancellationToken) -> anyhow::Result<()> {
        let mut delay = CHECKPOINT_INTERVAL;
        loop {
            let is_last = (tokio::time::timeout(delay, stop_token.cancelled()).await).is_ok();
            let start = Instant::now();
            let result;
            (result, self) =
                tokio::task::spawn_blocking(move || (self.save_checkpoint(), self)).await?;
            if is_last {
                return result;
            }
            if let Err(error) = result {
                report_error(ErrorCause::StateWriteFailed, &format_args!("{error:#}"));
            }
            delay = CHECKPOINT_INTERVAL.saturating_sub(start.elapsed());
        }
    }

    fn save_checkpoint(&mut self) -> anyhow::Result<()> {
        // Without new usage, the saved ledger and its age give the current debt.
        let total = self.capacity.usage();
        if total == self.saved_total {
            return Ok(());
        }
        self.read_active_workspaces();
        // Compact once the checkpoints have cost as much as a compaction does.
        self.written_count += self.changed.len();
        if self.changed.len() > COMPACTION_THRESHOLD && self.written_count >= self.compacted_count {
            let totals = add_usage(self.capacity.get_usage_by_workspace(), &self.restored);
            self.directory.save_file(TOTALS_FILE, FORMAT, &totals)?;
            (self.compacted_count, self.written_count) = (totals.len(), 0);
            self.changed.clear();
        }
        let checkpoint = Checkpoint {
            saved_at: SystemTime::now(),
            ledger: self.capacity.ledger(),
            workspaces: &self.changed,
        };
        (self.directory).save_file(CHECKPOINT_FILE, FORMAT, &checkpoint)?;
        self.saved_total = total;
        Ok(())
    }

    /// Updates `changed`. Only a workspace that had a job at the last checkpoint, or has submitted
    /// one since, can have new usage.
    fn read_active_workspaces(&mut self) {
        let mut names = self.activity.take_names();
        names.extend(self.busy_names.drain());
        self.busy_names
            .extend(self.capacity.jobs().into_iter().map(|job| job.workspace));
        names.extend(self.busy_names.iter().cloned());
        let workspaces = names
            .iter()
            .filter_map(|name| self.capacity.find_workspace(name));
        for workspace in workspaces.chain([self.capacity.default_workspace()]) {
            let restored = self.restored.get(workspace.name()).copied();
            let total = restored.unwrap_or_default() + workspace.usage();
            self.changed.insert(workspace.name().to_owned(), total);
        }
    }
}

/// Returns the sum for each workspace.
pub fn add_usage(mut totals: UsageMap, other: &UsageMap) -> UsageMap {
    for (name, &usage) in other {
        let total = totals.entry(name.clone()).or_default();
        *total = *total + usage;
    }
    totals
}
