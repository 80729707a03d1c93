//! The operations of a Fabric capacity, with its job table and meter.

use std::hint::black_box;

use criterion::Criterion;
use vcore::fabric::{Capacity, Sku, Trigger};
use vcore::{JobOptions, Priority};

pub fn bench_capacity(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("capacity");
    let capacity = Capacity::new(Sku::F64).expect("F64 is a valid SKU");
    let workspace = capacity.default_workspace();
    let submit_job = |trigger| workspace.submit(trigger, black_box(8));
    let options = JobOptions::new().priority(Priority::High);
    group.bench_function("submit", |bencher| {
        bencher.iter(|| assert!(submit_job(Trigger::Notebook).is_ok()))
    });
    group.bench_function("submit owned", |bencher| {
        bencher.iter(|| {
            assert!(
                workspace
                    .submit_owned(Trigger::Notebook, black_box(8))
                    .is_ok()
            )
        })
    });
    group.bench_function("submit with options", |bencher| {
        bencher.iter(|| {
            assert!(
                workspace
                    .submit_with(Trigger::Pipeline, 8, black_box(options))
                    .is_ok()
            )
        })
    });

    let pool = capacity.starter_pool().expect("the starter pool fits F64");
    let mut job = workspace
        .try_admit(Trigger::Notebook, pool)
        .expect("the capacity is idle");
    group.bench_function("scale up and down", |bencher| {
        bencher.iter(|| job.scale_up(black_box(1)).map(|()| job.scale_down(1)))
    });

    let _running_jobs: Vec<_> = std::iter::from_fn(|| submit_job(Trigger::Notebook).ok()).collect();
    group.bench_function("refuse", |bencher| {
        bencher.iter(|| assert!(submit_job(Trigger::Notebook).is_err()))
    });
    group.bench_function("queue and cancel", |bencher| {
        bencher.iter(|| assert!(submit_job(Trigger::Pipeline).is_ok()))
    });
    group.bench_function("list 48 jobs", |bencher| bencher.iter(|| capacity.jobs()));
    group.bench_function("usage", |bencher| bencher.iter(|| capacity.usage()));
    group.bench_function("debt", |bencher| bencher.iter(|| capacity.debt()));
}
