//! The fabric's dependencies in a form that a checker can observe: each call is one step on the
//! checker's atomics, with no more ordering than the real crate gives. No lock is held over a step.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::sys::{AtomicU32, AtomicUsize};

pub(crate) struct ArcSwap<T> {
    current: AtomicUsize,
    values: Mutex<Vec<Arc<T>>>,
}

impl<T> ArcSwap<T> {
    pub(crate) fn from_pointee(value: T) -> Self {
        Self {
            current: AtomicUsize::new(0),
            values: Mutex::new(vec![Arc::new(value)]),
        }
    }

    #[allow(
        clippy::redundant_allocation,
        reason = "the box is the real crate's guard"
    )]
    pub(crate) fn load(&self) -> Box<Arc<T>> {
        Box::new(self.get_value(self.current.load(Ordering::Acquire)))
    }

    pub(crate) fn swap(&self, value: Arc<T>) -> Arc<T> {
        self.get_value(self.current.swap(self.store_value(value), Ordering::AcqRel))
    }

    pub(crate) fn rcu(&self, change: impl Fn(&Arc<T>) -> T) -> Arc<T> {
        let next = |index| Some(self.store_value(Arc::new(change(&self.get_value(index)))));
        let current = &self.current;
        let old = current.try_update(Ordering::AcqRel, Ordering::Acquire, next);
        self.get_value(old.unwrap())
    }

    fn get_value(&self, index: usize) -> Arc<T> {
        Arc::clone(&self.values.lock().unwrap()[index])
    }

    fn store_value(&self, value: Arc<T>) -> usize {
        let mut values = self.values.lock().unwrap();
        values.push(value);
        values.len() - 1
    }
}

#[derive(Default)]
pub(crate) struct AtomicWaker {
    access_count: AtomicU32,
    waker: Mutex<Option<Waker>>,
}

impl AtomicWaker {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn register(&self, waker: &Waker) {
        self.replace(Some(waker.clone()));
    }

    pub(crate) fn take(&self) -> Option<Waker> {
        self.replace(None)
    }

    pub(crate) fn wake(&self) {
        self.take().into_iter().for_each(Waker::wake);
    }

    fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        self.access_count.fetch_add(1, Ordering::AcqRel);
        std::mem::replace(&mut self.waker.lock().unwrap(), waker)
    }
}

/// Every version of the map is kept, so that a reader can be given a stale one.
pub(crate) struct SkipMap<K, V>(ArcSwap<BTreeMap<K, V>>);

pub(crate) struct Entry<K, V>(K, V);

impl<K, V> Entry<K, V> {
    pub(crate) fn key(&self) -> &K {
        &self.0
    }

    pub(crate) fn value(&self) -> &V {
        &self.1
    }
}

impl<K: Copy + Ord, V: Copy> SkipMap<K, V> {
    pub(crate) fn new() -> Self {
        Self(ArcSwap::from_pointee(BTreeMap::new()))
    }

    pub(crate) fn insert(&self, key: K, value: V) {
        self.update_map(|map| _ = map.insert(key, value));
    }

    pub(crate) fn remove(&self, key: &K) {
        self.update_map(|map| _ = map.remove(key));
    }

    pub(crate) fn lower_bound(&self, bound: Bound<&K>) -> Option<Entry<K, V>> {
        let map = self.0.load();
        let first = map.range((bound, Bound::Unbounded)).next();
        first.map(|(&key, &value)| Entry(key, value))
    }

    fn update_map(&self, modify: impl Fn(&mut BTreeMap<K, V>)) {
        self.0.rcu(|map| {
            let mut map = BTreeMap::clone(map);
            modify(&mut map);
            map
        });
    }
}

/// For `once_cell`, which only code outside the models uses.
pub(crate) mod race {
    pub(crate) type OnceBox<T> = std::sync::OnceLock<Box<T>>;
}
