//! The rows of the table: each workload with its parameters and contenders.

use hdrhistogram::Histogram;
use vcore::{Gate, QueuePolicy};
use vcore_comparison::Semaphore;
use vcore_comparison::peers::{
    AsyncWeighted, Asyncband, FuturesIntrusive, MaitakeSync, ParkingLot, Tokio,
};
use vcore_perf::compare::Unit::{Nanoseconds, PerSecond};
use vcore_perf::compare::{Comparison, Contender};
use vcore_perf::traffic::Traffic;

use crate::workloads::immediate::LARGE_CEILING;
use crate::workloads::queue::PeerMode;
use crate::workloads::{immediate, latency, loss, policy, queue_operations, random_queue, tasks};

/// The slot counts of the Erlang loss rows.
pub const SLOT_COUNTS: [u32; 2] = [100, 1_500];
/// The offered loads of the Erlang loss rows on two threads.
pub const LOAD_PERCENTS: [u32; 5] = [70, 80, 90, 95, 100];

/// One contender for each semaphore, vcore first, that calls `$workload::<S>($arguments, duration)`.
macro_rules! list_contenders {
    ($module:ident::$workload:ident $arguments:tt) => {
        list_contenders!($module::$workload $arguments
            for Gate, Tokio, Asyncband, MaitakeSync, FuturesIntrusive, AsyncWeighted, ParkingLot)
    };
    ($module:ident::$workload:ident $arguments:tt for $($semaphore:ty),+) => {
        vec![$(list_contenders!(@one $module $workload $arguments $semaphore)),+]
    };
    (@one $module:ident $workload:ident ($($argument:expr),*) $semaphore:ty) => {
        Contender::new(<$semaphore>::NAME, move |duration| {
            $module::$workload::<$semaphore>($($argument,)* duration)
        })
    };
}

/// Measures a throughput row whose name is a format string.
macro_rules! measure_throughput {
    ($comparison:ident, $name:literal, $($workload:tt)+) => {
        $comparison.measure_row(&format!($name), PerSecond, list_contenders!($($workload)+))
    };
}

pub fn create_traffic(thread_count: usize, slot_count: u32, load_percent: u32) -> Traffic {
    Traffic {
        thread_count,
        slot_count,
        load_percent,
    }
}

pub fn format_loss_row_name(traffic: Traffic) -> String {
    let threads = format_thread_count(traffic.thread_count);
    format!(
        "Erlang loss, {threads}, {} slots, {}% load",
        traffic.slot_count, traffic.load_percent
    )
}

fn format_thread_count(thread_count: usize) -> String {
    format!(
        "{thread_count} thread{}",
        if thread_count == 1 { "" } else { "s" }
    )
}

/// Measures every selected row.
pub fn measure_rows(comparison: &mut Comparison) {
    measure_loss_rows(comparison);
    measure_latency_rows(comparison);
    measure_task_rows(comparison);
    measure_queue_operation_rows(comparison);
    measure_policy_rows(comparison);
    measure_immediate_rows(comparison);
    measure_self_comparison_rows(comparison);
}

fn measure_loss_rows(comparison: &mut Comparison) {
    for (thread_count, load_percents) in [(2, &LOAD_PERCENTS[..]), (8, &[70, 95, 100])] {
        for slot_count in SLOT_COUNTS {
            for &load_percent in load_percents {
                let traffic = create_traffic(thread_count, slot_count, load_percent);
                let name = format_loss_row_name(traffic);
                measure_throughput!(comparison, "{name}", loss::measure_borrowed(traffic));
            }
        }
    }
    let traffic = create_traffic(1, 100, 90);
    let name = format_loss_row_name(traffic);
    measure_throughput!(comparison, "{name}", loss::measure_borrowed(traffic));

    let traffic = create_traffic(2, 100, 90);
    for nanos in [10, 30] {
        measure_throughput!(
            comparison,
            "Erlang with {nanos} ns of work per event, 100 slots, 90% load",
            loss::measure_with_work(traffic, nanos)
        );
    }
    measure_throughput!(
        comparison,
        "Erlang with owned permits, 100 slots, 90% load",
        loss::measure_owned(traffic)
    );
    for (slot_count, load_percent) in [(100, 90), (1_500, 100)] {
        let traffic = create_traffic(2, slot_count, load_percent);
        measure_throughput!(
            comparison,
            "Erlang with release on another thread, {slot_count} slots, {load_percent}% load",
            loss::measure_remote_release(traffic)
        );
    }
}

fn measure_latency_rows(comparison: &mut Comparison) {
    let get_quantile =
        |histogram: &Histogram<u64>, quantile| histogram.value_at_quantile(quantile) as f64;
    for load_percent in [80, 100] {
        let traffic = create_traffic(2, 100, load_percent);
        let names = ["p50", "p99.9", "p99.99"].map(|percentile| {
            format!("Latency of one call, 100 slots, {load_percent}% load, {percentile}")
        });
        comparison.measure_rows(
            names.each_ref().map(String::as_str),
            Nanoseconds,
            list_contenders!(latency::measure_loss_system(traffic)),
            |histogram| [0.5, 0.999, 0.9999].map(|quantile| get_quantile(histogram, quantile)),
        );
    }
    comparison.measure_rows(
        ["Latency at 4 M open-loop arrivals per second, p99"],
        Nanoseconds,
        list_contenders!(latency::measure_open_loop()),
        |histogram| [get_quantile(histogram, 0.99)],
    );
}

