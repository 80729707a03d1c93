//! Measures the growth of etcd's database under steady load, and how long the jobs wait.

use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use vcore::Admission;
use vcore::fabric::{Capacity, Sku, Trigger};
use vcore::fleet::Fleet;

use crate::support::*;

const WARM_UP_TIME: Duration = Duration::from_secs(15);
const MEASURED_TIME: Duration = Duration::from_secs(60);
const JOB_CORES: u32 = 8;
const JOB_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
struct Workload {
    jobs_per_second: f64,
    trigger: Trigger,
    /// The workspaces that each replica uses once, before the load starts.
    workspace_count: usize,
}

#[derive(Debug, Default)]
struct Outcomes {
    submitted_count: u32,
    delayed_count: u32,
    refused_count: u32,
    total_wait: Duration,
}

async fn run_job(replica: Fleet, trigger: Trigger, outcomes: Arc<Mutex<Outcomes>>) {
    let (workspace, start) = (replica.capacity().default_workspace(), Instant::now());
    outcomes.lock().unwrap().submitted_count += 1;
    let result = match replica.submit_owned(workspace, trigger, JOB_CORES) {
        Ok(Admission::Running(job)) => Ok(job),
        Ok(Admission::Queued(pending)) => {
            let result = pending.await;
            let mut outcomes = outcomes.lock().unwrap();
            outcomes.delayed_count += 1;
            outcomes.total_wait += start.elapsed();
            result
        }
        Err(refusal) => Err(refusal),
    };
    match result {
        Ok(_job) => sleep(JOB_TIME).await,
        Err(_) => outcomes.lock().unwrap().refused_count += 1,
    }
}

/// Submits Poisson arrivals to random replicas.
async fn generate_load(replicas: Vec<Fleet>, workload: Workload, outcomes: Arc<Mutex<Outcomes>>) {
    let (mut rng, mut arrival) = (fastrand::Rng::with_seed(1), Instant::now());
    loop {
        arrival += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / workload.jobs_per_second);
        sleep_until(arrival).await;
        let replica = replicas[rng.usize(..replicas.len())].clone();
        tokio::spawn(run_job(replica, workload.trigger, outcomes.clone()));
    }
}

async fn use_workspaces(replica: &Fleet, workspace_count: usize) {
    for first in (0..workspace_count).step_by(10) {
        let mut jobs = Vec::new();
        for index in first..first + 10 {
            let workspace = replica.capacity().workspace(&format!("tenant-{index}"));
            let job = replica.admit(workspace.unwrap(), Trigger::BACKGROUND, JOB_CORES);
            jobs.push(job.await.unwrap());
        }
        sleep(JOB_TIME / 20).await;
    }
}

async fn measure_workload(workload: Workload) {
    let etcd = tokio::task::block_in_place(|| EtcdCluster::start(1));
    let (mut replicas, mut directories) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let directory = tempfile::tempdir().unwrap();
        let builder = create_builder(&etcd).state_directory(directory.path());
        let capacity = Capacity::new(Sku::F64).unwrap();
        let replica = builder.join(capacity).await.unwrap();
        use_workspaces(&replica, workload.workspace_count).await;
        replicas.push(replica);
        directories.push(directory);
    }
    let outcomes = Arc::<Mutex<Outcomes>>::default();
    let _load = JoinSet::from_iter([generate_load(replicas, workload, outcomes.clone())]);
    let mut admin = connect_admin(&etcd).await;
    let mut run_phase = async |duration| {
        sleep(duration).await;
        // etcd counts pages as free only after later writes.
        for _ in 0..3 {
            admin.put("other", "", None).await.unwrap();
            admin.hash().await.unwrap();
        }
        let used_bytes = read_used_bytes(&mut admin).await;
        (used_bytes, std::mem::take(&mut *outcomes.lock().unwrap()))
    };
    let (start_bytes, _) = run_phase(WARM_UP_TIME).await;
    let (end_bytes, outcomes) = run_phase(MEASURED_TIME).await;
    let bytes_per_second = (end_bytes - start_bytes) / MEASURED_TIME.as_secs() as i64;
    println!("{workload:?}: {bytes_per_second} bytes/s, {outcomes:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a measurement that takes 80 s"]
async fn measure_database_growth() {
    let workloads = [
        (5.0, Trigger::BACKGROUND, 0),
        (5.0, Trigger::BACKGROUND, 1000),
        (240.0, Trigger::BACKGROUND, 0),
        (240.0, Trigger::INTERACTIVE, 0),
        (360.0, Trigger::BACKGROUND, 0),
        (960.0, Trigger::BACKGROUND, 0),
    ];
    let measurements = workloads.map(|(jobs_per_second, trigger, workspace_count)| {
        measure_workload(Workload {
            jobs_per_second,
            trigger,
            workspace_count,
        })
    });
    JoinSet::from_iter(measurements).join_all().await;
}
