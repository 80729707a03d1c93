//! The cores of a create request.

use http::Method;
use serde_json::json;
use vcore_test_support::http::send_request;
use vcore_test_support::livy::Dialect;

use super::fixture::{DIALECTS, Fixture};

const DEFAULTS: &str = "capacity.ceiling = 1000\ndefault.driver_cores = 2\ndefault.executor_cores = 3\n\
    default.num_executors = 5\ndefault.max_executors = 7";
const MAX_EXECUTORS: &str = "spark.dynamicAllocation.maxExecutors";

#[tokio::test]
async fn create_reserves_cores_from_fields_then_conf_then_defaults() {
    let conf = json!({"spark.driver.cores": "4", "spark.executor.cores": 2, "spark.executor.instances": "10"});
    let dynamic = json!({"spark.dynamicAllocation.enabled": "true", MAX_EXECUTORS: "20"});
    for dialect in DIALECTS {
        let fixture = Fixture::start(dialect, DEFAULTS).await;
        let mut total = 0;
        for (body, expected_cores) in [
            (json!({}), 2 + 5 * 3),
            (
                json!({"driverCores": 1, "executorCores": "4", "numExecutors": 2}),
                1 + 2 * 4,
            ),
            (json!({"conf": conf}), 4 + 10 * 2),
            (
                json!({"conf": conf, "numExecutors": 1, "driverCores": null}),
                4 + 2,
            ),
            (json!({"conf": dynamic, "numExecutors": 1}), 2 + 20 * 3),
            (
                json!({"conf": {"spark.dynamicAllocation.enabled": false, MAX_EXECUTORS: 20}}),
                2 + 5 * 3,
            ),
        ] {
            fixture.create_job("/batches", &body).await;
            total += expected_cores;
            assert_eq!(fixture.gateway.get_load().await, (total, 0), "{body}");
        }
    }
}

#[tokio::test]
async fn unbounded_dynamic_allocation_gets_maximum_from_config() {
    let fixture = Fixture::start(Dialect::Apache, DEFAULTS).await;
    let body =
        json!({"file": "a.py", "args": ["é"], "conf": {"spark.dynamicAllocation.enabled": true}});
    fixture.create_job("/batches", &body).await;
    assert_eq!(fixture.gateway.get_load().await, (2 + 7 * 3, 0));
    let forwarded = fixture.livy.lock_state().jobs[0].request.clone();
    assert_eq!(forwarded["conf"][MAX_EXECUTORS], "7");
    assert_eq!(
        [&forwarded["file"], &forwarded["args"]],
        [&body["file"], &body["args"]]
    );
}

#[tokio::test]
async fn invalid_create_gets_400_that_names_cause() {
    let fixture = Fixture::start(Dialect::Apache, DEFAULTS).await;
    let oversized = json!({"args": ["x".repeat(8 << 20)]}).to_string();
    for (body, expected_text) in [
        ("{", "JSON"),
        ("[]", "JSON"),
        (r#"{"numExecutors": "many"}"#, "numExecutors"),
        (r#"{"executorCores": -1}"#, "executorCores"),
        (
            r#"{"conf": {"spark.driver.cores": 1.5}}"#,
            "spark.driver.cores",
        ),
        (&oversized, "bytes"),
    ] {
        let head = fixture.build_head(Method::POST, "/batches");
        let response = send_request(fixture.gateway.address, head, body).await;
        assert!(
            response.status == 400 && response.text.contains(expected_text),
            "{response:?}"
        );
    }
    let overflowing = json!({"executorCores": 65536, "numExecutors": 65536});
    assert!(
        fixture
            .send_post("/batches", &overflowing)
            .await
            .status
            .is_client_error()
    );
    assert_eq!(
        (fixture.get_job_count(), fixture.gateway.get_load().await),
        (0, (0, 0))
    );
}

#[tokio::test]
async fn every_spelling_of_create_path_is_admitted_or_rejected() {
    let fixture = Fixture::start(Dialect::Fabric, "capacity.ceiling = 0").await;
    let base_path = fixture.dialect.get_base_path();
    for path in [
        format!("{base_path}/sessions/"),
        format!("{base_path}//sessions?doAs=a"),
        format!("{}/sessions", base_path.replace("livyapi", "livyApi")),
    ] {
        let response =
            send_request(fixture.gateway.address, http::Request::post(&path), "{}").await;
        assert_eq!(response.status, 430, "{path}");
    }
    for path in ["/%73essions", "/sessions;a", "/a%2Fsessions"] {
        assert_eq!(
            fixture.send_post(path, &json!({})).await.status,
            400,
            "{path}"
        );
    }
}
