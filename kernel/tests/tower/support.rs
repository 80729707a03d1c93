//! A service that responds with the request's own body, and a body that follows a script.

use std::collections::VecDeque;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use tower_service::Service;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Data,
    Pending,
    Trailers,
    Fail,
}

#[derive(Debug, Default)]
pub struct ScriptedBody {
    pub steps: VecDeque<Step>,
    pub reports_end: bool,
}

impl Body for ScriptedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(match self.steps.pop_front() {
            Some(Step::Data) => Some(Ok(Frame::data("data".into()))),
            Some(Step::Pending) => return Poll::Pending,
            Some(Step::Trailers) => Some(Ok(Frame::trailers(HeaderMap::new()))),
            Some(Step::Fail) => Some(Err(io::Error::other("scripted"))),
            None => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.reports_end && self.steps.is_empty()
    }
}

/// Returns the body, the headers and the extensions, and fails on `/fail`. Each clone needs its own `poll_ready`.
#[derive(Debug, Default)]
pub struct EchoService {
    is_ready: bool,
}

impl Clone for EchoService {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Service<Request<ScriptedBody>> for EchoService {
    type Response = Response<ScriptedBody>;
    type Error = io::Error;
    type Future = Ready<io::Result<Response<ScriptedBody>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ScriptedBody>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called before ready");
        let (head, body) = request.into_parts();
        if head.uri == "/fail" {
            return ready(Err(io::Error::other("the path is /fail")));
        }
        let mut response = Response::new(body);
        *response.headers_mut() = head.headers;
        *response.extensions_mut() = head.extensions;
        ready(Ok(response))
    }
}

pub fn create_request(path: &str, steps: &[Step]) -> Request<ScriptedBody> {
    let steps = steps.iter().copied().collect();
    let script = ScriptedBody {
        steps,
        reports_end: false,
    };
    Request::get(path).body(script).unwrap()
}

pub fn create_request_with_header(name: &'static str, value: &str) -> Request<ScriptedBody> {
    let mut request = create_request("/", &[]);
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub fn create_context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

pub fn call_service<S: Service<Request<ScriptedBody>>>(
    service: &mut S,
    request: Request<ScriptedBody>,
) -> S::Future {
    assert!(service.poll_ready(&mut create_context()).is_ready());
    service.call(request)
}

pub fn poll_future<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut create_context())
}

/// Returns the response of a future that must be ready.
pub fn expect_ready<T>(future: &mut (impl Future<Output = io::Result<T>> + Unpin)) -> T {
    match poll_future(future) {
        Poll::Ready(result) => result.unwrap(),
        Poll::Pending => panic!("the future is pending"),
    }
}

pub type FramePoll<B> = Poll<Option<Result<Frame<Bytes>, <B as Body>::Error>>>;

pub fn poll_body<B: Body<Data = Bytes> + Unpin>(body: &mut B) -> FramePoll<B> {
    Pin::new(body).poll_frame(&mut create_context())
}
