//! `vcore jobs` and `vcore cancel`.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use vcore_test_support::TEST_TIMEOUT;
use vcore_test_support::http::{MockUpstream, RawConnection};

use crate::support::{GatewayProcess, create_command, create_gateway_command, run_command};

async fn run_admin_command(gateway: &GatewayProcess, arguments: &str) -> Result<String, String> {
    run_command(&mut create_command(&format!(
        "{arguments} --admin {}",
        gateway.admin
    )))
    .await
}

#[tokio::test]
async fn jobs_lists_what_watch_follows_and_cancel_ends() {
    let upstream = MockUpstream::start().await;
    let gateway = GatewayProcess::start(&upstream.url, "--ceiling 1 --queue-limit 1").await;
    let arguments = format!(
        "jobs --watch --json --interval 20ms --admin {}",
        gateway.admin
    );
    let mut watch = create_command(&arguments)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut wait_for_job_count = async |expected: usize| {
        let find_frame = async {
            loop {
                let line = lines.next_line().await.unwrap().unwrap();
                let frame: Value = serde_json::from_str(&line).unwrap();
                if frame["jobs"].as_array().unwrap().len() == expected {
                    return frame;
                }
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, find_frame)
            .await
            .unwrap()
    };
    let _running = RawConnection::send_get(gateway.address, "/?hold").await;
    assert_eq!(wait_for_job_count(1).await["ceiling"], 1);
    let mut queued = RawConnection::send_get(gateway.address, "/").await;
    wait_for_job_count(2).await;

    let table = run_admin_command(&gateway, "jobs").await.unwrap();
    assert!(
        table.contains("running") && table.contains("queued (1)"),
        "{table}"
    );
    let jobs = run_admin_command(&gateway, "jobs --json").await.unwrap();
    let jobs: Vec<Value> = serde_json::from_str(&jobs).unwrap();
    let job = jobs.iter().find(|job| job["place"] == 1).unwrap();
    let id = job["id"].as_str().unwrap();
    run_admin_command(&gateway, &format!("cancel {id}"))
        .await
        .unwrap();
    assert!(
        queued
            .read_head()
            .await
            .contains("x-vcore-cause: cancelled")
    );
    wait_for_job_count(1).await;
    let error = run_admin_command(&gateway, &format!("cancel {id}")).await;
    assert!(error.unwrap_err().contains(id));
}

#[tokio::test]
async fn jobs_needs_token_from_environment_of_gateway() {
    let upstream = MockUpstream::start().await;
    let mut command = create_gateway_command(&upstream.url, "--ceiling 1");
    let gateway = GatewayProcess::spawn(command.env("VCORE_ADMIN_TOKEN", "sesame")).await;
    let error = run_admin_command(&gateway, "jobs --watch --admin-token sesam").await;
    assert!(error.unwrap_err().contains("token"));
    let jobs = run_admin_command(&gateway, "jobs --json --admin-token sesame").await;
    assert_eq!(jobs.unwrap(), "[]\n");
}
