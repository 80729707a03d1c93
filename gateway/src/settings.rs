//! The settings that the data plane reads. `Config::to_proxy_settings` builds them.

use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use vcore::tower::RefusalStatus;

/// A reload that changes any field replaces each worker's proxy, and drains the old connections.
#[derive(Clone, PartialEq)]
pub struct ProxySettings {
    pub upstream: UpstreamSettings,
    pub timeouts: Timeouts,
    pub refusal_status: RefusalStatus,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, PartialEq)]
pub struct UpstreamSettings {
    /// Never empty.
    pub urls: Vec<Uri>,
    pub ca_file: Option<PathBuf>,
    pub http2: bool,
    pub preserve_host: bool,
}

/// The fields of `Config` with these names and the suffix `_timeout`.
#[derive(Clone, Copy, PartialEq)]
pub struct Timeouts {
    pub upstream: Duration,
    pub client: Duration,
    pub abandon: Duration,
    pub transfer: Duration,
}

/// The fields of `Config` with these names and the prefix `livy_`.
pub struct LivySettings {
    pub poll_interval: Duration,
    pub credential_file: Option<PathBuf>,
    pub job_log: Option<PathBuf>,
    pub max_shared_sessions: usize,
    /// How long a create whose response was lost is searched for: `abandon_timeout`.
    pub search_timeout: Duration,
}
