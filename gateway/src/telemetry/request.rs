//! The metrics and the access log line of one request.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};

use crate::routing::Class;

/// The `tracing` target of the access log, whose events have level `INFO`.
pub const ACCESS_LOG_TARGET: &str = "access";

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const REQUEST_DURATION: &str = "vcore_gateway_request_duration_seconds";
const UPSTREAM_RESPONSES: &str = "vcore_gateway_upstream_responses_total";
const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// Metric handles. Each worker has its own, so the reference count is not contended.
pub struct Telemetry {
    has_access_log: bool,
    request_duration: Histogram,
    upstream_responses: [Counter; STATUS_CLASSES.len()],
}

impl Telemetry {
    pub fn new(has_access_log: bool) -> Arc<Self> {
        describe_histogram!(
            REQUEST_DURATION,
            "Time from the arrival of a forwarded request to the end of its response"
        );
        describe_counter!(UPSTREAM_RESPONSES, "Responses from the upstream");
        Arc::new(Self {
            has_access_log,
            request_duration: histogram!(REQUEST_DURATION),
            upstream_responses: STATUS_CLASSES
                .map(|class| counter!(UPSTREAM_RESPONSES, "status" => class)),
        })
    }

    /// Starts the record of a request. With the access log on, this adds `x-request-id` to `head`
    /// if the client sent none.
    pub fn start_request(self: &Arc<Self>, head: &mut Parts, client: IpAddr) -> RequestRecord {
        RequestRecord {
            telemetry: Arc::clone(self),
            arrival_time: Instant::now(),
            is_forwarded: false,
            log_entry: (self.has_access_log).then(|| Box::new(LogEntry::new(head, client))),
        }
    }
}

/// What happened to a request. Dropping it records the duration and writes the access log line.
pub struct RequestRecord {
    telemetry: Arc<Telemetry>,
    arrival_time: Instant,
    is_forwarded: bool,
    log_entry: Option<Box<LogEntry>>,
}

struct LogEntry {
    request_id: HeaderValue,
    client: IpAddr,
    method: Method,
    /// Without the query, which can contain credentials.
    path: String,
    class: Option<Class>,
    upstream: Option<Arc<str>>,
    wait: Option<Duration>,
    status: Option<StatusCode>,
    cause: Option<String>,
}

impl LogEntry {
    fn new(head: &mut Parts, client: IpAddr) -> Self {
        let request_id = head.headers.entry(REQUEST_ID).or_insert_with(|| {
            let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes());
            HeaderValue::try_from(id.into_uuid().to_string()).expect("a UUID is ASCII")
        });
        Self {
            request_id: request_id.clone(),
            client: client.to_canonical(),
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            class: None,
            upstream: None,
            wait: None,
            status: None,
            cause: None,
        }
    }
}

impl RequestRecord {
    /// Not called for an exempt request.
    pub fn set_class(&mut self, class: &Class) {
        if let Some(entry) = &mut self.log_entry {
            entry.class = Some(class.clone());
        }
    }

    /// Ends the wait: the request was admitted or exempt, and is sent to the upstream now.
    pub fn mark_forwarded(&mut self) {
        self.is_forwarded = true;
        if let Some(entry) = &mut self.log_entry {
            entry.wait = Some(self.arrival_time.elapsed());
        }
    }

    pub fn set_upstream(&mut self, upstream: &Arc<str>) {
        if let Some(entry) = &mut self.log_entry {
            entry.upstream = Some(Arc::clone(upstream));
        }
    }

    pub fn count_upstream_status(&self, status: StatusCode) {
        let index = usize::from(status.as_u16() / 100 - 1).min(STATUS_CLASSES.len() - 1);
        self.telemetry.upstream_responses[index].increment(1);
    }

    /// Records the response head that the client is sent, including a refusal's `x-vcore-cause`.
    /// With the access log on, this adds `x-request-id` to `headers`.
    pub fn set_response(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        let Some(entry) = &mut self.log_entry else {
            return;
        };
        entry.status = Some(status);
        (headers.entry(REQUEST_ID)).or_insert_with(|| entry.request_id.clone());
        if let Some(Ok(cause)) = headers.get("x-vcore-cause").map(HeaderValue::to_str) {
            self.set_cause(cause);
        }
    }

    /// Records why the request did not complete. The first cause is kept.
    pub fn set_cause(&mut self, cause: &str) {
        if let Some(entry) = &mut self.log_entry {
            entry.cause.get_or_insert_with(|| cause.to_owned());
        }
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        // Under overload, refusals would hide the latency of the requests that are served.
        if self.is_forwarded {
            (self.telemetry.request_duration).record(self.arrival_time.elapsed());
        }
        if let Some(entry) = &self.log_entry {
            write_access_log(entry, self.arrival_time.elapsed());
        }
    }
}

fn write_access_log(entry: &LogEntry, duration: Duration) {
    let to_millis = |duration: Duration| duration.as_micros() as f64 / 1e3;
    let class = entry.class.as_ref();
    let implied_cause = entry.status.is_none().then_some("client_disconnected");
    tracing::info!(
        target: ACCESS_LOG_TARGET,
        request_id = &*String::from_utf8_lossy(entry.request_id.as_bytes()),
        client = %entry.client,
        method = entry.method.as_str(),
        path = entry.path,
        cores = class.map(|class| class.cores),
        kind = class.map(|class| class.trigger.to_string()),
        priority = class.map(|class| class.priority.to_string()),
        workspace = class.and_then(|class| class.workspace.as_deref()),
        upstream = entry.upstream.as_deref(),
        wait_ms = to_millis(entry.wait.unwrap_or(duration)),
        duration_ms = to_millis(duration),
        status = entry.status.map(|status| status.as_u16()),
        cause = entry.cause.as_deref().or(implied_cause),
    );
}
