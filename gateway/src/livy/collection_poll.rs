//! Asks the upstream which jobs of one collection have ended, and deletes those that were cancelled.

use std::collections::{HashMap, HashSet};

use http::{HeaderMap, Method};

use super::client::{LivyClient, LivyError};
use super::job::{Credential, JobKey, Phase};
use super::protocol::{Collection, JobKind, JobStatus, is_apache_id};
use super::reconcile::{self, ListedJob, UntrackedJobs};
use super::registry::NOT_FOUND;
use super::tracker::Tracker;
use crate::routing::SharedRoutes;

/// Limits the requests of one poll if many tokens have expired.
const MAX_REJECTED_CREDENTIALS: usize = 16;

/// What one poll of a collection leaves for the next.
#[derive(Default)]
pub struct CollectionState {
    untracked: UntrackedJobs,
    /// Tracked ids that the last list did not have.
    missing_ids: HashSet<String>,
    /// Ids that Fabric lists as live, although a request for the job showed its end.
    stale_ids: HashSet<String>,
    pub has_failed: bool,
}

/// A tracked id at the start of a poll.
#[derive(Clone)]
struct PolledJob {
    key: JobKey,
    id: String,
    credential: Credential,
    is_stopping: bool,
    is_cancelled: bool,
}

/// One poll of one collection.
pub struct CollectionPoll<'a> {
    pub tracker: &'a Tracker,
    pub routes: &'a SharedRoutes,
    pub client: LivyClient,
    pub collection: &'a Collection,
    pub own_credential: &'a Credential,
    pub rejected_credentials: HashMap<Credential, http::StatusCode>,
}

