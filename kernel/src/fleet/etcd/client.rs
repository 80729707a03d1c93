//! A client that uses one etcd endpoint at a time, and fails over to the next.
//!
//! The library's load balancer would keep sending some requests to a partitioned member.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use etcd_client::{Client, Compare, ConnectOptions, Txn, TxnOp};
use serde::Serialize;
use tokio::sync::{OnceCell, watch};

use super::keys::{Key, Keys};
use crate::fleet::error::{EtcdError, FleetError};
use crate::fleet::lock::lock;

/// The delay before a failed request is retried.
pub const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The most keys in a batch of writes. etcd allows 128 operations in a transaction by default.
pub const MAX_OPERATIONS: usize = 100;

/// The gRPC status codes with which a healthy member rejects a request. They cause no failover,
/// because every member would answer the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrpcCode {
    /// The lease does not exist.
    NotFound = 5,
    PermissionDenied = 7,
    /// The database has reached its quota.
    ResourceExhausted = 8,
    /// The revision has been compacted.
    OutOfRange = 11,
}

impl GrpcCode {
    fn from_client_error(error: &etcd_client::Error) -> Option<Self> {
        let etcd_client::Error::GRpcStatus(status) = error else {
            return None;
        };
        [
            Self::NotFound,
            Self::PermissionDenied,
            Self::ResourceExhausted,
            Self::OutOfRange,
        ]
        .into_iter()
        .find(|code| *code as i32 == status.code() as i32)
    }

    pub fn matches(self, error: &FleetError) -> bool {
        matches!(error, FleetError::Etcd(EtcdError { source: Some(source), .. })
            if Self::from_client_error(source) == Some(self))
    }
}

/// Whether the request that failed with `error` got no answer, so etcd may still receive it.
pub fn is_unacknowledged(error: &FleetError) -> bool {
    matches!(error, FleetError::Etcd(EtcdError { source, .. })
        if source.as_deref().and_then(GrpcCode::from_client_error).is_none())
}

pub struct EtcdClient {
    pub keys: Keys,
    pub(super) endpoints: Vec<String>,
    options: ConnectOptions,
    pub(super) request_timeout: Duration,
    current_connection: watch::Sender<Arc<Connection>>,
    /// The last failure of each endpoint since the last success of any.
    failures: Mutex<Vec<Option<String>>>,
    /// The error of the last transaction, if it failed.
    write_error: Mutex<Option<String>>,
}

/// A connection to one endpoint, opened on first use.
pub struct Connection {
    endpoint_index: usize,
    client: OnceCell<Client>,
}

impl Connection {
    fn new(endpoint_index: usize) -> Arc<Self> {
        let client = OnceCell::new();
        Arc::new(Self {
            endpoint_index,
            client,
        })
    }
}

impl EtcdClient {
    pub fn new(
        keys: Keys,
        endpoints: Vec<String>,
        options: ConnectOptions,
        request_timeout: Duration,
    ) -> Self {
        // A random first endpoint spreads the replicas over the members.
        let connection = Connection::new(fastrand::usize(..endpoints.len()));
        Self {
            keys,
            failures: Mutex::new(vec![None; endpoints.len()]),
            endpoints,
            // A member without a leader then fails requests and ends watches instead of blocking.
            options: (options.with_require_leader(true)).with_auto_token_refresh(true),
            request_timeout,
            current_connection: watch::Sender::new(connection),
            write_error: Mutex::default(),
        }
    }

    pub(super) async fn connect_endpoint(
        &self,
        index: usize,
    ) -> Result<Client, etcd_client::Error> {
        Client::connect([&self.endpoints[index]], Some(self.options.clone())).await
    }

    /// The connection that the next request will use.
    pub(super) fn get_connection(&self) -> Arc<Connection> {
        self.current_connection.borrow().clone()
    }

    /// Resolves once the client has failed over from `connection`.
    pub(super) async fn wait_for_failover(&self, connection: &Arc<Connection>) {
        let is_replaced = |current: &Arc<Connection>| !Arc::ptr_eq(current, connection);
        drop(
            self.current_connection
                .subscribe()
                .wait_for(is_replaced)
                .await,
        );
    }

