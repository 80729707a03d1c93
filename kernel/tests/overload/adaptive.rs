//! The adaptive ceiling, with a configured ceiling that is 50 times too high.

use std::ops::Range;

use vcore::overload::AdaptiveCeiling;

use crate::scenario::{Abandonment, Distribution, Phase, Report, Scenario};
use crate::simulator::run_simulation;

fn create_scenario(phases: Vec<Phase>) -> Scenario {
    Scenario {
        ceiling: 50 * phases[0].backend_cores,
        queue_limit: 0,
        adaptive: Some(AdaptiveCeiling::new()),
        abandonment: Abandonment::ReleasesCores,
        timeouts: vec![20.0 * phases[0].service_time],
        phases,
        ..Scenario::default()
    }
}

/// Three phases of 600 service times. The backend has a quarter of its cores in the second.
fn create_dip(backend_cores: u32, service_time: f64, arrivals_per_service_time: f64) -> Vec<Phase> {
    let phase = Phase {
        duration: 600.0 * service_time,
        arrival_rate: arrivals_per_service_time / service_time,
        backend_cores,
        service_time,
    };
    vec![
        phase,
        Phase {
            backend_cores: backend_cores / 4,
            ..phase
        },
        phase,
    ]
}

fn measure_unloaded_p90(distribution: Distribution) -> f64 {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut samples: Vec<f64> = (0..10_000)
        .map(|_| distribution.draw_sample(&mut rng))
        .collect();
    samples.sort_by(f64::total_cmp);
    samples[9_000]
}

/// No fixed ceiling can exceed the backend's capacity or the offered load, so that is the reference.
#[track_caller]
fn assert_period(scenario: &Scenario, report: &Report, phase: &Phase, period: Range<f64>) {
    let mean_cores =
        f64::from(scenario.job_sizes.iter().sum::<u32>()) / scenario.job_sizes.len() as f64;
    let capacity = (f64::from(phase.backend_cores) / phase.service_time)
        .min(phase.arrival_rate * mean_cores * (1.0 - scenario.failure_rate));
    let goodput = report.compute_goodput(period.clone()) / capacity;
    let unloaded_p90 = phase.service_time * measure_unloaded_p90(scenario.distribution);
    let p90 = report.compute_p90_latency(period.clone()) / unloaded_p90;
    assert!(
        goodput >= 0.9 && p90 <= 2.5,
        "goodput {goodput:.3}, p90 {p90:.2} in {period:?} of {scenario:?}"
    );
}

#[track_caller]
fn assert_each_phase(scenario: &Scenario) {
    let report = run_simulation(scenario);
    let mut start_time = 0.0;
    for phase in &scenario.phases {
        assert_period(
            scenario,
            &report,
            phase,
            start_time..start_time + phase.duration,
        );
        start_time += phase.duration;
    }
}

#[test]
fn capacity_dip_with_each_distribution_keeps_goodput_and_latency() {
    for distribution in Distribution::ALL {
        assert_each_phase(&Scenario {
            distribution,
            ..create_scenario(create_dip(20, 0.1, 30.0))
        });
    }
}

#[test]
fn capacity_dip_at_other_scales_keeps_goodput_and_latency() {
    for phases in [create_dip(8, 0.005, 24.0), create_dip(48, 30.0, 60.0)] {
        assert_each_phase(&Scenario {
            distribution: Distribution::LogNormal,
            ..create_scenario(phases)
        });
    }
}

#[test]
fn capacity_dip_with_short_timeouts_keeps_goodput_and_latency() {
    for arrivals in [15.0, 30.0] {
        assert_each_phase(&Scenario {
            timeouts: vec![0.5],
            ..create_scenario(create_dip(20, 0.1, arrivals))
        });
    }
}

#[test]
fn capacity_dip_with_mixed_job_sizes_keeps_goodput_and_latency() {
    assert_each_phase(&Scenario {
        job_sizes: vec![1, 2, 4],
        distribution: Distribution::LogNormal,
        ..create_scenario(create_dip(80, 0.1, 50.0))
    });
}

#[test]
fn slower_backend_gets_a_new_baseline() {
    let mut phases = create_dip(20, 0.1, 30.0);
    phases[1] = Phase {
        service_time: 0.4,
        ..phases[0]
    };
    assert_each_phase(&Scenario {
        timeouts: vec![4.0],
        ..create_scenario(phases)
    });
}

