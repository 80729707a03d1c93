//! Runs a script under shuttle's random schedulers.

use std::sync::{Arc, Mutex};

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{FailurePersistence, Runner, thread};

use super::{Exploration, Trial};
use crate::history::History;
use crate::limiter::Limiter;
use crate::mutex::lock_mutex;
use crate::recorder::Environment;

const STACK_BYTES: usize = 1 << 18;

pub(super) fn run_trial<L: Limiter>(
    trial: Trial<L>,
    schedule_count: usize,
) -> Exploration<History> {
    let (seed, count) = (
        trial.seed,
        (schedule_count * trial.repeat_count).div_ceil(2),
    );
    let mut schedulers: Vec<Box<dyn Scheduler + Send>> =
        vec![Box::new(RandomScheduler::new_from_seed(seed, count))];
    // PCT stalls a few threads for long, which uniform choice never does. It needs concurrency.
    if trial.script.threads.len() > 1 {
        let bug_depth = 2 + seed as usize % 7;
        schedulers.push(Box::new(PctScheduler::new_from_seed(
            seed, bug_depth, count,
        )));
    }
    let trial = Arc::new(trial);
    let exploration = Arc::new(Mutex::new(Exploration::default()));
    for scheduler in schedulers {
        let mut config = shuttle::Config::new();
        config.stack_size = STACK_BYTES;
        config.failure_persistence = FailurePersistence::None;
        config.silence_warnings = true;
        let (trial, exploration) = (Arc::clone(&trial), Arc::clone(&exploration));
        Runner::new(scheduler, config).run(move || {
            let history = run_script(&trial);
            lock_mutex(&exploration).add_result(history);
        });
    }
    std::mem::take(&mut *lock_mutex(&exploration))
}

fn run_script<L: Limiter>(trial: &Arc<Trial<L>>) -> History {
    let recorder = Arc::new(trial.start_recorder(Environment::default()));
    let spawn_thread = |index: usize| {
        let (recorder, trial) = (Arc::clone(&recorder), Arc::clone(trial));
        thread::spawn(move || recorder.run_thread(index, &trial.script.threads[index]))
    };
    let handles: Vec<_> = (0..trial.script.threads.len()).map(spawn_thread).collect();
    for handle in handles {
        handle
            .join()
            .expect("shuttle ends the execution on a panic");
    }
    recorder.finish()
}
