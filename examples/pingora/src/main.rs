//! A pingora proxy on port 6188 that lets 16 requests at a time reach an upstream on port 8000.
//!
//! Requests under `/checkout` have priority, and each `x-tenant` gets a fair share. In production,
//! take the tenant from the caller's credentials.
//!
//! ```sh
//! cargo run --manifest-path examples/pingora/Cargo.toml   # needs CMake and a C compiler
//! curl -i localhost:6188/ -H 'x-tenant: alice'
//! ```

use std::time::Duration;

use async_trait::async_trait;
use pingora_core::server::Server;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorSource, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};
use vcore::admission::{Admission, Demand, Denial};
use vcore::overload::{Outcome, OverloadControl, TrackedPermit};
use vcore::tower::{RefusalStatus, RejectionFormat};
use vcore::{Gate, OwnedPermit, Priority, QueuePolicy};

struct AdmissionProxy {
    control: OverloadControl<Gate>,
}

fn classify_request(request: &RequestHeader) -> Demand<'_> {
    let tenant = request
        .headers
        .get("x-tenant")
        .and_then(|value| value.to_str().ok());
    let is_checkout = request.uri.path().starts_with("/checkout");
    Demand::background(1)
        .workspace(tenant.unwrap_or("anonymous"))
        .priority(if is_checkout {
            Priority::High
        } else {
            Priority::Normal
        })
}

async fn send_rejection(session: &mut Session, denial: &Denial) -> Result<()> {
    let request = session.req_header();
    let format = RejectionFormat::new(RefusalStatus::TooManyRequests);
    let (head, body) = format
        .for_request(&request.method, &request.headers)
        .render(denial)
        .into_parts();
    let mut head = ResponseHeader::from(head);
    head.set_content_length(body.len())?;
    session.write_response_header(Box::new(head), false).await?;
    session.write_response_body(Some(body), true).await
}

#[async_trait]
impl ProxyHttp for AdmissionProxy {
    type CTX = Option<TrackedPermit<OwnedPermit>>;

    fn new_ctx(&self) -> Self::CTX {
        None
    }

    /// Returns `true` if the request was refused.
    async fn request_filter(&self, session: &mut Session, permit: &mut Self::CTX) -> Result<bool> {
        let result = match self
            .control
            .request(&classify_request(session.req_header()))
        {
            Ok(Admission::Running(permit)) => Ok(permit),
            Ok(Admission::Queued(wait)) => {
                // pingora does not cancel a filter when its client disconnects. A request with a
                // body cannot be watched for that without consuming the body.
                let has_no_body = session.is_body_done();
                tokio::select! {
                    result = wait => result.map_err(Denial::from),
                    Err(error) = session.read_body_or_idle(true), if has_no_body => {
                        return Err(error.into_down());
                    }
                }
            }
            Err(denial) => Err(denial),
        };
        match result {
            Ok(granted) => *permit = Some(granted),
            Err(denial) => send_rejection(session, &denial).await?,
        }
        Ok(permit.is_none())
    }

    async fn upstream_peer(&self, _: &mut Session, _: &mut Self::CTX) -> Result<Box<HttpPeer>> {
        Ok(Box::new(HttpPeer::new(
            "127.0.0.1:8000",
            false,
            String::new(),
        )))
    }

    async fn response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        permit: &mut Self::CTX,
    ) -> Result<()> {
        if let Some(permit) = permit {
            permit.record_outcome(Outcome::from_status(response.status.as_u16()));
        }
        Ok(())
    }

    /// Runs at the end of every request, and releases its cores.
    async fn logging(&self, _: &mut Session, error: Option<&Error>, permit: &mut Self::CTX) {
        if let (Some(mut permit), Some(error)) = (permit.take(), error) {
            permit.record_outcome(match error.esource() {
                ErrorSource::Downstream => Outcome::Abandoned,
                _ => Outcome::Failed,
            });
        }
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let gate = Gate::builder(16, 1_000)
        .expiry(Duration::from_secs(30))
        .queue_policy(QueuePolicy::Fair);
    let control = OverloadControl::new(gate.build()?);

    let mut server = Server::new(None)?;
    server.bootstrap();
    let mut proxy = http_proxy_service(&server.configuration, AdmissionProxy { control });
    proxy.add_tcp("127.0.0.1:6188");
    server.add_service(proxy);
    server.run_forever()
}
