//! A gateway that stops loses no usage, and returns no cores that are still in use.

use std::path::Path;

use rustix::process::Signal;

use crate::support::*;

/// Starts a gateway whose state is in `directory`, and lets it serve a request during a partition.
async fn serve_without_etcd(
    etcd: &EtcdCluster,
    upstream: &MockUpstream,
    directory: &Path,
) -> GatewayProcess {
    let proxy = FaultProxy::start(etcd.get_ports()[0]).await;
    let gateway = start_replica(
        upstream,
        std::slice::from_ref(&proxy.url),
        &build_state_flags(directory),
    )
    .await;
    wait_until_async("it has a share", async || {
        read_fleet_status(&gateway).await["share"] == 8
    })
    .await;
    proxy.partition();
    assert_eq!(send_get(gateway.address, "/?200").await.status, 200);
    gateway
}

fn build_state_flags(directory: &Path) -> String {
    format!("--ceiling 8 --lease 4s --state-dir {}", directory.display())
}

#[tokio::test]
async fn stop_without_etcd_or_state_directory_fails() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let directory = tempfile::tempdir().unwrap();
    // A directory in place of the temporary file makes every save fail.
    std::fs::create_dir(directory.path().join("fleet-test.tmp")).unwrap();
    let mut gateway = serve_without_etcd(&etcd, &upstream, directory.path()).await;
    gateway.send_signal(Signal::TERM);
    assert_eq!(gateway.wait_for_exit().await.code(), Some(1));
    assert!(
        gateway
            .read_log()
            .contains("stored in neither etcd nor the state directory")
    );
}

#[tokio::test]
async fn stop_without_etcd_keeps_usage_for_next_start() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let directory = tempfile::tempdir().unwrap();
    let mut gateway = serve_without_etcd(&etcd, &upstream, directory.path()).await;
    gateway.send_signal(Signal::TERM);
    assert!(gateway.wait_for_exit().await.success());
    assert!(gateway.read_log().contains("unrecorded usage is saved"));

    // One core for 200 ms is 0.1 CU-seconds, less a tick of the coarse clock.
    let flags = build_state_flags(directory.path());
    let gateway = start_replica(&upstream, &etcd.get_urls(), &flags).await;
    assert!(read_cu_hours(&gateway).await * 3600.0 > 0.09);
}

#[tokio::test]
async fn stop_with_work_that_outlasts_drain_keeps_its_cores_reserved() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let flags = "--ceiling 4 --cores 4 --kind interactive --lease 3s";
    let other = start_replica(&upstream, &etcd.get_urls(), flags).await;
    let mut stopped = start_replica(&upstream, &etcd.get_urls(), flags).await;
    wait_until_served(&stopped).await;
    let _running = RawConnection::send_get(stopped.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;

    stopped.send_signal(Signal::TERM);
    stopped.wait_for_log_line("draining").await;
    stopped.send_signal(Signal::INT);
    stopped.wait_for_exit().await;
    wait_until_async("its lease has ended", async || {
        read_fleet_status(&other).await["replicas"] == 1
    })
    .await;
    let response = send_get(other.address, "/").await;
    assert_eq!(response.headers["x-vcore-cause"], "no_free_cores");
}
