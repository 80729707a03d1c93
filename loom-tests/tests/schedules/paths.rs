//! Caches change no result, so no history shows whether they were used. Their fences do: a call
//! on the thread's cache runs one, and so does a revocation by another thread.

use vcore_verify::Operation::{self, *};
use vcore_verify::{Recorder, Script};

use crate::adapter::{Sharding, build_limiter};
use crate::states::{self, SHORT_JOB};
use crate::sys;

/// Returns how many fences each of `operations` runs on `thread`, after the setup of `state`.
fn count_fences(
    state: &Script,
    sharding: Sharding,
    thread: usize,
    operations: &[Operation],
) -> Vec<usize> {
    sys::reset();
    let recorder = Recorder::start(build_limiter(&state.config, sharding), state);
    let count = |&operation| sys::count_fences(|| recorder.run_thread(thread, &[operation]));
    operations.iter().map(count).collect()
}

#[test]
fn states_reach_cache_after_expected_calls() {
    let find_first_cached = |state: Script| {
        let counts = count_fences(&state, Sharding::Enabled, 0, &SHORT_JOB.repeat(5));
        counts.iter().position(|&count| count == 1)
    };
    let states = [
        states::build_cache_active(),
        states::build_shards_open(),
        states::build_shards_opening(),
    ];
    assert_eq!(states.map(find_first_cached), [Some(0), Some(3), Some(3)]);
}

#[test]
fn gate_without_sharding_runs_no_fence() {
    let counts = count_fences(
        &states::build_cache_active(),
        Sharding::Disabled,
        0,
        &SHORT_JOB,
    );
    assert_eq!(counts, [0, 0]);
}

#[test]
fn only_calls_that_need_exact_count_revoke_cache() {
    let state = states::build_cache_active();
    let revokes = |operation| count_fences(&state, Sharding::Enabled, 1, &[operation]) == [1];
    let harmless = [
        AdvanceClock(1),
        SetQueueLimit(2),
        TryAcquire(9, 25),
        TryAcquire(9, 0),
        Drop(1),
    ];
    assert_eq!(harmless.map(revokes), [false; 5]);
    assert_eq!(
        [TryAcquire(9, 1), Snapshot, SetShare(5)].map(revokes),
        [true; 3]
    );
}

#[test]
fn queued_jobs_share_one_timer_entry() {
    let mut state =
        Script::new(1, 3).add_setup([SetShare(0), Submit(0, 1), Submit(1, 1), Submit(2, 1)]);
    state.config.background_timer = true;
    sys::reset();
    let _recorder = Recorder::start(build_limiter(&state.config, Sharding::Disabled), &state);
    assert_eq!(sys::timer::count_entries(), 1);
}
