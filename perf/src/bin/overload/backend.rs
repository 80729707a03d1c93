//! A backend whose workers sleep, with an unbounded FIFO queue before them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use fastrand::Rng;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use crate::case::Case;

struct Backend {
    case: Arc<Case>,
    start_time: Instant,
    workers: Semaphore,
    rng: Mutex<Rng>,
}

/// The phases of `case` count from `start_time`.
pub fn create_backend(case: &Arc<Case>, start_time: Instant, seed: u64) -> Router {
    let backend = Arc::new(Backend {
        case: Arc::clone(case),
        start_time,
        workers: Semaphore::new(case.phases[0].worker_count as usize),
        rng: Mutex::new(Rng::with_seed(seed)),
    });
    tokio::spawn(resize_workers(Arc::clone(&backend)));
    Router::new()
        .route("/{stream}", get(handle_request))
        .with_state(backend)
}

async fn resize_workers(backend: Arc<Backend>) {
    for [previous, next] in backend.case.phases.array_windows() {
        sleep_until(backend.start_time + Duration::from_secs_f64(previous.end_time)).await;
        backend
            .workers
            .add_permits(next.worker_count.saturating_sub(previous.worker_count) as usize);
        let removed = backend
            .workers
            .acquire_many(previous.worker_count.saturating_sub(next.worker_count));
        removed
            .await
            .expect("the semaphore is never closed")
            .forget();
    }
}

async fn handle_request(State(backend): State<Arc<Backend>>, Path(stream): Path<usize>) {
    if backend.case.is_adaptive {
        tokio::spawn(run_job(backend, stream))
            .await
            .expect("the job does not panic");
    } else {
        run_job(backend, stream).await;
    }
}

async fn run_job(backend: Arc<Backend>, stream: usize) {
    let case = &backend.case;
    let _workers = backend
        .workers
        .acquire_many(case.streams[stream].cores)
        .await;
    let phase = case.get_phase(backend.start_time.elapsed().as_secs_f64());
    let factor = case
        .distribution
        .draw_sample(&mut backend.rng.lock().expect("no holder panics"));
    sleep(Duration::from_secs_f64(phase.service_time * factor)).await;
}
