//! The phases of a request, in order.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Method, Response, StatusCode, Uri, response};
use hyper::upgrade::OnUpgrade;
use tokio::time::{Instant, sleep_until, timeout};
use vcore::admission::Hold;
use vcore::overload::Outcome;
use vcore::tower::grpc_timeout;

use super::handler::{HandlerAction, SharedHandler};
use super::headers::HeaderSummary;
use super::transaction::Transaction;
use super::{headers, websocket};
use crate::proxy_error::ProxyError;
use crate::routing::{TrustedHeader, path};
use crate::settings::Timeouts;
use crate::upstream::{Exchange, Upload, WorkState};

/// The assumed run time of a route that has not completed a request yet.
const DEFAULT_RUN_TIME: Duration = Duration::from_secs(1);

/// Runs a request to its end, whatever its client does.
pub(super) async fn process_request(transaction: &mut Transaction, handler: &SharedHandler) {
    if let Err(error) = serve_request(transaction, handler).await {
        transaction.send_error(&error);
        if matches!(error, ProxyError::Interrupted) {
            transaction.exchange = None;
        }
    }
    transaction.record = None;
    let is_upstream_working = transaction.job.is_some() && transaction.exchange.is_some();
    if is_upstream_working || transaction.upload.has_unread_data() {
        // Rare phases are boxed, to keep every request's future small.
        Box::pin(clean_up(transaction)).await;
    }
}

async fn serve_request(
    transaction: &mut Transaction,
    handler: &SharedHandler,
) -> Result<(), ProxyError> {
    headers::validate_request(
        &mut transaction.head,
        transaction.header_summary,
        &transaction.client.forwarding.via,
    )?;
    if !headers::decrement_max_forwards(&mut transaction.head) {
        return respond_as_final_recipient(transaction);
    }
    route_request(transaction)?;
    if let Some(handler) = handler.as_ref().filter(|_| transaction.class.is_some()) {
        match handler.handle_request(transaction).await? {
            HandlerAction::Admit => {}
            HandlerAction::Forward => transaction.class = None,
            HandlerAction::Respond(response) => {
                transaction.send_response(response);
                return Ok(());
            }
        }
    }
    admit_request(transaction).await?;
    let response = forward_request(transaction).await?;
    match response.status {
        StatusCode::SWITCHING_PROTOCOLS => Box::pin(relay_websocket(transaction, response)).await,
        _ => relay_response(transaction, response).await,
    }
}

fn respond_as_final_recipient(transaction: &mut Transaction) -> Result<(), ProxyError> {
    if transaction.head.method == Method::TRACE {
        return Err(ProxyError::Unsupported("TRACE with Max-Forwards: 0"));
    }
    transaction.send_response(Response::new(Bytes::new()));
    Ok(())
}

/// Normalizes the path and selects the class. It precedes the removal of hop-by-hop headers, so
/// that a client cannot hide a trusted header by naming it in `Connection`.
fn route_request(transaction: &mut Transaction) -> Result<(), ProxyError> {
    let routes = transaction.client.proxy.routes.load();
    let head = &mut transaction.head;
    let path = path::remove_dot_segments(head.uri.path());
    let class = routes.classify_request(&head.method, &path, &head.headers);
    transaction.class = class.map_err(|error| ProxyError::BadRequest(error.to_string()))?;
    if let Cow::Owned(mut target) = path {
        target.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
        head.uri =
            Uri::try_from(target).map_err(|error| ProxyError::BadRequest(error.to_string()))?;
    }
    // The upstream may act on such a header, so it gets only those that the gateway has applied.
    if transaction.header_summary.has_vcore {
        headers::remove_headers_where(&mut head.headers, |name| {
            TrustedHeader::from_name(name).is_some_and(|header| !routes.trusts_header(header))
        });
    }
    Ok(())
}

