//! Usage, debt and limits across a restart.

use std::assert_matches;
use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, SystemTime};

use http::Request;
use serde_json::{Value, json};
use vcore::fabric::{Capacity, Sku, Trigger};
use vcore_gateway::Error;
use vcore_test_support::http::{MockUpstream, RawConnection, send_get, send_request};
use vcore_test_support::wait_until_async;

use crate::support::{Gateway, parse_config};

fn format_config(state_directory: &Path) -> String {
    format!(
        "state_dir = {state_directory:?}\ntrust_headers = ['workspace']\n\
         capacity = {{ sku = 'F2', smoothing = true }}\n"
    )
}

async fn get_usage(gateway: &Gateway) -> Value {
    send_get(gateway.admin, "/usage").await.parse_json()
}

/// Returns the ceiling, the queue limit and the weight of the workspace `etl`.
async fn get_limits(gateway: &Gateway) -> Value {
    let limits = send_get(gateway.admin, "/limits").await.parse_json();
    json!([
        limits["ceiling"],
        limits["queue_limit"],
        limits["workspaces"]["etl"]["weight"]
    ])
}

async fn patch_limits(gateway: &Gateway, patch: Value) {
    let response = send_request(gateway.admin, Request::patch("/limits"), &patch.to_string()).await;
    assert_eq!(response.status, 200, "{response:?}");
}

async fn send_as_workspace(gateway: &Gateway, workspace: &str, path: &str) {
    let request = Request::get(path).header("x-vcore-workspace", workspace);
    assert_eq!(send_request(gateway.address, request, "").await.status, 200);
}

/// Returns the final usage.
async fn stop_gateway(gateway: Gateway) -> Value {
    gateway.wait_for_load(0, 0).await;
    let usage = get_usage(&gateway).await;
    gateway.handle.request_shutdown();
    gateway.handle.wait_for_exit().await.unwrap();
    usage
}

/// Writes a checkpoint, `age` old, of an F2 that has used 10 CU for `busy_hours`.
fn write_checkpoint(directory: &Path, busy_hours: u64, age: Duration) {
    let manual_clock = vcore::ManualClock::new();
    let capacity = Capacity::builder(Sku::F2)
        .clock(&manual_clock)
        .build()
        .unwrap();
    let job = capacity
        .default_workspace()
        .try_admit(Trigger::BACKGROUND, 20);
    manual_clock.advance(Duration::from_hours(busy_hours));
    drop(job.unwrap());
    let data = json!({
        "saved_at": SystemTime::now() - age,
        "ledger": capacity.ledger(),
        "workspaces": capacity.get_usage_by_workspace(),
    });
    let file = json!({ "format": 1, "data": data }).to_string();
    std::fs::write(directory.join("checkpoint.json"), file).unwrap();
}

#[tokio::test]
async fn usage_accumulates_across_restarts() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let config = format_config(directory.path());
    let mut expected = json!(null);
    for workspace in ["a", "b", "a", "c"] {
        let gateway = Gateway::with_config(&upstream.url, &config).await;
        let restored = get_usage(&gateway).await;
        assert!(expected.is_null() || restored["workspaces"] == expected["workspaces"]);
        send_as_workspace(&gateway, workspace, "/?20").await;
        expected = stop_gateway(gateway).await;
        let get_hours = |usage: &Value| usage["workspaces"][workspace]["cu_hours"].as_f64();
        assert!(get_hours(&expected) > get_hours(&restored));
    }
}

#[tokio::test]
async fn usage_of_many_workspaces_survives_compaction() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let config = format_config(directory.path()).replace("sku = 'F2'", "ceiling = 300");
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    let mut clients = Vec::new();
    for index in 0..300 {
        let request =
            format!("GET /?hold HTTP/1.1\r\nhost: a\r\nx-vcore-workspace: w{index}\r\n\r\n");
        clients.push(RawConnection::connect(gateway.address, &request).await);
    }
    let is_compacted = async || directory.path().join("usage.json").exists();
    wait_until_async("usage.json is written", is_compacted).await;
    clients.iter().for_each(|_| upstream.release_request());
    for mut client in clients {
        assert_eq!(client.read_status().await, 200);
    }
    send_as_workspace(&gateway, "w7", "/?20").await;
    let expected = stop_gateway(gateway).await;

    let gateway = Gateway::with_config(&upstream.url, &config).await;
    assert_eq!(get_usage(&gateway).await, expected);
}

#[tokio::test]
async fn debt_survives_restart() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    write_checkpoint(directory.path(), 1, Duration::ZERO);
    for _ in 0..2 {
        let gateway = Gateway::with_config(&upstream.url, &format_config(directory.path())).await;
        // New usage makes the gateway replace the checkpoint.
        send_as_workspace(&gateway, "a", "/?20").await;
        let owed = stop_gateway(gateway).await["owed_cu_hours"]
            .as_f64()
            .unwrap();
        assert!((9.0..=10.0).contains(&owed), "owed_cu_hours is {owed}");
    }
}

#[tokio::test]
async fn restored_debt_over_limit_refuses_requests_and_fails_readyz() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    write_checkpoint(directory.path(), 6, Duration::ZERO);
    let gateway = Gateway::with_config(&upstream.url, &format_config(directory.path())).await;
    assert_eq!(send_get(gateway.address, "/").await.status, 430);
    assert_eq!(send_get(gateway.admin, "/readyz").await.status, 503);
    assert!(gateway.get_metric("vcore_smoothing_debt_cu_seconds").await > 48.0 * 3600.0);
}

