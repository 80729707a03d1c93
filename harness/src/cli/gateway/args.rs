//! The flags of `vcore gateway`, each of which overrides a key of the config file.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use http::Uri;
use vcore::fabric::Trigger;
use vcore::tower::RefusalStatus;
use vcore_gateway::Config;
use vcore_gateway::config::{
    AdminToken, Delay, IpRange, LogFormat, Protocol, Timeout, parse_refusal_status,
};

use crate::cli::limits::{self, LimitArgs};

/// The admin port's flags, for the gateway and for its clients.
#[derive(clap::Args, Clone)]
pub struct AdminArgs {
    /// Address of the admin port [default: 127.0.0.1:9430]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<SocketAddr>,
    /// Bearer token of the admin port, required beyond loopback
    #[arg(long, value_name = "TOKEN")]
    #[arg(env = "VCORE_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
}

impl AdminArgs {
    /// Not a clap value parser, whose error message would show the token.
    pub fn parse_token(&self) -> anyhow::Result<Option<AdminToken>> {
        Ok((self.admin_token.clone().map(AdminToken::try_from)).transpose()?)
    }
}

#[derive(clap::Args, Clone)]
#[command(
    mut_arg("expiry", |arg| arg.help("Maximum wait in the queue, or `none` [default: 30s; for Livy, 24h]")),
    mut_arg("config", |arg| arg.help("TOML file of routes and of any flag; SIGHUP reloads it")),
    mut_arg("no_smoothing", |arg| arg.help("Turn off smoothing that the config turns on"))
)]
pub struct GatewayArgs {
    /// Validate the flags, the config and the files that they name, then exit
    #[arg(long)]
    pub check: bool,
    /// Address that clients connect to [default: 127.0.0.1:8430]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// PEM certificate chain; clients must then use TLS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// PEM private key of --tls-cert
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Maximum open client connections [default: 16384]
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// Worker threads [default: one per CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<u16>>,
    /// Directory that keeps usage, debt and patched limits across restarts [default: under XDG_STATE_HOME]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    admin: AdminArgs,

    /// The service to protect, such as http://127.0.0.1:8000; repeat it for each instance
    #[arg(long, value_name = "URL", help_heading = "Upstream")]
    upstream: Vec<Uri>,
    /// PEM certificates to trust instead of the system's
    #[arg(long, value_name = "FILE", help_heading = "Upstream")]
    upstream_ca: Option<PathBuf>,
    /// Use HTTP/2 with an http upstream, as gRPC needs; with https it is negotiated
    #[arg(long, help_heading = "Upstream")]
    upstream_http2: bool,
    /// Send the client's Host header instead of the upstream's name
    #[arg(long, help_heading = "Upstream")]
    preserve_host: bool,

