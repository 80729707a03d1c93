//! A gateway in front of a mock Livy server.

use http::{Method, Request};
use serde_json::{Value, json};
use vcore_test_support::http::{RawConnection, TestResponse, send_get, send_request};
use vcore_test_support::livy::{Dialect, MockLivy};
use vcore_test_support::wait_until_async;

use crate::support::Gateway;

pub const DIALECTS: [Dialect; 2] = [Dialect::Apache, Dialect::Fabric];

pub struct Fixture {
    pub gateway: Gateway,
    pub livy: MockLivy,
    pub dialect: Dialect,
}

/// Returns a create request for one driver core and `cores - 1` executor cores.
pub fn build_request(cores: u64) -> Value {
    json!({"driverCores": 1, "executorCores": 1, "numExecutors": cores - 1})
}

/// Returns a config with 8 cores and a short poll interval. `toml` has top-level or dotted keys.
pub fn build_config(toml: &str) -> String {
    let capacity = match toml.contains("capacity.ceiling") {
        true => "",
        false => "capacity.ceiling = 8\ncapacity.queue_limit = 4",
    };
    format!("protocol = 'livy'\nlivy_poll_interval = '50ms'\n{capacity}\n{toml}")
}

impl Fixture {
    pub async fn start(dialect: Dialect, toml: &str) -> Self {
        Self::start_for(MockLivy::start(dialect).await, dialect, toml).await
    }

    pub async fn start_for(livy: MockLivy, dialect: Dialect, toml: &str) -> Self {
        let gateway = Gateway::with_config(&livy.url, &build_config(toml)).await;
        Self {
            gateway,
            livy,
            dialect,
        }
    }

    /// `path` follows the dialect's base path.
    pub fn build_head(&self, method: Method, path: &str) -> http::request::Builder {
        let uri = format!("{}{path}", self.dialect.get_base_path());
        Request::builder().method(method).uri(uri)
    }

    pub async fn send_empty(&self, method: Method, path: &str) -> TestResponse {
        send_request(self.gateway.address, self.build_head(method, path), "").await
    }

    pub async fn send_post(&self, path: &str, body: &Value) -> TestResponse {
        let head = self.build_head(Method::POST, path);
        send_request(self.gateway.address, head, &body.to_string()).await
    }

    /// Creates a job that must be accepted, and returns its path.
    pub async fn create_job(&self, collection: &str, body: &Value) -> String {
        let response = self.send_post(collection, body).await;
        assert!(response.status.is_success(), "{response:?}");
        let id = response.parse_json()["id"].to_string();
        format!("{collection}/{}", id.trim_matches('"'))
    }

    /// Sends a create request without waiting for its response.
    pub async fn start_create(
        &self,
        collection: &str,
        body: &Value,
        headers: &str,
    ) -> RawConnection {
        let (base_path, body) = (self.dialect.get_base_path(), body.to_string());
        let head = format!("POST {base_path}{collection} HTTP/1.1\r\nhost: a\r\n{headers}");
        let request = format!("{head}content-length: {}\r\n\r\n{body}", body.len());
        RawConnection::connect(self.gateway.address, &request).await
    }

    /// Sets the state of the mock's job at `index`.
    pub fn set_state(&self, index: usize, state: &'static str) {
        self.livy.lock_state().jobs[index].state = Some(state);
    }

    pub fn get_job_count(&self) -> usize {
        self.livy.lock_state().jobs.len()
    }

    pub async fn wait_for_job_count(&self, expected: usize) {
        let description = format!("the upstream has {expected} jobs");
        wait_until_async(&description, async || self.get_job_count() == expected).await;
    }

    /// Waits for enough further requests at the mock that one whole poll has been applied.
    pub async fn wait_for_polls(&self) {
        let count_requests = || self.livy.lock_state().requests.len();
        let expected = count_requests() + 6;
        wait_until_async("the gateway polls", async || count_requests() >= expected).await;
    }

    pub async fn wait_for_readiness(&self, expected_status: u16) {
        let is_expected =
            async || send_get(self.gateway.admin, "/readyz").await.status == expected_status;
        wait_until_async(&format!("/readyz gives {expected_status}"), is_expected).await;
    }

    pub async fn list_gateway_jobs(&self) -> Value {
        send_get(self.gateway.admin, "/jobs").await.parse_json()
    }
}
