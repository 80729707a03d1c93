//! The Livy job log as input to the planner.

use http::Request;
use serde_json::Value;
use vcore_test_support::http::send_request;
use vcore_test_support::livy::{Dialect, MockLivy};

use crate::support::{GatewayProcess, create_command, run_command};

#[tokio::test]
async fn job_log_with_finished_and_refused_jobs_is_read_by_replay_and_plan() {
    let livy = MockLivy::start(Dialect::Apache).await;
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("jobs.csv");
    let log = log.display();
    let flags = format!("--protocol livy --sku F2 --cores 16 --livy-job-log {log}");
    let gateway = GatewayProcess::start(&livy.url, &flags).await;
    for (request, body, status) in [
        (Request::post("/sessions"), "{}", 201),
        (Request::post("/sessions"), "{}", 430),
        (Request::delete("/sessions/0"), "", 200),
    ] {
        assert_eq!(
            send_request(gateway.address, request, body).await.status,
            status
        );
    }

    let replay = run_command(&mut create_command(&format!(
        "replay {log} --sku F64 --json"
    )))
    .await;
    let replay: Value = serde_json::from_str(&replay.unwrap()).unwrap();
    assert_eq!(replay["jobs"], 2, "{replay}");
    run_command(&mut create_command(&format!("plan {log}")))
        .await
        .unwrap();
}