    /// Sends one request. After an error, a write may or may not have been committed.
    pub async fn send_request<T, Response: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        request: impl FnOnce(Client) -> Response,
    ) -> Result<T, FleetError> {
        let connection = self.get_connection();
        let connect = || self.connect_endpoint(connection.endpoint_index);
        let attempt = async {
            let client = connection.client.get_or_try_init(connect).await?.clone();
            request(client).await
        };
        match tokio::time::timeout(self.request_timeout, attempt).await {
            Ok(Ok(response)) => {
                lock(&self.failures).fill(None);
                Ok(response)
            }
            Ok(Err(error)) if GrpcCode::from_client_error(&error).is_some() => {
                let endpoint = &self.endpoints[connection.endpoint_index];
                let message = format!("{endpoint}: {}", get_root_cause(&error));
                let source = Some(Arc::new(error));
                Err(FleetError::Etcd(EtcdError { message, source }))
            }
            Ok(Err(error)) => Err(self.fail_over(&connection, get_root_cause(&error), Some(error))),
            Err(_) => {
                let cause = format!("request timed out after {:?}", self.request_timeout);
                Err(self.fail_over(&connection, cause, None))
            }
        }
    }

    /// Replaces `connection` by one to the next endpoint, and records `cause`.
    pub(super) fn fail_over(
        &self,
        connection: &Arc<Connection>,
        cause: String,
        source: Option<etcd_client::Error>,
    ) -> FleetError {
        let index = connection.endpoint_index;
        self.current_connection.send_if_modified(|current| {
            let is_current = Arc::ptr_eq(current, connection);
            if is_current {
                *current = Connection::new((index + 1) % self.endpoints.len());
            }
            is_current
        });
        let endpoint = &self.endpoints[index];
        let previous_failure = lock(&self.failures)[index].replace(format!("{endpoint}: {cause}"));
        if previous_failure.is_none() {
            tracing::warn!(endpoint, cause, "etcd request failed");
        }
        self.build_error(source)
    }

    /// An error that lists the failure of each endpoint tried since the last success.
    pub(super) fn build_error(&self, source: Option<etcd_client::Error>) -> FleetError {
        let failures: Vec<String> = lock(&self.failures).iter().flatten().cloned().collect();
        let (message, source) = (failures.join("; at "), source.map(Arc::new));
        FleetError::Etcd(EtcdError { message, source })
    }

    /// Commits `operations` if all `conditions` are true, and then returns the new revision.
    pub async fn commit(
        &self,
        conditions: impl Into<Vec<Compare>>,
        operations: impl Into<Vec<TxnOp>>,
    ) -> Result<Option<i64>, FleetError> {
        let transaction = Txn::new().when(conditions).and_then(operations);
        let result = self
            .send_request(async |mut etcd| etcd.txn(transaction).await)
            .await;
        self.record_write_result(result.as_ref().err());
        let response = result?;
        let revision = response.header().map_or(0, |header| header.revision());
        Ok(response.succeeded().then_some(revision))
    }

    /// Stores `value`, and returns the new revision, or `None` if `key` is no longer at `revision`.
    pub async fn put_if_unchanged(
        &self,
        key: Key,
        revision: i64,
        value: &impl Serialize,
    ) -> Result<Option<i64>, FleetError> {
        let is_unchanged = self.keys.compare_revision(key, revision);
        self.commit([is_unchanged], [self.keys.put(key, value)])
            .await
    }

    /// Logs each change between failing and succeeding writes.
    fn record_write_result(&self, error: Option<&FleetError>) {
        let error = error.filter(|error| !GrpcCode::NotFound.matches(error));
        let previous = std::mem::replace(
            &mut *lock(&self.write_error),
            error.map(ToString::to_string),
        );
        match (previous, error) {
            (None, Some(error)) => tracing::error!(%error, "cannot write to etcd"),
            (Some(_), None) => tracing::info!("writes to etcd succeed again"),
            _ => {}
        }
    }

    pub fn get_write_error(&self) -> Option<String> {
        lock(&self.write_error).clone()
    }

    /// Repeats `attempt` after etcd errors: at least twice for each endpoint, and for at least one
    /// request timeout.
    pub async fn retry_request<T, Attempt: Future<Output = Result<T, FleetError>>>(
        &self,
        mut attempt: impl FnMut() -> Attempt,
    ) -> Result<T, FleetError> {
        let (start, mut attempt_count) = (Instant::now(), 0);
        loop {
            let result = attempt().await;
            attempt_count += 1;
            let should_retry =
                attempt_count < self.endpoints.len() * 2 || start.elapsed() < self.request_timeout;
            match result {
                Err(FleetError::Etcd(_)) if should_retry => tokio::time::sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
    }
}

/// The innermost cause, which the library's own message buries under transport details.
pub(super) fn get_root_cause(error: &etcd_client::Error) -> String {
    let (outer, message): (&dyn Error, String) = match error {
        etcd_client::Error::GRpcStatus(status) => (status, status.message().to_owned()),
        etcd_client::Error::TransportError(error) => (error, error.to_string()),
        other => (other, other.to_string()),
    };
    let root = std::iter::successors(outer.source(), |error| Error::source(*error)).last();
    root.map_or(message, ToString::to_string)
}
