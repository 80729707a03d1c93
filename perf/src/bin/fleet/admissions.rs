//! Admitting and releasing within a share, against a counter in Redis on the same machine.

use std::process::{Command, Stdio};
use std::time::Duration;

use redis::TypedCommands;
use vcore::admission::Admission;
use vcore::fabric::{Capacity, Sku, Trigger};
use vcore::fleet::Fleet;
use vcore_perf::compare::{Comparison, Contender, Options, Unit};
use vcore_perf::workers;
use vcore_test_support::etcd::{ChildProcess, EtcdCluster, find_free_port};
use vcore_test_support::wait_until_async;

use crate::replicas::join_replicas;

const SKU: Sku = Sku::F2048;
const CORES: u32 = 8;

pub fn run_benchmark(options: Options) -> anyhow::Result<()> {
    let (etcd, port) = (EtcdCluster::start(3), find_free_port());
    let mut server = Command::new("redis-server");
    server.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &port.to_string(),
    ]);
    let _server = ChildProcess::spawn(server.stdout(Stdio::null()));
    let redis = redis::Client::open(("127.0.0.1", port))?;
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(wait_until_async("Redis serves", async || {
        redis.get_connection().is_ok()
    }));
    let replicas = runtime.block_on(join_replicas(&etcd, SKU, 3))?;
    let (replica, capacity) = (&replicas[0], Capacity::new(SKU)?);

    let mut comparison = Comparison::new(options);
    for thread_count in [1, 2, 32] {
        let name = format!("admit and release, threads: {thread_count}");
        let contenders = vec![
            create_fleet_contender(replica, thread_count),
            create_redis_contender(&redis, thread_count),
        ];
        comparison.measure_row(&name, Unit::PerSecond, contenders);
    }
    let contenders = vec![
        create_fleet_contender(replica, 1),
        create_capacity_contender(&capacity),
    ];
    comparison.measure_row("the same, against no fleet", Unit::PerSecond, contenders);
    comparison.print_report()
}

fn create_contender<'a, Job: FnMut(usize) -> bool>(
    name: &str,
    thread_count: usize,
    make_job: impl Fn(usize) -> Job + Sync + 'a,
) -> Contender<'a> {
    let run_sample =
        move |length: Duration| workers::run_workers(thread_count, length, &make_job).per_second();
    Contender::new(name, run_sample)
}

fn create_fleet_contender(replica: &Fleet, thread_count: usize) -> Contender<'_> {
    let workspace = replica.capacity().default_workspace();
    create_contender("vcore", thread_count, move |_| {
        move |_| {
            let result = replica.submit(workspace, Trigger::INTERACTIVE, CORES);
            matches!(result, Ok(Admission::Running(_)))
        }
    })
}

fn create_capacity_contender(capacity: &Capacity) -> Contender<'_> {
    create_contender("Capacity", 1, move |_| {
        move |_| capacity.submit(Trigger::INTERACTIVE, CORES).is_ok()
    })
}

/// The cheapest such counter, with a connection for each thread: one call in, one call out.
fn create_redis_contender(redis: &redis::Client, thread_count: usize) -> Contender<'_> {
    create_contender("Redis", thread_count, move |_| {
        let mut connection = redis.get_connection().expect("Redis serves");
        move |_| {
            let in_use = connection.incr("cores", CORES).expect("Redis answers");
            connection.decr("cores", CORES).expect("Redis answers");
            in_use <= SKU.max_vcores() as isize
        }
    })
}
