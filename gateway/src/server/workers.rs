//! The threads that serve requests. Each has its own runtime and its own upstream connections, so
//! a request stays on one thread.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::telemetry::MetricsRecorder;

struct Worker {
    runtime: Handle,
    /// Each task holds a clone, so the strong count is the worker's load.
    load: Arc<()>,
}

/// Dropping this stops the threads, and drops their tasks.
pub struct Workers {
    workers: Vec<Worker>,
    _stop_guard: DropGuard,
}

impl Workers {
    pub fn start(thread_count: usize, recorder: &MetricsRecorder) -> io::Result<Self> {
        let stop_token = CancellationToken::new();
        let _stop_guard = stop_token.clone().drop_guard();
        let start_worker = |index| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let worker = Worker {
                runtime: runtime.handle().clone(),
                load: Arc::default(),
            };
            let (recorder, stop_token) = (recorder.clone(), stop_token.clone());
            let thread = std::thread::Builder::new().name(format!("gateway-{index}"));
            thread.spawn(move || {
                let _recorder_guard = recorder.install_on_thread();
                runtime.block_on(stop_token.cancelled());
            })?;
            Ok(worker)
        };
        Ok(Self {
            workers: ((0..thread_count).map(start_worker)).collect::<io::Result<_>>()?,
            _stop_guard,
        })
    }

    /// Calls `create_state` once for each worker, in the context of that worker's runtime.
    pub fn create_states<State>(&self, create_state: impl Fn() -> State) -> Vec<State> {
        let states = self.workers.iter().map(|worker| {
            let _runtime_guard = worker.runtime.enter();
            create_state()
        });
        states.collect()
    }

    /// Spawns a task on the least loaded worker. `create_task` receives the index of that worker.
    pub fn spawn_task<Task>(&self, create_task: impl FnOnce(usize) -> Task)
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let (index, worker) = (self.workers.iter().enumerate())
            .min_by_key(|(_, worker)| Arc::strong_count(&worker.load))
            .expect("thread_count is at least 1");
        // Boxed, because an async block stores a captured future twice.
        let (task, load) = (Box::pin(create_task(index)), Arc::clone(&worker.load));
        worker.runtime.spawn(async move {
            task.await;
            drop(load);
        });
    }
}
