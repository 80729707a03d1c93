//! The HTTP layer over services whose readiness is a resource.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use axum::body::Body;
use axum::http::{Request, Response};
use tokio::time::timeout;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use vcore::Gate;
use vcore::tower::{AdmissionLayer, Demand, Head};
use vcore_test_support::TEST_TIMEOUT;

async fn respond_ok(_: Request<Body>) -> Result<Response<Body>, Infallible> {
    Ok(Response::default())
}

fn classify_request(request: Head<'_>) -> Option<Demand<'_>> {
    match request.uri.path() {
        "/healthz" => None,
        "/queued" => Some(Demand::background(1)),
        _ => Some(Demand::interactive(1)),
    }
}

fn create_request(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

/// `inner` has four units of readiness.
async fn assert_exempt_request_is_served<S>(inner: S)
where
    S: Service<Request<Body>, Response = Response<Body>, Error: std::fmt::Debug> + Clone,
{
    let gate = Gate::new(1, 4).unwrap();
    let blocker = gate.try_admit(1).unwrap();
    let service = AdmissionLayer::new(gate.clone(), classify_request).layer(inner);
    let (mut queued, mut clones) = (Vec::new(), vec![service.clone(); 4]);
    for clone in &mut clones {
        queued.push(clone.ready().await.unwrap().call(create_request("/queued")));
        let refused = clone.ready().await.unwrap().call(create_request("/"));
        assert_eq!(refused.await.unwrap().status(), 430);
    }

    let health = timeout(TEST_TIMEOUT, service.oneshot(create_request("/healthz"))).await;
    assert_eq!(health.unwrap().unwrap().status(), 200);
    drop(blocker);
    for future in queued {
        assert_eq!(future.await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn queued_and_refused_requests_hold_no_inner_readiness() {
    assert_exempt_request_is_served(ConcurrencyLimit::new(service_fn(respond_ok), 4)).await;
    assert_exempt_request_is_served(Buffer::new(service_fn(respond_ok), 4)).await;
}

#[tokio::test]
async fn admitted_request_waits_for_inner_readiness() {
    let gate = Gate::new(2, 0).unwrap();
    let mut inner = ConcurrencyLimit::new(service_fn(respond_ok), 1);
    let service = AdmissionLayer::new(gate.clone(), classify_request).layer(inner.clone());
    inner.ready().await.unwrap();

    let mut future = pin!(service.oneshot(create_request("/")));
    assert!(
        poll_fn(|context| Poll::Ready(future.as_mut().poll(context)))
            .await
            .is_pending()
    );
    assert_eq!(gate.snapshot().in_use, 1);
    drop(inner);
    assert_eq!(future.await.unwrap().status(), 200);
}

#[tokio::test]
async fn inner_readiness_error_fails_the_request_and_releases_cores() {
    let gate = Gate::new(1, 0).unwrap();
    let (inner, worker) = Buffer::pair(service_fn(respond_ok), 1);
    drop(worker);
    let service = AdmissionLayer::new(gate.clone(), classify_request).layer(inner);
    let error: BoxError = service.oneshot(create_request("/")).await.unwrap_err();
    assert!(error.is::<tower::buffer::error::Closed>());
    assert_eq!(gate.snapshot().in_use, 0);
}
