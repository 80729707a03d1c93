//! A reference count that stops being a shared cache line once threads contend for it.
//!
//! References start on one root count. When two threads collide on it, per-thread shards are
//! allocated, and every later reference is counted on the shard of the thread that creates or drops
//! it. Only the sum of the shards has meaning, and it is not needed while a root reference exists.
//! Dropping the last root reference closes the shards and merges them into one count.
//!
//! # Ownership rules
//!
//! 1. All counted references together own one strong count of the underlying `Arc`. It is released
//!    when the root count and the merged count are both zero.
//! 2. The shards are allocated only by a holder of a root reference. So the root count is
//!    incremented only while it is positive, and reaches zero once.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use crate::sys::{self, AtomicU64, Lazy};

const SHARD_COUNT: usize = if sys::IS_MODEL { 2 } else { 32 };
/// The low bit of a shard. A change to a closed shard is repeated on the merged count.
const CLOSED: u64 = 1;
/// One reference, on a shard or on the merged count.
const ONE_REFERENCE: u64 = 2;
/// Keeps the merged count from reaching zero until every shard has been added to it.
const MERGE_BIAS: u64 = 1 << 63;

type Shards = [CachePadded<AtomicU64>; SHARD_COUNT];

/// A value and its reference counts. The value comes first, beside the `Arc`'s own counts.
#[repr(C)]
pub(crate) struct ArcInner<T> {
    value: T,
    root_count: AtomicU64,
    merged_count: AtomicU64,
    shards: Lazy<Shards>,
}

impl<T> Deref for ArcInner<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// It fills a word: with padding beside it, moving a reference causes store-forwarding stalls.
#[derive(Clone, Copy)]
#[repr(usize)]
enum Counter {
    None,
    Root,
    Shards,
}

/// A reference to a shared value: borrowed for `'a`, or counted. Both dereference without a branch.
pub(crate) struct ArcRef<'a, T> {
    inner: NonNull<ArcInner<T>>,
    counter: Counter,
    marker: PhantomData<(&'a (), Arc<T>)>,
}

/// A counted reference, which keeps the value alive.
pub(crate) type ShardedArc<T> = ArcRef<'static, T>;

/// A reference that does not keep the value alive.
pub(crate) type WeakRef<T> = Weak<ArcInner<T>>;

// SAFETY: as for `Arc`, any thread may use or drop the value, and the counts are atomic.
unsafe impl<T: Send + Sync> Send for ArcRef<'_, T> {}
// SAFETY: a shared reference can be cloned, so it needs the same bounds.
unsafe impl<T: Send + Sync> Sync for ArcRef<'_, T> {}

impl<T> Unpin for ArcRef<'_, T> {}

impl<T> ShardedArc<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let inner = Arc::into_raw(Arc::new(ArcInner {
            value,
            root_count: AtomicU64::new(1),
            merged_count: AtomicU64::new(MERGE_BIAS),
            shards: Lazy::new(),
        }));
        Self {
            inner: NonNull::new(inner.cast_mut()).expect("an `Arc` is never null"),
            counter: Counter::Root,
            marker: PhantomData,
        }
    }
}

impl<T> ArcRef<'_, T> {
    /// Returns a reference that is not counted.
    #[inline(always)]
    pub(crate) fn borrow(&self) -> ArcRef<'_, T> {
        self.with_counter(Counter::None)
    }

    /// Returns a counted reference, at the cost of one uncontended atomic write.
    #[inline]
    pub(crate) fn to_counted(&self) -> ShardedArc<T> {
        self.with_counter(self.get_inner().increment())
    }

    pub(crate) fn ptr_eq(&self, other: &ArcRef<'_, T>) -> bool {
        self.inner == other.inner
    }

    pub(crate) fn downgrade(&self) -> WeakRef<T> {
        // SAFETY: the pointer is from `Arc::into_raw`, and its strong count is not released here.
        Arc::downgrade(&ManuallyDrop::new(unsafe {
            Arc::from_raw(self.inner.as_ptr())
        }))
    }

    #[inline(always)]
    fn with_counter<'b>(&self, counter: Counter) -> ArcRef<'b, T> {
        ArcRef {
            inner: self.inner,
            counter,
            marker: PhantomData,
        }
    }

    #[inline(always)]
    fn get_inner(&self) -> &ArcInner<T> {
        // SAFETY: this reference is counted, or is borrowed from one that is (rule 1).
        unsafe { self.inner.as_ref() }
    }
}

