//! The experiments.

use vcore::{Priority, QueuePolicy};

use crate::case::{Algorithm, Case, Distribution, Limiter, Phase, Selection, Stream};

/// The time that the controllers get before measurement starts.
const SETTLING_TIME: f64 = 3.0;
const DURATION: f64 = 18.0;
const ADAPTIVE_PHASE_DURATION: f64 = 30.0;
pub const CHART_LOADS: [f64; 6] = [0.5, 1.0, 1.5, 2.0, 4.0, 10.0];

fn select_stream(label: &'static str, stream: Option<usize>) -> Selection {
    Selection {
        label,
        stream,
        period: SETTLING_TIME..DURATION,
    }
}

/// Ten workers of 100 ms behind a ceiling of ten, and clients that leave after a second.
fn create_case(name: &str, streams: Vec<Stream>) -> Case {
    Case {
        name: name.to_owned(),
        chart_load: None,
        limiters: vec![
            Limiter::Layer,
            Limiter::Gateway,
            Limiter::LoadShed,
            Limiter::HaProxy,
        ],
        ceiling: 10,
        queue_limit: 1_000,
        queue_policy: QueuePolicy::Fifo,
        is_adaptive: false,
        streams,
        timeout: 1.0,
        distribution: Distribution::Constant,
        phases: vec![Phase {
            end_time: DURATION,
            worker_count: 10,
            service_time: 0.1,
        }],
        selections: vec![select_stream("all", None)],
    }
}

/// The longest cases come first, as they are started in this order.
pub fn list_cases() -> Vec<Case> {
    let mut cases = list_adaptive_cases();
    cases.extend(list_goodput_cases());
    cases.extend(list_scheduling_cases());
    cases
}

fn list_goodput_cases() -> Vec<Case> {
    let create_sweep_case = |load: f64| {
        let mut case = create_case(
            &format!("goodput, {load}x load"),
            vec![Stream::new(100.0 * load)],
        );
        case.limiters.push(Limiter::ConcurrencyLimit);
        Case {
            chart_load: Some(load),
            ..case
        }
    };
    let mut cases = Vec::from(CHART_LOADS.map(create_sweep_case));
    cases.push(Case {
        distribution: Distribution::Exponential,
        timeout: 0.4,
        ceiling: 6,
        phases: vec![Phase {
            end_time: DURATION,
            worker_count: 6,
            service_time: 0.05,
        }],
        ..create_case(
            "goodput, 2.5x load, exponential 50 ms, timeout 400 ms",
            vec![Stream::new(300.0)],
        )
    });
    cases.push(Case {
        limiters: vec![Limiter::Layer, Limiter::Gateway],
        timeout: 1.5,
        ceiling: 48,
        phases: vec![Phase {
            end_time: DURATION,
            worker_count: 48,
            service_time: 0.25,
        }],
        ..create_case(
            "goodput, 3x load, 1 to 4 cores for 250 ms, timeout 1.5 s",
            [1, 2, 4]
                .map(|cores| Stream {
                    cores,
                    ..Stream::new(82.0)
                })
                .into(),
        )
    });
    cases.push(Case {
        queue_limit: 20,
        phases: [(2.0, 0.1), (DURATION, 0.5)]
            .map(|(end_time, service_time)| Phase {
                end_time,
                worker_count: 10,
                service_time,
            })
            .into(),
        selections: vec![Selection {
            period: 2.0 + SETTLING_TIME..DURATION,
            ..select_stream("all", None)
        }],
        ..create_case(
            "goodput, fivefold slowdown, queue of 20",
            vec![Stream::new(80.0)],
        )
    });
    cases
}

fn list_scheduling_cases() -> Vec<Case> {
    let flood = Stream {
        workspace: "flood",
        ..Stream::new(200.0)
    };
    let minority = Stream {
        workspace: "quiet",
        ..Stream::new(10.0)
    };
    let create_tenant = |workspace, weight, cores, rate| Stream {
        workspace,
        weight: Some(weight),
        cores,
        ..Stream::new(rate)
    };
    vec![
        Case {
            selections: vec![select_stream("high", Some(1)), select_stream("all", None)],
            ..create_case(
                "priority, 10/s under a flood of 200/s",
                vec![
                    flood,
                    Stream {
                        priority: Priority::High,
                        ..minority
                    },
                ],
            )
        },
        Case {
            queue_policy: QueuePolicy::Fair,
            selections: vec![select_stream("quiet", Some(1)), select_stream("all", None)],
            ..create_case(
                "fair share, 10/s under a flood of 200/s",
                vec![flood, minority],
            )
        },
        Case {
            limiters: vec![Limiter::Layer, Limiter::Gateway],
            queue_policy: QueuePolicy::Fair,
            ceiling: 32,
            phases: vec![Phase {
                end_time: DURATION,
                worker_count: 32,
                service_time: 0.1,
            }],
            selections: vec![
                select_stream("weight 1, 4 cores", Some(0)),
                select_stream("weight 2, 1 core", Some(1)),
                select_stream("weight 5, 2 cores", Some(2)),
            ],
            ..create_case(
                "fair share, weights 1, 2 and 5",
                vec![
                    create_tenant("a", 1, 4, 60.0),
                    create_tenant("b", 2, 1, 160.0),
                    create_tenant("c", 5, 2, 200.0),
                ],
            )
        },
        Case {
            limiters: vec![Limiter::Layer, Limiter::Gateway],
            queue_policy: QueuePolicy::Lifo,
            ..create_case("newest first, 2x load", vec![Stream::new(200.0)])
        },
    ]
}

fn list_adaptive_cases() -> Vec<Case> {
    let algorithms = [Algorithm::Aimd, Algorithm::Vegas, Algorithm::Gradient2];
    let peers = [
        algorithms.map(Limiter::TowerAcc),
        algorithms.map(Limiter::TowerResilience),
    ];
    let create_adaptive_case = |name, distribution, service_time: f64, timeout, rate| {
        let steps = [("before", 20), ("dip", 5), ("after", 20)]
            .into_iter()
            .zip(1..);
        let (phases, selections) = steps
            .map(|((label, worker_count), number)| {
                let end_time = ADAPTIVE_PHASE_DURATION * f64::from(number);
                let period = end_time - ADAPTIVE_PHASE_DURATION..end_time;
                (
                    Phase {
                        end_time,
                        worker_count,
                        service_time,
                    },
                    Selection {
                        label,
                        stream: None,
                        period,
                    },
                )
            })
            .unzip();
        Case {
            limiters: [&[Limiter::Layer, Limiter::Gateway], peers.as_flattened()].concat(),
            ceiling: 1_000,
            queue_limit: 0,
            is_adaptive: true,
            timeout,
            distribution,
            phases,
            selections,
            ..create_case(name, vec![Stream::new(rate)])
        }
    };
    vec![
        create_adaptive_case(
            "adaptive, constant 100 ms, timeout 500 ms",
            Distribution::Constant,
            0.1,
            0.5,
            250.0,
        ),
        create_adaptive_case(
            "adaptive, exponential 160 ms, timeout 2 s",
            Distribution::Exponential,
            0.16,
            2.0,
            160.0,
        ),
    ]
}
