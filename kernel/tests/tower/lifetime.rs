//! How long a request holds its cores.

use std::task::Poll;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_layer::Layer;
use vcore::fabric::{Capacity, Sku};
use vcore::tower::{AdmissionLayer, Demand, Head, PermitHandle};
use vcore::{Gate, OwnedPermit, Refused};

use crate::support::{
    EchoService, Step, call_service, create_request, expect_ready, poll_body, poll_future,
};

fn demand_two_cores(request: Head<'_>) -> Option<Demand<'_>> {
    (request.uri != "/exempt").then_some(Demand::background(2))
}

#[test]
fn call_with_no_free_cores_queues_in_order() {
    let gate = Gate::new(2, 2).unwrap();
    let mut service =
        AdmissionLayer::new(gate.clone(), demand_two_cores).layer(EchoService::default());
    let [first, mut second, mut third] =
        [(); 3].map(|()| call_service(&mut service, create_request("/", &[])));
    assert_eq!((gate.snapshot().in_use, gate.snapshot().queued), (2, 2));
    assert!(first.holds_cores() && !second.holds_cores());

    drop(first);
    assert!(poll_future(&mut third).is_pending());
    assert_eq!(expect_ready(&mut second).status(), 200);
    assert_eq!(expect_ready(&mut third).status(), 200);
    assert_eq!(gate.snapshot().in_use, 0);
}

#[test]
fn exempt_request_at_zero_ceiling_is_served() {
    let mut service = AdmissionLayer::new(Gate::new(0, 0).unwrap(), demand_two_cores)
        .layer(EchoService::default());
    assert_eq!(
        expect_ready(&mut call_service(
            &mut service,
            create_request("/exempt", &[])
        ))
        .status(),
        200
    );
    assert_eq!(
        expect_ready(&mut call_service(&mut service, create_request("/", &[]))).status(),
        430
    );
}

#[test]
fn handler_error_releases_cores_before_drop() {
    let gate = Gate::new(2, 0).unwrap();
    let mut service =
        AdmissionLayer::new(gate.clone(), demand_two_cores).layer(EchoService::default());
    let mut future = call_service(&mut service, create_request("/fail", &[]));
    assert!(matches!(poll_future(&mut future), Poll::Ready(Err(_))));
    assert_eq!(gate.snapshot().in_use, 0);
}

#[test]
fn permit_handle_scales_permit_without_retaining_it() {
    let gate = Gate::new(8, 0).unwrap();
    let layer = AdmissionLayer::new(gate.clone(), demand_two_cores).share_permit();
    let mut response = expect_ready(&mut call_service(
        &mut layer.layer(EchoService::default()),
        create_request("/", &[]),
    ));
    let handle: PermitHandle<OwnedPermit> = response.extensions_mut().remove().unwrap();

    assert_eq!(handle.with(|permit| permit.try_grow(6)), Some(Ok(())));
    assert_eq!(gate.snapshot().in_use, 8);
    drop(response);
    assert_eq!(gate.snapshot().in_use, 0);
    assert_eq!(handle.with(|permit| permit.cores()), None);
}

#[test]
fn cancelled_job_interrupts_handler_or_body() {
    let capacity = Capacity::new(Sku::F2).unwrap();
    let layer = AdmissionLayer::new(capacity.clone(), demand_two_cores);
    for layer in [layer.clone(), layer.share_permit()] {
        let mut service = layer.layer(EchoService::default());
        let mut before_head = call_service(&mut service, create_request("/", &[]));
        let mut streaming = expect_ready(&mut call_service(
            &mut service,
            create_request("/", &[Step::Data; 9]),
        ));
        capacity.cancel_running();

        let interrupted = expect_ready(&mut before_head);
        assert_eq!(interrupted.status(), 424);
        assert_eq!(interrupted.headers()["x-vcore-cause"], "cancelled");
        assert!(!interrupted.headers().contains_key("retry-after"));
        let Poll::Ready(Some(Err(error))) = poll_body(streaming.body_mut()) else {
            panic!("the body did not fail");
        };
        assert_eq!(error.downcast_ref(), Some(&Refused::Cancelled));
        assert_eq!(capacity.snapshot().in_use, 0);
    }
}

#[test]
fn permit_guard_holds_cores_after_the_response() {
    let gate = Gate::new(8, 0).unwrap();
    let layer = AdmissionLayer::new(gate.clone(), demand_two_cores).share_permit();
    let mut future = call_service(
        &mut layer.layer(EchoService::default()),
        create_request("/", &[]),
    );
    let mut response = expect_ready(&mut future);
    let handle: PermitHandle<OwnedPermit> = response.extensions_mut().remove().unwrap();

    let guard = handle.retain().unwrap();
    drop(response);
    assert_eq!(
        (gate.snapshot().in_use, guard.with(|permit| permit.cores())),
        (2, 2)
    );
    drop(guard);
    assert_eq!(gate.snapshot().in_use, 0);
    assert!(handle.retain().is_none());
}

fn generate_steps() -> impl Strategy<Value = Vec<Step>> {
    let middle = prop::collection::vec(prop_oneof![Just(Step::Data), Just(Step::Pending)], 0..5);
    let end = prop::option::of(prop_oneof![Just(Step::Trailers), Just(Step::Fail)]);
    (middle, end).prop_map(|(middle, end)| middle.into_iter().chain(end).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn body_releases_cores_exactly_at_its_end(
        steps in generate_steps(),
        reports_end: bool,
    ) {
        let gate = Gate::new(2, 0).unwrap();
        let mut service = AdmissionLayer::new(gate.clone(), demand_two_cores).layer(EchoService::default());
        let mut request = create_request("/", &steps);
        request.body_mut().reports_end = reports_end;
        let mut future = call_service(&mut service, request);
        let mut body = expect_ready(&mut future).into_body();

        let needs_extra_poll = match steps.last() {
            Some(Step::Trailers | Step::Fail) => false,
            Some(Step::Pending) => true,
            Some(Step::Data) | None => !reports_end,
        };
        for _ in 0..steps.len() + usize::from(needs_extra_poll) {
            prop_assert_eq!(gate.snapshot().in_use, 2);
            let _ = poll_body(&mut body);
        }
        prop_assert_eq!(gate.snapshot().in_use, 0);
    }
}
