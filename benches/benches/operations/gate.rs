//! The gate's operations that the peers do not have.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use vcore::{Admission, Gate, JobOptions, ManualClock, Priority, QueuePolicy, Submitted, Ticket};

use crate::support::{CEILING, QUEUE_LIMIT, poll_once};

fn create_gate() -> Gate {
    Gate::new(CEILING, QUEUE_LIMIT).expect("the limits are in range")
}

fn queue_job(gate: &Gate, options: JobOptions) -> Ticket<'_> {
    match gate.submit_with(8, options) {
        Ok(Admission::Queued(ticket)) => ticket,
        result => panic!("expected a queued job, got {result:?}"),
    }
}

pub fn bench_admission(criterion: &mut Criterion) {
    let (mut group, gate) = (criterion.benchmark_group("gate"), create_gate());
    let options = JobOptions::new()
        .priority(Priority::High)
        .expiry(Duration::from_secs(1));
    group.bench_function("submit", |bencher| {
        bencher.iter(|| gate.submit(black_box(8)).is_ok())
    });
    group.bench_function("submit owned", |bencher| {
        bencher.iter(|| gate.submit_owned(black_box(8)).is_ok())
    });
    group.bench_function("submit with options", |bencher| {
        bencher.iter(|| gate.submit_with(8, black_box(options)).is_ok())
    });
    group.bench_function("submit and wait", |bencher| {
        bencher.iter(|| gate.submit(black_box(8)).and_then(Submitted::wait).is_ok())
    });
    group.bench_function("admit", |bencher| {
        bencher.iter(|| poll_once(gate.admit(black_box(8))).is_ready())
    });
    group.bench_function("admit owned", |bencher| {
        bencher.iter(|| poll_once(gate.admit_owned(black_box(8))).is_ready())
    });
    group.bench_function("admit with options", |bencher| {
        bencher.iter(|| poll_once(gate.admit_with(8, black_box(options))).is_ready())
    });
}

pub fn bench_permits(criterion: &mut Criterion) {
    let (mut group, gate) = (criterion.benchmark_group("permit"), create_gate());
    let mut permit = gate.try_admit(8).expect("the gate is idle");
    group.bench_function("grow and shrink", |bencher| {
        bencher.iter(|| permit.try_grow(black_box(8)).map(|()| permit.shrink(8)))
    });
    group.bench_function("split and merge", |bencher| {
        bencher.iter(|| permit.split(black_box(4)).map(|part| permit.merge(part)))
    });
}

pub fn bench_control(criterion: &mut Criterion) {
    let (mut group, gate) = (criterion.benchmark_group("control"), create_gate());
    group.bench_function("build", |bencher| bencher.iter(create_gate));
    group.bench_function("build and close", |bencher| {
        bencher.iter(|| create_gate().close())
    });
    group.bench_function("clone", |bencher| bencher.iter(|| gate.clone()));
    group.bench_function("wait while idle", |bencher| {
        bencher.iter(|| assert!(poll_once(gate.wait_idle()).is_ready()))
    });

    let _permit = gate.try_admit(8);
    group.bench_function("snapshot", |bencher| bencher.iter(|| gate.snapshot()));
    group.bench_function("available cores", |bencher| {
        bencher.iter(|| gate.available_cores())
    });
    group.bench_function("is closed", |bencher| bencher.iter(|| gate.is_closed()));
    group.bench_function("lower and raise the ceiling", |bencher| {
        bencher.iter(|| [192, CEILING].map(|ceiling| gate.set_ceiling(ceiling)))
    });
    group.bench_function("adjust the ceiling down and up", |bencher| {
        bencher.iter(|| [-8, 8].map(|change| gate.adjust_ceiling(change)))
    });
    group.bench_function("set the queue limit", |bencher| {
        bencher.iter(|| gate.set_queue_limit(black_box(QUEUE_LIMIT)))
    });
}

pub fn bench_queue(criterion: &mut Criterion) {
    let (mut group, gate) = (criterion.benchmark_group("queue"), create_gate());
    let options = JobOptions::new();
    let _all_cores = gate.try_admit(CEILING);
    group.bench_function("cancel by handle", |bencher| {
        bencher.iter(|| assert!(queue_job(&gate, options).cancel_handle().cancel()))
    });
    group.bench_function("cancel a job with its own expiry", |bencher| {
        bencher.iter(|| drop(queue_job(&gate, options.expiry(Duration::from_secs(1)))))
    });
    group.bench_function("wait with a timeout of zero", |bencher| {
        bencher.iter(|| {
            assert!(
                queue_job(&gate, options)
                    .wait_timeout(Duration::ZERO)
                    .is_err()
            )
        })
    });

    let clock = ManualClock::new();
    let builder = Gate::builder(8, 1)
        .clock(&clock)
        .expiry(Duration::from_nanos(1));
    let gate = builder.build().expect("the limits are in range");
    let _all_cores = gate.try_admit(8);
    group.bench_function("expire", |bencher| {
        bencher.iter(|| {
            let ticket = queue_job(&gate, options);
            clock.advance(Duration::from_nanos(1));
            assert!(ticket.wait().is_err());
        });
    });
    group.bench_function("evict", |bencher| {
        bencher.iter(|| {
            let victim = queue_job(&gate, options.priority(Priority::Low));
            let _arrival = queue_job(&gate, options);
            assert!(victim.wait().is_err());
        });
    });
}

/// With 64 jobs of 8 tenants queued, one is granted and replaced.
pub fn bench_policies(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("grant from a backlog");
    for &policy in QueuePolicy::ALL {
        let clock = ManualClock::new();
        let builder = Gate::builder(8, QUEUE_LIMIT)
            .queue_policy(policy)
            .clock(&clock);
        let gate = builder.build().expect("the limits are in range");
        let queue_tenant_job = |tenant| {
            (
                tenant,
                queue_job(&gate, JobOptions::new().tenant(tenant, 1)),
            )
        };
        let mut running = gate.try_admit(8).ok();
        let mut jobs: VecDeque<_> = (0..QUEUE_LIMIT.into())
            .map(|index: u64| queue_tenant_job(index % 8))
            .collect();
        // After this wait, LIFO serves the newest job.
        clock.advance(Duration::from_secs(1));
        group.bench_function(policy.to_string(), |bencher| {
            bencher.iter(|| {
                drop(running.take());
                let next_job = if policy == QueuePolicy::Lifo {
                    jobs.pop_back()
                } else {
                    jobs.pop_front()
                };
                let (tenant, mut ticket) = next_job.expect("the backlog is not empty");
                running = ticket.try_wait().expect("the next job was granted").ok();
                jobs.push_back(queue_tenant_job(tenant));
            });
        });
    }
}
