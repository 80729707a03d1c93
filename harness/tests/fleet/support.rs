//! Gateways of the fleet `test`.

use serde_json::Value;
pub use vcore_test_support::etcd::{EtcdCluster, find_free_port};
pub use vcore_test_support::fault_proxy::FaultProxy;
pub use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};
pub use vcore_test_support::wait_until_async;

pub use crate::process::{GatewayProcess, create_gateway_command, run_command};

pub fn build_flags(etcd_urls: &[String], other_flags: &str) -> String {
    format!("--etcd {} --fleet test {other_flags}", etcd_urls.join(","))
}

pub async fn start_replica(
    upstream: &MockUpstream,
    etcd_urls: &[String],
    flags: &str,
) -> GatewayProcess {
    GatewayProcess::start(&upstream.url, &build_flags(etcd_urls, flags)).await
}

pub async fn read_limits(gateway: &GatewayProcess) -> Value {
    send_get(gateway.admin, "/limits").await.parse_json()
}

pub async fn read_fleet_status(gateway: &GatewayProcess) -> Value {
    read_limits(gateway).await["fleet"].take()
}

pub async fn read_cu_hours(gateway: &GatewayProcess) -> f64 {
    let usage = send_get(gateway.admin, "/usage").await.parse_json();
    usage["total"]["cu_hours"].as_f64().unwrap()
}

pub async fn wait_until_served(gateway: &GatewayProcess) {
    let is_served = async || send_get(gateway.address, "/").await.status == 200;
    wait_until_async("a request is served", is_served).await;
}
