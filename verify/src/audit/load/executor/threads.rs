//! A new thread for each worker in each round, which also tests threads that exit with running jobs.

use std::io;
use std::sync::{Arc, Once, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::Limiter;
use crate::audit::load::round::Round;
use crate::audit::load::worker::{NextAction, SharedLoad, Worker};
use crate::audit::options::{AuditOptions, count_processors};

/// A sleep can overrun, so a thread spins for this long before an open-loop event.
const SPIN_TIME: Duration = Duration::from_micros(500);

pub struct ThreadExecutor {
    on_thread_start: fn(usize),
    has_more_threads_than_processors: bool,
}

impl ThreadExecutor {
    pub fn new(options: &AuditOptions) -> Self {
        Self {
            on_thread_start: options.on_thread_start,
            has_more_threads_than_processors: options.thread_count > count_processors(),
        }
    }

    pub fn run_round<L: Limiter>(
        &self,
        workers: &mut [Worker<L>],
        shared: &SharedLoad,
        round: &Round,
    ) -> io::Result<()> {
        let start_signal = &Once::new();
        let (stop_sender, stop_receiver) = mpsc::channel();
        thread::scope(|scope| {
            let spawn_worker = |(index, worker)| {
                let stop_sender = stop_sender.clone();
                thread::Builder::new().spawn_scoped(scope, move || {
                    (self.on_thread_start)(index);
                    start_signal.wait();
                    self.run_worker(worker, shared, round);
                    stop_sender.send(())
                })
            };
            let threads: io::Result<Vec<_>> =
                workers.iter_mut().enumerate().map(spawn_worker).collect();
            drop(stop_sender);
            start_signal.call_once(|| {});
            let threads = threads?;
            if stop_receiver.recv().is_ok() {
                // The round has ended, so sleeping workers need not wait for their timeouts.
                threads.iter().for_each(|thread| thread.thread().unpark());
            }
            Ok(())
        })
    }

    fn run_worker<L: Limiter>(&self, worker: &mut Worker<L>, shared: &SharedLoad, round: &Round) {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        loop {
            let timeout = match worker.run_step(shared, round) {
                NextAction::Continue => continue,
                NextAction::BackOff(duration) => duration,
                NextAction::WaitForEvent(duration) if duration > SPIN_TIME => duration - SPIN_TIME,
                NextAction::WaitForEvent(_) => {
                    if self.has_more_threads_than_processors {
                        thread::yield_now();
                    }
                    continue;
                }
                NextAction::Stop => return,
            };
            if worker.client.register_waker(&waker) {
                thread::park_timeout(timeout);
            }
        }
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
