//! Polls each collection that can have jobs, and reports failures to the log and to `/readyz`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use http::HeaderValue;

use super::client::{LivyClient, LivyError};
use super::collection_poll::{CollectionPoll, CollectionState};
use super::job::{Credential, Phase};
use super::protocol::Collection;
use super::registry::report_poll_error;
use super::tracker::Tracker;
use crate::readiness::Readiness;
use crate::routing::SharedRoutes;
use crate::upstream::UpstreamGroup;

/// One poll in this many reads all of Fabric's pages, and retries a collection that has no jobs.
const FULL_POLL_PERIOD: u64 = 15;

pub struct Poller {
    pub tracker: Arc<Tracker>,
    pub upstreams: Arc<ArcSwap<UpstreamGroup>>,
    pub routes: SharedRoutes,
    pub readiness: Readiness,
}

impl Poller {
    pub async fn run_polls(self) {
        let mut states = HashMap::new();
        for poll_index in (0..FULL_POLL_PERIOD).cycle() {
            let mut delay = self.tracker.settings.poll_interval;
            let start = tokio::time::Instant::now();
            let result = self.poll_collections(&mut states, poll_index == 0).await;
            delay = delay.saturating_sub(start.elapsed()).max(delay / 4);
            if let Err(error) = &result {
                report_poll_error(error);
                if let Some(LivyError::Throttled(retry_after)) = error.downcast_ref() {
                    delay = Duration::max(delay, *retry_after);
                }
            }
            let result = result.map_err(|error| format!("{error:#}"));
            self.readiness
                .register_check("livy", move || result.clone());
            self.tracker.store.sync_to_disk().await;
            tokio::time::sleep(delay).await;
        }
    }

    /// Returns the last error of a collection that has jobs. A 429 ends the poll at once.
    async fn poll_collections(
        &self,
        states: &mut HashMap<String, CollectionState>,
        is_full: bool,
    ) -> anyhow::Result<()> {
        let collections = self.list_collections();
        states.retain(|key, _| collections.contains_key(key));
        let own_credential = self.read_credential_file()?;
        let mut result = Ok(());
        for (key, (collection, has_jobs)) in collections {
            let state = states.entry(key).or_default();
            if state.has_failed && !has_jobs && !is_full {
                continue;
            }
            let mut poll = CollectionPoll {
                tracker: &self.tracker,
                routes: &self.routes,
                client: LivyClient {
                    upstreams: self.upstreams.load_full(),
                },
                collection: &collection,
                own_credential: &own_credential,
                rejected_credentials: HashMap::new(),
            };
            let outcome = poll.poll_collection(state, is_full).await;
            state.has_failed = outcome.is_err();
            let Err(error) = outcome else { continue };
            let is_throttled = matches!(error, LivyError::Throttled(_));
            let context = format!(
                "cannot poll {}, so its jobs keep their cores",
                collection.path
            );
            if is_throttled {
                return Err(error).context(context);
            } else if has_jobs {
                result = Err(error).context(context);
            } else {
                tracing::debug!(%error, collection.path, "cannot list jobs");
            }
        }
        result
    }

    /// Returns each collection to poll, by key, and whether it has tracked jobs. Forgets the jobs
    /// that another replica will adopt.
    fn list_collections(&self) -> BTreeMap<String, (Collection, bool)> {
        let mut collections = BTreeMap::new();
        if self.tracker.store.is_local() {
            for prefix in self.routes.load().list_livy_prefixes() {
                for path in [format!("{prefix}/batches"), format!("{prefix}/sessions")] {
                    if let Some((collection, _)) = Collection::split_path(&path) {
                        collections.insert(collection.to_key(), (collection, false));
                    }
                }
            }
        }
        let mut registry = self.tracker.lock_registry();
        let mut disowned_keys = Vec::new();
        for (&key, job) in registry
            .jobs
            .iter()
            .filter(|(_, job)| job.phase != Phase::Creating)
        {
            match self.tracker.store.owns_job(key) {
                true => drop(collections.insert(
                    job.saved.collection.to_key(),
                    (job.saved.collection.clone(), true),
                )),
                false => disowned_keys.push(key),
            }
        }
        disowned_keys
            .into_iter()
            .for_each(|key| registry.remove_job(key, None));
        collections
    }

    fn read_credential_file(&self) -> anyhow::Result<Credential> {
        let Some(path) = &self.tracker.settings.credential_file else {
            return Ok(None);
        };
        let read_header = || {
            let text = std::fs::read_to_string(path)?;
            let scheme = if text.trim().contains(' ') {
                ""
            } else {
                "Bearer "
            };
            let mut header = HeaderValue::try_from(format!("{scheme}{}", text.trim()))?;
            header.set_sensitive(true);
            anyhow::Ok(Some(header))
        };
        read_header()
            .with_context(|| format!("cannot read --livy-credential-file {}", path.display()))
    }
}
