//! The shared handle of a gateway's Livy jobs, and their recovery.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use vcore::fabric::{Capacity, JobId};

use super::job::{JobKey, Permit, Phase, SavedJob, TrackedJob};
use super::job_log::JobLog;
use super::journal::Journal;
use super::registry::Registry;
use super::store::JobStore;
use crate::settings::LivySettings;
use crate::state::StateDirectory;

pub struct Tracker {
    pub(super) settings: LivySettings,
    pub(super) store: Arc<JobStore>,
    registry: Mutex<Registry>,
}

/// How Livy identifies a job.
pub struct LivyLabel {
    /// `None` until the create is answered.
    pub id: Option<String>,
    pub name: Option<String>,
    /// Whether its create request is in flight.
    pub is_creating: bool,
}

impl Tracker {
    /// Restores the jobs in `directory`, which hold their cores until a poll shows their end.
    pub fn open(
        capacity: &Capacity,
        directory: Option<StateDirectory>,
        settings: LivySettings,
    ) -> anyhow::Result<Arc<Self>> {
        let journal = directory.map(Journal::open).transpose()?;
        let saved_jobs = journal.as_ref().map(|journal| journal.get_jobs().clone());
        let tracker = Self::new(capacity, JobStore::Local(Mutex::new(journal)), settings)?;
        for (key, saved) in saved_jobs.unwrap_or_default() {
            let mut registry = tracker.lock_registry();
            let permit = registry.restore_permit(&saved)?;
            tracker.insert_recovered_job(&mut registry, key, saved, permit);
        }
        Ok(tracker)
    }

    /// Spawns a task that tracks each job that `fleet` adopts.
    #[cfg(feature = "etcd")]
    pub fn open_in_fleet(
        fleet: vcore::fleet::Fleet,
        settings: LivySettings,
    ) -> anyhow::Result<Arc<Self>> {
        let store = super::fleet_store::FleetStore::start(fleet.clone());
        let tracker = Self::new(fleet.capacity(), JobStore::Fleet(store.clone()), settings)?;
        let task_tracker = Arc::clone(&tracker);
        tokio::spawn(async move {
            let mut unreadable_jobs = Vec::new();
            while let Some(adopted) = fleet.receive_adopted_job().await {
                let mut registry = task_tracker.lock_registry();
                let key = registry.next_key;
                match store.insert_record(key, adopted.record) {
                    Ok(saved) => {
                        let permit = Permit::Restored(adopted.job);
                        task_tracker.insert_recovered_job(&mut registry, key, saved, permit);
                    }
                    Err(error) => {
                        tracing::error!(%error, "an adopted job record is unreadable; its cores stay held");
                        unreadable_jobs.push(adopted.job);
                    }
                }
            }
        });
        Ok(tracker)
    }

    fn new(
        capacity: &Capacity,
        store: JobStore,
        settings: LivySettings,
    ) -> anyhow::Result<Arc<Self>> {
        let job_log = settings.job_log.clone().map(JobLog::open).transpose()?;
        let store = Arc::new(store);
        let registry = Registry::new(capacity.clone(), Arc::clone(&store), job_log);
        Ok(Arc::new(Self {
            settings,
            store,
            registry: Mutex::new(registry),
        }))
    }

    fn insert_recovered_job(
        &self,
        registry: &mut Registry,
        key: JobKey,
        saved: SavedJob,
        permit: Permit,
    ) {
        let phase = match saved.ids.is_empty() {
            true => Phase::Unconfirmed(Instant::now() + self.settings.search_timeout),
            false => Phase::Running,
        };
        registry.insert_stored_job(key, TrackedJob::new(saved, phase, Some(permit), None));
    }

    pub(super) fn lock_registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn list_labels(&self) -> HashMap<JobId, LivyLabel> {
        let registry = self.lock_registry();
        let labels = registry.jobs.values().filter_map(|job| {
            let label = LivyLabel {
                id: (!job.saved.ids.is_empty()).then(|| job.saved.ids.join(",")),
                name: job.saved.name.clone(),
                is_creating: job.phase == Phase::Creating,
            };
            Some((job.permit.as_ref()?.get_job().id(), label))
        });
        labels.collect()
    }

    /// Returns the cores of the jobs that need no request in flight, which a drain does not wait for.
    pub fn sum_detached_cores(&self) -> u32 {
        let registry = self.lock_registry();
        let jobs = registry
            .jobs
            .values()
            .filter(|job| job.phase != Phase::Creating);
        jobs.filter_map(|job| job.permit.as_ref())
            .map(|permit| permit.get_job().cores())
            .sum()
    }

    /// Waits until every change is stored.
    pub async fn flush_store(&self) {
        self.store.wait_for_writes().await;
        self.store.sync_to_disk().await;
    }
}
