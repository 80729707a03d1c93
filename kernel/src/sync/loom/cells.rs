//! Atomic pointers to owned values. Each call is one step on the checker's atomics, with the
//! ordering that the native type gives.

use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::{AtomicU32, AtomicUsize, lock_mutex};

pub(crate) struct AtomicBox<T> {
    swap_count: AtomicU32,
    value: Mutex<Option<Box<T>>>,
}

impl<T> AtomicBox<T> {
    pub(crate) fn new() -> Self {
        Self {
            swap_count: AtomicU32::new(0),
            value: Mutex::new(None),
        }
    }

    pub(crate) fn swap(&self, value: Option<Box<T>>) -> Option<Box<T>> {
        self.swap_count.fetch_add(1, Ordering::AcqRel);
        std::mem::replace(&mut lock_mutex(&self.value), value)
    }
}

pub(crate) struct AtomicArc<T> {
    /// An index into `values`.
    current: AtomicUsize,
    /// `None`, and then every value that has been offered.
    values: Mutex<Vec<Option<Arc<T>>>>,
}

pub(crate) struct AtomicArcGuard<T> {
    index: usize,
    value: Option<Arc<T>>,
}

impl<T> Deref for AtomicArcGuard<T> {
    type Target = Option<Arc<T>>;

    fn deref(&self) -> &Self::Target {
        &self.value
    }
}

impl<T> AtomicArc<T> {
    pub(crate) fn new() -> Self {
        Self {
            current: AtomicUsize::new(0),
            values: Mutex::new(vec![None]),
        }
    }

    pub(crate) fn load(&self) -> AtomicArcGuard<T> {
        let index = self.current.load(Ordering::SeqCst);
        let value = lock_mutex(&self.values)[index].clone();
        AtomicArcGuard { index, value }
    }

    pub(crate) fn replace_if_current(&self, current: &AtomicArcGuard<T>, new: Option<Arc<T>>) {
        let new_index = new.map_or(0, |new| {
            let mut values = lock_mutex(&self.values);
            values.push(Some(new));
            values.len() - 1
        });
        let _ = (self.current).compare_exchange(
            current.index,
            new_index,
            Ordering::SeqCst,
            Ordering::SeqCst,
        );
    }
}
