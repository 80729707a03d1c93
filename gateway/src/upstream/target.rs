//! A validated upstream URL, with its TLS configuration.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::settings::UpstreamSettings;

pub(super) const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";

/// One `--upstream` URL.
pub(crate) struct Target {
    pub scheme: Scheme,
    pub authority: Authority,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    /// The prefix of each request's path, without a trailing slash.
    pub base_path: String,
    pub(super) host_header: HeaderValue,
    pub(super) tls: Option<TargetTls>,
    /// Whether a cleartext connection uses HTTP/2.
    pub(super) uses_http2: bool,
    pub(super) preserves_host: bool,
}

pub(super) struct TargetTls {
    pub connector: TlsConnector,
    /// Does not offer HTTP/2, which has no `Upgrade`.
    pub http1_connector: TlsConnector,
    pub server_name: ServerName<'static>,
}

impl Target {
    /// Validates every URL of `settings`, and loads the trusted certificates if any is `https`.
    pub(super) fn parse_all(settings: &UpstreamSettings) -> anyhow::Result<Vec<Arc<Self>>> {
        ensure!(!settings.urls.is_empty(), "--upstream is required");
        let is_https = |url: &Uri| url.scheme() == Some(&Scheme::HTTPS);
        let needs_tls = settings.urls.iter().any(is_https);
        ensure!(
            needs_tls || settings.ca_file.is_none(),
            "--upstream-ca needs an https URL"
        );
        let tls = needs_tls.then(|| build_tls_config(settings.ca_file.as_deref()));
        let tls = tls.transpose()?;
        let parse_url = |url| {
            let target = Self::parse(url, settings, tls.as_ref().filter(|_| is_https(url)));
            target.map(Arc::new).context("--upstream")
        };
        settings.urls.iter().map(parse_url).collect()
    }

    fn parse(
        url: &Uri,
        settings: &UpstreamSettings,
        tls: Option<&ClientConfig>,
    ) -> anyhow::Result<Self> {
        let (scheme, authority) = (url.scheme().cloned())
            .filter(|scheme| [Scheme::HTTP, Scheme::HTTPS].contains(scheme))
            .zip(url.authority().cloned())
            .context("the URL must start with http:// or https://")?;
        ensure!(
            url.query().is_none() && !authority.as_str().contains('@'),
            "the URL cannot have a query or a user"
        );
        let port = match authority.port_u16() {
            None if authority == authority.host() => Some(if tls.is_some() { 443 } else { 80 }),
            port => port,
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let server_name = ServerName::try_from(host.clone())
            .with_context(|| format!("the host is not valid in {url}"))?;
        Ok(Self {
            tls: tls.map(|config| TargetTls {
                connector: build_connector(config, &[ALPN_HTTP2, ALPN_HTTP1]),
                http1_connector: build_connector(config, &[ALPN_HTTP1]),
                server_name,
            }),
            port: port.with_context(|| format!("the port is not valid in {url}"))?,
            host_header: HeaderValue::from_str(authority.as_str())?,
            uses_http2: settings.http2,
            preserves_host: settings.preserve_host,
            base_path: url.path().trim_end_matches('/').to_owned(),
            scheme,
            authority,
            host,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.base_path)
    }
}

fn build_connector(config: &ClientConfig, protocols: &[&[u8]]) -> TlsConnector {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Arc::new(config).into()
}

fn build_tls_config(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let certificates = match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("--upstream-ca: cannot read {}", path.display()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(
        !roots.is_empty(),
        "found no certificate to trust; name a PEM file of them with --upstream-ca"
    );
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is quick to build"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
