//! Signals, exit status, crashes, resource limits and logs.

use std::path::Path;

use http::Request;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};
use vcore_test_support::wait_until_async;

use crate::support::{GatewayProcess, create_command};

async fn get_cu_seconds(gateway: &GatewayProcess) -> f64 {
    let usage = send_get(gateway.admin, "/usage").await.parse_json();
    usage["total"]["cu_hours"].as_f64().unwrap() * 3600.0
}

/// Returns a command with a fixed listen port, which the default state directory needs.
fn create_stateful_command(upstream: &MockUpstream, state_home: &Path) -> Command {
    let probe = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, url) = (probe.local_addr().unwrap(), &upstream.url);
    let flags = format!("--listen {address} --admin 127.0.0.1:0 --upstream {url} --sku F2");
    let mut command = create_command(&format!("gateway {flags} --cores 2"));
    command
        .env("XDG_STATE_HOME", state_home)
        .env("HOME", state_home);
    command
}

#[tokio::test]
async fn shutdown_signal_drains_and_second_signal_fails_exit() {
    let upstream = MockUpstream::start().await;
    for (second_signal, status, exit_code) in [(None, 200, 0), (Some(Signal::INT), 424, 1)] {
        let mut gateway = GatewayProcess::start(&upstream.url, "--ceiling 1").await;
        let mut running = RawConnection::send_get(gateway.address, "/?hold").await;
        upstream.wait_for_active_count(1).await;
        gateway.send_signal(Signal::TERM);
        gateway.wait_for_log_line("draining").await;
        match second_signal {
            Some(signal) => gateway.send_signal(signal),
            None => upstream.release_request(),
        }
        assert_eq!(running.read_status().await, status);
        drop(running);
        assert_eq!(gateway.wait_for_exit().await.code(), Some(exit_code));
    }
}

