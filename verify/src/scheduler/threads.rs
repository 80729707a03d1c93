//! Runs a script on operating system threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use super::Trial;
use crate::history::History;
use crate::limiter::Limiter;
use crate::recorder::Environment;

pub(super) fn run_script<L: Limiter>(trial: &Trial<L>) -> History {
    let recorder = trial.start_recorder(Environment {
        yields_in_wakers: true,
        ..Environment::default()
    });
    let threads = &trial.script.threads;
    let unstarted_count = AtomicUsize::new(threads.len());
    let run_thread = |index: usize| {
        // A barrier that sleeps would wake the threads too far apart for their calls to overlap.
        unstarted_count.fetch_sub(1, Ordering::Relaxed);
        while unstarted_count.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
        recorder.run_thread(index, &threads[index]);
    };
    thread::scope(|scope| {
        let spawn_thread = |index| scope.spawn(move || run_thread(index));
        let handles: Vec<_> = (0..threads.len()).map(spawn_thread).collect();
        for handle in handles {
            handle
                .join()
                .unwrap_or_else(|payload| panic::resume_unwind(payload));
        }
    });
    recorder.finish()
}
