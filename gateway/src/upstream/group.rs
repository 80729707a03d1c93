//! All upstreams of a gateway: name resolution, load balancing and failover.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use arc_swap::ArcSwap;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{CONNECT_TIMEOUT, UpstreamConnection};
use super::endpoint::{ConnectionPolicy, Endpoint, EndpointLease};
use super::target::Target;
use crate::proxy_error::ProxyError;
use crate::settings::UpstreamSettings;
use crate::telemetry::{ErrorCause, report_error};

const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The endpoints among which requests are balanced.
pub(crate) struct UpstreamGroup {
    targets: Vec<Arc<Target>>,
    endpoints: ArcSwap<Vec<Arc<Endpoint>>>,
}

impl UpstreamGroup {
    /// Validates `settings`. It resolves no name and opens no connection.
    pub fn new(settings: &UpstreamSettings) -> anyhow::Result<Self> {
        let group = Self {
            targets: Target::parse_all(settings)?,
            endpoints: ArcSwap::default(),
        };
        for target in &group.targets {
            if let Ok(ip) = target.host.parse::<IpAddr>() {
                group.set_addresses(target, &[SocketAddr::new(ip, target.port)]);
            }
        }
        Ok(group)
    }

    pub fn get_targets(&self) -> &[Arc<Target>] {
        &self.targets
    }

    /// Resolves each target's host name. A name that fails keeps its previous addresses.
    ///
    /// # Errors
    /// The last failure, after all names have been tried.
    async fn resolve_names(&self) -> io::Result<()> {
        let mut result = Ok(());
        let has_name = |target: &&Arc<Target>| target.host.parse::<IpAddr>().is_err();
        for target in self.targets.iter().filter(has_name) {
            let lookup = tokio::net::lookup_host((target.host.as_str(), target.port));
            match (timeout(CONNECT_TIMEOUT, lookup).await).unwrap_or_else(|error| Err(error.into()))
            {
                Ok(addresses) => self.set_addresses(target, &addresses.collect::<Vec<_>>()),
                Err(error) => {
                    let message = format!("cannot resolve {}: {error}", target.host);
                    result = Err(io::Error::new(error.kind(), message));
                }
            }
        }
        result
    }

    /// Replaces the endpoints of `target`. One whose address remains keeps its state.
    fn set_addresses(&self, target: &Arc<Target>, addresses: &[SocketAddr]) {
        self.endpoints.rcu(|current| {
            let belongs = |endpoint: &Endpoint| Arc::ptr_eq(&endpoint.target, target);
            let mut endpoints = Vec::clone(current);
            endpoints
                .retain(|endpoint| !belongs(endpoint) || addresses.contains(&endpoint.address));
            for &address in addresses {
                if !(endpoints.iter()).any(|known| belongs(known) && known.address == address) {
                    endpoints.push(Endpoint::new(target, address));
                }
            }
            endpoints
        });
    }

    /// Spawns the tasks that resolve names and close idle connections. They end with the group.
    pub fn spawn_maintenance(self: &Arc<Self>) {
        let group = Arc::downgrade(self);
        tokio::spawn(async move {
            while let Some(group) = group.upgrade() {
                if let Err(error) = group.resolve_names().await {
                    report_error(ErrorCause::NameResolutionFailed, &error);
                }
                drop(group);
                sleep(RESOLVE_INTERVAL).await;
            }
        });
        let group = Arc::downgrade(self);
        tokio::spawn(async move {
            while let Some(endpoints) = group.upgrade().map(|group| group.endpoints.load_full()) {
                for endpoint in endpoints.iter() {
                    endpoint.close_idle_connections(Instant::now());
                }
                sleep(IDLE_CHECK_INTERVAL).await;
            }
        });
    }

    /// Succeeds as soon as one endpoint accepts a connection.
    pub async fn probe_endpoints(&self) -> Result<(), ProxyError> {
        self.resolve_if_empty().await?;
        let mut probes = JoinSet::new();
        for endpoint in Vec::clone(&self.endpoints.load()) {
            probes.spawn(async move { endpoint.probe().await });
        }
        let mut result = Err(create_no_address_error());
        while result.is_err()
            && let Some(joined) = probes.join_next().await
        {
            result = joined.unwrap_or_else(|error| Err(ProxyError::Connect(error.into())));
        }
        result
    }

