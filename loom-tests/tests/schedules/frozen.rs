//! Lock-freedom: with one thread suspended at any atomic access of any operation, another still
//! admits, queues, cancels and grants.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom_tests::print_report;
use vcore_test_support::wait_until;
use vcore_verify::Operation::{self, *};
use vcore_verify::catalog::{self, BULK_JOB, CEILING, FIRST_UNUSED_JOB, LARGE_JOB};
use vcore_verify::{
    Call, Consistency, History, JobId, Outcome, QueuePolicy, Recorder, Rejection, Script,
    check_history,
};

use crate::adapter::{GateLimiter, Sharding, build_limiter};
use crate::freezer::{ThreadBlocked, WatchedThread, freeze_at_each_access, run_with_watchdog};
use crate::{states, sys};

const FROZEN_THREAD: usize = 0;
const RUNNING_THREAD: usize = 1;
/// Enough rounds to reuse every queue node.
const MAX_ROUNDS: usize = 9;
/// One job of this size fits beside all that the frozen thread can hold, and two never fit.
const MAJORITY_CORES: u32 = CEILING / 2 + 1;

/// A lock around each call, which shows that the test fails a gate that has one.
#[derive(Clone)]
enum Lock {
    None,
    /// With a flag that is set when a caller finds the mutex held.
    Mutex(Arc<atomic::AtomicBool>),
    Spin,
}

struct Fixture {
    recorder: Recorder<GateLimiter>,
    lock: Lock,
    mutex: Mutex<()>,
    is_spin_locked: sys::AtomicBool,
}

impl Fixture {
    fn call_with_lock<R>(&self, call: impl FnOnce(&Recorder<GateLimiter>) -> R) -> R {
        match &self.lock {
            Lock::None => call(&self.recorder),
            Lock::Mutex(is_contended) => {
                let _guard = self.mutex.try_lock().unwrap_or_else(|_| {
                    is_contended.store(true, Ordering::Relaxed);
                    self.mutex.lock().unwrap()
                });
                call(&self.recorder)
            }
            Lock::Spin => {
                while self.is_spin_locked.swap(true, Ordering::Acquire) {}
                let result = call(&self.recorder);
                self.is_spin_locked.store(false, Ordering::Release);
                result
            }
        }
    }

    fn run_rounds(&self, frozen_operation: Operation, round_count: usize) {
        let run_operation =
            |operation| self.call_with_lock(|it| it.run_operation(RUNNING_THREAD, operation));
        for operation in [Cancel(LARGE_JOB), Drop(BULK_JOB), SetQueueLimit(3)] {
            run_operation(operation);
        }
        let first_jobs = (0..round_count).map(|round| FIRST_UNUSED_JOB + 1 + 5 * round);
        for (operation, expected) in first_jobs.flat_map(build_round) {
            let outcome = run_operation(operation)
                .and_then(Call::get_outcome)
                .map(|it| it.1);
            if frozen_operation == Close && outcome == Some(Outcome::Rejected(Rejection::Closed)) {
                return;
            }
            assert_eq!(
                outcome, expected,
                "{operation:?} while {frozen_operation:?} is frozen"
            );
        }
    }
}

/// Returns operations with their expected outcomes. The last two admissions open the shards.
fn build_round(first_job: JobId) -> [(Operation, Option<Outcome>); 13] {
    let [running, next, cancelled, small, smaller] = std::array::from_fn(|index| first_job + index);
    [
        (Submit(running, MAJORITY_CORES), Some(Outcome::Granted)),
        (Submit(next, MAJORITY_CORES), Some(Outcome::Queued)),
        (Submit(cancelled, MAJORITY_CORES), Some(Outcome::Queued)),
        (Poll(next), Some(Outcome::Queued)),
        (Cancel(cancelled), None),
        (Drop(running), None),
        (Poll(next), Some(Outcome::Granted)),
        (
            Poll(cancelled),
            Some(Outcome::Rejected(Rejection::Cancelled)),
        ),
        (Drop(next), None),
        (TryAcquire(small, 2), Some(Outcome::Granted)),
        (TryAcquire(smaller, 1), Some(Outcome::Granted)),
        (Drop(small), None),
        (Drop(smaller), None),
    ]
}

