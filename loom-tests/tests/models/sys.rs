//! The loom backend, with every memory ordering passed through [`mutate_ordering`].
#![allow(dead_code, reason = "the gate does not call every method")]

use std::sync::atomic::Ordering;

pub(crate) use crate::backend::*;
use crate::backend::{self, Bits};
use crate::mutants::{Access, mutate_ordering};

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

pub(crate) struct Atomic<T>(backend::Atomic<T>);

macro_rules! forward_read_modify_write {
    ($($method:ident),*) => {$(
        #[track_caller]
        pub(crate) fn $method(&self, value: T, ordering: Ordering) -> T {
            self.0.$method(value, mutate_ordering(Access::Update, ordering))
        }
    )*};
}

impl<T: Bits> Atomic<T> {
    forward_read_modify_write!(swap, fetch_add, fetch_sub, fetch_max, fetch_or, fetch_and);

    pub(crate) fn new(value: T) -> Self {
        Self(backend::Atomic::new(value))
    }

    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> T {
        self.0.load(mutate_ordering(Access::Load, ordering))
    }

    #[track_caller]
    pub(crate) fn store(&self, value: T, ordering: Ordering) {
        self.0
            .store(value, mutate_ordering(Access::Store, ordering));
    }

    #[track_caller]
    pub(crate) fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let (success, failure) = mutate_pair(success, Access::FailedExchange, failure);
        self.0.compare_exchange(current, new, success, failure)
    }

    #[track_caller]
    pub(crate) fn update(
        &self,
        success: Ordering,
        failure: Ordering,
        change: impl FnMut(T) -> T,
    ) -> T {
        let (success, failure) = mutate_pair(success, Access::Load, failure);
        self.0.update(success, failure, change)
    }

    #[track_caller]
    pub(crate) fn try_update(
        &self,
        success: Ordering,
        failure: Ordering,
        change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let (success, failure) = mutate_pair(success, Access::Load, failure);
        self.0.try_update(success, failure, change)
    }
}

#[track_caller]
fn mutate_pair(success: Ordering, read: Access, failure: Ordering) -> (Ordering, Ordering) {
    (
        mutate_ordering(Access::Update, success),
        mutate_ordering(read, failure),
    )
}

pub(crate) mod fences {
    use super::{Access, Ordering, backend, mutate_ordering};
    pub(crate) use backend::fences::is_available;

    #[track_caller]
    pub(crate) fn run_light_fence() {
        is_fence_kept().then(backend::fences::run_light_fence);
    }

    #[track_caller]
    pub(crate) fn run_heavy_fence() {
        is_fence_kept().then(backend::fences::run_heavy_fence);
    }

    #[track_caller]
    fn is_fence_kept() -> bool {
        mutate_ordering(Access::Fence, Ordering::SeqCst) == Ordering::SeqCst
    }
}
