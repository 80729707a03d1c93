//! Collects this process's usage from its capacity, saves it to the state file, and sends it to etcd.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::ReplicaState;
use super::state_file::StateFile;
use super::usage_backlog::{Backlog, BatchResult};
use crate::fabric::{Capacity, CoreTime, Usage};
use crate::fleet::allocation::get_report_interval;
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, GrpcCode, RecordId};
use crate::fleet::lock::lock;
use crate::fleet::records::{UsageByWorkspace, parse_usage};

/// How often usage is collected and saved. A crash loses at most this much.
const COLLECTION_PERIOD: Duration = Duration::from_secs(1);

/// How long a small amount of usage stays only in the state file, to save writes to etcd.
const MAX_FLUSH_DELAY: Duration = Duration::from_secs(10);

pub struct UsageWriter {
    shared: Arc<BlockingState>,
    /// The capacity's usage before it joined, which the fleet does not bill.
    usage_before_join: CoreTime,
    /// Held during a flush, so that one batch is in flight.
    flush_lock: tokio::sync::Mutex<()>,
}

/// The state that `UsageWriter` shares with its `spawn_blocking` tasks.
struct BlockingState {
    capacity: Capacity,
    /// Held during file I/O, so the replica's thread never locks it.
    collector: Mutex<Collector>,
    queue: Mutex<BacklogQueue>,
}

struct Collector {
    /// Each workspace's usage at the last collection.
    collected: HashMap<String, Usage>,
    file: Option<StateFile>,
    /// The contents of `file`.
    saved_backlogs: Vec<Backlog>,
}

struct BacklogQueue {
    /// The backlogs of earlier processes, and last this process's.
    backlogs: Vec<Backlog>,
    /// This process's collected usage under capacity billing.
    collected_usage: CoreTime,
    /// `collected_usage` when the latest batch was started.
    sent_usage: CoreTime,
    /// Whether the last save to the state file succeeded. `None` if there is no file.
    is_saved: Option<bool>,
    /// What neither etcd nor the state file had accepted when the writer was closed.
    lost_usage: CoreTime,
}

impl BacklogQueue {
    fn get_own_backlog(&mut self) -> &mut Backlog {
        self.backlogs
            .last_mut()
            .expect("this process has a backlog")
    }
}

impl UsageWriter {
    pub fn new(
        capacity: Capacity,
        directory: Option<&Path>,
        fleet_name: &str,
    ) -> Result<Self, FleetError> {
        let file = directory
            .map(|directory| StateFile::open(directory, fleet_name))
            .transpose()?;
        let saved_backlogs: Vec<Backlog> = file.as_ref().map_or(Ok(Vec::new()), StateFile::load)?;
        let collected: HashMap<String, Usage> =
            capacity.get_usage_by_workspace().into_iter().collect();
        let queue = BacklogQueue {
            backlogs: [&saved_backlogs[..], &[Backlog::new()]].concat(),
            collected_usage: CoreTime::ZERO,
            sent_usage: CoreTime::ZERO,
            is_saved: file.is_some().then_some(true),
            lost_usage: CoreTime::ZERO,
        };
        Ok(Self {
            usage_before_join: collected.values().map(|usage| usage.capacity).sum(),
            shared: Arc::new(BlockingState {
                capacity,
                collector: Mutex::new(Collector {
                    collected,
                    file,
                    saved_backlogs,
                }),
                queue: Mutex::new(queue),
            }),
            flush_lock: tokio::sync::Mutex::default(),
        })
    }

    /// Names this process's head record. It must be called before the first flush.
    pub fn set_head_id(&self, id: RecordId) {
        lock(&self.shared.queue).get_own_backlog().head_id = id;
    }

    /// This process's usage under capacity billing, recorded or not.
    pub(super) fn read_own_usage(&self) -> CoreTime {
        self.shared
            .capacity
            .usage()
            .capacity
            .saturating_sub(self.usage_before_join)
    }

    /// The upper bound on the part of `read_own_usage` that etcd has.
    pub(super) fn get_sent_usage(&self) -> CoreTime {
        lock(&self.shared.queue).sent_usage
    }

    /// Collects and flushes usage periodically, with or without a lease.
    pub async fn run_periodically(&self, client: &EtcdClient, state: &ReplicaState) -> Infallible {
        let collect_loop = async {
            loop {
                sleep(COLLECTION_PERIOD).await;
                self.run_blocking(BlockingState::collect_and_save).await;
            }
        };
        let flush_loop = async {
            let mut last_flush_time = None;
            loop {
                let replica_count = state.get_replica_count();
                if self.is_flush_due(last_flush_time, replica_count) {
                    match self.flush_usage(client).await {
                        Ok(()) => last_flush_time = Some(Instant::now()),
                        // The client logs the first failure.
                        Err(error) => tracing::debug!(%error, "cannot record usage"),
                    }
                }
                sleep(COLLECTION_PERIOD.max(get_report_interval(replica_count) * 5)).await;
            }
        };
        tokio::select! {
            never = collect_loop => never,
            never = flush_loop => never,
        }
    }

