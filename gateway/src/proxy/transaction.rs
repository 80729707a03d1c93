//! The state of one request, and the operations on its client's side.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, request, response,
};
use hyper::body::Frame;
use hyper::ext::ReasonPhrase;
use tokio::time::{sleep, timeout};
use vcore::Refused;
use vcore::admission::{Admission, Demand, Denial, Hold};
use vcore::overload::Outcome;
use vcore::tower::{RefusalStatus, RejectionFormat};

use super::admitter::{Job, QueuedJob};
use super::context::{Client, Proxy};
use super::headers::{self, HeaderSummary};
use super::location;
use super::response_channel::ResponseSender;
use crate::proxy_error::{ProxyError, build_error_response};
use crate::routing::Class;
use crate::telemetry::{ErrorCause, RequestRecord, report_error};
use crate::transport::body::IncomingBody;
use crate::transport::connection::InFlightGuard;
use crate::upstream::{Exchange, Upload};

/// Reading a body sends `100 Continue`. Clients send the body without it after about this long.
const EXPECT_CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// One request, from its arrival until its cores are released.
pub(crate) struct Transaction {
    pub head: request::Parts,
    pub(super) client: Arc<Client>,
    pub(super) upload: Upload,
    /// `None` for an exempt request.
    pub(super) class: Option<Class>,
    /// `Some` once the request has been forwarded.
    pub(super) exchange: Option<Box<Exchange>>,
    /// After `exchange`, so that the upstream connection closes before the cores are released.
    pub(super) job: Option<Job>,
    pub(super) response: ResponseSender,
    /// `None` once the response has ended.
    pub(super) record: Option<RequestRecord>,
    /// `None` once the connection no longer waits for this request.
    pub(super) connection: Option<InFlightGuard>,
    pub(super) header_summary: HeaderSummary,
}

impl Transaction {
    pub(super) fn new(
        client: Arc<Client>,
        request: Request<IncomingBody>,
        response: ResponseSender,
        connection: InFlightGuard,
    ) -> Self {
        let (mut head, body) = request.into_parts();
        let upload = Upload::new(body);
        Self {
            record: Some(client.proxy.telemetry.start_request(&mut head, client.ip)),
            header_summary: HeaderSummary::scan(&head.headers),
            head,
            client,
            upload,
            class: None,
            exchange: None,
            job: None,
            response,
            connection: Some(connection),
        }
    }

    pub fn get_proxy(&self) -> &Proxy {
        &self.client.proxy
    }

    pub(super) fn update_record(&mut self, update: impl FnOnce(&mut RequestRecord)) {
        if let Some(record) = &mut self.record {
            update(record);
        }
    }

    /// Tells overload control how the request ended. Only the first call counts.
    pub(super) fn record_outcome(&mut self, outcome: Outcome) {
        if let Some(job) = &mut self.job {
            job.record_outcome(outcome);
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        self.head.version == Version::HTTP_2
    }

    /// Returns the job of `admission`, once it has left the queue.
    pub(super) async fn wait_for_admission(
        &mut self,
        admission: Result<Admission<Job, QueuedJob>, Denial>,
    ) -> Result<Job, ProxyError> {
        match admission? {
            Admission::Running(job) => Ok(job),
            Admission::Queued(queued_job) => Box::pin(self.wait_in_queue(queued_job)).await,
        }
    }

    pub(super) fn submit_demand(
        &self,
        demand: &Demand<'_>,
    ) -> Result<Admission<Job, QueuedJob>, Denial> {
        self.get_proxy().admitter.submit_demand(demand)
    }

    /// Leaves the queue if the client closes its connection.
    async fn wait_in_queue(&mut self, mut queued_job: QueuedJob) -> Result<Job, ProxyError> {
        let delay = self
            .header_summary
            .has_expect
            .then(|| sleep(EXPECT_CONTINUE_TIMEOUT));
        let mut read_ahead_delay = pin!(delay);
        poll_fn(|cx| {
            if self.response.poll_disconnected(cx).is_ready() {
                return Poll::Ready(Err(ProxyError::ClientDisconnected));
            }
            if self.poll_half_closed(cx).is_ready() {
                // The client may still be reading, and should learn that the request did not run.
                self.update_record(|record| record.set_cause("client_disconnected"));
                return Poll::Ready(Err(Denial::from(Refused::Cancelled).into()));
            }
            // In HTTP/1, a close arrives behind the body. HTTP/2 resets a stream out of band.
            if !self.is_http2()
                && (read_ahead_delay.as_mut().as_pin_mut())
                    .is_none_or(|delay| delay.poll(cx).is_ready())
                && let Poll::Ready(error) = self.upload.poll_read_ahead(cx)
            {
                return Poll::Ready(Err(error));
            }
            (queued_job.as_mut().poll(cx)).map_err(|refusal| Denial::from(refusal).into())
        })
        .await
    }

    fn poll_half_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.connection {
            Some(connection) if !self.is_http2() => connection.poll_half_closed(cx),
            _ => Poll::Pending,
        }
    }