    /// Leases the endpoint with the fewest cores in use, skipping `excluded`. An ejected endpoint
    /// is selected only if no other is left.
    pub(super) fn select_endpoint(
        &self,
        cores: u32,
        excluded: &[SocketAddr],
    ) -> Option<EndpointLease> {
        let endpoints = self.endpoints.load();
        // A random start spreads ties.
        let (front, back) = endpoints.split_at(fastrand::usize(..endpoints.len().max(1)));
        (back.iter().chain(front))
            .filter(|endpoint| !excluded.contains(&endpoint.address))
            .min_by_key(|endpoint| endpoint.get_selection_key())
            .map(|endpoint| EndpointLease::new(endpoint, cores))
    }

    /// Connects to the endpoint of `lease`. If that fails, ejects it and tries each of the others.
    pub(super) async fn connect(
        self: Arc<Self>,
        mut lease: Option<EndpointLease>,
        cores: u32,
        policy: ConnectionPolicy,
    ) -> Result<(EndpointLease, UpstreamConnection), ProxyError> {
        self.resolve_if_empty().await?;
        let mut failed_addresses = Vec::new();
        let mut last_error = None;
        while let Some(endpoint) =
            (lease.take()).or_else(|| self.select_endpoint(cores, &failed_addresses))
        {
            match endpoint.connect(policy).await {
                Ok(connection) => return Ok((endpoint, connection)),
                Err(error) => {
                    endpoint.eject(&error.format_chain());
                    failed_addresses.push(endpoint.address);
                    last_error = Some(error);
                }
            }
        }
        Err(last_error.unwrap_or_else(create_no_address_error))
    }

    async fn resolve_if_empty(&self) -> Result<(), ProxyError> {
        let is_empty = || self.endpoints.load().is_empty();
        if is_empty()
            && let Err(error) = self.resolve_names().await
            && is_empty()
        {
            return Err(ProxyError::Connect(error));
        }
        Ok(())
    }
}

/// The URLs, separated by spaces.
impl fmt::Display for UpstreamGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls: Vec<String> = self.targets.iter().map(ToString::to_string).collect();
        f.write_str(&urls.join(" "))
    }
}

fn create_no_address_error() -> ProxyError {
    ProxyError::Connect(io::Error::other("the host name has no address"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_group(url: &str) -> UpstreamGroup {
        let settings = UpstreamSettings {
            urls: vec![url.parse().unwrap()],
            ca_file: None,
            http2: false,
            preserve_host: false,
        };
        UpstreamGroup::new(&settings).unwrap()
    }

    #[test]
    fn set_addresses_changed_answer_keeps_load_of_remaining_endpoints() {
        let group = create_group("http://localhost:1");
        let [first, second, third] = [1, 2, 3].map(|host| SocketAddr::from(([127, 0, 0, host], 1)));
        group.set_addresses(&group.targets[0], &[first, second, second]);
        assert_eq!(group.endpoints.load().len(), 2);
        let _lease = group.select_endpoint(8, &[first]).unwrap();

        group.set_addresses(&group.targets[0], &[second, third]);
        let loads: Vec<_> = (group.endpoints.load().iter())
            .map(|endpoint| (endpoint.address, endpoint.get_selection_key().1))
            .collect();
        assert_eq!(loads, [(second, 8), (third, 0)]);
    }

    #[tokio::test]
    async fn resolve_names_stale_address_is_replaced() {
        let group = create_group("http://localhost:1");
        let stale = SocketAddr::from(([127, 0, 0, 9], 1));
        group.set_addresses(&group.targets[0], &[stale]);
        group.resolve_names().await.unwrap();
        let endpoints = group.endpoints.load();
        assert!(!endpoints.is_empty());
        assert!(endpoints.iter().all(|endpoint| endpoint.address != stale));
    }
}