#[tokio::test]
async fn debt_is_paid_during_downtime() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    write_checkpoint(directory.path(), 6, Duration::from_hours(72));
    let gateway = Gateway::with_config(&upstream.url, &format_config(directory.path())).await;
    let usage = get_usage(&gateway).await;
    assert_eq!(usage["owed_cu_hours"], 0.0);
    assert_eq!(usage["total"]["cu_hours"], 60.0);
}

#[tokio::test]
async fn patch_survives_restart_until_configured_value_changes() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let format_config = |limits| {
        format!(
            "state_dir = {:?}\ncapacity = {{ {limits} }}",
            directory.path()
        )
    };
    let start_gateway =
        async |limits| Gateway::with_config(&upstream.url, &format_config(limits)).await;
    let gateway = start_gateway("ceiling = 5, queue_limit = 9").await;
    patch_limits(
        &gateway,
        json!({ "ceiling": 20, "workspaces": { "etl": { "weight": 2 } } }),
    )
    .await;
    stop_gateway(gateway).await;
    for (limits, expected) in [
        ("ceiling = 5, queue_limit = 9", json!([20, 9, 2])),
        ("ceiling = 6, queue_limit = 9", json!([6, 9, 2])),
        ("ceiling = 5, queue_limit = 9", json!([5, 9, 2])),
    ] {
        let gateway = start_gateway(limits).await;
        assert_eq!(get_limits(&gateway).await, expected, "{limits}");
        stop_gateway(gateway).await;
    }

    let gateway = start_gateway("ceiling = 5").await;
    let config = parse_config(&upstream.url, &format_config("ceiling = 7"));
    (gateway
        .handle
        .reload_config(|| Ok::<_, Infallible>(config))
        .await)
        .unwrap();
    patch_limits(&gateway, json!({ "ceiling": 30 })).await;
    stop_gateway(gateway).await;
    assert_eq!(
        get_limits(&start_gateway("ceiling = 7").await).await,
        json!([30, 0, 2])
    );
}

#[tokio::test]
async fn saved_patch_that_does_not_fit_configuration_is_discarded() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let config = format!("state_dir = {:?}\ncapacity.ceiling = 5", directory.path());
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    patch_limits(&gateway, json!({ "queue_limit": 100 })).await;
    stop_gateway(gateway).await;
    let config = format!("{config}\ncapacity.max_queue_limit = 10");
    let gateway = Gateway::with_config(&upstream.url, &config).await;
    assert_eq!(get_limits(&gateway).await, json!([5, 0, null]));
}

#[tokio::test]
async fn format_1_files_load() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    for (name, text) in [
        ("usage.json", include_str!("state-format-1/usage.json")),
        (
            "checkpoint.json",
            include_str!("state-format-1/checkpoint.json"),
        ),
        ("limits.json", include_str!("state-format-1/limits.json")),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let gateway = Gateway::with_config(&upstream.url, &format_config(directory.path())).await;
    let workspaces = &get_usage(&gateway).await["workspaces"];
    let hours = ["idle", "busy", "compacted"].map(|name| workspaces[name]["cu_hours"].as_f64());
    assert_eq!(hours, [Some(1.0), Some(3.0), Some(2.0)]);
    assert_eq!(get_limits(&gateway).await, json!([24, 4, 2]));
}

#[tokio::test]
async fn unreadable_state_fails_start_and_is_not_overwritten() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("checkpoint.json");
    for text in ["", r#"{"format":2,"data":{}}"#, r#"{"format":1,"data":{}}"#] {
        std::fs::write(&path, text).unwrap();
        let config = parse_config(&upstream.url, &format_config(directory.path()));
        assert_matches!(
            vcore_gateway::Gateway::start(config).await,
            Err(Error::Resource(_))
        );
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}

#[tokio::test]
async fn state_directory_in_use_fails_second_gateway() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let config = format_config(directory.path());
    let _first = Gateway::with_config(&upstream.url, &config).await;
    let second = vcore_gateway::Gateway::start(parse_config(&upstream.url, &config)).await;
    assert_matches!(second, Err(Error::Resource(_)));
}

#[tokio::test]
async fn restart_during_drain_waits_for_previous_state() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let config = format_config(directory.path());
    let first = Gateway::with_config(&upstream.url, &config).await;
    let running = RawConnection::send_get(first.address, "/?hold").await;
    upstream.wait_for_active_count(1).await;
    first.handle.request_shutdown();
    let is_draining = async || send_get(first.admin, "/healthz").await.status == 503;
    wait_until_async("the port is closed", is_draining).await;

    let config = format!(
        "listen = '{}'\nadmin = '{}'\n{config}",
        first.address, first.admin
    );
    let finish_drain = async {
        let is_bound = async || tokio::net::TcpStream::connect(first.address).await.is_ok();
        wait_until_async("the second gateway has bound the port", is_bound).await;
        let hours = get_usage(&first).await["total"]["cu_hours"].as_f64();
        upstream.release_request();
        drop(running);
        hours
    };
    let (second, hours) = tokio::join!(Gateway::with_config(&upstream.url, &config), finish_drain);
    assert!(get_usage(&second).await["total"]["cu_hours"].as_f64() >= hours);
}
