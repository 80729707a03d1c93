//! A tokio task for each worker.

use std::future::poll_fn;
use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::{JoinSet, unconstrained, yield_now};

use crate::Limiter;
use crate::audit::load::round::Round;
use crate::audit::load::worker::{NextAction, SharedLoad, Worker};
use crate::audit::options::AuditOptions;

/// tokio's timer has a resolution of 1 ms, so a task yields for this long before an open-loop event.
const SPIN_TIME: Duration = Duration::from_millis(2);

pub struct TaskExecutor(Runtime);

impl TaskExecutor {
    pub fn new(options: &AuditOptions) -> io::Result<Self> {
        let (on_thread_start, started_count) = (options.on_thread_start, AtomicUsize::new(0));
        Builder::new_multi_thread()
            .worker_threads(options.thread_count)
            .on_thread_start(move || on_thread_start(started_count.fetch_add(1, Ordering::Relaxed)))
            .enable_time()
            .build()
            .map(Self)
    }

    pub fn run_round<L: Limiter>(
        &self,
        workers: &mut Vec<Worker<L>>,
        shared: &Arc<SharedLoad>,
        round: Round,
    ) {
        let round = Arc::new(round);
        let (stop_sender, stop_receiver) = watch::channel(());
        // With a cooperative budget, a tokio semaphore would return `Pending` without queueing.
        let create_task = |worker| {
            unconstrained(run_worker(
                worker,
                Arc::clone(shared),
                Arc::clone(&round),
                stop_receiver.clone(),
            ))
        };
        self.0.block_on(async {
            let mut tasks: JoinSet<Worker<L>> = workers.drain(..).map(create_task).collect();
            while let Some(result) = tasks.join_next().await {
                stop_sender.send_replace(());
                workers.push(result.unwrap_or_else(|error| resume_unwind(error.into_panic())));
            }
        });
    }
}

async fn run_worker<L: Limiter>(
    mut worker: Worker<L>,
    shared: Arc<SharedLoad>,
    round: Arc<Round>,
    mut stop_receiver: watch::Receiver<()>,
) -> Worker<L> {
    loop {
        let timeout = match worker.run_step(&shared, &round) {
            NextAction::BackOff(duration) => duration,
            NextAction::WaitForEvent(duration) if duration > SPIN_TIME => duration - SPIN_TIME,
            NextAction::Continue | NextAction::WaitForEvent(_) => {
                yield_now().await;
                continue;
            }
            NextAction::Stop => return worker,
        };
        let ticket_completed =
            poll_fn(
                |context| match worker.client.register_waker(context.waker()) {
                    true => Poll::Pending,
                    false => Poll::Ready(()),
                },
            );
        tokio::select! {
            () = ticket_completed => {}
            () = tokio::time::sleep(timeout) => {}
            _ = stop_receiver.changed() => {}
        }
    }
}
