//! The settings of a replica, and joining a fleet.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use super::error::FleetError;
use super::etcd::{self, EtcdClient, Keys};
use super::handle::Fleet;
use super::membership::{Event, Membership, Observer};
use super::replica::{ReplicaContext, ReplicaOptions};
use crate::fabric::Capacity;

/// Configures a [`Fleet`].
#[must_use = "nothing happens until `join`"]
pub struct FleetBuilder {
    options: ReplicaOptions,
    endpoints: Vec<String>,
    credentials: Option<(String, String)>,
    ca_certificate: Option<Certificate>,
    identity: Option<Identity>,
    observer: Observer,
}

impl Fleet {
    /// The default lease.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);
    /// The minimum lease. With its default settings etcd grants none shorter.
    pub const MIN_LEASE: Duration = etcd::MIN_LEASE;
    /// The maximum lease.
    pub const MAX_LEASE: Duration = Duration::from_hours(1);

    /// Starts to configure a replica of the fleet `name`. `endpoints` are the `http://` or `https://`
    /// URLs of the members of one etcd cluster.
    pub fn builder(
        name: impl Into<String>,
        endpoints: impl IntoIterator<Item = impl Into<String>>,
    ) -> FleetBuilder {
        FleetBuilder {
            options: ReplicaOptions {
                fleet_name: name.into(),
                lease_ttl: Self::DEFAULT_LEASE,
                state_directory: None,
                etcd_quota_bytes: None,
                adopts_jobs: false,
            },
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            credentials: None,
            ca_certificate: None,
            identity: None,
            observer: Box::new(|_| ()),
        }
    }
}

impl FleetBuilder {
    /// The TTL of this replica's lease, in whole seconds. A longer lease tolerates a longer etcd
    /// outage, and delays the return of a crashed replica's share.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.options.lease_ttl = lease;
        self
    }

    /// Authenticates as an etcd user, who needs to read and write the prefix `/vcore/NAME/`.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.credentials = Some((name.into(), password.into()));
        self
    }

    /// Verifies etcd against these PEM CA certificates, instead of the system's.
    pub fn authority(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.ca_certificate = Some(Certificate::from_pem(pem));
        self
    }

    /// Presents this PEM client certificate, whose PEM private key is `key`.
    pub fn identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.identity = Some(Identity::from_pem(certificate, key));
        self
    }

    /// Saves usage that etcd does not have yet in `directory` once a second, and records it at the
    /// next join. The usage then survives a stop or a crash during an etcd outage, and is written to
    /// etcd less often. Each replica of a fleet needs its own directory.
    pub fn state_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.options.state_directory = Some(directory.into());
        self
    }

    /// etcd's `--quota-backend-bytes`, if it is not the default of 2 GiB and etcd is older than 3.6.
    /// The leader compacts etcd's history when half of it is used.
    pub fn etcd_quota(mut self, bytes: u64) -> Self {
        self.options.etcd_quota_bytes = Some(bytes);
        self
    }

    /// Whether this replica adopts the job records of stopped replicas. It must then call
    /// [`Fleet::receive_adopted_job`] in a loop. The default is `false`.
    pub fn adopt_jobs(mut self, adopts_jobs: bool) -> Self {
        self.options.adopts_jobs = adopts_jobs;
        self
    }

    /// Calls `observer` when the lease is lost or regained. It runs on the thread that renews the
    /// lease, so it must not block.
    pub fn on_event(mut self, observer: impl FnMut(Event<'_>) + Send + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Joins the fleet, or creates it with `capacity`'s limits. If the fleet has other limits,
    /// `capacity` takes them, and the difference is logged. The same applies to workspace rules,
    /// except that those which the fleet lacks are added to it.
    ///
    /// `capacity` then admits only within this replica's share, so give each replica its own, with no
    /// jobs in it. Its earlier usage is not added to the fleet's. The replica uses etcd from its own
    /// thread, and works under any executor.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the state directory is unusable, the endpoints belong to different
    /// clusters, or no endpoint accepts the replica. Each is tried at least twice, and with the
    /// default lease for at least 2.5 s in total.
    pub async fn join(self, capacity: Capacity) -> Result<Fleet, FleetError> {
        let client = self.build_client()?;
        let context = ReplicaContext::new(self.options, capacity, client)?;
        Membership::start(context, self.observer)
            .await
            .map(Fleet::new)
    }

    fn build_client(&self) -> Result<EtcdClient, FleetError> {
        let (lease, min, max) = (self.options.lease_ttl, Fleet::MIN_LEASE, Fleet::MAX_LEASE);
        if !(min..=max).contains(&lease) || lease.subsec_nanos() != 0 {
            return Err(FleetError::Invalid(format!(
                "invalid lease {lease:?}: expected whole seconds from {min:?} to {max:?}"
            )));
        }
        if self.options.etcd_quota_bytes == Some(0) {
            return Err(FleetError::Invalid(
                "invalid etcd quota 0: expected a positive byte count".to_owned(),
            ));
        }
        let mut options = ConnectOptions::new();
        if let Some(tls) = self.build_tls_options().map_err(FleetError::Invalid)? {
            options = options.with_tls(tls);
        }
        if let Some((name, password)) = &self.credentials {
            options = options.with_user(name, password);
        }
        // Leaves time to try a second endpoint, and to start on a third, before the lease is lost.
        let request_timeout = lease.min(Fleet::DEFAULT_LEASE) / 4;
        let keys = Keys::new(&self.options.fleet_name)?;
        Ok(EtcdClient::new(
            keys,
            self.endpoints.clone(),
            options,
            request_timeout,
        ))
    }

    fn build_tls_options(&self) -> Result<Option<TlsOptions>, String> {
        let uses_https: Vec<bool> = self
            .endpoints
            .iter()
            .map(|url| is_https(url))
            .collect::<Result<_, _>>()?;
        if uses_https.is_empty() {
            return Err("at least one etcd endpoint is required".to_owned());
        }
        if !uses_https.contains(&true) && self.ca_certificate.is_none() && self.identity.is_none() {
            return Ok(None);
        }
        if uses_https.contains(&false) {
            return Err("with TLS, every etcd endpoint must start with https://".to_owned());
        }
        let tls = match self.ca_certificate.clone() {
            Some(certificate) => TlsOptions::new().ca_certificate(certificate),
            None => TlsOptions::new().with_native_roots(),
        };
        Ok(Some(match self.identity.clone() {
            Some(identity) => tls.identity(identity),
            None => tls,
        }))
    }
}

/// Omits the credentials, and the endpoints, which may contain some until they are validated.
impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

fn is_https(url: &str) -> Result<bool, String> {
    // Checked first, because the other message contains the URL.
    if url.contains('@') {
        return Err(
            "etcd endpoint must not contain credentials; use `FleetBuilder::user` or --etcd-user"
                .to_owned(),
        );
    }
    match url.split_once("://") {
        Some((scheme @ ("http" | "https"), host)) if !host.is_empty() => Ok(scheme == "https"),
        _ => Err(format!(
            "invalid etcd endpoint {url:?}: expected http://HOST:PORT or https://HOST:PORT"
        )),
    }
}
