//! Litmus tests of the loom backend: small programs whose possible results the language defines.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use vcore_verify::{explore_model, spawn_thread};

use crate::sys::{self, AtomicU64, fences};

/// What one thread can load while another loads the word and then adds one to it.
macro_rules! load_during_retry_loop {
    ($atomic:ty, $ordering:expr) => {
        explore_model(3, || {
            let word = Arc::new(<$atomic>::new(0));
            let shared = Arc::clone(&word);
            let adder = spawn_thread(move || {
                let value = shared.load($ordering);
                shared.compare_exchange(value, value + 1, $ordering, $ordering)
            });
            let value = word.load($ordering);
            adder.join().unwrap().unwrap();
            value
        })
        .results
    };
}

/// When this fails, loom has fixed the gap, and the companion location can go.
#[test]
fn plain_loom_load_never_sees_retry_loop() {
    let value = load_during_retry_loop!(loom::sync::atomic::AtomicU64, Ordering::Relaxed);
    assert_eq!(value, HashSet::from([0]));
}

#[test]
fn backend_load_sees_retry_loop() {
    let both = HashSet::from([0, 1]);
    assert_eq!(load_during_retry_loop!(AtomicU64, Ordering::Relaxed), both);
    assert_eq!(load_during_retry_loop!(AtomicU64, Ordering::SeqCst), both);
}

/// The code of one thread, which receives its own word and the other thread's.
type ThreadBody = fn(&AtomicU64, &AtomicU64) -> u64;

fn collect_results(first: ThreadBody, second: ThreadBody) -> HashSet<(u64, u64)> {
    let model = move || {
        let words = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        // loom treats a location's first value more leniently than a stored one.
        words
            .iter()
            .for_each(|word| word.store(0, Ordering::SeqCst));
        let shared = Arc::clone(&words);
        let other = spawn_thread(move || second(&shared[1], &shared[0]));
        (first(&words[0], &words[1]), other.join().unwrap())
    };
    explore_model(3, model).results
}

/// A thread that stores to its own word and then loads the other.
macro_rules! store_then_load {
    ($store:ident, $between:expr, $load:ident) => {
        |own, other| {
            own.store(1, Ordering::$store);
            $between;
            other.load(Ordering::$load)
        }
    };
}

#[test]
fn store_buffering_occurs_unless_both_threads_are_seq_cst() {
    let strong: [ThreadBody; 3] = [
        store_then_load!(SeqCst, {}, SeqCst),
        store_then_load!(Relaxed, sys::fence(Ordering::SeqCst), Relaxed),
        store_then_load!(Relaxed, fences::run_light_fence(), Relaxed),
    ];
    let weak: [ThreadBody; 3] = [
        store_then_load!(Release, {}, SeqCst),
        store_then_load!(SeqCst, {}, Acquire),
        store_then_load!(Release, sys::fence(Ordering::AcqRel), Acquire),
    ];
    for first in strong {
        for second in strong {
            assert_eq!(
                collect_results(first, second),
                [(0, 1), (1, 0), (1, 1)].into()
            );
        }
        for second in weak {
            assert!(collect_results(first, second).contains(&(0, 0)));
        }
    }
}

/// The second thread reads the flag as the tens, and then the data as the units.
const FLAG_WITHOUT_DATA: (u64, u64) = (0, 10);

#[test]
fn seq_cst_load_does_not_hide_missing_acquire() {
    let publish: ThreadBody = |data, flag| {
        data.store(1, Ordering::SeqCst);
        flag.store(1, Ordering::Release);
        0
    };
    let relaxed_reader: ThreadBody =
        |flag, data| 10 * flag.load(Ordering::Relaxed) + data.load(Ordering::SeqCst);
    let acquire_reader: ThreadBody =
        |flag, data| 10 * flag.load(Ordering::Acquire) + data.load(Ordering::SeqCst);
    assert!(collect_results(publish, relaxed_reader).contains(&FLAG_WITHOUT_DATA));
    assert!(!collect_results(publish, acquire_reader).contains(&FLAG_WITHOUT_DATA));
}

#[test]
fn seq_cst_reader_does_not_hide_missing_release() {
    macro_rules! publish {
        ($ordering:ident) => {
            |data, flag| {
                data.store(1, Ordering::Relaxed);
                flag.store(1, Ordering::$ordering);
                0
            }
        };
    }
    let read: ThreadBody =
        |flag, data| 10 * flag.load(Ordering::SeqCst) + data.load(Ordering::Relaxed);
    assert!(collect_results(publish!(Relaxed), read).contains(&FLAG_WITHOUT_DATA));
    assert!(!collect_results(publish!(Release), read).contains(&FLAG_WITHOUT_DATA));
}
