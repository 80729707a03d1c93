//! What a Prometheus exporter and a tracing subscriber receive.

use std::io::{self, Read};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use vcore::admission::{Admission, Admit, Demand};
use vcore::fabric::{Capacity, Sku};
use vcore::overload::OverloadControl;
use vcore::telemetry::{Observed, WAIT_BUCKETS};
use vcore::{Gate, ManualClock, Priority};

/// Runs `run_jobs`, and checks that a scrape then has each of `expected_lines`.
fn assert_scrape<A: Admit>(
    observed: &Observed<A>,
    expected_lines: &[&str],
    run_jobs: impl FnOnce(),
) {
    let builder = PrometheusBuilder::new().set_buckets(WAIT_BUCKETS);
    let recorder = builder.unwrap().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        run_jobs();
        // Publishing twice must not count twice.
        observed.publish();
        observed.publish();
    });
    let scrape = recorder.handle().render();
    for line in expected_lines {
        assert!(
            scrape.lines().any(|actual| actual == *line),
            "{line}\n{scrape}"
        );
    }
}

/// One job runs, one is refused, one leaves the queue, and one is granted, whose permit is returned.
fn produce_each_outcome<A: Admit>(admitter: &A) -> A::Permit {
    let running = admitter.request(&Demand::background(4)).unwrap();
    assert!(admitter.request(&Demand::interactive(1)).is_err());
    drop(admitter.request(&Demand::background(1)));
    let queued = admitter.request(&Demand::background(3)).unwrap();
    drop(running);
    queued.wait().unwrap()
}

#[test]
fn counters_count_each_outcome_once() {
    let gate = Observed::new("a\"b", Gate::new(4, 2).unwrap());
    let expected_lines = [
        r#"vcore_cores_in_use{gate="a\"b"} 3"#,
        r#"vcore_ceiling_cores{gate="a\"b"} 4"#,
        r#"vcore_queue_length{gate="a\"b"} 0"#,
        r#"vcore_queue_limit{gate="a\"b"} 2"#,
        r#"vcore_admitted_total{gate="a\"b"} 2"#,
        r#"vcore_queued_total{gate="a\"b"} 2"#,
        r#"vcore_refused_total{gate="a\"b",cause="no_free_cores"} 1"#,
        r#"vcore_refused_total{gate="a\"b",cause="cancelled"} 1"#,
        r#"vcore_refused_total{gate="a\"b",cause="expired"} 0"#,
        r#"vcore_jobs_total{gate="a\"b",priority="normal",workspace="default",outcome="admitted"} 2"#,
        r#"vcore_job_wait_seconds_count{gate="a\"b",priority="normal",workspace="default",outcome="cancelled"} 1"#,
        r#"vcore_queue_wait_seconds_bucket{gate="a\"b",le="+Inf"} 1"#,
    ];
    let mut permit = None;
    assert_scrape(&gate, &expected_lines, || {
        permit = Some(produce_each_outcome(&gate))
    });
}

