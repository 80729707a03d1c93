//! Accounts for listed jobs that are not tracked: lost creates, and jobs started around the gateway.

use std::collections::HashMap;
use std::time::Instant;

use super::handler::describe_job;
use super::job::{Credential, JobKey, Phase, TrackedJob};
use super::protocol::{Collection, JobStatus};
use super::registry::{Registry, report_poll_error};
use crate::routing::Class;

/// The most jobs that one lost create can stand for in a fleet.
const MAX_CANDIDATES: usize = 50;

/// A live job in a list, and the credential that saw it.
pub type ListedJob = (JobStatus, Credential);

/// The untracked jobs of one collection's last complete list, with the next key when each was first seen.
#[derive(Default)]
pub struct UntrackedJobs(HashMap<String, JobKey>);

impl UntrackedJobs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the jobs that were already untracked in the previous list, and that no create in
    /// flight can have started.
    pub fn update_from_list(
        &mut self,
        registry: &Registry,
        collection: &Collection,
        listed: Vec<ListedJob>,
    ) -> Vec<ListedJob> {
        let oldest_create = (registry.iter_collection(collection))
            .find_map(|(key, job)| (job.phase == Phase::Creating).then_some(key));
        let previous = std::mem::take(&mut self.0);
        let mut settled = Vec::new();
        for (status, credential) in listed {
            if registry.find_key(collection, &status.id).is_some()
                || self.0.contains_key(&status.id)
            {
                continue;
            }
            let first_seen = previous.get(&status.id).copied();
            self.0
                .insert(status.id.clone(), first_seen.unwrap_or(registry.next_key));
            if first_seen.is_some_and(|seen| oldest_create.is_none_or(|key| key >= seen)) {
                settled.push((status, credential));
            }
        }
        settled
    }
}

/// Gives each create whose response was lost the untracked job with its name. In a fleet that job
/// can be another replica's, so the create holds its cores until all such jobs have ended.
pub fn match_lost_creates(
    registry: &mut Registry,
    collection: &Collection,
    untracked: &mut Vec<ListedJob>,
    is_local: bool,
) {
    for (key, name, _) in list_lost_creates(registry, collection) {
        let matches = untracked.extract_if(.., |(status, _)| status.name == name);
        let matches: Vec<_> = matches
            .take(if is_local { 1 } else { MAX_CANDIDATES })
            .collect();
        for (mut status, _) in matches {
            status.application_id.take_if(|_| !is_local);
            registry.confirm_job(key, &status);
        }
    }
}

/// Releases each lost create that has not been found by its deadline.
pub fn expire_lost_creates(registry: &mut Registry, collection: &Collection) {
    for (key, name, deadline) in list_lost_creates(registry, collection) {
        if Instant::now() >= deadline {
            tracing::warn!(
                collection.path,
                name,
                "an unanswered create was not found; its cores are released"
            );
            registry.remove_job(key, None);
        }
    }
}

fn list_lost_creates(
    registry: &Registry,
    collection: &Collection,
) -> Vec<(JobKey, Option<String>, Instant)> {
    let jobs = registry.iter_collection(collection);
    let lost = jobs.filter_map(|(key, job)| match job.phase {
        Phase::Unconfirmed(deadline) => Some((key, job.saved.name.clone(), deadline)),
        _ => None,
    });
    lost.collect()
}

/// Tracks a job that was started around the gateway. Lists show no size, so it gets the default.
pub fn add_external_job(
    registry: &mut Registry,
    collection: &Collection,
    class: &Class,
    job: ListedJob,
) {
    let Some(defaults) = class.spark_defaults else {
        return;
    };
    let (status, credential) = job;
    let mut saved = describe_job(
        collection.clone(),
        class,
        defaults.compute_cores(None, None, None),
    );
    (saved.ids, saved.name, saved.application_id) =
        (vec![status.id], status.name, status.application_id);
    match registry.restore_permit(&saved) {
        Ok(permit) => {
            tracing::info!(
                collection.path,
                id = saved.ids[0],
                saved.cores,
                "counting a job that the gateway did not admit"
            );
            registry.add_job(TrackedJob::new(
                saved,
                Phase::Running,
                Some(permit),
                credential,
            ));
        }
        Err(error) => report_poll_error(&error),
    }
}
