//! The metrics against `promtool`, and the files in `deploy/`.

use serde_json::{Value, json};
use tokio::process::Command;
use vcore_test_support::http::{MockUpstream, send_get};

use crate::support::{GatewayProcess, run_command};

const DASHBOARD: &str = include_str!("../../../deploy/grafana-dashboard.json");
const UNIT: &str = include_str!("../../../deploy/vcore-gateway.service");

async fn scrape_metrics() -> String {
    let upstream = MockUpstream::start().await;
    let gateway = GatewayProcess::start(&upstream.url, "--sku F2 --adaptive").await;
    send_get(gateway.address, "/").await;
    send_get(gateway.admin, "/metrics").await.text
}

fn list_dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn dashboard_uses_only_exported_metrics() {
    let (metrics, queries) = (scrape_metrics().await, list_dashboard_queries().join(" "));
    let names = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // Only a replica of a fleet exports `vcore_fleet_*`.
    let names =
        names.filter(|name| name.starts_with("vcore_") && !name.starts_with("vcore_fleet_"));
    let names: Vec<_> = names.collect();
    assert!(names.len() > 10);
    for name in names {
        let is_series = |line: &str| line.split(['{', ' ']).next() == Some(name);
        assert!(metrics.lines().any(is_series), "no {name} in:\n{metrics}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_metrics() {
    // This released name has a unit that is not a base unit.
    let metrics = scrape_metrics()
        .await
        .replace("vcore_usage_cu_hours", "vcore_usage_cu");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, metrics).unwrap();
    let mut promtool = Command::new("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(file.reopen().unwrap());
    run_command(&mut promtool).await.unwrap();
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_dashboard_queries() {
    let rules: Vec<_> = (list_dashboard_queries().iter().enumerate())
        .map(|(index, query)| {
            let query = query.replace("$__rate_interval", "1m");
            json!({ "record": format!("query_{index}"), "expr": query })
        })
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    std::fs::write(&file, groups.to_string()).unwrap();
    let mut promtool = Command::new("promtool");
    run_command(promtool.args(["check", "rules"]).arg(file.path()))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs systemd-analyze"]
async fn systemd_accepts_unit() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("vcore-gateway.service");
    std::fs::write(
        &path,
        UNIT.replace("/usr/local/bin/vcore", env!("CARGO_BIN_EXE_vcore")),
    )
    .unwrap();
    let output = Command::new("systemd-analyze")
        .arg("verify")
        .arg(&path)
        .output()
        .await
        .unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success() && !warnings.contains("vcore-gateway"),
        "{warnings}"
    );
}
