//! One address of an upstream: its load, its health and its connections.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use thread_local::ThreadLocal;
use tokio::time::{Instant, timeout};

use super::connection::{CONNECT_TIMEOUT, UpstreamConnection};
use super::pool::Pool;
use super::target::Target;
use crate::proxy_error::ProxyError;

/// The number of consecutive failed requests that ejects an endpoint.
const MAX_CONSECUTIVE_FAILURES: u32 = 5;
/// The first ejection lasts this long. Each further one without a success in between doubles it.
const MIN_EJECTION_TIME: Duration = Duration::from_secs(1);
const MAX_EJECTION_DOUBLINGS: u32 = 5;

/// Which connections a request may use.
#[derive(Clone, Copy)]
pub(super) struct ConnectionPolicy {
    pub needs_http1: bool,
    /// The age limit for an idle HTTP/1.1 connection. Zero forces a new connection.
    pub max_idle_time: Duration,
    /// An HTTP/2 connection is replaced when it has not responded for this long.
    pub upstream_timeout: Duration,
}

/// A resolved address of a [`Target`]. Its atomics publish no other data, so they are `Relaxed`.
pub(super) struct Endpoint {
    pub target: Arc<Target>,
    pub address: SocketAddr,
    /// `address` as text, for logs and metrics.
    pub label: Arc<str>,
    cores_in_use: AtomicU64,
    consecutive_failures: AtomicU32,
    /// The number of ejections since the last success.
    ejection_count: AtomicU32,
    is_ejected: AtomicBool,
    /// Whether the last connection was HTTP/2.
    is_http2: AtomicBool,
    threads: ThreadLocal<ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    /// Only the maintenance task contends for this lock.
    pool: Mutex<Pool>,
    /// Held while connecting, so that concurrent requests share one new HTTP/2 connection.
    connect_lock: tokio::sync::Mutex<()>,
}

impl ThreadState {
    fn lock_pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().expect("nothing panics under this lock")
    }
}

