//! Spark jobs that outlive the replica that admitted them.

use http::Request;
use rustix::process::Signal;
use vcore_test_support::livy::{Dialect, MockLivy};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn livy_job_of_killed_replica_is_adopted_before_its_cores_are_reused() {
    let (etcd, livy) = (
        EtcdCluster::start(1),
        MockLivy::start(Dialect::Apache).await,
    );
    let flags = "--protocol livy --livy-poll-interval 50ms --ceiling 8 --queue-limit 4 --lease 3s";
    let flags = build_flags(&etcd.get_urls(), flags);
    let killed = GatewayProcess::start(&livy.url, &flags).await;
    let survivor = GatewayProcess::start(&livy.url, &flags).await;
    let create_session = async |gateway: &GatewayProcess| {
        let body = r#"{"driverCores": 2, "executorCores": 2, "numExecutors": 2}"#;
        send_request(gateway.address, Request::post("/sessions"), body)
            .await
            .status
            == 201
    };
    wait_until_async("a session is created", async || {
        create_session(&killed).await
    })
    .await;

    killed.send_signal(Signal::KILL);
    wait_until_async("the survivor has adopted the session", async || {
        assert!(!create_session(&survivor).await);
        send_get(survivor.admin, "/jobs").await.parse_json()[0]["livy_id"] == "0"
    })
    .await;
    assert!(!create_session(&survivor).await);
    assert_eq!(livy.lock_state().jobs.len(), 1);

    livy.lock_state().jobs[0].state = Some("dead");
    wait_until_async("the cores are reused", async || {
        create_session(&survivor).await
    })
    .await;
}