/// Acquires the request's cores, unless it is exempt.
async fn admit_request(transaction: &mut Transaction) -> Result<(), ProxyError> {
    let Some(class) = &transaction.class else {
        return Ok(());
    };
    if let Some(record) = &mut transaction.record {
        record.set_class(class);
    }
    let grpc_timeout = match transaction.header_summary.has_grpc {
        true => grpc_timeout::parse(&transaction.head.headers),
        false => None,
    };
    let deadline = grpc_timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let admission = transaction.submit_demand(&match grpc_timeout {
        Some(timeout) => class.to_demand().expiry(timeout),
        None => class.to_demand(),
    });
    let job = match transaction.wait_for_admission(admission).await {
        Err(ProxyError::Refused(denial)) if deadline.is_some_and(|end| Instant::now() >= end) => {
            return Err(ProxyError::DeadlineExceeded(denial));
        }
        result => result?,
    };
    grpc_timeout::reduce(&mut transaction.head.headers, job.get_wait_time());
    transaction.job = Some(job);
    Ok(())
}

/// Sends the request to an upstream, and returns the response head as the client will get it.
async fn forward_request(transaction: &mut Transaction) -> Result<response::Parts, ProxyError> {
    headers::prepare_request_headers(
        &mut transaction.head,
        transaction.header_summary,
        &transaction.client.forwarding,
    );
    transaction.update_record(|record| record.mark_forwarded());
    transaction.exchange = Some(Box::new(Exchange::new(
        Arc::clone(&transaction.get_proxy().upstreams),
        transaction.upload.clone(),
        transaction.class.as_ref().map_or(1, |class| class.cores),
        get_timeouts(transaction),
    )));
    transaction.send_continue();
    let wait_for_head = poll_fn(|cx| {
        let poll = transaction.poll_exchange(cx, Exchange::poll_head);
        transaction.relay_interim_responses();
        poll
    });
    let result = wait_for_head.await;
    if let (Some(record), Some(exchange)) = (&mut transaction.record, &transaction.exchange)
        && let Some(label) = exchange.get_endpoint_label()
    {
        record.set_upstream(label);
    }
    let mut head = result.inspect_err(|error| match error {
        ProxyError::ClientDisconnected => transaction.record_outcome(Outcome::Abandoned),
        _ if error.is_upstream_fault() => transaction.record_outcome(Outcome::Failed),
        _ => {}
    })?;
    transaction.update_record(|record| record.count_upstream_status(head.status));
    let summary = HeaderSummary::scan(&head.headers);
    transaction.record_outcome(match summary.has_grpc {
        true => Outcome::from_response(&Response::from_parts(head.clone(), ())),
        false => Outcome::from_status(head.status.as_u16()),
    });
    headers::prepare_response_head(&mut head, summary, transaction.head.version)?;
    if summary.has_location {
        transaction.rewrite_locations(&mut head.headers);
    }
    Ok(head)
}

/// Streams the response to the client. The cores are released as soon as it has all been read.
async fn relay_response(
    transaction: &mut Transaction,
    head: response::Parts,
) -> Result<(), ProxyError> {
    let is_success = head.status.as_u16() < 400;
    transaction.send_head(head);
    loop {
        let poll_frame = |exchange: &mut Exchange, cx: &mut std::task::Context<'_>, _: &_| {
            (exchange.poll_frame(cx)).map_ok(|frame| (frame, exchange.is_response_finished()))
        };
        let (frame, is_last) = poll_fn(|cx| transaction.poll_exchange(cx, poll_frame)).await?;
        transaction.response.send_frame(frame, is_last);
        if is_last {
            break;
        }
        if transaction.response.get_backlog().is_some() {
            Box::pin(transaction.wait_for_client()).await?;
        }
    }
    transaction.job = None;
    let exchange = transaction
        .exchange
        .as_mut()
        .expect("the request was forwarded");
    if let Some(class) = transaction.class.as_ref().filter(|_| is_success) {
        class
            .run_time
            .record_sample(exchange.get_start_time().elapsed());
    }
    poll_fn(|cx| exchange.poll_finish(cx)).await
}

