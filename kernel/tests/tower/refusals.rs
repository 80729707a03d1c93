//! The responses to refused requests.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use http_body::Body;
use serde_json::Value;
use tower_layer::Layer;
use vcore::admission::Denial;
use vcore::fabric::{Capacity, Refusal, Sku, Trigger};
use vcore::tower::{AdmissionLayer, Demand, RefusalStatus, Rejection, RejectionFormat};
use vcore::{Gate, ManualClock};

use crate::support::{
    EchoService, call_service, create_request, create_request_with_header, expect_ready, poll_body,
    poll_future,
};

fn parse_json_body<B: Body<Data = Bytes> + Unpin>(response: &mut Response<B>) -> Value {
    let Poll::Ready(Some(Ok(frame))) = poll_body(response.body_mut()) else {
        panic!("the refusal has no body");
    };
    assert!(response.body().is_end_stream());
    serde_json::from_slice(frame.data_ref().unwrap()).unwrap()
}

#[test]
fn refusal_by_default_is_fabric_430_with_cause() {
    let gate = Gate::new(4, 4).unwrap();
    let _running = gate.try_admit(3).unwrap();
    let layer = AdmissionLayer::new(gate.clone(), |_| Some(Demand::interactive(2)));
    let mut service = layer.layer(EchoService::default());
    let [mut response, mut other] =
        [(); 2].map(|()| expect_ready(&mut call_service(&mut service, create_request("/", &[]))));

    assert_eq!(response.status(), 430);
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(response.headers()["retry-after"], "1");
    let body = parse_json_body(&mut response);
    assert_eq!(body["errorCode"], "TooManyRequestsForCapacity");
    let message = body["message"].as_str().unwrap();
    assert!(message.starts_with("HTTP Response code 430: This Spark job can't be run"));
    assert_eq!(body["moreDetails"][0]["errorCode"], "no_free_cores");
    let refused = Refusal::from(gate.try_admit(2).unwrap_err());
    assert_eq!(body["moreDetails"][0]["message"], refused.to_string());
    assert_ne!(body["requestId"], parse_json_body(&mut other)["requestId"]);
}

#[test]
fn refusal_with_custom_status_has_problem_details() {
    for (status, code) in [
        (RefusalStatus::TooManyRequests, 429),
        (RefusalStatus::ServiceUnavailable, 503),
    ] {
        let layer = AdmissionLayer::new(Gate::new(0, 0).unwrap(), |_| Some(Demand::interactive(1)))
            .status(status)
            .retry_after(Duration::from_millis(2500));
        let mut response = expect_ready(&mut call_service(
            &mut layer.layer(EchoService::default()),
            create_request("/", &[]),
        ));
        assert_eq!(response.status(), code);
        assert_eq!(response.headers()["retry-after"], "3");
        assert_eq!(
            response.headers()["content-type"],
            "application/problem+json"
        );
        let body = parse_json_body(&mut response);
        assert_eq!(body["status"], code);
        assert_eq!(body["title"], response.status().canonical_reason().unwrap());
        assert_eq!(
            body["cause"],
            response.headers()["x-vcore-cause"].to_str().unwrap()
        );
        let detail = body["detail"].as_str().unwrap();
        assert!(
            !detail.contains("Spark") && !detail.contains(char::is_numeric),
            "{detail}"
        );
    }
}

#[test]
fn expired_grpc_request_gets_resource_exhausted() {
    let clock = ManualClock::new();
    let expiry = Duration::from_secs(30);
    let gate = Gate::builder(1, 1).expiry(expiry).clock(clock.clone());
    let gate = gate.build().unwrap();
    let _running = gate.try_admit(1).unwrap();
    let layer = AdmissionLayer::new(gate.clone(), |_| Some(Demand::background(1)));
    let mut grpc = create_request("/", &[]);
    let content_type = "application/grpc+proto".parse().unwrap();
    grpc.headers_mut().insert("content-type", content_type);

    let mut future = call_service(&mut layer.layer(EchoService::default()), grpc);
    assert!(poll_future(&mut future).is_pending());
    clock.advance(expiry);
    let response = expect_ready(&mut future);
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["grpc-status"], "8");
    assert_eq!(response.headers()["x-vcore-cause"], "expired");
    assert!(response.body().is_end_stream());
}

#[test]
fn overdrawn_capacity_sets_retry_after_to_clearing_time() {
    let clock = ManualClock::new();
    let capacity = Capacity::builder(Sku::F64)
        .clock(clock.clone())
        .build()
        .unwrap();
    let burst = capacity.submit(Trigger::BACKGROUND, 384).unwrap();
    clock.advance(Duration::from_secs(11 * 3600));
    drop(burst);
    let layer = AdmissionLayer::new(capacity.clone(), |_| Some(Demand::background(1)));

    let mut response = expect_ready(&mut call_service(
        &mut layer.layer(EchoService::default()),
        create_request("/", &[]),
    ));
    assert_eq!(
        parse_json_body(&mut response)["errorCode"],
        "CapacityLimitExceeded"
    );
    let clears_in = capacity.debt().clears_in.unwrap().as_secs();
    assert_eq!(response.headers()["retry-after"], clears_in.to_string());
}

