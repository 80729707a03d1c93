//! A lock-free pool of boxed values.

use crate::sys::{AtomicBox, Lazy};

/// A stack of values that threads take, use exclusively and return. It has one node for each value
/// that has been in use at the same time as the others.
pub(crate) struct Pool<T> {
    value: AtomicBox<T>,
    next: Lazy<Pool<T>>,
}

impl<T> Pool<T> {
    pub(crate) fn new() -> Self {
        Self {
            value: AtomicBox::new(),
            next: Lazy::new(),
        }
    }

    /// Takes the most recently returned value, or returns `None` if all are in use.
    pub(crate) fn take(&self) -> Option<Box<T>> {
        std::iter::successors(Some(self), |node| node.next.get())
            .find_map(|node| node.value.swap(None))
    }

    pub(crate) fn put(&self, mut value: Box<T>) {
        let mut node = self;
        while let Some(displaced) = node.value.swap(Some(value)) {
            value = displaced;
            node = node.next.get_or_init(Self::new);
        }
    }
}