/// Completes the client's handshake, and holds the cores until the WebSocket closes.
async fn relay_websocket(
    transaction: &mut Transaction,
    head: response::Parts,
) -> Result<(), ProxyError> {
    let is_requested = transaction.head.headers.contains_key(UPGRADE);
    let client = transaction
        .head
        .extensions
        .remove::<OnUpgrade>()
        .filter(|_| is_requested);
    let upstream = transaction
        .exchange
        .as_mut()
        .and_then(|exchange| exchange.take_tunnel());
    let (Some(client), Some(upstream)) = (client, upstream) else {
        return Err(ProxyError::InvalidResponse(
            "status 101 without a WebSocket handshake",
        ));
    };
    transaction.send_head(head);
    transaction.response.send_frame(None, true);
    let connection = transaction
        .connection
        .take()
        .expect("only clean_up takes it earlier");
    let _upgrade_guard = connection.lock_for_upgrade().await;
    let idle_timeout = transaction.get_proxy().settings.timeouts.upstream;
    let result = tokio::select! {
        result = websocket::relay_websocket(client, upstream, idle_timeout) => result,
        () = poll_fn(|cx| transaction.poll_interrupted(cx)) => Err(ProxyError::Interrupted),
    };
    transaction.job = None;
    result
}

/// Finishes with both peers after the client has been sent its response or error.
async fn clean_up(transaction: &mut Transaction) {
    let timeouts = get_timeouts(transaction);
    // An exempt request has no cores to hold, so its exchange is closed here.
    let admitted_exchange = transaction.exchange.take().zip(transaction.job.take());
    let (upload, connection) = (
        std::mem::take(&mut transaction.upload),
        transaction.connection.take(),
    );
    let is_http2 = transaction.is_http2();
    // `hold_cores` is polled first, so that the upstream stops reading the body before the discard.
    tokio::join!(
        biased;
        async {
            if let Some((exchange, mut job)) = admitted_exchange {
                tokio::select! {
                    biased;
                    () = hold_cores(transaction, exchange, timeouts.abandon) => {}
                    () = poll_fn(|cx| Hold::poll_cancelled(&mut job, cx)) => {}
                }
            }
        },
        async move {
            if !is_http2 {
                discard_request_body(upload, timeouts).await;
            }
            drop(connection);
        },
    );
}

/// Completes when the upstream's work on an unfinished exchange is over, as far as can be known.
/// Closing a connection does not stop that work, so releasing the cores earlier would let the
/// upstream see more than the ceiling.
async fn hold_cores(
    transaction: &mut Transaction,
    mut exchange: Box<Exchange>,
    abandon_timeout: Duration,
) {
    let deadline = Instant::now() + abandon_timeout;
    let state = exchange.abandon(&transaction.head, deadline).await;
    let run_time = transaction.class.as_ref().map(|class| &class.run_time);
    match (state, run_time) {
        (WorkState::Unknown, _) => {
            let usual = run_time.and_then(|run_time| run_time.get_mean());
            let usual_end = exchange.get_start_time() + usual.unwrap_or(DEFAULT_RUN_TIME);
            sleep_until(usual_end.min(deadline)).await;
        }
        (WorkState::Completed, Some(run_time)) => {
            run_time.record_sample(exchange.get_start_time().elapsed());
        }
        _ => {}
    }
}

/// Reads the rest of an HTTP/1 request body. Many clients read no response until they have sent
/// it all, and would get a broken pipe if the connection closed.
async fn discard_request_body(upload: Upload, timeouts: Timeouts) {
    let discard = async {
        while upload.read_frame(timeouts.client).await?.is_some() {}
        Ok::<_, ProxyError>(())
    };
    let result = timeout(timeouts.transfer, discard).await;
    if let Err(error) = result.unwrap_or(Err(ProxyError::TransferTimeout(timeouts.transfer))) {
        // The client has its response, and may stop sending once it has read it.
        tracing::debug!(%error, "stopped discarding a request body");
    }
}

/// Returns the gateway's timeouts, with the route's override.
fn get_timeouts(transaction: &Transaction) -> Timeouts {
    let timeouts = transaction.get_proxy().settings.timeouts;
    let abandon = transaction
        .class
        .as_ref()
        .and_then(|class| class.abandon_timeout);
    Timeouts {
        abandon: abandon.unwrap_or(timeouts.abandon),
        ..timeouts
    }
}
