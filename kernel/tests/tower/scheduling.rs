//! Deadlines, priorities, tenants and the controllers, as the layer applies them.

use std::time::Duration;

use http::HeaderMap;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_layer::Layer;
use vcore::admission::Admit;
use vcore::fabric::{Capacity, Limits, WorkspaceRules};
use vcore::overload::AdaptiveCeiling;
use vcore::tower::{AdmissionLayer, Demand, Head, grpc_timeout};
use vcore::{Gate, ManualClock, Priority, QueuePolicy};

use crate::support::{
    EchoService, call_service, create_request, create_request_with_header, expect_ready,
    poll_future,
};

const SECOND: Duration = Duration::from_secs(1);

fn create_gate(ceiling: u32, clock: &ManualClock) -> Gate {
    Gate::builder(ceiling, 100).clock(clock).build().unwrap()
}

fn demand_one_core(_: Head<'_>) -> Option<Demand<'_>> {
    Some(Demand::background(1))
}

#[test]
fn grpc_timeout_after_a_wait_is_reduced() {
    let clock = ManualClock::new();
    let gate = create_gate(1, &clock);
    let mut service =
        AdmissionLayer::new(gate.clone(), demand_one_core).layer(EchoService::default());
    let blocker = gate.try_admit(1).unwrap();
    let mut queued = call_service(
        &mut service,
        create_request_with_header("grpc-timeout", "5S"),
    );
    clock.advance(2 * SECOND);
    drop(blocker);
    assert_eq!(
        grpc_timeout::parse(expect_ready(&mut queued).headers()),
        Some(3 * SECOND)
    );

    let mut immediate = call_service(
        &mut service,
        create_request_with_header("grpc-timeout", "5S"),
    );
    assert_eq!(expect_ready(&mut immediate).headers()["grpc-timeout"], "5S");
}

#[test]
fn grpc_timeout_in_the_queue_gives_deadline_exceeded() {
    let clock = ManualClock::new();
    let gate = create_gate(1, &clock);
    let mut service =
        AdmissionLayer::new(gate.clone(), demand_one_core).layer(EchoService::default());
    let _blocker = gate.try_admit(1).unwrap();
    let mut head = call_service(
        &mut service,
        create_request_with_header("grpc-timeout", "invalid"),
    );
    let mut request = create_request_with_header("grpc-timeout", "1000m");
    request
        .headers_mut()
        .insert("content-type", "application/grpc".parse().unwrap());
    let mut queued = call_service(&mut service, request);

    clock.advance(SECOND);
    assert_eq!(expect_ready(&mut queued).headers()["grpc-status"], "4");
    assert!(poll_future(&mut head).is_pending());
}

#[test]
fn priority_and_workspace_of_a_demand_order_a_bare_gate() {
    let gate = Gate::builder(1, 100)
        .queue_policy(QueuePolicy::Fair)
        .build()
        .unwrap();
    let layer = AdmissionLayer::new(gate.clone(), |request| match request.uri.path() {
        "/urgent" => Some(Demand::background(1).priority(Priority::High)),
        path => Some(Demand::background(1).workspace(path)),
    });
    let mut service = layer.layer(EchoService::default());
    let blocker = gate.try_admit(1).unwrap();
    let paths = [["/flood"; 20].as_slice(), &["/quiet", "/urgent"]].concat();
    let mut queued: Vec<_> = paths
        .iter()
        .map(|path| (*path, call_service(&mut service, create_request(path, &[]))))
        .collect();
    drop(blocker);

    let mut order = Vec::new();
    while !queued.is_empty() {
        let index = queued
            .iter_mut()
            .position(|(_, future)| poll_future(future).is_ready());
        order.push(queued.remove(index.unwrap()).0);
    }
    assert_eq!(order[0], "/urgent");
    assert!(order[1..3].contains(&"/quiet"), "{order:?}");
}

#[test]
fn background_request_with_free_cores_does_not_overtake_a_queued_one() {
    fn assert_order(admitter: impl Admit) {
        let blocker = admitter.request(&Demand::interactive(1)).unwrap();
        let head = admitter.request(&Demand::background(2)).unwrap();
        let layer = AdmissionLayer::new(admitter.clone(), demand_one_core);
        let mut service = layer.layer(EchoService::default());
        let mut later = call_service(&mut service, create_request("/", &[]));
        assert!(poll_future(&mut later).is_pending());
        assert_eq!(
            (admitter.snapshot().in_use, admitter.snapshot().queued),
            (1, 2)
        );
        drop((head, blocker));
        drop(expect_ready(&mut later));
        assert_eq!(admitter.snapshot().in_use, 0);
    }

    assert_order(Gate::builder(2, 2).overtaking(true).build().unwrap());
    for ceiling in [None, Some(4)] {
        let limits = Limits::Custom {
            ceiling: 2,
            queue_limit: 2,
        };
        let rules = WorkspaceRules {
            ceiling,
            ..WorkspaceRules::default()
        };
        let builder = Capacity::builder(limits).default_workspace_rules(rules);
        let capacity = builder.build().unwrap();
        assert_order(capacity.clone());
        assert_eq!(
            capacity.default_workspace().held_cores(),
            ceiling.map(|_| 0)
        );
    }
}

#[test]
fn dropped_queued_requests_set_a_wait_limit_unless_control_is_off() {
    for (is_enabled, expected_limit) in [(true, Some(SECOND / 2)), (false, None)] {
        let clock = ManualClock::new();
        let layer = AdmissionLayer::new(create_gate(1, &clock), demand_one_core)
            .goodput_control(is_enabled);
        let mut service = layer.layer(EchoService::default());
        let futures: Vec<_> = (0..40)
            .map(|_| call_service(&mut service, create_request("/", &[])))
            .collect();
        clock.advance(SECOND);
        futures.into_iter().rev().for_each(drop);
        assert_eq!(
            layer.control().get_wait_limit(Priority::Normal),
            expected_limit
        );
    }
}

#[test]
fn handler_errors_lower_the_adaptive_limit() {
    for (path, expected_limit) in [("/", 64), ("/fail", 2)] {
        let clock = ManualClock::new();
        let layer = AdmissionLayer::new(create_gate(1_000, &clock), demand_one_core)
            .adaptive(AdaptiveCeiling::new().min_cores(2));
        let mut service = layer.layer(EchoService::default());
        for _ in 0..100 {
            let mut future = call_service(&mut service, create_request(path, &[]));
            clock.advance(SECOND);
            assert!(poll_future(&mut future).is_ready());
        }
        assert_eq!(layer.control().get_adaptive_limit(), Some(expected_limit));
    }
}

fn create_headers(timeout: &str) -> HeaderMap {
    create_request_with_header("grpc-timeout", timeout)
        .into_parts()
        .0
        .headers
}

#[test]
fn malformed_grpc_timeout_is_ignored() {
    for timeout in [
        "",
        "S",
        "5",
        "5s",
        "+5S",
        "-5S",
        "1.5S",
        "123456789S",
        "5 S",
    ] {
        let mut headers = create_headers(timeout);
        assert_eq!(grpc_timeout::parse(&headers), None, "{timeout:?}");
        grpc_timeout::reduce(&mut headers, SECOND);
        assert_eq!(headers["grpc-timeout"], timeout);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..Default::default() })]

    #[test]
    fn reduced_grpc_timeout_is_valid_and_never_later(timeout in "[0-9]{1,8}[HMSmun]", wait_micros in 0..10_000_000_u64) {
        let mut headers = create_headers(&timeout);
        let wait_time = Duration::from_micros(wait_micros);
        let expected = grpc_timeout::parse(&headers).unwrap().saturating_sub(wait_time);
        grpc_timeout::reduce(&mut headers, wait_time);
        let reduced = grpc_timeout::parse(&headers).unwrap();
        prop_assert!(reduced <= expected && expected - reduced <= expected / 100_000);
    }
}
