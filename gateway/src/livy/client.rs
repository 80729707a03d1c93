//! The gateway's own requests to Livy.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST, RETRY_AFTER};
use http::{Method, Request, StatusCode};
use serde_json::Value;

use super::job::Credential;
use super::protocol::{Collection, JobStatus};
use crate::settings::Timeouts;
use crate::upstream::{Upload, UpstreamGroup, fetch_response};

pub const MAX_RESPONSE_BYTES: usize = 16 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Applies if a 429 has no `Retry-After` in seconds.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const PAGE_SIZE: usize = 100;
const MAX_PAGE_COUNT: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum LivyError {
    #[error("status 404")]
    NotFound,
    #[error("status {0}: the credential is missing or has expired; set --livy-credential-file")]
    Unauthorized(StatusCode),
    #[error("status 429: polling pauses for {0:?}")]
    Throttled(Duration),
    #[error("{0}")]
    Failed(String),
}

/// The jobs that one credential can see.
pub struct Listing {
    pub jobs: Vec<JobStatus>,
    /// Whether every page was read.
    pub is_complete: bool,
    /// Whether a job that is not listed does not exist.
    pub is_exact: bool,
}

pub struct LivyClient {
    pub upstreams: Arc<UpstreamGroup>,
}

impl LivyClient {
    /// Reads pages, which renews no heartbeat. Fabric lists its whole history, so there this stops
    /// after the first page at which `is_enough` returns `true` for a job.
    pub async fn list_jobs(
        &self,
        collection: &Collection,
        credential: &Credential,
        mut is_enough: impl FnMut(&JobStatus) -> bool,
    ) -> Result<Listing, LivyError> {
        let mut listing = Listing {
            jobs: Vec::new(),
            is_complete: false,
            is_exact: true,
        };
        let (mut target, mut offset) = (collection.path.clone(), 0);
        for _ in 0..MAX_PAGE_COUNT {
            let page = self.send_request(Method::GET, &target, credential).await?;
            let (items, total, is_apache) =
                match (page["sessions"].as_array(), page["items"].as_array()) {
                    (Some(items), _) => (items, &page["total"], true),
                    (_, Some(items)) => (items, &page["totalCountOfMatchedItems"], false),
                    _ => {
                        return Err(LivyError::Failed(
                            "the response is not a list of jobs".to_owned(),
                        ));
                    }
                };
            let jobs: Vec<_> = (items.iter())
                .filter_map(|item| JobStatus::from_json(item, collection.kind))
                .collect();
            // Apache pages overlap by one job, which shows whether a delete has shifted them.
            let is_contiguous = (listing.jobs.last())
                .is_none_or(|last| jobs.first().is_some_and(|first| first.id == last.id));
            listing.is_exact &= is_apache && is_contiguous && jobs.len() == items.len();
            let can_stop = jobs.iter().filter(|job| is_enough(job)).count() > 0;
            listing.jobs.extend(jobs);

            offset += items.len();
            listing.is_complete =
                items.is_empty() || total.as_u64().is_some_and(|total| offset as u64 >= total);
            if listing.is_complete || (can_stop && !is_apache) {
                return Ok(listing);
            }
            offset -= usize::from(is_apache && items.len() > 1);
            target = match is_apache {
                true => format!("{}?from={offset}&size={}", collection.path, PAGE_SIZE + 1),
                false => format!("{}?$skip={offset}&$top={PAGE_SIZE}", collection.path),
            };
        }
        Err(LivyError::Failed(format!(
            "the list has more than {MAX_PAGE_COUNT} pages"
        )))
    }

    /// Returns the JSON body of a success, or `null` if it has none.
    pub async fn send_request(
        &self,
        method: Method,
        target: &str,
        credential: &Credential,
    ) -> Result<Value, LivyError> {
        let mut request = Request::builder().method(method).uri(target);
        for upstream in self.upstreams.get_targets().iter().take(1) {
            request = request.header(HOST, upstream.authority.as_str());
        }
        if let Some(credential) = credential {
            request = request.header(AUTHORIZATION, credential);
        }
        // Apache Livy's CSRF protection requires this header.
        let request = request.header("x-requested-by", "vcore").body(());
        let (head, ()) = request
            .map_err(|error| LivyError::Failed(error.to_string()))?
            .into_parts();
        let timeouts = Timeouts {
            upstream: REQUEST_TIMEOUT,
            client: REQUEST_TIMEOUT,
            abandon: REQUEST_TIMEOUT,
            transfer: REQUEST_TIMEOUT,
        };
        let response = fetch_response(
            &self.upstreams,
            &head,
            Upload::default(),
            timeouts,
            MAX_RESPONSE_BYTES,
        );
        let response = response
            .await
            .map_err(|error| LivyError::Failed(error.format_chain()))?;
        match response.status() {
            status if status.is_success() => {
                Ok(serde_json::from_slice(response.body()).unwrap_or_default())
            }
            StatusCode::NOT_FOUND => Err(LivyError::NotFound),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(LivyError::Unauthorized(status))
            }
            StatusCode::TOO_MANY_REQUESTS => {
                let header = response.headers().get(RETRY_AFTER);
                let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
                let delay = seconds.map_or(DEFAULT_RETRY_AFTER, Duration::from_secs);
                Err(LivyError::Throttled(delay.min(MAX_RETRY_AFTER)))
            }
            status => Err(LivyError::Failed(format!("status {status}"))),
        }
    }
}
