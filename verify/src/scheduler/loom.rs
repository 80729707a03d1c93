//! Runs a script, or any other model, under loom.

use std::hash::Hash;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;

use super::{Exploration, Trial};
use crate::history::{Call, History};
use crate::limiter::Limiter;
use crate::mutex::lock_mutex;
use crate::recorder::Environment;
use crate::script::{Operation, Script};

/// loom's default is too small for a debug build.
const STACK_WORDS: usize = 1 << 15;
/// loom fails an execution with more branches, which shows a loop that waits for another thread.
const MAX_BRANCHES: usize = 20_000;

/// The panic payload that ends an exploration early.
struct StopExploration;

/// Runs `model` under every schedule with at most `preemption_bound` preemptions.
///
/// loom passes a model that reaches a time or permutation limit from the environment, so this
/// function removes those limits.
pub fn explore_model<T: Eq + Hash + Send + 'static>(
    preemption_bound: usize,
    model: impl Fn() -> T + Send + Sync + 'static,
) -> Exploration<T> {
    explore_until(preemption_bound, model, |_| false)
}

/// Spawns a loom thread whose stack is large enough for a debug build.
pub fn spawn_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
    builder.spawn(work).expect("loom's spawn does not fail")
}

fn explore_until<T: Eq + Hash + Send + 'static>(
    preemption_bound: usize,
    model: impl Fn() -> T + Send + Sync + 'static,
    should_stop: fn(&T) -> bool,
) -> Exploration<T> {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemption_bound);
    builder.max_duration = None;
    builder.max_permutations = None;
    builder.checkpoint_file = None;
    builder.max_branches = MAX_BRANCHES;
    let exploration = Arc::new(Mutex::new(Exploration::default()));
    let shared_exploration = Arc::clone(&exploration);
    let run_once = move || {
        let result = model();
        let is_last = should_stop(&result);
        lock_mutex(&shared_exploration).add_result(result);
        if is_last {
            panic::resume_unwind(Box::new(StopExploration));
        }
    };
    match panic::catch_unwind(AssertUnwindSafe(|| builder.check(run_once))) {
        Err(payload) if !payload.is::<StopExploration>() => panic::resume_unwind(payload),
        _ => std::mem::take(&mut *lock_mutex(&exploration)),
    }
}

pub(super) fn run_trial<L: Limiter>(
    trial: Trial<L>,
    preemption_bound: usize,
) -> Exploration<History> {
    let trial = Arc::new(trial);
    // loom prints a panic message for each data race, so the first one ends the exploration.
    let has_data_race = |history: &History| {
        (history.events.iter()).any(|event| matches!(event.call, Call::DataRace(_)))
    };
    explore_until(preemption_bound, move || run_script(&trial), has_data_race)
}

/// Returns the history of each rotation of the threads, forwards and backwards, with no preemption.
pub(crate) fn list_serial_histories<L: Limiter>(trial: Trial<L>) -> Vec<History> {
    let count = trial.script.threads.len();
    let trial = Arc::new(trial);
    let orders = (0..count).flat_map(|first| [(first, 1), (first, count - 1)]);
    let explore_order = |(first, stride): (usize, usize)| {
        let trial = Arc::clone(&trial);
        let model = move || {
            let order = (0..count).map(|position| (first + position * stride) % count);
            trial.run_serially(create_environment(&trial.script), order)
        };
        explore_model(0, model).results
    };
    orders.flat_map(explore_order).collect()
}

fn run_script<L: Limiter>(trial: &Arc<Trial<L>>) -> History {
    // A panic unwinds this thread outside the model, where dropping a permit would abort.
    let recorder = ManuallyDrop::new(Arc::new(
        trial.start_recorder(create_environment(&trial.script)),
    ));
    // The main thread only waits: otherwise starting another thread first would cost a preemption.
    let start_thread = |index: usize| {
        let (recorder, trial) = (Arc::clone(&recorder), Arc::clone(trial));
        spawn_thread(move || recorder.run_thread(index, &trial.script.threads[index]))
    };
    let handles: Vec<_> = (0..trial.script.threads.len()).map(start_thread).collect();
    for handle in handles {
        handle.join().expect("loom ends the execution on a panic");
    }
    let history = recorder.finish();
    drop(ManuallyDrop::into_inner(recorder));
    history
}

/// A job with every core writes a loom cell that all other jobs read, so loom detects a grant that
/// does not happen after the release that allowed it.
fn create_environment(script: &Script) -> Environment {
    let operations = script.setup.iter().chain(script.threads.iter().flatten());
    let max_ceiling = operations.fold(script.config.ceiling, |max, operation| match *operation {
        Operation::SetCeiling(ceiling) => max.max(ceiling),
        _ => max,
    });
    let cell = Mutex::new(Some(UnsafeCell::new(())));
    let access_cell = move |cores: u32| {
        let mut cell = lock_mutex(&cell);
        let access = || match &*cell {
            Some(cell) if cores == max_ceiling => cell.with_mut(|_| ()),
            Some(cell) => cell.with(|_| ()),
            None => {}
        };
        // A cell is unusable after it has panicked.
        panic::catch_unwind(AssertUnwindSafe(access))
            .inspect_err(|_| *cell = None)
            .is_ok()
    };
    Environment {
        has_weak_memory: true,
        yields_in_wakers: false,
        access_protected_data: Some(Box::new(access_cell)),
    }
}
