//! Puts each limiter in front of a backend, on ephemeral loopback ports.

use std::convert::Infallible;
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use tokio::net::TcpSocket;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;
use tower::limit::ConcurrencyLimit;
use tower::load_shed::LoadShed;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_resilience_adaptive as resilience;
use vcore::fabric::{Capacity, Limits, WorkspaceRules};
use vcore::overload::AdaptiveCeiling;
use vcore::tower::{AdmissionLayer, Demand};

use crate::case::{Algorithm, Case, Limiter};
use crate::servers::Server;

/// The servers of one run. Dropping it stops them.
pub struct Deployment {
    pub address: SocketAddr,
    _proxy: Option<Server>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

pub fn deploy_limiter(
    limiter: Limiter,
    case: &Arc<Case>,
    backend: Router,
    vcore: &Path,
) -> anyhow::Result<Deployment> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    let upstream = listener.local_addr()?;
    let server = axum::serve(listener, apply_middleware(limiter, case, backend)?);
    let server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));
    let proxy = block_in_place(|| match limiter {
        Limiter::Gateway => anyhow::Ok(Some(
            Server::start_gateway(vcore, upstream, &format_gateway_config(case)?)?.0,
        )),
        Limiter::HaProxy => Ok(Some(Server::start_haproxy(&format_haproxy_config(
            case, upstream,
        )?)?)),
        _ => Ok(None),
    })?;
    let address = proxy.as_ref().map_or(upstream, |proxy| proxy.address);
    Ok(Deployment {
        address,
        _proxy: proxy,
        _server: server,
    })
}

fn apply_middleware(limiter: Limiter, case: &Arc<Case>, backend: Router) -> anyhow::Result<Router> {
    let ceiling = case.ceiling as usize;
    // AIMD needs the backend's latency as a setting, which the other algorithms have to measure.
    let threshold =
        Duration::from_secs_f64(2.0 * case.phases[0].service_time * case.distribution.get_p90());
    Ok(match limiter {
        Limiter::Gateway | Limiter::HaProxy => backend,
        Limiter::Layer => apply_admission_layer(case, backend)?,
        Limiter::ConcurrencyLimit => {
            Router::new().fallback_service(ConcurrencyLimit::new(backend, ceiling))
        }
        Limiter::LoadShed => shed_load(ConcurrencyLimit::new(backend, ceiling)),
        Limiter::TowerAcc(Algorithm::Aimd) => {
            let algorithm = tower_acc::Aimd::builder()
                .max_limit(ceiling)
                .timeout(threshold)
                .build();
            shed_load(tower_acc::ConcurrencyLimit::new(backend, algorithm))
        }
        Limiter::TowerAcc(Algorithm::Vegas) => {
            let algorithm = tower_acc::Vegas::builder().max_limit(ceiling).build();
            shed_load(tower_acc::ConcurrencyLimit::new(backend, algorithm))
        }
        Limiter::TowerAcc(Algorithm::Gradient2) => {
            let algorithm = tower_acc::Gradient2::builder()
                .min_limit(1)
                .max_limit(ceiling)
                .build();
            shed_load(tower_acc::ConcurrencyLimit::new(backend, algorithm))
        }
        Limiter::TowerResilience(Algorithm::Aimd) => {
            let algorithm = resilience::Aimd::builder()
                .max_limit(ceiling)
                .latency_threshold(threshold)
                .build()?;
            shed_load(resilience::AdaptiveLimiterLayer::new(algorithm).layer(backend))
        }
        Limiter::TowerResilience(Algorithm::Vegas) => {
            let algorithm = resilience::Vegas::builder().max_limit(ceiling).build()?;
            shed_load(resilience::AdaptiveLimiterLayer::new(algorithm).layer(backend))
        }
        Limiter::TowerResilience(Algorithm::Gradient2) => {
            let algorithm = resilience::Gradient2::builder()
                .min_limit(1)
                .max_limit(ceiling)
                .build()?;
            shed_load(resilience::AdaptiveLimiterLayer::new(algorithm).layer(backend))
        }
    })
}

/// Responds with 503 whenever `service` is not ready.
fn shed_load<S>(service: S) -> Router
where
    S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Router::new().fallback_service(service_fn(move |request| {
        let response = LoadShed::new(service.clone()).oneshot(request);
        async {
            Ok::<_, Infallible>(
                response
                    .await
                    .unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response()),
            )
        }
    }))
}

fn apply_admission_layer(case: &Arc<Case>, backend: Router) -> anyhow::Result<Router> {
    let limits = Limits::Custom {
        ceiling: case.ceiling,
        queue_limit: case.queue_limit,
    };
    let mut builder = Capacity::builder(limits).queue_policy(case.queue_policy);
    for stream in &case.streams {
        if let Some(weight) = stream.weight {
            builder = builder.workspace(
                stream.workspace,
                WorkspaceRules {
                    weight,
                    ..WorkspaceRules::default()
                },
            );
        }
    }
    let shared_case = Arc::clone(case);
    let mut layer = AdmissionLayer::new(builder.build()?, move |request| {
        let stream = shared_case.streams[request.uri.path()[1..].parse::<usize>().ok()?];
        Some(
            Demand::background(stream.cores)
                .priority(stream.priority)
                .workspace(stream.workspace),
        )
    });
    if case.is_adaptive {
        layer = layer.adaptive(AdaptiveCeiling::new());
    }
    Ok(backend.layer(layer))
}

fn format_gateway_config(case: &Case) -> anyhow::Result<String> {
    let Case {
        is_adaptive,
        ceiling,
        queue_limit,
        queue_policy,
        ..
    } = case;
    let mut config = format!(
        "adaptive = {is_adaptive}\n[capacity]\nceiling = {ceiling}\nqueue_limit = {queue_limit}\nqueue_policy = '{queue_policy}'\n"
    );
    for (index, stream) in case.streams.iter().enumerate() {
        let (cores, priority, workspace) = (stream.cores, stream.priority, stream.workspace);
        writeln!(
            config,
            "[[route]]\npath = '/{index}'\nkind = 'background'\ncores = {cores}"
        )?;
        writeln!(config, "priority = '{priority}'\nworkspace = '{workspace}'")?;
        if let Some(weight) = stream.weight {
            writeln!(
                config,
                "[capacity.workspaces.{workspace}]\nweight = {weight}"
            )?;
        }
    }
    Ok(config)
}

/// HAProxy gets the gateway's default expiry, and drops queued requests whose clients have left.
fn format_haproxy_config(case: &Case, upstream: SocketAddr) -> anyhow::Result<String> {
    let mut config = "option abortonclose\ntimeout queue 30s\n".to_owned();
    for (index, stream) in case.streams.iter().enumerate() {
        let class = stream.priority as u32;
        writeln!(
            config,
            "http-request set-priority-class int({class}) if {{ path /{index} }}"
        )?;
    }
    writeln!(config, "server backend {upstream} maxconn {}", case.ceiling)?;
    Ok(config)
}
