//! The ceiling, as the upstream counts it, while gateways and etcd members fail.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::support::*;

const CEILING: u64 = 12;
const LIMITS: &str = "--ceiling 12 --queue-limit 6 --lease 4s";

/// Sends requests indefinitely, and ignores errors.
async fn run_client(address: SocketAddr) {
    let request = async || {
        let mut stream = TcpStream::connect(address).await?;
        let head = b"GET /?100 HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n";
        stream.write_all(head).await?;
        stream.read_to_end(&mut Vec::new()).await
    };
    loop {
        let delay = tokio::time::sleep(Duration::from_millis(100));
        drop(tokio::join!(request(), delay));
    }
}

/// Enough clients to fill the whole ceiling.
fn start_overload(gateway: &GatewayProcess) -> JoinSet<()> {
    (0..CEILING).map(|_| run_client(gateway.address)).collect()
}

/// Waits until these gateways are the whole fleet, and each is using an even part of the ceiling.
async fn wait_until_shared_by(description: &str, gateways: &[&GatewayProcess]) {
    let count = gateways.len() as u64;
    wait_until_async(description, async || {
        for gateway in gateways {
            let status = read_fleet_status(gateway).await;
            let even = status["replicas"] == count && status["share"] == CEILING / count;
            if !even || read_limits(gateway).await["in_use"] != CEILING / count {
                return false;
            }
        }
        true
    })
    .await;
}

async fn wait_until_stopped(gateway: &GatewayProcess) {
    let is_unhealthy = async || send_get(gateway.admin, "/healthz").await.status == 503;
    wait_until_async("it reports that it has no lease", is_unhealthy).await;
    assert_eq!(send_get(gateway.admin, "/readyz").await.status, 503);
    let metrics = send_get(gateway.admin, "/metrics").await.text;
    assert!(
        metrics.contains("\nvcore_fleet_lease_held 0\n"),
        "{metrics}"
    );
    gateway.wait_for_log_line("stopped admitting").await;
    let response = send_get(gateway.address, "/").await;
    assert!(
        response.status == 430 && response.text.contains("lease_lost"),
        "{response:?}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ceiling_holds_and_service_recovers_through_every_fault() {
    let (mut etcd, upstream) = (EtcdCluster::start(3), MockUpstream::start().await);
    let mut proxies = Vec::new();
    for port in etcd.get_ports() {
        proxies.push(FaultProxy::start(port).await);
    }
    let proxy_urls: Vec<String> = proxies.iter().map(|proxy| proxy.url.clone()).collect();
    let first = start_replica(&upstream, &etcd.get_urls(), LIMITS).await;
    let a = start_replica(&upstream, &etcd.get_urls(), LIMITS).await;
    let b = start_replica(&upstream, &proxy_urls, LIMITS).await;
    let _load = [&first, &a, &b].map(start_overload);
    let assert_shared_by = async |description, gateways: &[&GatewayProcess]| {
        wait_until_shared_by(description, gateways).await;
        assert!(
            upstream.get_peak_active_count() as u64 <= CEILING,
            "{description}: {}",
            upstream.get_peak_active_count()
        );
    };
    assert_shared_by("three share the ceiling", &[&first, &a, &b]).await;

    // The first to start is the leader.
    first.send_signal(Signal::KILL);
    assert_shared_by("a killed gateway's share returns", &[&a, &b]).await;
    let c = start_replica(&upstream, &etcd.get_urls(), LIMITS).await;
    let _load = start_overload(&c);
    assert_shared_by("a new gateway gets its part", &[&a, &b, &c]).await;

    proxies.iter().for_each(FaultProxy::partition);
    assert_shared_by("a partitioned gateway's share returns", &[&a, &c]).await;
    wait_until_stopped(&b).await;
    proxies.iter().for_each(FaultProxy::heal);
    assert_shared_by("it rejoins", &[&a, &b, &c]).await;

    let leader = etcd.find_leader();
    etcd.kill_member(leader);
    let d = start_replica(&upstream, &etcd.get_urls(), LIMITS).await;
    let load = start_overload(&d);
    assert_shared_by("shares move under a new leader", &[&a, &b, &c, &d]).await;
    drop(load);
    d.send_signal(Signal::TERM);
    assert_shared_by("a stopped gateway's share returns", &[&a, &b, &c]).await;

    etcd.kill_member((leader + 1) % 3);
    for gateway in [&a, &b, &c] {
        wait_until_stopped(gateway).await;
    }
    upstream.wait_for_active_count(0).await;
    tokio::task::block_in_place(|| etcd.restart_members());
    assert_shared_by("service resumes with the quorum", &[&a, &b, &c]).await;

    c.send_signal(Signal::STOP);
    assert_shared_by("a paused gateway's share returns", &[&a, &b]).await;
    c.send_signal(Signal::CONT);
    wait_until_shared_by("it resumes and rejoins", &[&a, &b, &c]).await;
    // What it had admitted before the pause, and not yet sent, may still go out.
    assert!((CEILING..=CEILING + CEILING / 3).contains(&(upstream.get_peak_active_count() as u64)));
}

#[tokio::test]
async fn gateway_paused_past_lease_admits_nothing_on_old_share() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let limits = "--ceiling 4 --kind interactive";
    let paused = start_replica(&upstream, &etcd.get_urls(), &format!("{limits} --lease 3s")).await;
    wait_until_async("the share is the ceiling", async || {
        read_fleet_status(&paused).await["share"] == 4
    })
    .await;
    paused.send_signal(Signal::STOP);

    let other = start_replica(&upstream, &etcd.get_urls(), limits).await;
    wait_until_async("the share has moved", async || {
        read_fleet_status(&other).await["share"] == 4
    })
    .await;
    let mut clients = Vec::new();
    for _ in 0..4 {
        let held = RawConnection::send_get(other.address, "/?hold").await;
        clients.push((held, RawConnection::send_get(paused.address, "/").await));
    }
    upstream.wait_for_active_count(4).await;
    paused.send_signal(Signal::CONT);
    for (_, late_client) in &mut clients {
        assert_eq!(late_client.read_status().await, 430);
    }
    assert_eq!(upstream.get_peak_active_count(), 4);

    (0..4).for_each(|_| upstream.release_request());
    wait_until_served(&paused).await;
}

#[tokio::test]
async fn crashed_gateway_returns_share_at_lease_end_and_keeps_usage() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let limits = "--ceiling 8 --cores 8 --lease 4s";
    let other = start_replica(&upstream, &etcd.get_urls(), limits).await;
    let crashed = start_replica(&upstream, &etcd.get_urls(), limits).await;
    let _held = RawConnection::send_get(crashed.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    wait_until_async("the other sees the usage", async || {
        read_cu_hours(&other).await > 0.0
    })
    .await;
    let before = read_cu_hours(&other).await;

    crashed.send_signal(Signal::KILL);
    upstream.release_request();
    assert_eq!(send_get(other.address, "/").await.status, 430);
    wait_until_async("its lease has ended", async || {
        read_fleet_status(&other).await["replicas"] == 1
    })
    .await;
    assert!(read_cu_hours(&other).await >= before);
    wait_until_served(&other).await;
}
