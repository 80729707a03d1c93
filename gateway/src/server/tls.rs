//! TLS for clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// Reads the certificate chain and its key, and checks that they match.
pub fn load_acceptor(cert_path: &Path, key_path: &Path) -> anyhow::Result<TlsAcceptor> {
    let (cert_name, key_name) = (cert_path.display(), key_path.display());
    let chain: Vec<_> = CertificateDer::pem_file_iter(cert_path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read --tls-cert {cert_name}"))?;
    ensure!(
        !chain.is_empty(),
        "--tls-cert {cert_name} has no PEM certificate"
    );
    let key = PrivateKeyDer::from_pem_file(key_path)
        .with_context(|| format!("cannot read an unencrypted PEM key from --tls-key {key_name}"))?;
    #[allow(deprecated, reason = "ring needs no C++ toolchain, and builds quickly")]
    let provider = Arc::new(crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| format!("cannot use --tls-key {key_name} with --tls-cert {cert_name}"))?;
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    Ok(Arc::new(config).into())
}