#[test]
fn invalid_workspace_gets_400() {
    let layer = AdmissionLayer::new(Capacity::new(Sku::F2).unwrap(), |request| {
        Some(Demand::interactive(1).workspace(&request.uri.path()[1..]))
    });
    let mut response = expect_ready(&mut call_service(
        &mut layer.layer(EchoService::default()),
        create_request("/", &[]),
    ));
    assert_eq!(response.status(), 400);
    assert_eq!(
        parse_json_body(&mut response)["errorCode"],
        "InvalidWorkspace"
    );
}

#[test]
fn refusal_of_head_has_no_body() {
    let layer = AdmissionLayer::new(Gate::new(0, 0).unwrap(), |_| Some(Demand::interactive(1)));
    let mut head = create_request("/", &[]);
    *head.method_mut() = Method::HEAD;
    let response = expect_ready(&mut call_service(
        &mut layer.layer(EchoService::default()),
        head,
    ));
    assert_eq!(response.status(), 430);
    assert!(response.body().is_end_stream());
}

#[test]
fn permanent_refusal_has_no_retry_after_and_no_retried_status() {
    for (status, expected_code) in [
        (RefusalStatus::Fabric, 430),
        (RefusalStatus::TooManyRequests, 422),
        (RefusalStatus::ServiceUnavailable, 422),
    ] {
        for (cores, expected_cause, expected_grpc_status) in
            [(5, "too_large", "9"), (0, "zero_cores", "3")]
        {
            let layer = AdmissionLayer::new(Gate::new(4, 4).unwrap(), move |_| {
                Some(Demand::background(cores))
            });
            let mut service = layer.status(status).layer(EchoService::default());
            let mut response =
                expect_ready(&mut call_service(&mut service, create_request("/", &[])));
            assert_eq!(response.status(), expected_code);
            assert_eq!(response.headers()["x-vcore-cause"], expected_cause);
            assert!(!response.headers().contains_key("retry-after"));
            assert!(
                !parse_json_body(&mut response)
                    .to_string()
                    .contains("try again")
            );

            let grpc = create_request_with_header("content-type", "application/grpc");
            let response = expect_ready(&mut call_service(&mut service, grpc));
            assert_eq!(response.headers()["grpc-status"], expected_grpc_status);
        }
    }
}

#[test]
fn refusal_of_grpc_web_has_its_content_type() {
    let layer = AdmissionLayer::new(Gate::new(0, 0).unwrap(), |_| Some(Demand::interactive(1)));
    for (content_type, expected) in [
        ("application/grpc+proto", "application/grpc"),
        ("application/grpc-web", "application/grpc-web"),
        ("application/grpc-web+proto", "application/grpc-web+proto"),
        (
            "application/grpc-web-text; charset=utf-8",
            "application/grpc-web-text",
        ),
    ] {
        let request = create_request_with_header("content-type", content_type);
        let response = expect_ready(&mut call_service(
            &mut layer.layer(EchoService::default()),
            request,
        ));
        assert_eq!(response.headers()["content-type"], expected);
        assert_eq!(response.headers()["grpc-status"], "8");
    }
}

#[test]
fn rejection_hook_replaces_refusals_and_interruptions() {
    let capacity = Capacity::new(Sku::F2).unwrap();
    let ceiling = capacity.snapshot().ceiling;
    let layer = AdmissionLayer::new(capacity.clone(), move |_| {
        Some(Demand::interactive(ceiling))
    })
    .map_rejection(|rejection, response| match rejection {
        Rejection::Denied(denial) => response.map(|_| format!("{:?}", denial.cause_name()).into()),
        _ => response.map(|_| "null".into()),
    });
    let mut service = layer.layer(EchoService::default());
    let mut running = call_service(&mut service, create_request("/", &[]));

    let mut refused = expect_ready(&mut call_service(&mut service, create_request("/", &[])));
    assert_eq!(parse_json_body(&mut refused), "no_free_cores");
    let mut head = create_request("/", &[]);
    *head.method_mut() = Method::HEAD;
    assert!(
        expect_ready(&mut call_service(&mut service, head))
            .body()
            .is_end_stream()
    );
    capacity.cancel_running();
    assert_eq!(
        parse_json_body(&mut expect_ready(&mut running)),
        Value::Null
    );
}

#[test]
fn job_cancelled_before_its_handler_is_called_may_be_retried() {
    let capacity = Capacity::new(Sku::F2).unwrap();
    let blocker = capacity
        .submit(Trigger::BACKGROUND, capacity.snapshot().ceiling)
        .unwrap();
    let layer = AdmissionLayer::new(capacity.clone(), |_| Some(Demand::background(1)));
    let mut queued = call_service(
        &mut layer.layer(EchoService::default()),
        create_request("/", &[]),
    );
    drop(blocker);
    capacity.cancel_running();

    let response = expect_ready(&mut queued);
    assert_eq!(response.status(), 430);
    assert_eq!(response.headers()["x-vcore-cause"], "cancelled");
    assert_eq!(capacity.snapshot().in_use, 0);
}

#[test]
fn diagnostic_with_special_characters_is_valid_json() {
    let error = "\"a\\\n".parse::<Trigger>().unwrap_err();
    let denial = Denial::Workspace(Box::new(error));
    let response = RejectionFormat::default().render(&denial);
    let body: Value = serde_json::from_slice(response.body()).unwrap();
    assert_eq!(body["moreDetails"][0]["message"], denial.to_string());
}
