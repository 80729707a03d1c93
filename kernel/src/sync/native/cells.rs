//! Library types behind the interfaces that a model checker can also provide.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use crossbeam_utils::atomic::AtomicCell;
use once_cell::race::OnceBox;

/// A value created on first use. Racing threads each create one and all but one drop theirs, so
/// no thread waits.
pub(crate) struct Lazy<T>(OnceBox<T>);

impl<T> Lazy<T> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(OnceBox::new())
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn get_or_init(&self, create: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(|| Box::new(create()))
    }
}

/// An optional box that is exchanged atomically.
pub(crate) struct AtomicBox<T>(AtomicCell<Option<Box<T>>>);

impl<T> AtomicBox<T> {
    pub(crate) fn new() -> Self {
        const { assert!(AtomicCell::<Option<Box<T>>>::is_lock_free()) };
        Self(AtomicCell::new(None))
    }

    #[inline]
    pub(crate) fn swap(&self, value: Option<Box<T>>) -> Option<Box<T>> {
        self.0.swap(value)
    }
}

/// Keeps the value that was loaded from an [`AtomicArc`] alive.
pub(crate) type AtomicArcGuard<T> = Guard<Option<Arc<T>>>;

/// An optional `Arc` that is loaded and exchanged without a lock.
pub(crate) struct AtomicArc<T>(ArcSwapOption<T>);

impl<T> AtomicArc<T> {
    pub(crate) fn new() -> Self {
        Self(ArcSwapOption::empty())
    }

    #[inline]
    pub(crate) fn load(&self) -> AtomicArcGuard<T> {
        self.0.load()
    }

    /// Stores `new` if the value is still the one that `current` holds.
    pub(crate) fn replace_if_current(&self, current: &AtomicArcGuard<T>, new: Option<Arc<T>>) {
        self.0.compare_and_swap(current, new);
    }
}

/// A cell whose accesses have a beginning and an end, as loom's do.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
