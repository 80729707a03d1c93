//! Goodput control, with default settings and a ceiling that matches the backend.

use crate::scenario::{Abandonment, Distribution, Phase, Scenario};
use crate::simulator::run_simulation;

/// Ten workers of 100 ms at twice their capacity.
const OVERLOAD: Phase = Phase {
    duration: 40.0,
    arrival_rate: 200.0,
    backend_cores: 10,
    service_time: 0.1,
};

/// The fraction of the backend's capacity that is goodput in the last phase, from `delay` into it.
fn measure_goodput(scenario: &Scenario, delay: f64) -> f64 {
    let end_time: f64 = scenario.phases.iter().map(|phase| phase.duration).sum();
    let phase = scenario.phases.last().unwrap();
    let goodput =
        run_simulation(scenario).compute_goodput(end_time - phase.duration + delay..end_time);
    goodput * phase.service_time / f64::from(phase.backend_cores)
}

#[track_caller]
fn assert_goodput(scenario: &Scenario, delay: f64) {
    let goodput = measure_goodput(scenario, delay);
    assert!(goodput >= 0.9, "goodput {goodput:.3} in {scenario:?}");
}

#[test]
fn overload_without_control_has_no_goodput() {
    let scenario = Scenario {
        has_goodput_control: false,
        phases: vec![OVERLOAD],
        ..Scenario::default()
    };
    assert!(measure_goodput(&scenario, 3.0) < 0.05);
}

#[test]
fn overload_with_each_distribution_keeps_goodput() {
    for distribution in Distribution::ALL {
        for (arrival_rate, abandonment) in [
            (200.0, Abandonment::KeepsCores),
            (1000.0, Abandonment::CancelsWork),
        ] {
            let phases = vec![Phase {
                arrival_rate,
                ..OVERLOAD
            }];
            assert_goodput(
                &Scenario {
                    distribution,
                    abandonment,
                    phases,
                    ..Scenario::default()
                },
                3.0,
            );
        }
    }
}

#[test]
fn overload_recovers_goodput_within_three_seconds() {
    for arrival_rate in [200.0, 400.0, 1000.0] {
        let phases = vec![Phase {
            arrival_rate,
            duration: 4.0,
            ..OVERLOAD
        }];
        assert_goodput(
            &Scenario {
                phases,
                ..Scenario::default()
            },
            3.0,
        );
    }
}

#[test]
fn overload_at_other_scales_keeps_goodput() {
    for (backend_cores, service_time, timeout) in [
        (1, 0.1, 1.0),
        (4, 0.002, 0.5),
        (50, 0.2, 0.5),
        (8, 60.0, 600.0),
    ] {
        let arrival_rate = 3.0 * f64::from(backend_cores) / service_time;
        let phase = Phase {
            duration: 15_000.0 / arrival_rate,
            arrival_rate,
            backend_cores,
            service_time,
        };
        let scenario = Scenario {
            ceiling: backend_cores,
            queue_limit: 10_000,
            timeouts: vec![timeout],
            phases: vec![phase],
            ..Scenario::default()
        };
        assert_goodput(&scenario, 3.0 * timeout);
    }
}

#[test]
fn overload_with_mixed_timeouts_keeps_goodput() {
    for timeouts in [vec![0.3, 1.0, 3.0], vec![0.5, 1e6]] {
        assert_goodput(
            &Scenario {
                timeouts,
                distribution: Distribution::LogNormal,
                phases: vec![OVERLOAD],
                ..Scenario::default()
            },
            3.0,
        );
    }
}

#[test]
fn overload_with_mixed_job_sizes_keeps_goodput() {
    let phases = vec![Phase {
        backend_cores: 64,
        arrival_rate: 600.0,
        ..OVERLOAD
    }];
    assert_goodput(
        &Scenario {
            ceiling: 64,
            job_sizes: vec![1, 2, 4],
            phases,
            ..Scenario::default()
        },
        3.0,
    );
}

#[test]
fn fivefold_slowdown_keeps_goodput() {
    let healthy = Phase {
        arrival_rate: 80.0,
        duration: 5.0,
        ..OVERLOAD
    };
    let phases = vec![
        healthy,
        Phase {
            service_time: 0.5,
            duration: 60.0,
            ..healthy
        },
    ];
    for queue_limit in [20, 1_000] {
        assert_goodput(
            &Scenario {
                queue_limit,
                phases: phases.clone(),
                ..Scenario::default()
            },
            3.0,
        );
    }
}

#[test]
fn callers_that_never_leave_get_no_wait_limit() {
    let report = run_simulation(&Scenario {
        timeouts: vec![1e6],
        phases: vec![OVERLOAD],
        ..Scenario::default()
    });
    assert!(!report.had_wait_limit);
    assert!(report.compute_p90_latency(30.0..40.0) > 10.0);
}

#[test]
fn few_early_disconnects_set_no_wait_limit() {
    let timeouts = [[1e6; 57].as_slice(), &[0.001, 0.05, 0.3]].concat();
    for arrival_rate in [90.0, 200.0, 1000.0] {
        let phases = vec![Phase {
            arrival_rate,
            ..OVERLOAD
        }];
        let report = run_simulation(&Scenario {
            timeouts: timeouts.clone(),
            phases,
            ..Scenario::default()
        });
        assert!(
            !report.had_wait_limit,
            "at {arrival_rate} arrivals a second"
        );
    }
}
