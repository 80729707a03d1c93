//! The layer for any service, alone and among tower's own layers.

use std::assert_matches;
use std::future::{Ready, pending, ready};
use std::io;
use std::task::{Context, Waker};
use std::time::Duration;

use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use vcore::Gate;
use vcore::admission::Denial;
use vcore::fabric::{Capacity, Cause, Sku};
use vcore::tower::{BackpressureError, BackpressureLayer, Demand};

fn halve_number(number: u32) -> Ready<io::Result<u32>> {
    ready(match number % 2 {
        0 => Ok(number / 2),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    })
}

fn is_ready(service: &mut impl Service<u32>) -> bool {
    service
        .poll_ready(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[tokio::test]
async fn poll_ready_is_pending_until_cores_are_free() {
    let gate = Gate::new(4, 1).unwrap();
    let layer = BackpressureLayer::new(gate.clone()).demand(Demand::background(3));
    let mut first = layer.layer(service_fn(halve_number));
    assert!(is_ready(&mut first) && is_ready(&mut first));
    let mut second = first.clone();
    assert!(!is_ready(&mut second));
    assert_eq!((gate.snapshot().in_use, gate.snapshot().queued), (3, 1));

    let mut response = first.call(8);
    assert!(!is_ready(&mut second));
    assert_eq!((&mut response).await.unwrap(), 4);
    assert!(is_ready(&mut second));
    drop(second);
    assert_eq!(gate.snapshot().in_use, 0);
}

#[tokio::test]
async fn refusal_fails_one_call_and_leaves_the_service_usable() {
    let gate = Gate::new(1, 0).unwrap();
    let mut service = BackpressureLayer::new(gate.clone()).layer(service_fn(halve_number));
    let blocker = gate.try_admit(1).unwrap();
    assert_matches!(
        service.ready().await.unwrap().call(2).await,
        Err(BackpressureError::Denied(Denial::Refused(refusal))) if refusal.cause() == Cause::QueueFull
    );
    drop(blocker);
    assert_eq!(service.ready().await.unwrap().call(2).await.unwrap(), 1);
    assert_matches!(service.oneshot(3).await, Err(BackpressureError::Service(error)) if error.is::<io::Error>());
    assert_eq!(gate.snapshot().in_use, 0);
}

#[tokio::test]
async fn cancelled_job_interrupts_its_call() {
    let capacity = Capacity::new(Sku::F2).unwrap();
    let inner = service_fn(|_: u32| pending::<io::Result<()>>());
    let mut service = BackpressureLayer::new(capacity.clone()).layer(inner);
    let response = tokio::spawn(service.ready().await.unwrap().call(1));
    capacity.cancel_running();
    assert_matches!(response.await.unwrap(), Err(BackpressureError::Interrupted));
    assert_eq!(capacity.snapshot().in_use, 0);
}

#[tokio::test]
async fn layer_between_buffer_and_timeout_serves_every_call() {
    let service = ServiceBuilder::new()
        .buffer(4)
        .layer(BackpressureLayer::new(Gate::new(2, 1).unwrap()))
        .timeout(Duration::from_secs(60))
        .service_fn(halve_number);
    let calls: tokio::task::JoinSet<Result<u32, BoxError>> = (0..50)
        .map(|index| service.clone().oneshot(2 * index))
        .collect();
    let results = calls.join_all().await;
    assert_eq!(results.into_iter().map(Result::unwrap).sum::<u32>(), 1225);
}

#[tokio::test]
async fn loop_that_retries_refusals_yields_to_the_permit_holder() {
    let gate = Gate::new(1, 0).unwrap();
    let mut service = BackpressureLayer::new(gate.clone()).layer(service_fn(halve_number));
    let blocker = gate.try_admit_owned(1).unwrap();
    tokio::spawn(async move { drop(blocker) });
    for _ in 0..10_000 {
        if service.ready().await.unwrap().call(2).await.is_ok() {
            return;
        }
    }
    panic!("the task that holds the permit never ran");
}
