//! Admits create requests, and reads the responses to clients' polls and deletes.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::{Response, StatusCode};
use vcore::fabric::Trigger;

use super::client::MAX_RESPONSE_BYTES;
use super::job::{Credential, JobKey, Permit, Phase, SavedJob, TrackedJob};
use super::job_log::REJECTED;
use super::protocol::{Collection, JobKind, JobStatus, could_be_collection};
use super::sizing::CreateRequest;
use super::tracker::Tracker;
use crate::proxy::{HandlerAction, HandlerFuture, RouteHandler, Transaction};
use crate::proxy_error::{ProxyError, build_error_response};
use crate::routing::{Class, SparkDefaults};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Leaves room for the rest of a fleet's job record.
const MAX_COLLECTION_PATH_BYTES: usize = 512;

pub struct LivyHandler(pub Arc<Tracker>);

impl RouteHandler for LivyHandler {
    fn handle_request<'a>(&'a self, transaction: &'a mut Transaction) -> HandlerFuture<'a> {
        Box::pin(self.dispatch_request(transaction))
    }
}

impl LivyHandler {
    async fn dispatch_request(
        &self,
        transaction: &mut Transaction,
    ) -> Result<HandlerAction, ProxyError> {
        let Some((class, defaults)) = (transaction.get_class())
            .and_then(|class| Some((class.clone(), class.spark_defaults?)))
        else {
            return Ok(HandlerAction::Admit);
        };
        let (method, uri) = (
            transaction.head.method.clone(),
            transaction.head.uri.clone(),
        );
        let target = Collection::split_path(uri.path());
        if method.as_str().eq_ignore_ascii_case("POST") && could_be_collection(uri.path()) {
            let is_plain =
                |path: &str| path.len() <= MAX_COLLECTION_PATH_BYTES && !path.contains([';', '\\']);
            let Some((collection, _)) =
                target.filter(|(collection, rest)| rest.is_empty() && is_plain(&collection.path))
            else {
                let message = "a create request's path must end in a literal /batches, /sessions or /highConcurrencySessions";
                return Err(ProxyError::BadRequest(message.to_owned()));
            };
            let response = self
                .create_job(transaction, collection, &class, &defaults)
                .await?;
            return Ok(HandlerAction::Respond(response));
        }
        let Some((collection, rest)) = target else {
            return Ok(HandlerAction::Forward);
        };
        let (id_or_name, is_delete) = match (method.as_str(), &rest[..]) {
            ("GET", [id] | [id, "state"]) => (*id, false),
            ("DELETE", [id]) | ("POST", [id, "stop"]) => (*id, true),
            _ => return Ok(HandlerAction::Forward),
        };
        let Some((key, id)) = self.find_job(&collection, id_or_name, is_delete) else {
            return Ok(HandlerAction::Forward);
        };
        let body = transaction.read_body(MAX_REQUEST_BYTES).await?;
        let response = fetch_response(transaction, body).await?;
        if response.status().is_success() {
            let status = parse_status(&response, collection.kind).filter(|status| status.id == id);
            let mut registry = self.0.lock_registry();
            let credential = get_credential(transaction);
            registry
                .jobs
                .entry(key)
                .and_modify(|job| job.spare_credential = credential);
            // The next poll would show the same, but the client can create another job before it.
            match status {
                _ if is_delete => registry.record_delete(key, &id),
                Some(status) => registry.update_job(key, &status),
                None => {}
            }
        }
        Ok(HandlerAction::Respond(response))
    }

    fn find_job(
        &self,
        collection: &Collection,
        id_or_name: &str,
        searches_names: bool,
    ) -> Option<(JobKey, String)> {
        let registry = self.0.lock_registry();
        if let Some(key) = registry.find_key(collection, id_or_name) {
            return Some((key, id_or_name.to_owned()));
        }
        // Apache Livy reads digits as an id.
        if !searches_names || id_or_name.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut jobs = registry.iter_collection(collection);
        let (key, job) = jobs.rfind(|(_, job)| job.saved.name.as_deref() == Some(id_or_name))?;
        Some((key, job.saved.ids.first()?.clone()))
    }