impl Endpoint {
    pub fn new(target: &Arc<Target>, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            target: Arc::clone(target),
            address,
            label: address.to_string().into(),
            cores_in_use: AtomicU64::new(0),
            consecutive_failures: AtomicU32::new(0),
            ejection_count: AtomicU32::new(0),
            is_ejected: AtomicBool::new(false),
            is_http2: AtomicBool::new(target.uses_http2 && target.tls.is_none()),
            threads: ThreadLocal::new(),
        })
    }

    /// Returns the key by which endpoints are selected: the lowest wins.
    pub fn get_selection_key(&self) -> (bool, u64) {
        let is_ejected = self.is_ejected.load(Ordering::Relaxed);
        (is_ejected, self.cores_in_use.load(Ordering::Relaxed))
    }

    /// Locks the calling thread's pool.
    pub fn lock_pool(&self) -> MutexGuard<'_, Pool> {
        self.threads.get_or_default().lock_pool()
    }

    pub fn close_idle_connections(&self, now: Instant) {
        for thread in &self.threads {
            thread.lock_pool().close_idle_connections(now);
        }
    }

    /// Returns a pooled connection that `policy` allows.
    pub fn reuse_connection(
        &self,
        policy: ConnectionPolicy,
        now: Instant,
    ) -> Option<UpstreamConnection> {
        let mut pool = self.lock_pool();
        match self.is_http2.load(Ordering::Relaxed) && !policy.needs_http1 {
            true => pool.share_http2(now, policy.upstream_timeout),
            false => pool.take_http1(now, policy.max_idle_time),
        }
    }

    /// Opens a connection, or shares the HTTP/2 connection that another request is opening.
    pub async fn connect(
        &self,
        policy: ConnectionPolicy,
    ) -> Result<UpstreamConnection, ProxyError> {
        let mut _connect_guard = None;
        if self.is_http2.load(Ordering::Relaxed) && !policy.needs_http1 {
            let guard = timeout(
                CONNECT_TIMEOUT,
                self.threads.get_or_default().connect_lock.lock(),
            );
            let guard = guard.await;
            _connect_guard = Some(guard.map_err(|_| ProxyError::ConnectTimeout(CONNECT_TIMEOUT))?);
            if let Some(connection) = self.reuse_connection(policy, Instant::now()) {
                return Ok(connection);
            }
        }
        let connection =
            UpstreamConnection::open(&self.target, self.address, policy.needs_http1).await?;
        if !policy.needs_http1 {
            self.is_http2
                .store(connection.is_http2(), Ordering::Relaxed);
        }
        if let UpstreamConnection::Http2(stream) = &connection {
            self.lock_pool()
                .insert_http2(&stream.connection, Instant::now());
        }
        Ok(connection)
    }

    /// Checks that the endpoint accepts a connection, and completes the TLS handshake if any.
    pub async fn probe(&self) -> Result<(), ProxyError> {
        let connection = UpstreamConnection::open(&self.target, self.address, false).await;
        connection.map(drop)
    }

    pub fn record_success(&self) {
        // Loading first keeps the cache line shared among threads.
        if self.consecutive_failures.load(Ordering::Relaxed) != 0 {
            self.consecutive_failures.store(0, Ordering::Relaxed);
            self.ejection_count.store(0, Ordering::Relaxed);
        }
    }

    pub fn record_failure(self: &Arc<Self>, reason: &dyn Display) {
        let increment = |count: u32| count.saturating_add(1);
        let previous_count =
            (self.consecutive_failures).update(Ordering::Relaxed, Ordering::Relaxed, increment);
        if increment(previous_count) >= MAX_CONSECUTIVE_FAILURES {
            self.eject(reason);
        }
    }

    /// Takes the endpoint out of selection until a probe succeeds. One more failure after that
    /// ejects it again, unless a success comes first.
    pub fn eject(self: &Arc<Self>, reason: &dyn Display) {
        (self.consecutive_failures).store(MAX_CONSECUTIVE_FAILURES, Ordering::Relaxed);
        if self.is_ejected.swap(true, Ordering::Relaxed) {
            return;
        }
        tracing::warn!(upstream = %self.label, %reason, "upstream ejected");
        let doublings = self.ejection_count.fetch_add(1, Ordering::Relaxed);
        let mut delay = MIN_EJECTION_TIME * (1 << doublings.min(MAX_EJECTION_DOUBLINGS));
        let endpoint = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(std::mem::replace(&mut delay, MIN_EJECTION_TIME)).await;
                let Some(endpoint) = endpoint.upgrade() else {
                    return;
                };
                match endpoint.probe().await {
                    Ok(()) => return endpoint.restore(),
                    Err(error) => {
                        tracing::debug!(upstream = %endpoint.label, %error, "probe failed")
                    }
                }
            }
        });
    }

    fn restore(&self) {
        self.is_ejected.store(false, Ordering::Relaxed);
        tracing::info!(upstream = %self.label, "upstream restored");
    }
}

/// Counts a request's cores against an endpoint until it is dropped.
pub(super) struct EndpointLease {
    endpoint: Arc<Endpoint>,
    cores: u64,
}

impl EndpointLease {
    pub fn new(endpoint: &Arc<Endpoint>, cores: u32) -> Self {
        let (endpoint, cores) = (Arc::clone(endpoint), cores.into());
        endpoint.cores_in_use.fetch_add(cores, Ordering::Relaxed);
        Self { endpoint, cores }
    }
}

impl Deref for EndpointLease {
    type Target = Arc<Endpoint>;

    fn deref(&self) -> &Arc<Endpoint> {
        &self.endpoint
    }
}

impl Drop for EndpointLease {
    fn drop(&mut self) {
        (self.endpoint.cores_in_use).fetch_sub(self.cores, Ordering::Relaxed);
    }
}
