//! What the requests of one worker, and of one connection, have in common.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::HeaderValue;

use super::admitter::Admitter;
use super::headers::{ForwardingInfo, ViaEntries};
use crate::routing::SharedRoutes;
use crate::settings::ProxySettings;
use crate::telemetry::Telemetry;
use crate::upstream::UpstreamGroup;

/// One worker's proxy.
pub(crate) struct Proxy {
    pub admitter: Box<dyn Admitter>,
    pub routes: SharedRoutes,
    pub upstreams: Arc<UpstreamGroup>,
    pub settings: ProxySettings,
    pub telemetry: Arc<Telemetry>,
    pub via: ViaEntries,
}

/// One client connection.
pub(super) struct Client {
    pub proxy: Arc<Proxy>,
    pub ip: IpAddr,
    pub forwarding: ForwardingInfo,
}

impl Client {
    pub fn new(proxy: Arc<Proxy>, address: SocketAddr, is_tls: bool) -> Self {
        let ip = address.ip().to_canonical();
        let forwarding = ForwardingInfo {
            client_ip: HeaderValue::try_from(ip.to_string()).expect("an IP address is ASCII"),
            scheme: HeaderValue::from_static(if is_tls { "https" } else { "http" }),
            is_trusted_proxy: (proxy.settings.trusted_proxies.iter()).any(|net| net.contains(&ip)),
            via: proxy.via.clone(),
        };
        Self {
            proxy,
            ip,
            forwarding,
        }
    }
}