/// Freezes each operation for 0, 1 and `MAX_ROUNDS` rounds. Returns the run count and histories.
fn freeze_each_operation(
    state: &Script,
    sharding: Sharding,
    lock: &Lock,
) -> (usize, HashSet<History>) {
    let histories = RefCell::new(HashSet::new());
    let create_fixture = || Fixture {
        recorder: Recorder::start(build_limiter(&state.config, sharding), state),
        lock: lock.clone(),
        mutex: Mutex::new(()),
        is_spin_locked: sys::AtomicBool::new(false),
    };
    let mut run_count = 0;
    for operation in catalog::list_operations(state, 0) {
        for round_count in [0, 1, MAX_ROUNDS] {
            let access_count = freeze_at_each_access(
                create_fixture,
                |fixture| fixture.call_with_lock(|it| it.run_thread(FROZEN_THREAD, &[operation])),
                move |fixture| fixture.run_rounds(operation, round_count),
                |fixture| _ = histories.borrow_mut().insert(fixture.recorder.finish()),
            );
            assert!(access_count > 0, "{operation:?} made no atomic access");
            run_count += access_count;
        }
    }
    (run_count, histories.into_inner())
}

fn assert_lock_free(state: Script, sharding: Sharding) {
    let (run_count, histories) =
        run_with_watchdog(move || freeze_each_operation(&state, sharding, &Lock::None));
    for history in &histories {
        check_history(history, Consistency::Relaxed)
            .unwrap_or_else(|violation| panic!("{violation}"));
    }
    print_report(format_args!(
        "{run_count} executions, {} histories",
        histories.len()
    ));
}

#[test]
fn gate_with_one_core_free_is_lock_free() {
    let mut state = catalog::build_one_core_free();
    state.config.background_timer = true;
    assert_lock_free(state, Sharding::Disabled);
}

#[test]
fn gate_with_jobs_queued_is_lock_free() {
    assert_lock_free(catalog::build_jobs_queued(), Sharding::Disabled);
}

#[test]
fn gate_with_timer_and_overtaking_is_lock_free() {
    let mut state = catalog::build_jobs_queued();
    (state.config.background_timer, state.config.overtaking) = (true, true);
    assert_lock_free(state, Sharding::Enabled);
}

#[test]
fn gate_with_shards_opening_is_lock_free() {
    assert_lock_free(states::build_shards_opening(), Sharding::Enabled);
}

#[test]
fn gate_with_shards_open_is_lock_free() {
    assert_lock_free(states::build_shards_open(), Sharding::Enabled);
}

#[test]
fn gate_with_cache_active_is_lock_free() {
    assert_lock_free(states::build_cache_active(), Sharding::Enabled);
}

#[test]
fn gate_with_full_queue_is_lock_free_under_each_policy() {
    for policy in QueuePolicy::ALL {
        assert_lock_free(states::build_queue_full(policy), Sharding::Disabled);
    }
}

#[test]
fn gate_with_frozen_thread_new_to_shards_is_lock_free() {
    assert_lock_free(
        states::build_cache_active().add_setup([RestartThread]),
        Sharding::Enabled,
    );
}

#[test]
fn gate_behind_mutex_is_detected_as_blocked() {
    let is_contended = Arc::<atomic::AtomicBool>::default();
    let lock = Lock::Mutex(Arc::clone(&is_contended));
    let thread = WatchedThread::spawn(move || {
        freeze_each_operation(&catalog::build_one_core_free(), Sharding::Disabled, &lock).0
    });
    wait_until("a call finds the mutex held by the frozen thread", || {
        is_contended.load(Ordering::Relaxed)
    });
    assert_eq!(thread.join(Duration::from_millis(100)), Err(ThreadBlocked));
}

#[test]
#[should_panic = "a thread spins while another is frozen"]
fn gate_behind_spin_lock_is_detected_as_spinning() {
    freeze_each_operation(
        &catalog::build_one_core_free(),
        Sharding::Disabled,
        &Lock::Spin,
    );
}
