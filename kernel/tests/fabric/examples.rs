//! The SKU table and the worked examples of `docs/fabric.md`.

use std::assert_matches;
use std::time::Duration;

use vcore::fabric::{Cause, CoreTime, Limits, NodeSize, SetupError, Sku, Trigger};

use crate::support::*;

#[test]
fn sku_limits_match_table() {
    let cases = [
        ("F2", 4, 20, 4, 1, 1),
        ("F4", 8, 24, 4, 1, 1),
        ("F8", 16, 48, 8, 2, 2),
        ("F16", 32, 96, 16, 3, 4),
        ("F32", 64, 192, 32, 8, 8),
        ("F64", 128, 384, 64, 10, 16),
        ("F128", 256, 768, 128, 10, 32),
        ("F256", 512, 1536, 256, 10, 64),
        ("F512", 1024, 3072, 512, 10, 128),
        ("F1024", 2048, 6144, 1024, 10, 200),
        ("F2048", 4096, 12288, 2048, 10, 200),
        ("F4096", 8192, 24576, 4096, 10, 200),
        ("F8192", 16384, 49152, 8192, 10, 200),
        ("P1", 128, 384, 64, 10, 16),
        ("P2", 256, 768, 128, 10, 32),
        ("P3", 512, 1536, 256, 10, 64),
        ("P4", 1024, 3072, 512, 10, 128),
        ("Trial", 128, 128, 0, 10, 16),
    ];
    let row = |sku: Sku| {
        assert_eq!(sku.name().to_lowercase().parse(), Ok(sku));
        assert_eq!(sku.name().to_uppercase().parse(), Ok(sku));
        let limits = create_capacity(sku).snapshot();
        let (default, max) = (sku.starter_nodes(), sku.most_starter_nodes());
        let (name, base) = (sku.name(), sku.base_vcores());
        (name, base, limits.ceiling, limits.queue_limit, default, max)
    };
    assert_eq!(
        Sku::ALL[1..].iter().copied().map(row).collect::<Vec<_>>(),
        cases
    );
}

#[test]
fn unknown_sku_error_lists_valid_names() {
    assert_matches!(
        "F65".parse::<Sku>(),
        Err(SetupError::Unknown { known, .. }) if known.starts_with("F0, F2,") && known.ends_with("P4, Trial")
    );
}

#[test]
fn f0_runs_spark_only_under_autoscale_billing() {
    let sku = Sku::F0;
    assert_eq!(
        vcore::fabric::Capacity::new(sku).unwrap_err(),
        SetupError::AutoscaleRequired(sku)
    );
    let (f0, clock) = create_with_clock(Limits::Autoscale { sku, max_cu: 8 });
    let _job = f0.start_job(16);
    clock.advance(HOUR);
    assert_eq!((sku.cu(), f0.usage().autoscale.cu_hours()), (0, 8.0));
    assert_eq!((f0.debt(), f0.get_throttling()), Default::default());
}

#[test]
fn f64_runs_three_jobs_of_128_or_one_of_384() {
    let f64 = create_capacity(Sku::F64);
    assert_eq!(f64.fill_with_jobs(128).len(), 3);
    for (node_size, nodes) in [(NodeSize::Medium, 48), (NodeSize::XXLarge, 6)] {
        let jobs = f64.fill_with_jobs(f64.pool(node_size, nodes, nodes).unwrap());
        assert_eq!((jobs.len(), jobs[0].cores()), (1, 384));
    }
}

#[test]
fn f64_without_bursting_runs_three_jobs_of_at_most_128() {
    let f64 = create_capacity(Sku::F64);
    f64.set_bursting(false);
    let pool = f64.pool(NodeSize::Medium, 1, 48).unwrap();
    let mut jobs = [(); 3].map(|()| f64.start_job(pool));
    for job in &mut jobs {
        job.scale_up_fully();
        assert_eq!(job.cores(), 128);
    }
    assert_eq!(f64.snapshot().in_use, 384);
}