    /// Ready once the job has been cancelled.
    pub(super) fn poll_interrupted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        (self.job.as_mut()).map_or(Poll::Pending, |job| Hold::poll_cancelled(job, cx))
    }

    /// Polls the exchange with `poll`. Fails if the client disconnects or the job is cancelled, and
    /// passes on the client's half close.
    pub(super) fn poll_exchange<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(
            &mut Exchange,
            &mut Context<'_>,
            &request::Parts,
        ) -> Poll<Result<T, ProxyError>>,
    ) -> Poll<Result<T, ProxyError>> {
        if self.job.as_ref().is_some_and(Hold::is_cancelled) {
            return Poll::Ready(Err(ProxyError::Interrupted));
        }
        if self.response.poll_disconnected(cx).is_ready() {
            return Poll::Ready(Err(ProxyError::ClientDisconnected));
        }
        let exchange = self.exchange.as_mut().expect("the request was forwarded");
        if let Poll::Ready(result) = poll(exchange, cx, &self.head) {
            return Poll::Ready(result);
        }
        if self.poll_half_closed(cx).is_ready()
            && let Some(exchange) = &mut self.exchange
        {
            exchange.request_half_close(cx);
            self.record_outcome(Outcome::Abandoned);
        }
        (self.poll_interrupted(cx)).map(|()| Err(ProxyError::Interrupted))
    }

    /// Waits until the response buffer is below its limit.
    pub(super) async fn wait_for_client(&mut self) -> Result<(), ProxyError> {
        let client_timeout = self.get_proxy().settings.timeouts.client;
        while let Some(backlog) = self.response.get_backlog() {
            let progress = poll_fn(|cx| {
                let has_progress = self.response.get_backlog() != Some(backlog);
                self.poll_exchange(cx, |exchange, cx, _| {
                    exchange.drive_io(cx);
                    if has_progress {
                        Poll::Ready(Ok(()))
                    } else {
                        Poll::Pending
                    }
                })
            });
            match timeout(client_timeout, progress).await {
                Ok(result) => result?,
                // The connection times out by itself if its socket stays blocked. What remains is
                // an HTTP/2 stream that is out of flow-control window.
                Err(_) if !self.is_http2() || self.is_socket_blocked() => {}
                Err(_) => return Err(ProxyError::ClientTimeout(client_timeout)),
            }
        }
        Ok(())
    }

    fn is_socket_blocked(&self) -> bool {
        (self.connection.as_ref()).is_some_and(|guard| guard.get_socket().is_write_blocked())
    }

    /// Tells an HTTP/2 client to send its body, if it waits for that. In HTTP/1, hyper does so when
    /// the body is first read.
    pub(super) fn send_continue(&self) {
        if self.header_summary.has_expect && self.is_http2() && self.upload.has_unread_data() {
            let mut response = Response::new(());
            *response.status_mut() = StatusCode::CONTINUE;
            self.send_interim_response(response);
        }
    }

    /// Relays the interim responses that have arrived from the upstream (RFC 9110, section 15.2).
    pub(super) fn relay_interim_responses(&mut self) {
        let Some(exchange) =
            (self.exchange.as_mut()).filter(|exchange| exchange.has_interim_responses())
        else {
            return;
        };
        for mut response in exchange.take_interim_responses() {
            headers::prepare_interim_headers(response.headers_mut());
            self.rewrite_locations(response.headers_mut());
            self.send_interim_response(response);
        }
    }

    fn send_interim_response(&self, response: Response<()>) {
        if let Some(connection) = &self.connection
            && self.head.version != Version::HTTP_10
        {
            connection.send_interim_response(response);
        }
    }

    /// Makes the URLs in a response's `headers` name the gateway, where they name an upstream.
    pub(super) fn rewrite_locations(&self, headers: &mut HeaderMap) {
        let targets = self.get_proxy().upstreams.get_targets();
        location::rewrite_locations(headers, &self.head.headers, targets);
    }

    /// Starts the response.
    pub(super) fn send_head(&mut self, mut head: response::Parts) {
        self.update_record(|record| record.set_response(head.status, &mut head.headers));
        // HTTP/1.0 ends such a body by closing, so only a reset can mark it as truncated.
        if self.head.version == Version::HTTP_10
            && !head.headers.contains_key(CONTENT_LENGTH)
            && let Some(connection) = &self.connection
        {
            connection.get_socket().reset_on_close();
        }
        self.response.send_head(head);
    }

    /// Sends a response that the gateway has generated.
    pub fn send_response(&mut self, response: Response<Bytes>) {
        let (mut head, body) = response.into_parts();
        if head.status == RefusalStatus::Fabric as u16 {
            // hyper has no reason phrase for this status.
            let reason = ReasonPhrase::from_static(b"Too Many Requests For Capacity");
            head.extensions.insert(reason);
        }
        let routes = self.get_proxy().routes.load();
        if let Some(origin) = routes.cors.match_origin(&self.head.headers) {
            origin.add_headers(&mut head.headers);
        }
        // Without `100 Continue`, it is unknown whether the body will follow.
        if self.header_summary.has_expect && !self.upload.is_started() {
            self.close_after_response(&mut head);
        }
        self.send_head(head);
        // hyper omits the body of a response to `HEAD` only in HTTP/1.
        let has_body = self.head.method != Method::HEAD || !self.is_http2();
        self.response
            .send_frame(has_body.then(|| Frame::data(body)), true);
    }

    fn close_after_response(&mut self, head: &mut response::Parts) {
        self.upload.close_source();
        if !self.is_http2() {
            head.headers
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }

    /// Reports `error` to the log, the metrics and the client.
    pub(super) fn send_error(&mut self, error: &ProxyError) {
        let is_committed = self.response.is_committed();
        let format = RejectionFormat::new(self.get_proxy().settings.refusal_status)
            .for_request(&self.head.method, &self.head.headers);
        // An HTTP/2 client is sent the upstream's `CANCEL` as it is.
        let is_cancel = error.is_upstream_cancel() && self.is_http2();
        let response = match (error, error.classify_fault()) {
            (_, Some((status, cause))) => {
                let message = error.format_chain();
                self.report_fault(
                    if is_committed {
                        ErrorCause::ResponseTruncated
                    } else {
                        cause
                    },
                    &message,
                );
                (!is_cancel).then(|| build_error_response(status, &message))
            }
            (ProxyError::Refused(denial), _) => Some(format.render(denial)),
            (ProxyError::DeadlineExceeded(denial), _) => {
                Some(format.render_deadline_exceeded(denial))
            }
            (ProxyError::Interrupted, _) => {
                self.update_record(|record| record.set_cause("interrupted"));
                Some(format.render_interrupted())
            }
            _ => {
                self.update_record(|record| record.set_cause("client_disconnected"));
                None
            }
        };
        let Some(response) = response.filter(|_| !is_committed) else {
            return self.response.reset(match is_cancel {
                true => Reason::CANCEL,
                false => Reason::INTERNAL_ERROR,
            });
        };
        let (mut head, body) = response.into_parts();
        if head.status == StatusCode::REQUEST_TIMEOUT {
            self.close_after_response(&mut head);
        }
        self.send_response(Response::from_parts(head, body));
    }

    fn report_fault(&mut self, cause: ErrorCause, message: &str) {
        self.update_record(|record| record.set_cause(cause.into()));
        let (method, path) = (&self.head.method, self.head.uri.path());
        match self
            .exchange
            .as_ref()
            .and_then(|exchange| exchange.get_endpoint_label())
        {
            Some(upstream) => report_error(
                cause,
                &format_args!("{method} {path} to {upstream}: {message}"),
            ),
            None => report_error(cause, &format_args!("{method} {path}: {message}")),
        }
    }
}
