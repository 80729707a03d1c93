//! Replicas of the fleet `test`, and direct access to its keys.

use std::io;
use std::sync::{Arc, Mutex};
pub use std::time::Duration;

use etcd_client::{Client, GetOptions, PutOptions};
use serde_json::Value;
use vcore::Admission;
use vcore::fabric::{Capacity, Limits, OwnedJob, Refusal, Trigger};
use vcore::fleet::{Fleet, FleetBuilder, Pending};
pub use vcore_test_support::etcd::{EtcdCluster, find_free_port};
pub use vcore_test_support::fault_proxy::FaultProxy;
pub use vcore_test_support::{TEST_TIMEOUT, wait_until_async};

/// A lease that cannot expire during a test.
pub const LONG_LEASE: Duration = Duration::from_secs(600);

pub fn create_capacity(ceiling: u32, queue_limit: u32) -> Capacity {
    Capacity::new(Limits::Custom {
        ceiling,
        queue_limit,
    })
    .unwrap()
}

pub fn create_builder(etcd: &EtcdCluster) -> FleetBuilder {
    Fleet::builder("test", etcd.get_urls())
}

/// Joins `N` replicas, and waits until each counts all of them.
pub async fn join_replicas<const N: usize>(
    etcd: &EtcdCluster,
    ceiling: u32,
    queue_limit: u32,
) -> [Fleet; N] {
    let mut replicas = Vec::new();
    for _ in 0..N {
        replicas.push(
            create_builder(etcd)
                .join(create_capacity(ceiling, queue_limit))
                .await
                .unwrap(),
        );
    }
    let counts_all = |replica: &Fleet| replica.status().replicas == N as u32;
    wait_until_async("all replicas are counted", async || {
        replicas.iter().all(counts_all)
    })
    .await;
    replicas.try_into().unwrap()
}

pub async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TEST_TIMEOUT, future)
        .await
        .expect("timed out")
}

pub async fn admit_job(replica: &Fleet, trigger: Trigger, cores: u32) -> Result<OwnedJob, Refusal> {
    with_timeout(replica.admit(replica.capacity().default_workspace(), trigger, cores)).await
}

pub async fn admit_interactive(replica: &Fleet, cores: u32) -> Result<OwnedJob, Refusal> {
    admit_job(replica, Trigger::INTERACTIVE, cores).await
}

/// Waits until the replica's totals show `cores` free. The job must then not be refused.
pub async fn admit_when_free(replica: &Fleet, cores: u32) -> OwnedJob {
    let ceiling = replica.capacity().snapshot().ceiling;
    wait_until_async("the cores are free", async || {
        replica.status().fleet_in_use + cores <= ceiling
    })
    .await;
    admit_interactive(replica, cores).await.unwrap()
}

/// Submits again after each refusal, as a client would.
pub async fn retry_in_workspace(replica: &Fleet, workspace: &str, cores: u32) -> OwnedJob {
    let (workspace, mut job) = (replica.capacity().workspace(workspace).unwrap(), None);
    wait_until_async("a job starts", async || {
        job = with_timeout(replica.admit(workspace, Trigger::INTERACTIVE, cores))
            .await
            .ok();
        job.is_some()
    })
    .await;
    job.unwrap()
}

pub async fn retry_until_admitted(replica: &Fleet, cores: u32) -> OwnedJob {
    retry_in_workspace(replica, Capacity::DEFAULT_WORKSPACE, cores).await
}

pub fn submit_waiting_job(replica: &Fleet, trigger: Trigger, cores: u32) -> Pending<'static> {
    match replica.submit_owned(replica.capacity().default_workspace(), trigger, cores) {
        Ok(Admission::Queued(pending)) => pending,
        other => panic!("the job does not wait: {other:?}"),
    }
}

pub async fn connect_admin(etcd: &EtcdCluster) -> Client {
    Client::connect(etcd.get_urls(), None).await.unwrap()
}

pub fn get_lease_id(replica: &Fleet) -> i64 {
    i64::from_str_radix(&replica.status().lease.unwrap(), 16).unwrap()
}

/// The values under `prefix`, which is relative to the fleet's root. A damaged value is `Null`.
pub async fn read_values(admin: &mut Client, prefix: &str) -> Vec<Value> {
    let mut client = admin.kv_client().max_decoding_message_size(1 << 30);
    let response = client
        .get(
            format!("/vcore/test/{prefix}"),
            Some(GetOptions::new().with_prefix()),
        )
        .await;
    let parse =
        |entry: &etcd_client::KeyValue| serde_json::from_slice(entry.value()).unwrap_or_default();
    response.unwrap().kvs().iter().map(parse).collect()
}

/// etcd's `dbSizeInUse`.
pub async fn read_used_bytes(admin: &mut Client) -> i64 {
    admin.status().await.unwrap().raft_used_db_size()
}

pub async fn put_value(admin: &mut Client, key: &str, value: impl ToString, lease_id: i64) {
    let options = PutOptions::new().with_lease(lease_id);
    admin
        .put(
            format!("/vcore/test/{key}"),
            value.to_string(),
            Some(options),
        )
        .await
        .unwrap();
}

/// The log of this thread, and of the replicas that it joins.
pub struct CapturedLog {
    buffer: LogBuffer,
    _guard: tracing::subscriber::DefaultGuard,
    /// With only one dispatcher, `tracing` disables a callsite that another test's thread reaches first.
    _second_dispatcher: tracing::Dispatch,
}

#[derive(Clone, Default)]
struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl CapturedLog {
    pub fn start() -> Self {
        let buffer = LogBuffer::default();
        let writer = buffer.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(move || writer.clone())
            .finish();
        Self {
            buffer,
            _second_dispatcher: tracing::Dispatch::new(tracing_subscriber::registry()),
            _guard: tracing::subscriber::set_default(subscriber),
        }
    }

    /// Waits for a line that contains all of `expected_texts`.
    pub async fn wait_for_line(&self, expected_texts: &[&str]) {
        wait_until_async(&format!("the log has {expected_texts:?}"), async || {
            let log = String::from_utf8(self.buffer.0.lock().unwrap().clone()).unwrap();
            log.lines()
                .any(|line| expected_texts.iter().all(|text| line.contains(text)))
        })
        .await;
    }
}