    /// Usage that is safe in the state file waits until it equals one second of an even share. That
    /// bounds the loss if the file is lost too.
    fn is_flush_due(&self, last_flush_time: Option<Instant>, replica_count: u32) -> bool {
        let even_share = self.shared.capacity.settings().limits.ceiling() / replica_count.max(1);
        let mut queue = lock(&self.shared.queue);
        queue.is_saved != Some(true)
            || last_flush_time.is_none_or(|time| time.elapsed() >= MAX_FLUSH_DELAY)
            || queue.get_own_backlog().unsent.sum_usage().total()
                >= CoreTime::of(even_share, COLLECTION_PERIOD)
    }

    async fn run_blocking(&self, task: fn(&BlockingState)) {
        let shared = self.shared.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || task(&shared)).await {
            tracing::error!(%error, "cannot collect usage");
        }
    }

    /// Records all usage until now in etcd. Cancel safe.
    pub async fn flush_usage(&self, client: &EtcdClient) -> Result<(), FleetError> {
        let _guard = self.flush_lock.lock().await;
        self.run_blocking(BlockingState::collect_usage).await;
        // The flush ends with the batch that empties the backlogs, even if more usage is collected
        // while that batch is in flight.
        let mut is_last_batch = false;
        while !is_last_batch {
            let (index, batch) = {
                let mut queue = lock(&self.shared.queue);
                let Some(index) = queue
                    .backlogs
                    .iter()
                    .position(|backlog| !backlog.is_empty())
                else {
                    break;
                };
                let batch = queue.backlogs[index].prepare_batch();
                queue.sent_usage = queue.collected_usage;
                is_last_batch = queue.backlogs[index..]
                    .iter()
                    .all(|backlog| backlog.unsent.0.is_empty())
                    && index + 1 == queue.backlogs.len();
                (index, batch)
            };
            // After a crash, the next process must retry this same batch.
            self.run_blocking(BlockingState::save_backlogs).await;
            let result = batch.commit(client).await?;
            is_last_batch &= matches!(result, BatchResult::Recorded);
            lock(&self.shared.queue).backlogs[index].finish_batch(result);
        }
        Ok(())
    }

    /// Saves what is unrecorded, logs it, and unlocks the state file.
    pub async fn close(&self) {
        self.run_blocking(BlockingState::collect_and_save).await;
        self.run_blocking(|shared| lock(&shared.collector).file = None)
            .await;
        let mut queue = lock(&self.shared.queue);
        let usage: CoreTime = queue.backlogs.iter().map(Backlog::sum_usage).sum();
        let vcore_hours = usage.vcore_hours();
        match queue.is_saved {
            _ if usage == CoreTime::ZERO => {}
            Some(true) => tracing::warn!(
                vcore_hours,
                "unrecorded usage is saved, and will be recorded at the next start"
            ),
            _ => {
                queue.lost_usage = usage;
                tracing::error!(
                    vcore_hours,
                    "usage is lost: it is in neither etcd nor a state file"
                );
            }
        }
    }

    pub fn get_lost_usage(&self) -> CoreTime {
        lock(&self.shared.queue).lost_usage
    }

    /// Records this process's usage if etcd accepts it, and sums all usage records.
    pub async fn read_fleet_usage(
        &self,
        client: &EtcdClient,
    ) -> Result<BTreeMap<String, Usage>, FleetError> {
        match self.flush_usage(client).await {
            // The stored usage can still be read from a full etcd.
            Err(error) if !GrpcCode::ResourceExhausted.matches(&error) => return Err(error),
            _ => {}
        }
        let mut sum = UsageByWorkspace::default();
        sum.add_usage(Capacity::DEFAULT_WORKSPACE.to_owned(), Usage::default());
        let add_entry = |entry| sum.merge(parse_usage(&entry).unwrap_or_default());
        client
            .scan_range(&client.keys.get_usage_range(), 0, add_entry)
            .await?;
        Ok(sum.0)
    }
}

impl BlockingState {
    fn collect_and_save(&self) {
        self.collect_usage();
        self.save_backlogs();
    }

    /// Adds each workspace's usage since the last collection to this process's backlog.
    fn collect_usage(&self) {
        let mut collector = lock(&self.collector);
        let mut increases = UsageByWorkspace::default();
        for (name, usage) in self.capacity.get_usage_by_workspace() {
            let previous = collector.collected.get(&name).copied().unwrap_or_default();
            let increase = Usage {
                capacity: usage.capacity.saturating_sub(previous.capacity),
                autoscale: usage.autoscale.saturating_sub(previous.autoscale),
            };
            if increase != Usage::default() {
                collector
                    .collected
                    .insert(name.clone(), previous + increase);
                increases.add_usage(name, increase);
            }
        }
        let mut queue = lock(&self.queue);
        queue.collected_usage += increases.sum_capacity_usage();
        queue.get_own_backlog().unsent.merge(increases);
    }

    fn save_backlogs(&self) {
        let mut collector = lock(&self.collector);
        let Some(file) = &collector.file else {
            return;
        };
        let mut backlogs = lock(&self.queue).backlogs.clone();
        backlogs.retain(|backlog| !backlog.is_empty());
        if backlogs == collector.saved_backlogs {
            return;
        }
        let result = file.save(&backlogs);
        let was_saved = lock(&self.queue).is_saved.replace(result.is_ok());
        match result {
            Ok(()) => collector.saved_backlogs = backlogs,
            Err(error) if was_saved == Some(true) => {
                tracing::error!(%error, "cannot save unrecorded usage")
            }
            Err(error) => tracing::debug!(%error, "cannot save unrecorded usage"),
        }
    }
}