fn measure_task_rows(comparison: &mut Comparison) {
    for load_percent in [90, 110, 1_000] {
        let traffic = create_traffic(2, 100, load_percent);
        measure_throughput!(
            comparison,
            "M/M/c, multiplexed futures, {load_percent}% load",
            random_queue::measure_multiplexed(traffic)
        );
        measure_throughput!(
            comparison,
            "M/M/c, a task per queued job, {load_percent}% load",
            random_queue::measure_spawned(traffic)
        );
    }
    for (task_count, should_yield, mode, name) in [
        (1_000, false, PeerMode::Bounded, "1,000 tasks, bounded"),
        (
            1_000,
            true,
            PeerMode::Bounded,
            "1,000 yielding tasks, bounded",
        ),
        (100_000, false, PeerMode::Bounded, "100,000 tasks, bounded"),
        (1_000, false, PeerMode::Bare, "1,000 tasks, bare"),
    ] {
        measure_throughput!(
            comparison,
            "Queued, {name} peers",
            tasks::measure_backlog(task_count, mode, should_yield)
        );
    }
}

fn measure_queue_operation_rows(comparison: &mut Comparison) {
    measure_throughput!(
        comparison,
        "Queue, grant and collect, bare peers",
        queue_operations::measure_grant()
    );
    for (thread_count, blocked_count, mode, name) in [
        (1, 0, PeerMode::Bare, "at the head, 1 thread, bare"),
        (1, 100, PeerMode::Bare, "behind the head, 1 thread, bare"),
        (2, 100, PeerMode::Bare, "behind the head, 2 threads, bare"),
        (
            2,
            100,
            PeerMode::Bounded,
            "behind the head, 2 threads, bounded",
        ),
    ] {
        measure_throughput!(
            comparison,
            "Queue and cancel {name} peers",
            queue_operations::measure_cancel(thread_count, blocked_count, mode)
        );
    }
    measure_throughput!(
        comparison,
        "Blocking, 64 threads",
        queue_operations::measure_blocking(64)
    );
}

fn measure_policy_rows(comparison: &mut Comparison) {
    for tenant_count in [1, 100, 10_000] {
        let contenders = vec![
            Contender::new(Gate::NAME, |duration| {
                policy::measure_fair_gate(tenant_count, duration)
            }),
            Contender::new("mutex", |duration| {
                policy::measure_fair_mutex(tenant_count, duration)
            }),
        ];
        comparison.measure_row(
            &format!("Policy: fair, backlogged tenants: {tenant_count}"),
            PerSecond,
            contenders,
        );
    }
    let contenders = vec![
        Contender::new(Gate::NAME, policy::measure_priorities_and_deadlines),
        Contender::new(
            "vcore with default options",
            policy::measure_default_options,
        ),
    ];
    comparison.measure_row("Policy: priorities and deadlines", PerSecond, contenders);
    let policies = [
        (Gate::NAME, QueuePolicy::Fair),
        ("vcore under FIFO", QueuePolicy::Fifo),
    ];
    let contenders = policies.map(|(name, queue_policy)| {
        Contender::new(name, move |duration| {
            policy::measure_full_queue(queue_policy, duration)
        })
    });
    comparison.measure_row(
        "Policy: refusals on a full fair queue",
        PerSecond,
        contenders.into(),
    );
}

fn measure_immediate_rows(comparison: &mut Comparison) {
    measure_throughput!(
        comparison,
        "Refusals on a full gate, 2 threads",
        immediate::measure_rejections()
    );
    for thread_count in [1, 2] {
        let threads = format_thread_count(thread_count);
        measure_throughput!(
            comparison,
            "Admit on one of 20,000 gates, {threads}",
            immediate::measure_many_semaphores(thread_count, 20_000)
        );
    }
    measure_throughput!(comparison, "Create, use once and drop", immediate::measure_creation() for Gate, Tokio);
    for thread_count in [1, 2, 64] {
        let threads = format_thread_count(thread_count);
        measure_throughput!(
            comparison,
            "No shortage, {threads}",
            immediate::measure_borrowed(thread_count, LARGE_CEILING)
        );
    }
    for thread_count in [1, 2] {
        let threads = format_thread_count(thread_count);
        measure_throughput!(
            comparison,
            "No shortage, owned permits, {threads}",
            immediate::measure_owned(thread_count)
        );
    }
    measure_throughput!(
        comparison,
        "Last 12 cores, 2 threads",
        immediate::measure_borrowed(2, 12)
    );
    measure_throughput!(
        comparison,
        "Last 12 cores, 200 ns of work in and between jobs",
        immediate::measure_with_work(12, 200)
    );
    measure_throughput!(
        comparison,
        "Load swings every 1,000 jobs, 2 threads",
        immediate::measure_load_swings(1_000)
    );
}

/// Rows whose reference is not a peer.
fn measure_self_comparison_rows(comparison: &mut Comparison) {
    let traffic = create_traffic(2, 100, 90);
    let contenders = vec![
        Contender::new(Gate::NAME, |duration| {
            loss::measure_borrowed::<Gate>(traffic, duration)
        }),
        Contender::new("no limiter", |duration| {
            loss::measure_generator(traffic, duration)
        }),
    ];
    comparison.measure_row(
        "Upper bound of the Erlang rows, 100 slots, 90% load",
        PerSecond,
        contenders,
    );

    let create_contender = |name, depth| {
        Contender::new(name, move |duration| {
            queue_operations::measure_queue_depth(depth, duration)
        })
    };
    let contenders = vec![
        create_contender(Gate::NAME, 1_000_000),
        create_contender("vcore at depth 10", 10),
    ];
    comparison.measure_row("Depth of 1,000,000 queued jobs", PerSecond, contenders);
}