#[test]
fn overload_for_a_day_causes_no_drift() {
    let phase = Phase {
        duration: 86_400.0,
        arrival_rate: 2.0,
        backend_cores: 10,
        service_time: 8.0,
    };
    let scenario = Scenario {
        distribution: Distribution::LogNormal,
        ..create_scenario(vec![phase])
    };
    let report = run_simulation(&scenario);
    for hour in (0..24).map(f64::from) {
        assert_period(
            &scenario,
            &report,
            &phase,
            hour * 3600.0..(hour + 1.0) * 3600.0,
        );
    }
}

#[test]
fn backend_that_sheds_load_is_sent_few_excess_jobs() {
    let scenario = Scenario {
        backend_sheds_load: true,
        ..create_scenario(create_dip(20, 0.1, 30.0))
    };
    assert_each_phase(&scenario);
    let adaptive = run_simulation(&scenario).failure_count;
    let fixed = run_simulation(&Scenario {
        adaptive: None,
        ..scenario
    })
    .failure_count;
    assert!(
        adaptive < fixed / 3,
        "{adaptive} failures, and {fixed} with a fixed ceiling"
    );
}

#[test]
fn failures_that_do_not_depend_on_load_leave_the_limit_high() {
    let scenario = Scenario {
        failure_rate: 0.2,
        ..create_scenario(create_dip(20, 0.1, 40.0))
    };
    assert_period(
        &scenario,
        &run_simulation(&scenario),
        &scenario.phases[2],
        120.0..180.0,
    );
}

#[test]
fn healthy_backend_has_almost_no_refusals() {
    for distribution in Distribution::ALL {
        let phase = Phase {
            duration: 100.0,
            arrival_rate: 100.0,
            backend_cores: 40,
            service_time: 0.1,
        };
        let report = run_simulation(&Scenario {
            distribution,
            ..create_scenario(vec![phase])
        });
        assert!(
            report.refusal_count <= 10,
            "{} refusals with {distribution:?}",
            report.refusal_count
        );
    }
}

#[test]
fn min_cores_above_the_backend_bounds_the_latency() {
    let phase = Phase {
        duration: 300.0,
        arrival_rate: 80.0,
        backend_cores: 4,
        service_time: 0.1,
    };
    let adaptive = Some(AdaptiveCeiling::new().min_cores(12));
    let report = run_simulation(&Scenario {
        adaptive,
        ..create_scenario(vec![phase])
    });
    // Twelve jobs on four cores take three service times, and the limit is at most twice that.
    let p90 = report.compute_p90_latency(200.0..300.0);
    assert!((0.29..=0.61).contains(&p90), "p90 {p90}");
}

#[test]
fn dip_refuses_no_queued_job_as_too_large() {
    let report = run_simulation(&Scenario {
        queue_limit: 100,
        timeouts: vec![1e6],
        job_sizes: [[1; 19].as_slice(), &[16]].concat(),
        ..create_scenario(create_dip(20, 0.1, 8.0))
    });
    assert_eq!(report.dequeue_refusal_count, 0);
    let is_large_in_dip = |completion: &&crate::scenario::Completion| {
        completion.cores == 16 && (70.0..120.0).contains(&completion.time)
    };
    assert!(report.completions.iter().filter(is_large_in_dip).count() > 50);
}

#[test]
fn capacity_dip_with_a_queue_and_goodput_control_keeps_goodput() {
    for distribution in [Distribution::Constant, Distribution::Exponential] {
        let scenario = Scenario {
            distribution,
            queue_limit: 1_000,
            timeouts: vec![1.0],
            ..create_scenario(create_dip(20, 0.1, 30.0))
        };
        let report = run_simulation(&scenario);
        for (start_time, capacity) in [(0.0, 200.0), (60.0, 50.0), (120.0, 200.0)] {
            let goodput = report.compute_goodput(start_time..start_time + 60.0) / capacity;
            assert!(
                goodput >= 0.9,
                "goodput {goodput:.3} from {start_time} s in {scenario:?}"
            );
        }
    }
}

/// Three in ten callers time out even on an unloaded backend. Probing for a limit without timeouts
/// would end at the minimum.
#[test]
fn timeouts_independent_of_load_keep_limit_above_minimum() {
    let phase = Phase {
        duration: 120.0,
        arrival_rate: 300.0,
        backend_cores: 20,
        service_time: 0.1,
    };
    let report = run_simulation(&Scenario {
        distribution: Distribution::Exponential,
        timeouts: vec![0.12],
        ..create_scenario(vec![phase])
    });
    let goodput = report.compute_goodput(20.0..120.0) / (0.7 * 200.0);
    assert!(goodput > 0.35, "goodput {goodput:.3}");
}
