//! The table of tracked jobs, and its state transitions. Each one is written to the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Context;
use vcore::fabric::Capacity;

use super::job::{Credential, JobKey, Permit, Phase, SavedJob, TrackedJob};
use super::job_log::JobLog;
use super::protocol::{Collection, JobKind, JobStatus, is_apache_id};
use super::store::JobStore;
use crate::telemetry::{ErrorCause, report_error};

/// The outcome of a job that the upstream no longer has.
pub const NOT_FOUND: &str = "not_found";

pub struct Registry {
    pub jobs: BTreeMap<JobKey, TrackedJob>,
    pub next_key: JobKey,
    /// By collection key and Livy id.
    keys_by_id: HashMap<(String, String), JobKey>,
    capacity: Capacity,
    store: Arc<JobStore>,
    job_log: Option<JobLog>,
}

impl Registry {
    pub fn new(capacity: Capacity, store: Arc<JobStore>, job_log: Option<JobLog>) -> Self {
        Self {
            jobs: BTreeMap::new(),
            next_key: 0,
            keys_by_id: HashMap::new(),
            capacity,
            store,
            job_log,
        }
    }

    pub fn find_key(&self, collection: &Collection, id: &str) -> Option<JobKey> {
        self.keys_by_id
            .get(&(collection.to_key(), id.to_owned()))
            .copied()
    }

    /// Iterates over the jobs of `collection`, from the oldest.
    pub fn iter_collection(
        &self,
        collection: &Collection,
    ) -> impl DoubleEndedIterator<Item = (JobKey, &TrackedJob)> {
        (self.jobs.iter().map(|(key, job)| (*key, job))).filter(|(_, job)| {
            job.saved
                .collection
                .path
                .eq_ignore_ascii_case(&collection.path)
        })
    }

    /// Takes cores, whatever the limits, for a job that is already running.
    pub fn restore_permit(&self, job: &SavedJob) -> anyhow::Result<Permit> {
        let restored = self
            .capacity
            .workspace(&job.workspace)?
            .restore_job(job.trigger, job.cores);
        let context = || {
            format!(
                "cannot count the {} cores of Livy job {:?}",
                job.cores, job.ids
            )
        };
        restored.map(Permit::Restored).with_context(context)
    }

    pub fn add_job(&mut self, job: TrackedJob) -> JobKey {
        let key = self.next_key;
        self.store.save_job(key, &job.saved);
        self.insert_stored_job(key, job);
        key
    }

    /// Inserts a job that the store already has.
    pub fn insert_stored_job(&mut self, key: JobKey, job: TrackedJob) {
        self.next_key = self.next_key.max(key + 1);
        for id in &job.saved.ids {
            self.keys_by_id
                .insert((job.saved.collection.to_key(), id.clone()), key);
        }
        self.jobs.insert(key, job);
    }

    /// Gives a job its Livy id.
    pub fn confirm_job(&mut self, key: JobKey, status: &JobStatus) {
        let Some(job) = self.jobs.get(&key) else {
            return;
        };
        let collection = job.saved.collection.clone();
        // The server has restarted, and with it the ids.
        if let Some(old_key) = self.find_key(&collection, &status.id) {
            self.end_job(old_key, &status.id, NOT_FOUND);
        }
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        job.phase = Phase::Running;
        job.saved.ids.push(status.id.clone());
        job.saved.name = status.name.clone().or(job.saved.name.take());
        self.keys_by_id
            .insert((collection.to_key(), status.id.clone()), key);
        self.store.save_job(key, &job.saved);
        self.update_job(key, status);
    }

