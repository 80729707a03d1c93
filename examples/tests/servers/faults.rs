//! Faults that other limiters' middleware has shipped.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use axum::routing::get;
use http_body_util::{BodyExt, Channel, Full};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tower::{Layer, Service, ServiceExt, service_fn};
use vcore::Gate;
use vcore::fabric::{Capacity, Limits, WorkspaceRules};
use vcore::tower::{AdmissionLayer, Demand, Head};

use crate::support::{
    bind_listener, fetch_response, send_request, spawn_server, wait_until_in_use, wait_until_queued,
};

fn demand_one_core(_: Head<'_>) -> Option<Demand<'_>> {
    Some(Demand::background(1))
}

fn create_router() -> Router {
    Router::new()
        .route("/quick", get("done"))
        .route("/pending", get(pending::<()>))
}

#[tokio::test]
async fn ready_clone_holds_no_cores_and_cannot_bypass_limit() {
    let gate = Gate::new(1, 0).unwrap();
    let service = AdmissionLayer::new(gate.clone(), demand_one_core).layer(create_router());
    let mut idle = service.clone();
    ServiceExt::<Request<Body>>::ready(&mut idle).await.unwrap();
    let server = spawn_server(Router::new().fallback_service(service)).await;

    assert_eq!(fetch_response(server, "/quick").await.status(), 200);
    let _running = send_request(server, "/pending").await;
    wait_until_in_use(&gate, 1).await;
    let late = idle.call(Request::new(Body::empty())).await.unwrap();
    assert_eq!(late.status(), 430);
}

#[tokio::test]
async fn streaming_body_holds_cores_until_its_end() {
    let (mut sender, body) = Channel::<Bytes>::new(1);
    let body = Arc::new(Mutex::new(Some(body)));
    let stream = async move || Body::new(body.lock().unwrap().take().unwrap());
    let layer = AdmissionLayer::new(Gate::new(1, 0).unwrap(), demand_one_core);
    let server = spawn_server(create_router().route("/stream", get(stream)).layer(layer)).await;

    let streaming = fetch_response(server, "/stream").await;
    sender.send_data("part".into()).await.unwrap();
    assert_eq!(fetch_response(server, "/quick").await.status(), 430);
    drop(sender);
    assert_eq!(streaming.collect().await.unwrap().to_bytes(), "part");
    assert_eq!(fetch_response(server, "/quick").await.status(), 200);
}

#[tokio::test]
async fn leaked_complete_response_holds_no_cores() {
    let handler = service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::from("done"))));
    let service = AdmissionLayer::new(Gate::new(1, 0).unwrap(), demand_one_core)
        .layer(handler)
        .map_future(|future| Box::leak(Box::new(Box::pin(future))))
        .map_response(|response: Response<_>| response.map(|body| Box::leak(Box::new(body))));
    let (listener, server) = bind_listener().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    for _ in 0..3 {
        let body = fetch_response(server, "/").await.collect().await.unwrap();
        assert_eq!(body.to_bytes(), "done");
    }
}

#[tokio::test]
async fn layer_on_two_routes_shares_one_limit() {
    let gate = Gate::new(1, 0).unwrap();
    let layer = AdmissionLayer::new(gate.clone(), demand_one_core);
    let app = Router::new()
        .route("/pending", get(pending::<()>).layer(layer.clone()))
        .route("/quick", get("done").layer(layer));
    let server = spawn_server(app).await;

    let _running = send_request(server, "/pending").await;
    wait_until_in_use(&gate, 1).await;
    assert_eq!(fetch_response(server, "/quick").await.status(), 430);
}

#[tokio::test]
async fn refusal_by_workspace_or_capacity_leaks_no_cores() {
    let limits = Limits::Custom {
        ceiling: 2,
        queue_limit: 0,
    };
    let rules = WorkspaceRules {
        ceiling: Some(1),
        ..WorkspaceRules::default()
    };
    let capacity = Capacity::builder(limits).workspace("small", rules);
    let capacity = capacity.build().unwrap();
    let layer = AdmissionLayer::new(capacity.clone(), |request| {
        Some(Demand::interactive(1).workspace(request.uri.query()?))
    });
    let server = spawn_server(create_router().layer(layer)).await;
    let get_cause =
        async |path| fetch_response(server, path).await.headers()["x-vcore-cause"].clone();

    let small = send_request(server, "/pending?small").await;
    wait_until_in_use(&capacity, 1).await;
    assert_eq!(get_cause("/quick?small").await, "workspace_full");
    assert_eq!(capacity.snapshot().in_use, 1);
    drop(small);
    wait_until_in_use(&capacity, 0).await;

    let first = send_request(server, "/pending?large").await;
    let _second = send_request(server, "/pending?large").await;
    wait_until_in_use(&capacity, 2).await;
    assert_eq!(get_cause("/quick?small").await, "no_free_cores");
    drop(first);
    wait_until_in_use(&capacity, 1).await;
    assert_eq!(fetch_response(server, "/quick?small").await.status(), 200);
}

#[tokio::test]
async fn client_disconnect_releases_queue_slot_or_cores() {
    let gate = Gate::new(1, 1).unwrap();
    let server =
        spawn_server(create_router().layer(AdmissionLayer::new(gate.clone(), demand_one_core)))
            .await;
    let running = send_request(server, "/pending").await;
    wait_until_in_use(&gate, 1).await;
    let queued = send_request(server, "/quick").await;
    wait_until_queued(&gate, 1).await;

    drop(queued);
    wait_until_queued(&gate, 0).await;
    let next = tokio::spawn(fetch_response(server, "/quick"));
    wait_until_queued(&gate, 1).await;
    drop(running);
    assert_eq!(next.await.unwrap().status(), 200);
}

#[tokio::test]
async fn handler_panic_releases_cores() {
    async fn panicking() {
        panic!("intentional panic");
    }
    let layer = AdmissionLayer::new(Gate::new(1, 1).unwrap(), demand_one_core).share_permit();
    let server = spawn_server(
        create_router()
            .route("/panicking", get(panicking))
            .layer(layer),
    )
    .await;
    let connection = send_request(server, "/panicking").await;
    assert_eq!(connection.peek(&mut [0]).await.unwrap(), 0);
    assert_eq!(fetch_response(server, "/quick").await.status(), 200);
}