impl<T> ArcInner<T> {
    #[inline]
    fn increment(&self) -> Counter {
        let shards = match self.shards.get() {
            Some(shards) => shards,
            None if self.try_increment_root() => return Counter::Root,
            None => self.allocate_shards(),
        };
        if get_own_shard(shards).fetch_add(ONE_REFERENCE, Ordering::Relaxed) & CLOSED != 0 {
            self.merged_count
                .fetch_add(ONE_REFERENCE, Ordering::Relaxed);
        }
        Counter::Shards
    }

    /// Returns `false` if another thread changed the root count at the same time.
    #[inline]
    fn try_increment_root(&self) -> bool {
        let count = self.root_count.load(Ordering::Relaxed);
        self.root_count
            .compare_exchange(count, count + 1, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
    }

    #[cold]
    fn allocate_shards(&self) -> &Shards {
        self.shards
            .get_or_init(|| std::array::from_fn(|_| CachePadded::new(AtomicU64::new(0))))
    }
}

#[inline]
fn get_own_shard(shards: &Shards) -> &AtomicU64 {
    &shards[sys::get_thread_index().unwrap_or(0) % SHARD_COUNT]
}

/// Drops one counted reference. It takes a pointer, as another thread may free the value as soon as
/// a count has been decremented. Each decrement publishes this thread's use of the value to the
/// thread that frees it.
///
/// # Safety
/// The caller owns a reference to `inner` that is counted on `counter`, and does not use it again.
#[inline(never)]
unsafe fn decrement<T>(inner: *const ArcInner<T>, counter: Counter) {
    // SAFETY: each field is used while the caller's reference, or the merge bias, is still counted.
    unsafe {
        let change = if let Counter::Root = counter {
            if (*inner).root_count.fetch_sub(1, Ordering::AcqRel) != 1 {
                return;
            }
            match (*inner).shards.get() {
                Some(shards) => close_shards(shards).wrapping_sub(MERGE_BIAS),
                None => return free(inner),
            }
        } else {
            let shards = (*inner).shards.get().expect("the shards were allocated");
            if get_own_shard(shards).fetch_sub(ONE_REFERENCE, Ordering::Release) & CLOSED == 0 {
                return;
            }
            ONE_REFERENCE.wrapping_neg()
        };
        let previous = (*inner).merged_count.fetch_add(change, Ordering::AcqRel);
        if previous.wrapping_add(change) == 0 {
            free(inner);
        }
    }
}

/// Returns the wrapping sum of the shards.
#[cold]
fn close_shards(shards: &Shards) -> u64 {
    let counts = shards
        .iter()
        .map(|shard| shard.swap(CLOSED, Ordering::Acquire));
    counts.fold(0, u64::wrapping_add)
}

/// # Safety
/// No counted reference to `inner` remains (rule 1).
#[inline(never)]
unsafe fn free<T>(inner: *const ArcInner<T>) {
    // SAFETY: the pointer is from `Arc::into_raw`, and this releases that strong count once.
    drop(unsafe { Arc::from_raw(inner) });
}

impl<T> Clone for ArcRef<'_, T> {
    /// The clone of a borrowed reference is borrowed.
    #[inline]
    fn clone(&self) -> Self {
        match self.counter {
            Counter::None => self.with_counter(Counter::None),
            Counter::Root | Counter::Shards => self.with_counter(self.get_inner().increment()),
        }
    }
}

impl<T> Deref for ArcRef<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.get_inner().value
    }
}

impl<T> Drop for ArcRef<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.counter, Counter::None) {
            // SAFETY: this reference is counted on `self.counter`, and ends here.
            unsafe { decrement(self.inner.as_ptr(), self.counter) };
        }
    }
}