#[test]
fn counters_with_many_threads_lose_no_event() {
    const THREAD_COUNT: usize = 300;
    let gate = Observed::new("many", Gate::new(1_000, 0).unwrap());
    let barrier = Barrier::new(THREAD_COUNT);
    let work = || {
        for _ in 0..100 {
            drop(gate.request(&Demand::interactive(1)).unwrap());
        }
        barrier.wait();
    };
    assert_scrape(
        &gate,
        &[r#"vcore_admitted_total{gate="many"} 30000"#],
        || {
            std::thread::scope(|scope| (0..THREAD_COUNT).for_each(|_| drop(scope.spawn(work))));
        },
    );
}

#[test]
fn usage_of_sixteen_cores_for_half_an_hour_is_four_cu_hours() {
    let clock = ManualClock::new();
    let capacity = Capacity::builder(Sku::F64).clock(clock.clone());
    let capacity = Observed::new("f64", capacity.build().unwrap());
    let expected_lines = [
        r#"vcore_usage_cu_hours{gate="f64",billing="capacity"} 4"#,
        r#"vcore_usage_cu_seconds_total{gate="f64",billing="capacity"} 14400"#,
        r#"vcore_usage_cu_seconds_total{gate="f64",billing="autoscale"} 0"#,
    ];
    assert_scrape(&capacity, &expected_lines, || {
        let _job = capacity.request(&Demand::interactive(16)).unwrap();
        clock.advance(Duration::from_secs(1800));
    });
}

#[test]
fn expired_job_dropped_unpolled_counts_as_expired_with_its_wait() {
    let clock = ManualClock::new();
    let gate = Gate::builder(1, 1)
        .expiry(Duration::from_secs(3))
        .clock(&clock);
    let gate = Observed::new("g", gate.build().unwrap());
    let expected_lines = [
        r#"vcore_refused_total{gate="g",cause="expired"} 1"#,
        r#"vcore_refused_total{gate="g",cause="cancelled"} 0"#,
        r#"vcore_job_wait_seconds_sum{gate="g",priority="low",workspace="batch",outcome="expired"} 3"#,
    ];
    assert_scrape(&gate, &expected_lines, || {
        let _running = gate.inner().try_admit(1).unwrap();
        let _queued = gate.request(
            &Demand::background(1)
                .workspace("batch")
                .priority(Priority::Low),
        );
        clock.advance(Duration::from_secs(3));
    });
}

#[test]
fn counters_continue_when_a_gate_is_rebuilt_under_its_name() {
    let clock = ManualClock::new();
    let create_capacity = || {
        Observed::new(
            "g",
            Capacity::builder(Sku::F64).clock(&clock).build().unwrap(),
        )
    };
    let run_job = |capacity: &Observed<Capacity>| {
        let _job = capacity.request(&Demand::interactive(2)).unwrap();
        clock.advance(Duration::from_secs(3600));
    };
    let rebuilt = create_capacity();
    let expected_lines = [
        r#"vcore_admitted_total{gate="g"} 4"#,
        r#"vcore_usage_cu_seconds_total{gate="g",billing="capacity"} 10800"#,
    ];
    assert_scrape(&rebuilt, &expected_lines, || {
        let original = create_capacity();
        run_job(&original);
        run_job(&original);
        original.publish();
        // This job is published by the drop.
        drop(original.request(&Demand::interactive(1)));
        drop(original);
        run_job(&rebuilt);
    });
}

#[test]
fn interrupted_job_has_its_own_counter_and_a_run_time() {
    let clock = ManualClock::new();
    let capacity = Capacity::builder(Sku::F64).clock(&clock).build().unwrap();
    let control = OverloadControl::new(Observed::new("g", capacity.clone()));
    let expected_lines = [
        r#"vcore_interrupted_total{gate="g"} 1"#,
        r#"vcore_refused_total{gate="g",cause="cancelled"} 0"#,
        r#"vcore_job_run_seconds_sum{gate="g",priority="high",workspace="sales"} 2"#,
        r#"vcore_wait_limit_seconds{gate="g",priority="high"} 0"#,
    ];
    assert_scrape(control.admitter(), &expected_lines, || {
        let admission = control.request(
            &Demand::interactive(1)
                .workspace("sales")
                .priority(Priority::High),
        );
        assert!(matches!(admission, Ok(Admission::Running(_))));
        clock.advance(Duration::from_secs(2));
        capacity.cancel_running();
        drop(admission);
        control.publish();
    });
}

#[test]
fn run_times_reach_a_recorder_that_was_installed_after_the_first_job() {
    let control = OverloadControl::new(Observed::new("g", Gate::new(1, 0).unwrap()));
    // There are more series than a thread caches handles for.
    let others =
        [(); 40].map(|()| OverloadControl::new(Observed::new("other", Gate::new(1, 0).unwrap())));
    let run_jobs = || {
        for control in others.iter().chain([&control]) {
            drop(control.request(&Demand::interactive(1)).unwrap());
        }
    };
    run_jobs();
    let expected_lines = [
        r#"vcore_job_run_seconds_count{gate="g",priority="normal",workspace="default"} 3"#,
        r#"vcore_job_run_seconds_count{gate="other",priority="normal",workspace="default"} 120"#,
    ];
    assert_scrape(control.admitter(), &expected_lines, || {
        others
            .iter()
            .chain([&control])
            .for_each(OverloadControl::publish);
        (0..3).for_each(|_| run_jobs());
    });
}

#[test]
fn workspace_labels_beyond_the_maximum_are_merged() {
    let gate = Observed::new("g", Gate::new(1, 0).unwrap()).max_workspace_labels(2);
    let expected_lines = [
        r#"vcore_jobs_total{gate="g",priority="normal",workspace="w0",outcome="admitted"} 2"#,
        r#"vcore_jobs_total{gate="g",priority="normal",workspace="w1",outcome="admitted"} 2"#,
        r#"vcore_jobs_total{gate="g",priority="normal",workspace="_other",outcome="admitted"} 196"#,
        r#"vcore_jobs_total{gate="g",priority="normal",workspace="_other",outcome="too_large"} 1"#,
    ];
    assert_scrape(&gate, &expected_lines, || {
        gate.request(&Demand::interactive(2).workspace("refused"))
            .unwrap_err();
        for index in 0..200 {
            drop(
                gate.request(&Demand::interactive(1).workspace(format!("w{}", index % 100)))
                    .unwrap(),
            );
        }
    });
}

#[test]
fn tracing_reports_each_event() {
    let (mut reader, writer) = io::pipe().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Arc::new(writer))
        .with_ansi(false)
        .without_time()
        .finish();
    // A second subscriber makes `tracing` ask each thread's own, whichever test runs first.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    let gate = Observed::new("traced", Gate::new(4, 2).unwrap());
    tracing::subscriber::with_default(subscriber, || drop(produce_each_outcome(&gate)));

    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    let messages: Vec<&str> = log
        .lines()
        .filter_map(|line| line.split(' ').nth(2))
        .collect();
    assert_eq!(
        messages,
        [
            "admitted", "refused", "queued", "refused", "queued", "granted"
        ]
    );
    assert!(
        log.contains(r#"gate="traced" cause="no_free_cores""#),
        "{log}"
    );
}