    /// Applies what the upstream says about `status.id`.
    pub fn update_job(&mut self, key: JobKey, status: &JobStatus) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        let differs = |old: &Option<String>, new: &Option<String>| {
            old.is_some() && new.is_some() && old != new
        };
        let is_id_reused = is_apache_id(&status.id)
            && (differs(&job.saved.name, &status.name)
                || differs(&job.saved.application_id, &status.application_id));
        if is_id_reused {
            self.end_job(key, &status.id, NOT_FOUND);
        } else if let Some(state) = status.get_terminal_state() {
            self.end_job(key, &status.id, state);
        } else if job.saved.application_id.is_none() && status.application_id.is_some() {
            job.saved.application_id.clone_from(&status.application_id);
            self.store.save_job(key, &job.saved);
            if job.saved.collection.kind == JobKind::HighConcurrencySession {
                self.merge_into_application(key);
            }
        }
    }

    /// Makes the sessions of one application hold one permit.
    fn merge_into_application(&mut self, key: JobKey) {
        let saved = self.jobs[&key].saved.clone();
        let owner_key = self
            .iter_collection(&saved.collection)
            .find_map(|(other_key, other)| {
                (other_key != key && other.saved.application_id == saved.application_id)
                    .then_some(other_key)
            });
        if let Some(owner_key) = owner_key
            && let Some(mut owner) = self.jobs.remove(&owner_key)
        {
            owner.saved.ids.extend(saved.ids);
            owner.phase = Phase::Running;
            self.store.save_job(owner_key, &owner.saved);
            self.remove_job(key, None);
            self.insert_stored_job(owner_key, owner);
        } else if self.jobs[&key].permit.is_none() {
            let permit = self.admit_unshared_session(&saved);
            let permit = permit.inspect_err(report_poll_error).ok();
            self.jobs.entry(key).and_modify(|job| job.permit = permit);
        }
    }

    /// Takes cores for a session that was forwarded without any, but got an application of its own.
    /// If it would have been refused, it is cancelled, so that the next poll deletes it.
    fn admit_unshared_session(&self, job: &SavedJob) -> anyhow::Result<Permit> {
        let workspace = self.capacity.workspace(&job.workspace)?;
        let refusal = match workspace.try_admit_owned(job.trigger, job.cores) {
            Ok(admitted) => return Ok(Permit::Restored(admitted)),
            Err(refusal) => refusal,
        };
        tracing::warn!(
            ids = ?job.ids,
            %refusal,
            "deleting a high-concurrency session whose new application does not fit"
        );
        let permit = self.restore_permit(job)?;
        self.capacity.cancel(permit.get_job().id());
        Ok(permit)
    }

    /// Applies a successful delete. Apache Livy answers after the job has stopped, and Fabric before.
    pub fn record_delete(&mut self, key: JobKey, id: &str) {
        if is_apache_id(id) {
            self.end_job(key, id, "killed");
        } else if let Some(job) = self.jobs.get_mut(&key)
            // The other sessions of the application keep running, and can still be cancelled.
            && job.saved.ids.len() == 1
        {
            job.phase = Phase::Stopping;
        }
    }

    /// Ends `id`. The cores are released with the last id of the application.
    pub fn end_job(&mut self, key: JobKey, id: &str, outcome: &str) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        match job.saved.ids.iter().position(|other| other == id) {
            None => {}
            Some(_) if job.saved.ids.len() == 1 => self.remove_job(key, Some(outcome)),
            Some(index) => {
                let id = job.saved.ids.remove(index);
                self.keys_by_id.remove(&(job.saved.collection.to_key(), id));
                self.store.save_job(key, &job.saved);
            }
        }
    }

    /// Releases a job's cores. With an `outcome`, it is written to the job log.
    pub fn remove_job(&mut self, key: JobKey, outcome: Option<&str>) {
        let Some(job) = self.jobs.remove(&key) else {
            return;
        };
        for id in &job.saved.ids {
            let index_key = (job.saved.collection.to_key(), id.clone());
            if self.keys_by_id.get(&index_key) == Some(&key) {
                self.keys_by_id.remove(&index_key);
            }
        }
        if let Some(outcome) = outcome.filter(|_| job.permit.is_some()) {
            self.log_job(&job.saved, outcome);
        }
        self.store.remove_job(key, job.permit);
    }

    pub fn log_job(&self, job: &SavedJob, outcome: &str) {
        if let Some(log) = &self.job_log {
            log.record_job(job, outcome);
        }
    }

    /// Switches the jobs that use `rejected` to their spare credential, if they have one.
    pub fn replace_credential(&mut self, rejected: &Credential) {
        for job in self
            .jobs
            .values_mut()
            .filter(|job| job.credential == *rejected)
        {
            job.credential = job.spare_credential.take().or(job.credential.take());
        }
    }
}

pub fn report_poll_error(error: &anyhow::Error) {
    report_error(ErrorCause::LivyPollFailed, &format_args!("{error:#}"));
}
