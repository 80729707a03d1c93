//! A tonic server behind a gate of one core, and a client that exceeds its limit.
//!
//! ```sh
//! cargo run -p vcore-examples --example tonic
//! ```

use std::time::Duration;

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use vcore::Gate;
use vcore::tower::{AdmissionLayer, Demand};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let gate = Gate::builder(1, 8)
        .expiry(Duration::from_secs(30))
        .build()?;
    let admission = AdmissionLayer::new(gate, |request| {
        let is_stream = request.uri.path().ends_with("/Watch");
        Some(match is_stream {
            true => Demand::interactive(1),
            false => Demand::background(1),
        })
    });
    let (_reporter, health) = tonic_health::server::health_reporter();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let server = Server::builder().layer(admission).add_service(health);
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut client = HealthClient::new(Channel::from_shared(url)?.connect().await?);
    let stream = client.watch(HealthCheckRequest::default()).await?;
    println!("A stream holds the only core.");
    if let Err(status) = client.watch(HealthCheckRequest::default()).await {
        println!("A second gets {:?}: {}", status.code(), status.message());
    }
    drop(stream);
    let response = client.check(HealthCheckRequest::default()).await?;
    println!(
        "Once it has ended, a call gets {:?}.",
        response.get_ref().status()
    );
    Ok(())
}
