//! The backend of a normal build: all that the lock-free code needs from the system.

mod cells;
mod executor;
pub(crate) mod fences;
mod log;
pub(crate) mod prefetch;
mod sampler;
mod thread_index;
pub(crate) mod time;
pub(crate) mod timer;

use std::num::NonZero;
use std::sync::atomic::Ordering;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence,
};

pub(crate) use self::cells::{AtomicArc, AtomicArcGuard, AtomicBox, Lazy, UnsafeCell};
pub(crate) use self::executor::{block_on, block_on_with_timeout, poll_cooperatively};
pub(crate) use self::sampler::sample_usage;
pub(crate) use self::thread_index::{MAX_THREAD_INDEXES, get_thread_index, peek_thread_index};

/// Whether this backend is a model checker's, under which sizes and thresholds are smaller.
pub(crate) const IS_MODEL: bool = false;

/// Returns how many threads can run at once, or 1 if the system does not say.
pub(crate) fn get_cpu_count() -> usize {
    // The query reads several files, so its result is cached.
    static CPU_COUNT: AtomicUsize = AtomicUsize::new(0);
    if CPU_COUNT.load(Ordering::Relaxed) == 0 {
        let count = std::thread::available_parallelism()
            .inspect_err(|error| log::log_warning(format_args!("cannot count the CPUs: {error}")));
        CPU_COUNT.store(count.map_or(1, NonZero::get), Ordering::Relaxed);
    }
    CPU_COUNT.load(Ordering::Relaxed)
}
