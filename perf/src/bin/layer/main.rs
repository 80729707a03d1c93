//! What the tower layer adds to each request, in process, beside tower's own limit.

mod holding;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use clap::Parser;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tower::limit::ConcurrencyLimit;
use tower::load_shed::LoadShed;
use tower::{Layer, Service, service_fn};
use vcore::Gate;
use vcore::admission::Admit;
use vcore::fabric::{Capacity, Sku};
use vcore::telemetry::Observed;
use vcore::tower::{AdmissionLayer, Demand};
use vcore_perf::compare::{Comparison, Contender, Options, Unit};
use vcore_perf::workers;

use self::holding::HoldingLimit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LIMIT: u32 = 384;

/// What the tower layer adds to each request, beside tower's own limit.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,
}

/// How a server calls its service.
#[derive(Clone, Copy)]
struct Load {
    thread_count: usize,
    /// As axum and `TowerToHyperService` do.
    clone_each_request: bool,
}

trait HttpService: Service<Request<()>, Response = Response<Self::Out>> + Clone + Sync {
    type Out: Body + Unpin;
}

impl<S: Service<Request<()>, Response = Response<B>> + Clone + Sync, B: Body + Unpin> HttpService
    for S
{
    type Out = B;
}

fn handle_request(request: Request<()>) -> Ready<Result<Response<Full<Bytes>>, Infallible>> {
    black_box(&request);
    ready(Ok(Response::new(Full::new(black_box(Bytes::from_static(
        b"ok",
    ))))))
}

fn create_service(admitter: impl Admit) -> impl HttpService {
    AdmissionLayer::new(admitter, |_| Some(Demand::interactive(1)))
        .layer(service_fn(handle_request))
}

/// One request, from `poll_ready` to the end of its body. Returns whether the status was 200.
fn serve_request(service: &mut impl HttpService) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    if !matches!(service.poll_ready(&mut context), Poll::Ready(Ok(()))) {
        return false;
    }
    let future = pin!(service.call(black_box(Request::new(()))));
    // Results are read in place, so that the only moves timed are those of the layers.
    let Poll::Ready(Ok(response)) = &mut black_box(future).poll(&mut context) else {
        return false;
    };
    let mut body = Pin::new(black_box(response.body_mut()));
    while let Poll::Ready(Some(_)) = black_box(&body.as_mut().poll_frame(&mut context)) {}
    response.status() == 200
}

/// The time that a thread spends on each request.
fn measure_nanoseconds(service: &impl HttpService, load: Load, duration: Duration) -> f64 {
    let throughput = workers::run_workers(load.thread_count, duration, |_| {
        let mut service = service.clone();
        move |_| match load.clone_each_request {
            true => serve_request(&mut service.clone()),
            false => serve_request(&mut service),
        }
    });
    1e9 * load.thread_count as f64 / throughput.per_second()
}

/// Scores what `service` costs beyond the bare handler, timed in the same round.
fn create_contender<'a>(name: &str, service: impl HttpService + 'a, load: Load) -> Contender<'a> {
    Contender::new(name, move |duration| {
        measure_nanoseconds(&service, load, duration)
            - measure_nanoseconds(&service_fn(handle_request), load, duration)
    })
}

fn main() -> anyhow::Result<()> {
    let mut comparison = Comparison::new(Cli::parse().options);
    let (gate, capacity) = (Gate::new(LIMIT, 0)?, Capacity::new(Sku::F64)?);
    let static_gate: &'static Gate = Box::leak(Box::new(Gate::new(LIMIT, 0)?));
    let observed = Observed::new("bench", gate.clone());
    let holding = LoadShed::new(HoldingLimit::new(
        service_fn(handle_request),
        LIMIT as usize,
    ));
    let stock = LoadShed::new(ConcurrencyLimit::new(
        service_fn(handle_request),
        LIMIT as usize,
    ));
    for (thread_count, thread_label) in [(1, "1 thread"), (2, "2 threads")] {
        for (clone_each_request, clone_label) in [(true, "cloned"), (false, "not cloned")] {
            let load = Load {
                thread_count,
                clone_each_request,
            };
            let mut measure_row = |name: &str, ours| {
                let holding = create_contender("holding limit", holding.clone(), load);
                let stock = create_contender("stock limit", stock.clone(), load);
                let name = format!("{name}, {clone_label}, {thread_label}");
                comparison.measure_row(&name, Unit::Nanoseconds, vec![ours, holding, stock]);
            };
            measure_row(
                "gate",
                create_contender("vcore", create_service(gate.clone()), load),
            );
            measure_row(
                "static gate",
                create_contender("vcore", create_service(static_gate), load),
            );
            measure_row(
                "capacity",
                create_contender("vcore", create_service(capacity.clone()), load),
            );
            measure_row(
                "observed gate",
                create_contender("vcore", create_service(observed.clone()), load),
            );
        }
    }
    comparison.print_report()
}
