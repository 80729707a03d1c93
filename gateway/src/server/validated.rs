//! Everything that can be built from a `Config` without side effects.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use vcore::fabric::Capacity;

use super::tls;
use crate::config::Config;
use crate::error::Error;
use crate::limits::LimitsSnapshot;
use crate::routing::RouteTable;
use crate::upstream::UpstreamGroup;

/// The result of `--check`, and the first step of a start and of a reload.
pub struct ValidatedConfig {
    pub config: Config,
    /// A new, unused capacity.
    pub capacity: Capacity,
    pub limits: LimitsSnapshot,
    pub routes: RouteTable,
    pub upstreams: Arc<UpstreamGroup>,
    pub tls: Option<TlsAcceptor>,
}

impl ValidatedConfig {
    pub fn new(config: Config) -> Result<Self, Error> {
        Self::build_parts(config).map_err(Error::from_config)
    }

    fn build_parts(config: Config) -> anyhow::Result<Self> {
        config.validate_fields()?;
        let capacity = config.build_capacity()?;
        let upstreams = UpstreamGroup::new(&config.to_proxy_settings().upstream)?;
        let tls_paths = config.tls_cert.as_ref().zip(config.tls_key.as_ref());
        Ok(Self {
            routes: config.build_routes(&capacity)?,
            tls: (tls_paths.map(|(cert, key)| tls::load_acceptor(cert, key))).transpose()?,
            upstreams: Arc::new(upstreams),
            limits: LimitsSnapshot::from_capacity(&capacity),
            capacity,
            config,
        })
    }
}
