//! A gateway's configuration. Each field is a key of the config file.

mod routes;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use http::Uri;
use serde::Deserialize;
use vcore::Gate;
use vcore::fabric::{self, Capacity, Expiry};
use vcore::tower::RefusalStatus;

pub use self::routes::{DefaultClassConfig, RouteConfig};
pub use self::values::{
    AdminToken, BoundedDuration, Delay, InvalidValue, IpRange, LogFormat, Protocol, Timeout,
    parse_refusal_status,
};
use crate::fleet::FleetConfig;
pub use crate::routing::TrustedHeader;
use crate::routing::{Class, CorsPolicy, Route, RouteTable};
use crate::settings::{LivySettings, ProxySettings, Timeouts, UpstreamSettings};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(30);
const DEFAULT_LIVY_EXPIRY: Duration = Duration::from_hours(24);
const DEFAULT_MAX_CONNECTIONS: u32 = 16_384;
const MAX_THREADS: u16 = 1024;
const MAX_ROUTES: usize = 1_000;

/// Everything that configures a gateway. Parse it with [`vcore::fabric::parse_toml`].
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The address that clients connect to.
    pub listen: SocketAddr,
    /// A PEM certificate chain. With it, `listen` accepts only TLS.
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of `tls_cert`.
    pub tls_key: Option<PathBuf>,
    /// The maximum number of open client connections. It is lowered to fit the open-file limit.
    pub max_connections: u32,
    /// The number of worker threads. The default is one per CPU.
    pub threads: Option<NonZero<u16>>,

    /// The URLs of the service to protect.
    #[serde(deserialize_with = "values::deserialize_urls")]
    pub upstream: Vec<Uri>,
    /// PEM certificates to trust instead of the system's.
    pub upstream_ca: Option<PathBuf>,
    /// Whether to use HTTP/2 with an `http` upstream.
    pub upstream_http2: bool,
    /// Whether the upstream receives the client's `Host`.
    pub preserve_host: bool,

    /// The protocol of the default class and of every route that sets none.
    pub protocol: Protocol,
    /// The time between polls of Livy.
    pub livy_poll_interval: Timeout,
    /// A file with the token, or the whole `Authorization` value, of the gateway's own requests.
    pub livy_credential_file: Option<PathBuf>,
    /// A CSV file to which finished and refused Livy jobs are appended.
    pub livy_job_log: Option<PathBuf>,
    /// How many high-concurrency sessions with one tag Fabric puts in one application.
    pub livy_max_shared_sessions: NonZero<u8>,

    /// The address of the admin port.
    pub admin: SocketAddr,
    /// The admin port's bearer token, which is required beyond loopback.
    pub admin_token: Option<AdminToken>,
    /// The directory of the state that survives a restart.
    pub state_dir: Option<PathBuf>,

    /// The format of log lines. The library installs no subscriber: its caller applies this.
    #[serde(deserialize_with = "values::parse_string")]
    pub log_format: LogFormat,
    /// The most verbose level that is logged. The library's caller applies this.
    #[serde(deserialize_with = "values::parse_string")]
    pub log_level: tracing::Level,
    /// Whether to log each request.
    pub access_log: bool,

    /// The maximum idle time of the upstream, before or during its response.
    pub upstream_timeout: Timeout,
    /// The maximum idle time of a client.
    pub client_timeout: Timeout,
    /// The maximum time that a request holds its cores after its client disconnects.
    pub abandon_timeout: Timeout,
    /// The maximum duration of one request body or response body.
    pub transfer_timeout: Timeout,
    /// The time for which `/readyz` fails before the drain closes the port.
    pub drain_delay: Delay,
    /// The maximum duration of the drain.
    pub drain_timeout: Timeout,

    /// The status code of refusals.
    #[serde(deserialize_with = "values::deserialize_refusal_status")]
    pub refusal_status: RefusalStatus,
    /// Origins whose preflights are exempt and whose pages can read refusals, or `*`.
    pub cors_origins: Vec<String>,
    /// The headers by which a client can override its class.
    pub trust_headers: Vec<TrustedHeader>,
    /// The clients whose `X-Forwarded-Host` and `X-Forwarded-Proto` are kept.
    pub trusted_proxies: Vec<IpRange>,
    /// Unregistered HTTP methods that routes can list.
    pub extension_methods: Vec<String>,

    /// Whether the usable part of the ceiling follows the upstream's latency and errors.
    pub adaptive: bool,
    /// The lower bound of the adaptive ceiling.
    pub adaptive_min_cores: Option<NonZero<u32>>,

    /// The limits. Unlike Fabric's defaults, `expiry` is 30 s and `smoothing` is off.
    pub capacity: fabric::Config,
    /// The class of requests that match no route.
    pub default: DefaultClassConfig,
    /// The routes, in any order.
    pub route: Vec<RouteConfig>,
    /// The fleet that shares the capacity.
    pub fleet: FleetConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8430).into(),
            tls_cert: None,
            tls_key: None,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            threads: None,
            upstream: Vec::new(),
            upstream_ca: None,
            upstream_http2: false,
            preserve_host: false,
            protocol: Protocol::Http,
            livy_poll_interval: Timeout::from_secs(2),
            livy_credential_file: None,
            livy_job_log: None,
            livy_max_shared_sessions: const { NonZero::new(5).unwrap() },
            admin: Self::DEFAULT_ADMIN_ADDRESS,
            admin_token: None,
            state_dir: None,
            log_format: LogFormat::Text,
            log_level: tracing::Level::INFO,
            access_log: false,
            upstream_timeout: Timeout::from_secs(60),
            client_timeout: Timeout::from_secs(30),
            abandon_timeout: Timeout::from_secs(60),
            transfer_timeout: Timeout::from_secs(3600),
            drain_delay: Delay::from_secs(0),
            drain_timeout: Timeout::from_secs(30),
            refusal_status: RefusalStatus::Fabric,
            cors_origins: Vec::new(),
            trust_headers: Vec::new(),
            trusted_proxies: IpRange::LOOPBACK.into(),
            extension_methods: Vec::new(),
            adaptive: false,
            adaptive_min_cores: None,
            capacity: fabric::Config::default(),
            default: DefaultClassConfig::default(),
            route: Vec::new(),
            fleet: FleetConfig::default(),
        }
    }
}