    /// Cores of a request that matches no route [default: 1]
    #[arg(long, value_name = "N", help_heading = "Requests")]
    cores: Option<NonZero<u32>>,
    /// Whether such a request can queue: interactive, background or a trigger [default: background]
    #[arg(long, help_heading = "Requests")]
    kind: Option<Trigger>,
    /// Status of a refusal: 430, 429 or 503 [default: 430]
    #[arg(long, value_name = "CODE", value_parser = parse_refusal_status, help_heading = "Requests")]
    refusal_status: Option<RefusalStatus>,
    /// Origins whose preflights are exempt and whose pages can read refusals, or `*`
    #[arg(
        long,
        value_name = "ORIGIN,...",
        value_delimiter = ',',
        help_heading = "Requests"
    )]
    cors_origins: Vec<String>,
    /// Clients whose X-Forwarded-Host and X-Forwarded-Proto are kept [default: loopback]
    #[arg(
        long,
        value_name = "CIDR,...",
        value_delimiter = ',',
        help_heading = "Requests"
    )]
    trusted_proxies: Vec<IpRange>,

    #[command(flatten, next_help_heading = "Capacity")]
    limits: LimitArgs,
    /// Refuse all work while a SKU owes more than 24 hours of bursts
    #[arg(long, conflicts_with = "no_smoothing")]
    smoothing: bool,
    /// Lower the usable cores while the upstream's latency or error rate is high
    #[arg(long, help_heading = "Capacity")]
    adaptive: bool,
    /// Lower bound of the usable cores under --adaptive [default: 1]
    #[arg(long, value_name = "N", help_heading = "Capacity")]
    adaptive_min_cores: Option<NonZero<u32>>,

    /// Maximum idle time of the upstream, before or during its response [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    upstream_timeout: Option<Timeout>,
    /// Maximum idle time of a client [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    client_timeout: Option<Timeout>,
    /// Maximum time that a request holds its cores after its client disconnects [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    abandon_timeout: Option<Timeout>,
    /// Maximum duration of one request body or response body [default: 1h]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    transfer_timeout: Option<Timeout>,
    /// Time for which /readyz fails after SIGTERM, before the port closes [default: 0s]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    drain_delay: Option<Delay>,
    /// Maximum wait for requests in progress after the port closes [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = "Timeouts")]
    drain_timeout: Option<Timeout>,

    /// What the upstream speaks: http, or livy to hold cores until a Spark job ends [default: http]
    #[arg(long, help_heading = "Livy")]
    protocol: Option<Protocol>,
    /// Time between polls for jobs that have ended [default: 2s]
    #[arg(long, value_name = "TIME", help_heading = "Livy")]
    livy_poll_interval: Option<Timeout>,
    /// File with the token or Authorization value for polls [default: each creator's]
    #[arg(long, value_name = "FILE", help_heading = "Livy")]
    livy_credential_file: Option<PathBuf>,
    /// CSV file to which finished and refused jobs are appended, for `vcore plan`
    #[arg(long, value_name = "FILE", help_heading = "Livy")]
    livy_job_log: Option<PathBuf>,
    /// High-concurrency sessions that Fabric puts in one application [default: 5]
    #[arg(long, value_name = "N", help_heading = "Livy")]
    livy_max_shared_sessions: Option<NonZero<u8>>,

    /// Format of the log on standard error: text or json [default: text]
    #[arg(long, value_name = "FORMAT", help_heading = "Logs")]
    log_format: Option<LogFormat>,
    /// Most verbose level: error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL", help_heading = "Logs")]
    log_level: Option<tracing::Level>,
    /// Log each request
    #[arg(long, help_heading = "Logs")]
    access_log: bool,

    #[command(flatten, next_help_heading = "Fleet")]
    fleet: super::fleet::Args,
}

impl GatewayArgs {
    /// Reads `--config` if it is given, and applies the other flags over it.
    pub fn load_config(&self) -> anyhow::Result<Config> {
        let mut config = Config::default();
        if let Some(path) = &self.limits.config {
            config = vcore::fabric::read_toml(path)?;
            config.resolve_paths(path.parent().unwrap_or(path));
        }
        self.clone().override_config(&mut config)?;
        // Its errors name the flags, which the library's do not.
        limits::create_builder(&config.capacity).map(drop)?;
        Ok(config)
    }

    fn override_config(self, config: &mut Config) -> anyhow::Result<()> {
        macro_rules! override_values {
            ($($field:ident),*) => {
                $(if let Some(value) = self.$field {
                    config.$field = value.into();
                })*
            };
        }
        override_values!(
            listen,
            tls_cert,
            tls_key,
            max_connections,
            threads,
            state_dir
        );
        override_values!(
            adaptive_min_cores,
            upstream_ca,
            refusal_status,
            log_format,
            log_level
        );
        override_values!(upstream_timeout, client_timeout, abandon_timeout);
        override_values!(transfer_timeout, drain_delay, drain_timeout);
        override_values!(protocol, livy_poll_interval, livy_credential_file);
        override_values!(livy_job_log, livy_max_shared_sessions);
        override_list(&mut config.upstream, self.upstream);
        override_list(&mut config.cors_origins, self.cors_origins);
        override_list(&mut config.trusted_proxies, self.trusted_proxies);
        config.upstream_http2 |= self.upstream_http2;
        config.preserve_host |= self.preserve_host;
        config.adaptive |= self.adaptive;
        config.access_log |= self.access_log;
        config.admin = self.admin.admin.unwrap_or(config.admin);
        config.admin_token = self.admin.parse_token()?.or(config.admin_token.take());
        config.default.cores = self.cores.or(config.default.cores);
        config.default.kind = self.kind.or(config.default.kind);
        config.capacity = self
            .limits
            .override_config(std::mem::take(&mut config.capacity));
        if self.smoothing {
            config.capacity.smoothing = Some(true);
        }
        self.fleet.override_config(&mut config.fleet);
        Ok(())
    }
}

fn override_list<T>(configured: &mut Vec<T>, flag_values: Vec<T>) {
    if !flag_values.is_empty() {
        *configured = flag_values;
    }
}
