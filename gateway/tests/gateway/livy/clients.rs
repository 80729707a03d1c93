//! Livy clients from PyPI. `.ci/steps/livy.sh` installs them, and sets `VCORE_LIVY_PYTHON`.

use std::process::Stdio;

use tokio::process::{Child, Command};
use vcore_test_support::livy::Dialect;

use super::fixture::{Fixture, build_request};

/// Runs one function of `livy_clients.py` against the gateway.
fn spawn_client(fixture: &Fixture, function: &str) -> Child {
    let python = std::env::var_os("VCORE_LIVY_PYTHON").expect("VCORE_LIVY_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/livy_clients.py");
    let mut command = Command::new(python);
    command.args([
        script,
        function,
        &format!("http://{}", fixture.gateway.address),
    ]);
    command.env("NO_PROXY", "127.0.0.1").stdin(Stdio::null());
    command.kill_on_drop(true).spawn().unwrap()
}

async fn assert_success(mut client: Child) {
    assert!(client.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs the Python packages of .ci/steps/livy.sh"]
async fn livy_package_batch_waits_in_queue_and_completes() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    fixture.create_job("/batches", &build_request(8)).await;
    let client = spawn_client(&fixture, "run_livy_batch");
    fixture.gateway.wait_for_load(8, 1).await;
    fixture.set_state(0, "success");
    fixture.wait_for_job_count(2).await;
    assert_eq!(fixture.gateway.get_load().await, (5, 0));
    fixture.set_state(1, "success");
    assert_success(client).await;
    fixture.gateway.wait_for_load(0, 0).await;
}

#[tokio::test]
#[ignore = "needs the Python packages of .ci/steps/livy.sh"]
async fn livy_package_and_sparkmagic_sessions_run_and_are_refused_when_full() {
    let fixture = Fixture::start(Dialect::Apache, "").await;
    for function in ["run_livy_sessions", "run_sparkmagic_sessions"] {
        assert_success(spawn_client(&fixture, function)).await;
        assert_eq!(
            (fixture.get_job_count(), fixture.gateway.get_load().await),
            (0, (0, 0))
        );
    }
}