impl Config {
    /// The default of [`Config::admin`].
    pub const DEFAULT_ADMIN_ADDRESS: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9430);

    /// Makes each relative path relative to `directory`, which contains the config file.
    pub fn resolve_paths(&mut self, directory: &Path) {
        let paths = [
            &mut self.tls_cert,
            &mut self.tls_key,
            &mut self.upstream_ca,
            &mut self.state_dir,
            &mut self.livy_credential_file,
            &mut self.livy_job_log,
        ];
        for path in paths
            .into_iter()
            .chain(self.fleet.get_paths_mut())
            .flatten()
        {
            *path = directory.join(&*path);
        }
    }

    /// Checks the constraints that the field types do not express.
    pub(crate) fn validate_fields(&self) -> anyhow::Result<()> {
        ensure!(
            !self.upstream.is_empty(),
            "no upstream: give --upstream URL, or set `upstream` in the --config file"
        );
        ensure!(
            self.admin_token.is_some() || self.admin.ip().to_canonical().is_loopback(),
            "--admin {} is not on loopback, so it needs a token: set VCORE_ADMIN_TOKEN",
            self.admin
        );
        ensure!(
            (1..=Gate::MAX_CEILING).contains(&self.max_connections),
            "--max-connections ({}) must be from 1 to {}",
            self.max_connections,
            Gate::MAX_CEILING
        );
        ensure!(
            self.threads.is_none_or(|count| count.get() <= MAX_THREADS),
            "--threads must be from 1 to {MAX_THREADS}"
        );
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key must be given together"
        );
        ensure!(
            self.adaptive || self.adaptive_min_cores.is_none(),
            "--adaptive-min-cores needs --adaptive"
        );
        ensure!(
            !self.has_livy() || self.upstream.len() == 1,
            "protocol livy needs exactly one --upstream, because each server has its own ids"
        );
        ensure!(
            self.has_livy() || (self.livy_credential_file.is_none() && self.livy_job_log.is_none()),
            "--livy-credential-file and --livy-job-log need --protocol livy"
        );
        self.fleet.validate_fields()
    }

    pub(crate) fn get_max_abandon_timeout(&self) -> Duration {
        let overrides = self.route.iter().filter_map(|route| route.abandon_timeout);
        (overrides.map(Timeout::get)).fold(self.abandon_timeout.get(), Duration::max)
    }

    pub(crate) fn has_livy(&self) -> bool {
        let mut protocols = self.route.iter().filter_map(|route| route.protocol);
        self.protocol == Protocol::Livy || protocols.any(|protocol| protocol == Protocol::Livy)
    }

    /// Returns `None` if no route's protocol is Livy.
    pub(crate) fn to_livy_settings(&self) -> Option<LivySettings> {
        self.has_livy().then(|| LivySettings {
            poll_interval: self.livy_poll_interval.get(),
            credential_file: self.livy_credential_file.clone(),
            job_log: self.livy_job_log.clone(),
            max_shared_sessions: self.livy_max_shared_sessions.get().into(),
            search_timeout: self.abandon_timeout.get(),
        })
    }

    fn get_expiry(&self) -> Expiry {
        let default = if self.has_livy() {
            DEFAULT_LIVY_EXPIRY
        } else {
            DEFAULT_EXPIRY
        };
        self.capacity.expiry.unwrap_or(Expiry::After(default))
    }

    fn build_class(
        &self,
        route: &RouteConfig,
        capacity: &Capacity,
        location: &str,
    ) -> anyhow::Result<Option<Class>> {
        let class = route.to_class(&self.default, self.protocol);
        let Some(mut class) = class.context(location.to_owned())? else {
            return Ok(None);
        };
        routes::check_class(&class, capacity, self.get_expiry(), location)?;
        // The capacity's default is then Livy's.
        if self.has_livy() && self.capacity.expiry.is_none() && class.spark_defaults.is_none() {
            class.expiry.get_or_insert(DEFAULT_EXPIRY);
        }
        Ok(Some(class))
    }

    pub(crate) fn build_capacity(&self) -> anyhow::Result<Capacity> {
        let mut config = self.capacity.clone();
        config.expiry = Some(self.get_expiry());
        config.smoothing.get_or_insert(false);
        Ok(config.builder()?.build()?)
    }

    pub(crate) fn to_proxy_settings(&self) -> ProxySettings {
        ProxySettings {
            upstream: UpstreamSettings {
                urls: self.upstream.clone(),
                ca_file: self.upstream_ca.clone(),
                http2: self.upstream_http2,
                preserve_host: self.preserve_host,
            },
            timeouts: Timeouts {
                upstream: self.upstream_timeout.get(),
                client: self.client_timeout.get(),
                abandon: self.abandon_timeout.get(),
                transfer: self.transfer_timeout.get(),
            },
            refusal_status: self.refusal_status,
            trusted_proxies: self.trusted_proxies.iter().map(|range| range.0).collect(),
        }
    }

    pub(crate) fn build_routes(&self, capacity: &Capacity) -> anyhow::Result<RouteTable> {
        let has_base_path = self.upstream.iter().any(|url| url.path() != "/");
        let cors = CorsPolicy::new(&self.cors_origins)?;
        let default_class =
            self.build_class(&RouteConfig::default(), capacity, "the default class")?;
        let default_class = default_class.expect("the default class is not exempt");
        let trusted_headers = self.trust_headers.clone();
        let mut table = RouteTable::new(default_class, trusted_headers, has_base_path, cors);

        let route_count = self.route.len();
        ensure!(
            route_count <= MAX_ROUTES,
            "the config has {route_count} routes; the maximum is {MAX_ROUTES}"
        );
        for (index, config) in self.route.iter().enumerate() {
            let location = format!("route {} ({:?})", index + 1, config.path);
            let class = self.build_class(config, capacity, &location)?;
            (config.parse_methods(&self.extension_methods))
                .and_then(|methods| table.add_route(Route::new(&config.path, methods, class)?))
                .context(location)?;
        }
        Ok(table)
    }
}
