//! Finds the objects that a thread uses most, without writing to them.

use std::cell::Cell;

/// Calls between two samples. It is prime, so that a short cycle of objects is sampled evenly.
const SAMPLE_INTERVAL: u32 = 251;
/// How many of the recent samples must be of the same object.
const MIN_MATCH_COUNT: usize = 2;

thread_local! {
    static CALLS_UNTIL_SAMPLE: Cell<u32> = const { Cell::new(SAMPLE_INTERVAL) };
    static RECENT_SAMPLES: Cell<[usize; 4]> = const { Cell::new([0; 4]) };
}

/// Records one use of the object at `address`. Returns `true` once per `SAMPLE_INTERVAL` calls at
/// most, and only for an object that accounts for a large fraction of the thread's recent calls.
#[inline(always)]
pub(crate) fn sample_usage(address: usize) -> bool {
    let remaining = CALLS_UNTIL_SAMPLE.get() - 1;
    CALLS_UNTIL_SAMPLE.set(remaining);
    remaining == 0 && record_sample(address)
}

#[cold]
fn record_sample(address: usize) -> bool {
    CALLS_UNTIL_SAMPLE.set(SAMPLE_INTERVAL);
    let samples = RECENT_SAMPLES.get();
    RECENT_SAMPLES.set([address, samples[0], samples[1], samples[2]]);
    samples.iter().filter(|&&sample| sample == address).count() >= MIN_MATCH_COUNT
}
