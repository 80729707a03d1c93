//! The layer in a tonic server.

use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use vcore::Gate;
use vcore::fabric::Refusal;
use vcore::tower::{AdmissionLayer, Demand};

use crate::support::{bind_listener, wait_until_in_use};

#[tokio::test]
async fn open_stream_makes_next_call_resource_exhausted() {
    let gate = Gate::new(1, 0).unwrap();
    let (listener, address) = bind_listener().await;
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder()
            .layer(AdmissionLayer::new(gate.clone(), |_| {
                Some(Demand::interactive(1))
            }))
            .add_service(health)
            .serve_with_incoming(TcpIncoming::from(listener)),
    );
    let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
    let mut client = HealthClient::new(endpoint.connect().await.unwrap());
    let request = HealthCheckRequest::default;

    client.check(request()).await.unwrap();
    assert_eq!(gate.snapshot().in_use, 0);

    let stream = client.watch(request()).await.unwrap();
    let status = client.check(request()).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    let refused = Refusal::from(gate.try_admit(1).unwrap_err());
    assert_eq!(
        status.message(),
        format!("TooManyRequestsForCapacity: {refused}")
    );
    assert_eq!(
        status.metadata().get("x-vcore-cause").unwrap(),
        "no_free_cores"
    );

    drop(stream);
    wait_until_in_use(&gate, 0).await;
    client.check(request()).await.unwrap();
}