    async fn create_job(
        &self,
        transaction: &mut Transaction,
        collection: Collection,
        class: &Class,
        defaults: &SparkDefaults,
    ) -> Result<Response<Bytes>, ProxyError> {
        let request =
            CreateRequest::parse(transaction.read_body(MAX_REQUEST_BYTES).await?, defaults)
                .map_err(|error| {
                    ProxyError::BadRequest(format!("invalid create request: {error:#}"))
                })?;
        let kind = collection.kind;
        let mut saved = describe_job(collection, class, request.cores);
        (saved.name, saved.session_tag) = (request.name, request.session_tag);
        let key = self.admit_job(transaction, class, saved).await?;

        self.0.store.wait_for_writes().await;
        if !self.0.store.owns_job(key) {
            self.0.lock_registry().remove_job(key, None);
            let message = "the job was not forwarded, because it could not be recorded in etcd";
            return Ok(build_error_response(
                StatusCode::SERVICE_UNAVAILABLE,
                message,
            ));
        }
        let result = fetch_response(transaction, request.body).await;
        let (status, may_exist) = match &result {
            Ok(response) if response.status().is_success() => (parse_status(response, kind), true),
            // These come from a proxy in front of Livy, which may have passed the request on.
            Ok(response) => (None, matches!(response.status().as_u16(), 502 | 504)),
            Err(ProxyError::Connect(_) | ProxyError::ConnectTimeout(_)) => (None, false),
            Err(_) => (None, true),
        };
        let mut registry = self.0.lock_registry();
        match status {
            Some(status) => registry.confirm_job(key, &status),
            None if may_exist => {
                let timeout = class
                    .abandon_timeout
                    .unwrap_or(self.0.settings.search_timeout);
                let phase = Phase::Unconfirmed(Instant::now() + timeout);
                registry.jobs.entry(key).and_modify(|job| job.phase = phase);
            }
            None => registry.remove_job(key, None),
        }
        result
    }

    /// Waits for the job's cores, and tracks it.
    async fn admit_job(
        &self,
        transaction: &mut Transaction,
        class: &Class,
        mut saved: SavedJob,
    ) -> Result<JobKey, ProxyError> {
        let credential = get_credential(transaction);
        if saved.collection.kind == JobKind::HighConcurrencySession && self.0.store.is_local() {
            let mut registry = self.0.lock_registry();
            let (mut application_count, mut session_count) = (0, 0);
            for (_, job) in registry.iter_collection(&saved.collection) {
                // Fabric shares an application only among sessions with one configuration.
                if saved.session_tag.is_some()
                    && job.saved.session_tag == saved.session_tag
                    && job.saved.cores == saved.cores
                {
                    application_count += usize::from(job.permit.is_some());
                    session_count += job.saved.ids.len().max(1);
                }
            }
            if session_count < application_count * self.0.settings.max_shared_sessions {
                return Ok(registry.add_job(TrackedJob::new(
                    saved,
                    Phase::Creating,
                    None,
                    credential,
                )));
            }
        }
        let mut demand = class.to_demand();
        (demand.cores, demand.trigger) = (saved.cores, saved.trigger);
        let job = transaction
            .admit_demand(&demand)
            .await
            .inspect_err(|error| {
                if matches!(error, ProxyError::Refused(_)) {
                    self.0.lock_registry().log_job(&saved, REJECTED);
                }
            })?;
        saved.start_time = SystemTime::now();
        let job = TrackedJob::new(
            saved,
            Phase::Creating,
            Some(Permit::Admitted(job)),
            credential,
        );
        Ok(self.0.lock_registry().add_job(job))
    }
}

/// Returns a job of `class` that starts now.
pub(super) fn describe_job(collection: Collection, class: &Class, cores: u32) -> SavedJob {
    let now = SystemTime::now();
    SavedJob {
        trigger: match collection.kind {
            JobKind::Batch => class.trigger,
            JobKind::Session | JobKind::HighConcurrencySession => Trigger::INTERACTIVE,
        },
        collection,
        ids: Vec::new(),
        name: None,
        application_id: None,
        session_tag: None,
        cores,
        workspace: class.workspace.as_deref().unwrap_or("default").to_owned(),
        submit_time: now,
        start_time: now,
    }
}

async fn fetch_response(
    transaction: &mut Transaction,
    body: Bytes,
) -> Result<Response<Bytes>, ProxyError> {
    // Apache Livy would compress the response, which is parsed here.
    transaction.head.headers.remove(ACCEPT_ENCODING);
    transaction.fetch_response(body, MAX_RESPONSE_BYTES).await
}

fn parse_status(response: &Response<Bytes>, kind: JobKind) -> Option<JobStatus> {
    JobStatus::from_json(&serde_json::from_slice(response.body()).ok()?, kind)
}

fn get_credential(transaction: &Transaction) -> Credential {
    // A copy, because a clone would keep the connection's read buffer alive.
    let header = transaction.head.headers.get(AUTHORIZATION)?;
    let mut credential = http::HeaderValue::from_bytes(header.as_bytes()).ok()?;
    credential.set_sensitive(true);
    Some(credential)
}