#[test]
fn f64_largest_pools_fill_ceiling() {
    let f64 = create_capacity(Sku::F64);
    let largest = |size| {
        (1..=200)
            .filter(|max| f64.pool(size, 1, *max).is_ok())
            .max()
    };
    assert_eq!(NodeSize::ALL.map(largest), [96, 48, 24, 12, 6].map(Some));
}

#[test]
fn f32_starts_24_optimistic_jobs_or_3_that_reserve() {
    let f32 = create_capacity(Sku::F32);
    let pool = f32.starter_pool().unwrap();
    assert_eq!(f32.fill_with_jobs(pool).len(), 24);
    let reserving = f32.add_workspace("reserving", RESERVE_MAXIMUM).unwrap();
    assert_eq!(reserving.fill_with_jobs(pool).len(), 3);
}

#[test]
fn starter_pools_reserving_maximum_match_job_counts() {
    let jobs = |sku: Sku| {
        let capacity = create_capacity(sku);
        let reserving = capacity
            .add_workspace("reserving", RESERVE_MAXIMUM)
            .unwrap();
        reserving
            .fill_with_jobs(capacity.starter_pool().unwrap())
            .len()
    };
    let f_skus = Sku::ALL
        .into_iter()
        .filter(|sku| sku.is_f_sku() && sku.cu() > 0);
    let counts: Vec<usize> = f_skus.map(jobs).collect();
    assert_eq!(counts, [2, 3, 3, 4, 3, 4, 9, 19, 38, 76, 153, 307, 614]);
}

#[test]
fn full_trial_rejects_background_jobs() {
    let trial = create_capacity(Sku::Trial);
    let _all = trial.start_job(128);
    assert_eq!(trial.expect_refusal(8).cause(), Cause::QueueFull);
}

#[test]
fn autoscale_at_2048_cu_has_4096_vcores_and_queues_2048_jobs() {
    let autoscale = create_capacity(Limits::autoscale(2048));
    let running = autoscale.fill_with_jobs(1);
    assert_eq!(running.len(), 4096);
    let _waiting: Vec<_> = (0..2048).map(|_| autoscale.queue_job(8)).collect();
    assert_eq!(autoscale.expect_refusal(8).cause(), Cause::QueueFull);
}

#[test]
fn autoscale_bills_4_cu_hours_for_16_vcores_in_30_minutes() {
    let (autoscale, clock) = create_with_clock(Limits::autoscale(64));
    let job = autoscale.start_job(16);
    clock.advance(HOUR / 2);
    drop(job);
    assert_eq!(autoscale.usage().autoscale.cu_hours(), 4.0);
    assert_eq!(autoscale.usage().capacity, CoreTime::ZERO);
}

#[test]
fn one_cu_hour_on_f2_adds_1250_cu_millis_to_each_timepoint() {
    let (f2, clock) = create_with_clock(Sku::F2);
    let job = f2.start_job(8);
    clock.advance(HOUR / 4);
    drop(job);
    assert_eq!(f2.usage().capacity.cu_hours(), 1.0);
    let one_cu_for = |time| CoreTime::of(2, time);
    while clock.now() <= 24 * HOUR {
        assert_eq!(f2.debt().due_now, one_cu_for(Duration::from_millis(1250)));
        clock.advance(TIMEPOINT);
    }
    clock.advance(HOUR / 4);
    assert_eq!(f2.debt(), Default::default());
}

#[test]
fn f64_at_steady_load_rejects_after_10_hours_18_hours_or_never() {
    for (cores, hours) in [(384, Some(10)), (256, Some(18)), (128, None)] {
        let (f64, clock) = create_with_clock(Sku::F64);
        let _load = f64.start_job(cores);
        let overdrawn = || {
            let probe = f64.submit(Trigger::INTERACTIVE, 1);
            probe.is_err_and(|refusal| refusal.cause() == Cause::Overdrawn)
        };
        while !overdrawn() && clock.now() < 72 * HOUR {
            clock.advance(TIMEPOINT);
        }
        match hours {
            Some(hours) => assert!(clock.now().abs_diff(hours * HOUR) <= TIMEPOINT),
            None => {
                clock.advance(10 * 365 * 24 * HOUR);
                assert!(!overdrawn());
            }
        }
    }
}