impl CollectionPoll<'_> {
    pub async fn poll_collection(
        &mut self,
        state: &mut CollectionState,
        is_full: bool,
    ) -> Result<(), LivyError> {
        let (jobs, lost_credentials) = self.list_tracked_jobs();
        let unresolved = match self.collection.kind {
            JobKind::HighConcurrencySession => None,
            _ => match self
                .read_lists(state, &jobs, &lost_credentials, is_full)
                .await
            {
                Err(LivyError::NotFound) if !jobs.is_empty() || !lost_credentials.is_empty() => {
                    None
                }
                result => Some(result?),
            },
        };
        if unresolved.is_none() {
            // There is no list to search.
            reconcile::expire_lost_creates(&mut self.tracker.lock_registry(), self.collection);
        }
        let mut result = Ok(());
        let reads = unresolved
            .as_ref()
            .unwrap_or(&jobs)
            .iter()
            .map(|job| (Method::GET, job));
        let cancelled = jobs
            .iter()
            .filter(|job| job.is_cancelled && !job.is_stopping);
        let requests: Vec<_> = reads
            .chain(cancelled.map(|job| (Method::DELETE, job)))
            .collect();
        for (method, job) in requests {
            match self.send_job_request(method, job).await {
                Err(error @ LivyError::Throttled(_)) => return Err(error),
                Err(error) => result = Err(error),
                Ok(()) => {}
            }
        }
        let rejected = lost_credentials
            .iter()
            .find_map(|credential| self.rejected_credentials.get(credential));
        rejected.map_or(result, |status| Err(LivyError::Unauthorized(*status)))
    }

    /// Returns the tracked ids from the newest, and the credentials of the lost creates.
    fn list_tracked_jobs(&self) -> (Vec<PolledJob>, Vec<Credential>) {
        let (mut jobs, mut lost_credentials) = (Vec::new(), Vec::new());
        let registry = self.tracker.lock_registry();
        for (key, job) in registry.iter_collection(self.collection).rev() {
            let credential = self
                .own_credential
                .clone()
                .or_else(|| job.credential.clone());
            if matches!(job.phase, Phase::Unconfirmed(_)) {
                lost_credentials.push(credential.clone());
            }
            jobs.extend(job.saved.ids.iter().map(|id| {
                PolledJob {
                    key,
                    id: id.clone(),
                    credential: credential.clone(),
                    is_stopping: job.phase == Phase::Stopping,
                    is_cancelled: job
                        .permit
                        .as_ref()
                        .is_some_and(|permit| permit.get_job().is_cancelled()),
                }
            }));
        }
        (jobs, lost_credentials)
    }

    /// Lists the collection with as few credentials as show every job. Returns the jobs that need a
    /// request of their own.
    async fn read_lists(
        &mut self,
        state: &mut CollectionState,
        jobs: &[PolledJob],
        lost_credentials: &[Credential],
        is_full: bool,
    ) -> Result<Vec<PolledJob>, LivyError> {
        let tracker = self.tracker;
        let looks_for_untracked = tracker.store.is_local() || !lost_credentials.is_empty();
        let needs_all_pages = looks_for_untracked
            && (is_full || !lost_credentials.is_empty() || !state.untracked.is_empty());
        let mut unseen: HashMap<&str, &PolledJob> =
            jobs.iter().map(|job| (&*job.id, job)).collect();
        let (mut unresolved, mut listed, mut tried) = (Vec::new(), Vec::new(), HashSet::new());
        let mut is_complete = true;

        let mut attempts: Vec<_> = lost_credentials
            .iter()
            .map(|credential| (None, credential))
            .collect();
        attempts.extend(jobs.iter().map(|job| (Some(&*job.id), &job.credential)));
        if attempts.is_empty() {
            attempts.push((None, self.own_credential));
        }
        for (id, credential) in attempts {
            if id.is_some_and(|id| !unseen.contains_key(id)) || !tried.insert(credential) {
                continue;
            }
            let mut pending_ids: HashSet<&str> = unseen.keys().copied().collect();
            let is_enough = |status: &JobStatus| {
                pending_ids.remove(&*status.id);
                pending_ids.is_empty() && !needs_all_pages
            };
            let listing = match self.check_credential(credential) {
                Ok(()) => {
                    self.client
                        .list_jobs(self.collection, credential, is_enough)
                        .await
                }
                Err(error) => Err(error),
            };
            let listing = match self.record_rejection(credential, listing) {
                Err(LivyError::Unauthorized(_)) if !jobs.is_empty() => {
                    is_complete &= id.is_some();
                    continue;
                }
                result => result?,
            };
            is_complete &= listing.is_complete;

            let mut registry = tracker.lock_registry();
            for status in listing.jobs {
                if let Some(job) = unseen.remove(&*status.id) {
                    registry.update_job(job.key, &status);
                    if job.is_stopping || status.is_inconclusive() {
                        unresolved.push(job.clone());
                    }
                } else if status.state.is_some() && status.get_terminal_state().is_none() {
                    listed.push((status, credential.clone()));
                }
            }
            for (id, job) in
                unseen.extract_if(|_, job| listing.is_exact && job.credential == *credential)
            {
                registry.end_job(job.key, id, NOT_FOUND);
            }
        }
        // A shifted page can hide a job once, and a request for a session renews its heartbeat.
        let missing_ids = unseen.keys().map(|id| (*id).to_owned()).collect();
        let previous_ids = std::mem::replace(&mut state.missing_ids, missing_ids);
        let needs_request = |job: &&PolledJob| {
            previous_ids.contains(&job.id)
                || self.rejected_credentials.contains_key(&job.credential)
        };
        unresolved.extend(unseen.into_values().filter(needs_request).cloned());
        if is_complete && looks_for_untracked {
            self.reconcile_untracked_jobs(state, listed).await?;
        }
        Ok(unresolved)
    }

    async fn reconcile_untracked_jobs(
        &self,
        state: &mut CollectionState,
        mut listed: Vec<ListedJob>,
    ) -> Result<(), LivyError> {
        let (tracker, collection) = (self.tracker, self.collection);
        let stale_jobs = listed.extract_if(.., |(status, _)| state.stale_ids.contains(&status.id));
        state.stale_ids = stale_jobs.map(|(status, _)| status.id).collect();
        let mut jobs =
            (state.untracked).update_from_list(&tracker.lock_registry(), collection, listed);
        for (status, credential) in &jobs {
            if tracker.store.is_local() && !is_apache_id(&status.id) {
                let target = format!("{}/{}", collection.path, status.id);
                let has_ended = match self
                    .client
                    .send_request(Method::GET, &target, credential)
                    .await
                {
                    Err(LivyError::NotFound) => true,
                    result => JobStatus::from_json(&result?, collection.kind)
                        .is_some_and(|status| status.get_terminal_state().is_some()),
                };
                state.stale_ids.extend(has_ended.then(|| status.id.clone()));
            }
        }
        jobs.retain(|(status, _)| !state.stale_ids.contains(&status.id));

        let mut registry = tracker.lock_registry();
        reconcile::match_lost_creates(
            &mut registry,
            collection,
            &mut jobs,
            tracker.store.is_local(),
        );
        reconcile::expire_lost_creates(&mut registry, collection);
        let routes = self.routes.load();
        if tracker.store.is_local()
            && let Ok(Some(class)) =
                routes.classify_request(&Method::POST, &collection.path, &HeaderMap::new())
        {
            for job in jobs {
                reconcile::add_external_job(&mut registry, collection, &class, job);
            }
        }
        Ok(())
    }

    /// Reads or deletes one job, and applies the response.
    async fn send_job_request(&mut self, method: Method, job: &PolledJob) -> Result<(), LivyError> {
        let tracker = self.tracker;
        // A lost lease also cancels a job, which must then keep running for its adopter.
        let key = tracker.lock_registry().find_key(self.collection, &job.id);
        if key != Some(job.key) || !tracker.store.owns_job(job.key) {
            return Ok(());
        }
        self.check_credential(&job.credential)?;
        let target = format!("{}/{}", self.collection.path, job.id);
        let response = self
            .client
            .send_request(method.clone(), &target, &job.credential)
            .await;
        match self.record_rejection(&job.credential, response) {
            Err(LivyError::NotFound) => {
                tracker.lock_registry().end_job(job.key, &job.id, NOT_FOUND)
            }
            Err(error) => return Err(error),
            Ok(_) if method == Method::DELETE => {
                tracker.lock_registry().record_delete(job.key, &job.id)
            }
            Ok(json) => {
                let status = JobStatus::from_json(&json, self.collection.kind);
                let status =
                    status.ok_or_else(|| LivyError::Failed(format!("{target} is not a job")))?;
                tracker.lock_registry().update_job(job.key, &status);
            }
        }
        Ok(())
    }

    /// Fails if `credential`, or too many others, were rejected in this poll.
    fn check_credential(&self, credential: &Credential) -> Result<(), LivyError> {
        let rejected = &self.rejected_credentials;
        let over_limit = rejected.values().nth(MAX_REJECTED_CREDENTIALS);
        (rejected.get(credential).or(over_limit))
            .map_or(Ok(()), |status| Err(LivyError::Unauthorized(*status)))
    }

    fn record_rejection<T>(
        &mut self,
        credential: &Credential,
        result: Result<T, LivyError>,
    ) -> Result<T, LivyError> {
        if let Err(LivyError::Unauthorized(status)) = &result
            && self.check_credential(credential).is_ok()
        {
            self.rejected_credentials
                .insert(credential.clone(), *status);
            self.tracker.lock_registry().replace_credential(credential);
        }
        result
    }
}
