//! The mock's jobs, faults and request log.

use std::time::Instant;

use http::Method;
use serde_json::Value;

/// The server that the mock imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Apache Livy: integer ids, and paths at the root.
    Apache,
    /// Microsoft Fabric: string ids, and paths below a lakehouse.
    Fabric,
}

impl Dialect {
    /// Returns the prefix of every path, without a trailing slash.
    pub fn get_base_path(self) -> &'static str {
        match self {
            Self::Apache => "",
            Self::Fabric => "/v1/workspaces/w1/lakehouses/l1/livyapi/versions/2023-12-01",
        }
    }
}

/// The kind of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    /// `/sessions`
    Sessions,
    /// `/batches`
    Batches,
    /// `/highConcurrencySessions`, in Fabric only. Those with one `sessionTag` share an application.
    HighConcurrencySessions,
}

impl Collection {
    /// Returns the path segment.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Batches => "batches",
            Self::HighConcurrencySessions => "highConcurrencySessions",
        }
    }
}

/// A fault that lasts while it is in [`LivyState::fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every request gets this status, and has no effect.
    Status(u16),
    /// Every request gets 429, with this many seconds in `Retry-After`.
    Throttle(u32),
    /// A create takes effect, and its connection then closes without a response.
    DropCreateResponse,
    /// A create takes effect, and its response waits until the fault is removed.
    DelayCreateResponse,
}

/// A session or a batch.
#[derive(Clone, Debug)]
pub struct MockJob {
    /// Its kind.
    pub collection: Collection,
    /// An integer in Apache Livy.
    pub id: String,
    /// The body of the create request.
    pub request: Value,
    /// `None` omits the field, as Fabric does while a job is queued.
    pub state: Option<&'static str>,
    /// The `state` in `fabricSessionStateInfo` or `fabricBatchStateInfo`.
    pub fabric_state: Option<&'static str>,
    /// The Spark application, unique across restarts.
    pub application_id: String,
    /// The number of requests that have renewed its heartbeat.
    pub heartbeat_count: usize,
    pub(super) statement_count: usize,
}

/// A request that the mock received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The method.
    pub method: Method,
    /// The path after the base path, with the query.
    pub target: String,
    /// The `Authorization` header.
    pub authorization: Option<String>,
    /// The time of arrival.
    pub time: Instant,
}

/// Everything that a test can inspect or change.
#[derive(Debug)]
pub struct LivyState {
    /// The jobs in order of creation. Removing one makes the server forget it.
    pub jobs: Vec<MockJob>,
    /// The active fault.
    pub fault: Option<Fault>,
    /// Unless it is empty, any other `Authorization` gets 401.
    pub accepted_credentials: Vec<String>,
    /// Whether a `POST` or `DELETE` without `X-Requested-By` gets 400.
    pub has_csrf_protection: bool,
    /// Every request so far.
    pub requests: Vec<RecordedRequest>,
    pub(super) dialect: Dialect,
    /// Apache Livy counts sessions and batches separately.
    next_ids: [usize; 3],
    application_count: usize,
}

impl LivyState {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            jobs: Vec::new(),
            fault: None,
            accepted_credentials: Vec::new(),
            has_csrf_protection: false,
            requests: Vec::new(),
            dialect,
            next_ids: [0; 3],
            application_count: 0,
        }
    }

    /// Starts a job as a create request does.
    pub fn create_job(&mut self, collection: Collection, request: Value) -> &mut MockJob {
        let number = self.next_ids[collection as usize];
        self.next_ids[collection as usize] += 1;
        self.application_count += 1;
        let shared_application = (self.jobs.iter())
            .take_while(|_| collection == Collection::HighConcurrencySessions)
            .find(|job| {
                job.collection == collection
                    && job.state == Some("Idle")
                    && request["sessionTag"].is_string()
                    && job.request["sessionTag"] == request["sessionTag"]
            });
        let job = MockJob {
            collection,
            id: match self.dialect {
                Dialect::Apache => number.to_string(),
                Dialect::Fabric => {
                    format!("a0000000-0000-4000-8000-{:012}", self.application_count)
                }
            },
            state: Some(match collection {
                Collection::Sessions => "idle",
                Collection::Batches => "running",
                Collection::HighConcurrencySessions => "Idle",
            }),
            fabric_state: None,
            application_id: match shared_application {
                Some(job) => job.application_id.clone(),
                None => format!("application_1_{:04}", self.application_count),
            },
            heartbeat_count: 0,
            statement_count: 0,
            request,
        };
        self.jobs.push_mut(job)
    }

    /// Forgets every job and restarts the ids, as Apache Livy does without recovery.
    pub fn restart_server(&mut self) {
        self.jobs.clear();
        self.next_ids = [0; 3];
    }
}