#[tokio::test]
async fn sighup_reloads_valid_config_and_ignores_invalid_one() {
    let (upstream, file) = (
        MockUpstream::start().await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, "capacity.ceiling = 1").unwrap();
    let flags = format!("--queue-limit 7 --config {}", file.path().display());
    let gateway = GatewayProcess::start(&upstream.url, &flags).await;
    for (config, expected_log, ceiling) in [
        ("capacity.ceiling = 2\ncapacity.celing = 3", "celing", 1),
        ("capacity.ceiling = 4\nlog_level = 'warn'", "reloaded", 4),
    ] {
        std::fs::write(&file, config).unwrap();
        gateway.send_signal(Signal::HUP);
        gateway.wait_for_log_line(expected_log).await;
        let limits = send_get(gateway.admin, "/limits").await.parse_json();
        assert_eq!(
            json!([limits["ceiling"], limits["queue_limit"]]),
            json!([ceiling, 7])
        );
    }
    assert!(
        gateway
            .wait_for_log_line("log_level")
            .await
            .contains("restart")
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn usage_of_running_request_survives_sigkill() {
    let (upstream, state_home) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let mut command = create_stateful_command(&upstream, state_home.path());
    let mut gateway = GatewayProcess::spawn(&mut command).await;
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    let directory = format!("vcore/127.0.0.1_{}", gateway.address.port());
    let checkpoint = state_home.path().join(directory).join("checkpoint.json");
    wait_until_async("a checkpoint exists", async || checkpoint.exists()).await;

    // The second checkpoint from now starts after this reading.
    let cu_seconds = get_cu_seconds(&gateway).await;
    for _ in 0..2 {
        let previous = std::fs::read(&checkpoint).unwrap();
        let is_replaced = async || std::fs::read(&checkpoint).unwrap() != previous;
        wait_until_async("the checkpoint is replaced", is_replaced).await;
    }
    gateway.send_signal(Signal::KILL);
    gateway.wait_for_exit().await;
    let restored = get_cu_seconds(&GatewayProcess::spawn(&mut command).await).await;
    assert!(
        restored >= cu_seconds && cu_seconds > 0.0,
        "{restored} < {cu_seconds}"
    );
}

#[tokio::test]
async fn unwritable_default_state_directory_is_warning() {
    let upstream = MockUpstream::start().await;
    let mut command = create_stateful_command(&upstream, Path::new("/dev/null"));
    let gateway = GatewayProcess::spawn(&mut command).await;
    assert!(
        gateway
            .wait_for_log_line("--state-dir")
            .await
            .contains("WARN")
    );
    assert_eq!(send_get(gateway.address, "/").await.status, 200);
}

#[tokio::test]
async fn low_open_file_limit_lowers_connection_limit_and_keeps_admin_port() {
    let upstream = MockUpstream::start().await;
    let script = format!(
        "ulimit -n 200; exec \"$0\" gateway --listen 127.0.0.1:0 --admin 127.0.0.1:0 --threads 2 \
         --ceiling 1000 --upstream {}",
        upstream.url
    );
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_vcore")])
        .kill_on_drop(true);
    let gateway = GatewayProcess::spawn(&mut shell).await;
    gateway.wait_for_log_line("--max-connections").await;

    let metrics = send_get(gateway.admin, "/metrics").await.text;
    let limit = metrics
        .lines()
        .find_map(|line| line.strip_prefix("vcore_gateway_max_connections "));
    let limit: usize = limit.unwrap().parse().unwrap();
    let mut clients = Vec::new();
    for _ in 0..150 {
        clients.push(RawConnection::send_get(gateway.address, "/?hold").await);
    }
    for mut client in clients.split_off(limit) {
        assert_eq!(client.read_status().await, 503);
    }
    assert_eq!(send_get(gateway.admin, "/healthz").await.status, 200);
    clients.iter().for_each(|_| upstream.release_request());
    for mut client in clients {
        assert_eq!(client.read_status().await, 200);
    }
}

#[tokio::test]
async fn access_log_has_request_id_class_status_and_cause() {
    let upstream = MockUpstream::start().await;
    let flags = "--ceiling 3 --cores 3 --access-log --log-format json --log-level error";
    let gateway = GatewayProcess::start(&upstream.url, flags).await;
    let get_entry = async |id: &str| -> Value {
        serde_json::from_str(&gateway.wait_for_log_line(id).await).unwrap()
    };

    let response = send_get(gateway.address, "/served?secret").await;
    let id = response.headers["x-request-id"].to_str().unwrap();
    assert_eq!(response.parse_json()["headers"]["x-request-id"], id);
    let entry = get_entry(id).await;
    assert_eq!(
        json!([
            entry["path"],
            entry["cores"],
            entry["status"],
            entry["cause"]
        ]),
        json!(["/served", 3, 200, null])
    );
    assert!(entry["wait_ms"].as_f64().unwrap() <= entry["duration_ms"].as_f64().unwrap());

    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    let request = Request::get("/").header("x-request-id", "from-\"client");
    let refusal = send_request(gateway.address, request, "").await;
    assert_eq!(refusal.headers["x-request-id"], "from-\"client");
    let entry = get_entry("from-").await;
    assert_eq!(entry["status"], 430);
    assert_eq!(
        entry["cause"],
        refusal.headers["x-vcore-cause"].to_str().unwrap()
    );
}

#[tokio::test]
async fn repeated_errors_are_all_counted_and_logged_at_limited_rate() {
    // Bound and not listening, so connections are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let gateway = GatewayProcess::start(&url, "--ceiling 100").await;
    for _ in 0..100 {
        assert_eq!(send_get(gateway.address, "/").await.status, 502);
    }
    let metrics = send_get(gateway.admin, "/metrics").await.text;
    assert!(
        metrics.contains("vcore_gateway_errors_total{status=\"502\"} 100\n"),
        "{metrics}"
    );
    assert_eq!(send_get(gateway.admin, "/readyz").await.status, 503);

    send_request(
        gateway.admin,
        Request::patch("/limits"),
        r#"{"ceiling":4242}"#,
    )
    .await;
    gateway.wait_for_log_line("4242").await;
    let line_count = gateway.read_log().matches("upstream_failed").count();
    assert!((10..100).contains(&line_count), "{line_count} lines");
}
