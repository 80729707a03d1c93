//! Where tracked jobs are kept for a restart.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "etcd")]
use super::fleet_store::FleetStore;
use super::job::{JobKey, Permit, SavedJob};
use super::journal::Journal;
use crate::telemetry::{ErrorCause, report_error};

pub enum JobStore {
    /// The journal is `None` without a state directory.
    Local(Mutex<Option<Journal>>),
    #[cfg(feature = "etcd")]
    Fleet(FleetStore),
}

impl JobStore {
    /// In a fleet, a job that this replica does not track can belong to another.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    pub fn save_job(&self, key: JobKey, job: &SavedJob) {
        match self {
            Self::Local(journal) => write_job(journal, key, Some(job)),
            #[cfg(feature = "etcd")]
            Self::Fleet(store) => store.save_job(key, job),
        }
    }

    /// Releases `permit` once the job is removed.
    pub fn remove_job(&self, key: JobKey, permit: Option<Permit>) {
        match self {
            Self::Local(journal) => {
                write_job(journal, key, None);
                drop(permit);
            }
            #[cfg(feature = "etcd")]
            Self::Fleet(store) => store.remove_job(key, permit),
        }
    }

    /// Waits until earlier changes would survive a crash of this process.
    pub async fn wait_for_writes(&self) {
        #[cfg(feature = "etcd")]
        if let Self::Fleet(store) = self {
            store.flush_operations().await;
        }
    }

    /// Makes earlier changes survive a power failure.
    pub async fn sync_to_disk(&self) {
        let file = match self {
            Self::Local(journal) => lock_journal(journal)
                .as_mut()
                .map(Journal::take_unsynced_file),
            #[cfg(feature = "etcd")]
            Self::Fleet(_) => None,
        };
        let sync_file = async {
            match file.transpose()?.flatten() {
                Some(file) => tokio::task::spawn_blocking(move || file.sync_data()).await?,
                None => Ok(()),
            }
        };
        report_failure(sync_file.await);
    }

    /// Returns `false` if another replica will adopt the job, or it could not be recorded.
    #[cfg_attr(not(feature = "etcd"), expect(unused_variables))]
    pub fn owns_job(&self, key: JobKey) -> bool {
        match self {
            Self::Local(_) => true,
            #[cfg(feature = "etcd")]
            Self::Fleet(store) => store.owns_job(key),
        }
    }
}

fn lock_journal(journal: &Mutex<Option<Journal>>) -> MutexGuard<'_, Option<Journal>> {
    journal.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_job(journal: &Mutex<Option<Journal>>, key: JobKey, job: Option<&SavedJob>) {
    if let Some(journal) = &mut *lock_journal(journal) {
        report_failure(journal.write_job(key, job));
    }
}

fn report_failure(result: io::Result<()>) {
    if let Err(error) = result {
        report_error(
            ErrorCause::StateWriteFailed,
            &format_args!("cannot save Livy jobs: {error}"),
        );
    }
}
