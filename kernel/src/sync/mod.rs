//! Concurrency primitives. All lock-free code takes its atomics from here.
//!
//! `crate::sys` is the backend: `native/` in a normal build, and `loom/` under `--cfg loom`. A model
//! checker can supply its own with the same items, and so run the source files that ship.

mod listener;
mod per_thread;
mod pool;
pub(crate) mod raw;

pub(crate) use self::listener::{CompletionCallback, GRANTED, Listener};
pub(crate) use self::per_thread::{PerThread, ThreadIndex};
pub(crate) use self::pool::Pool;
pub(crate) use self::raw::oneshot;
pub(crate) use self::raw::sharded_arc::{ArcInner, ArcRef, ShardedArc, WeakRef};
pub(crate) use crate::sys::{
    AtomicArc, AtomicArcGuard, AtomicBool, AtomicU32, AtomicU64, AtomicUsize, IS_MODEL, Lazy,
    block_on, block_on_with_timeout, fence, fences, get_cpu_count, poll_cooperatively, prefetch,
    sample_usage,
};
