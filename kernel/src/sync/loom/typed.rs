//! The standard atomics' methods, over a checker's own 64-bit `memory::Location`.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering;

use super::memory::{Location, Raw};

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

/// A value kept in the top of 64 bits, where it wraps and compares as it does in its own type.
pub(crate) trait Bits: Copy {
    fn pack(self) -> u64;
    fn unpack(bits: u64) -> Self;
}

macro_rules! integer_bits {
    ($($integer:ty),*) => {$(
        impl Bits for $integer {
            fn pack(self) -> u64 {
                (self as u64) << (u64::BITS - Self::BITS)
            }

            fn unpack(bits: u64) -> Self {
                (bits >> (u64::BITS - Self::BITS)) as Self
            }
        }
    )*};
}

integer_bits!(u32, u64, usize);

impl Bits for bool {
    fn pack(self) -> u64 {
        self.into()
    }

    fn unpack(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Bits for *mut T {
    fn pack(self) -> u64 {
        self.expose_provenance().pack()
    }

    fn unpack(bits: u64) -> Self {
        ptr::with_exposed_provenance_mut(usize::unpack(bits))
    }
}

pub(crate) struct Atomic<T>(Location, PhantomData<fn() -> T>);

impl<T: Bits + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Bits> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Location::new(value.pack()), PhantomData)
    }

    pub(crate) fn load(&self, ordering: Ordering) -> T {
        T::unpack(self.0.read(ordering))
    }

    /// A swap, since loom can let a later read-modify-write miss a racing store.
    pub(crate) fn store(&self, value: T, ordering: Ordering) {
        let ordering_of_store = match ordering {
            Ordering::SeqCst | Ordering::AcqRel => Ordering::Release,
            weaker => weaker,
        };
        let access = |raw: &Raw| Ok(raw.swap(value.pack(), ordering_of_store));
        let _ = self
            .0
            .modify((ordering, ordering), access, |_| value.pack());
    }

    pub(crate) fn swap(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::swap, |_, new| new)
    }

    pub(crate) fn fetch_add(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::fetch_add, u64::wrapping_add)
    }

    pub(crate) fn fetch_sub(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::fetch_sub, u64::wrapping_sub)
    }

    pub(crate) fn fetch_max(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::fetch_max, u64::max)
    }

    pub(crate) fn fetch_or(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::fetch_or, |old, bits| old | bits)
    }

    pub(crate) fn fetch_and(&self, value: T, ordering: Ordering) -> T {
        self.apply(value, ordering, Raw::fetch_and, |old, bits| old & bits)
    }

    pub(crate) fn compare_exchange(
        &self,
        from: T,
        to: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let access = |raw: &Raw| raw.compare_exchange(from.pack(), to.pack(), success, failure);
        let outcome = self.0.modify((success, failure), access, |_| to.pack());
        outcome.map(T::unpack).map_err(T::unpack)
    }

    pub(crate) fn update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> T,
    ) -> T {
        let (Ok(old) | Err(old)) = self.try_update(success, failure, |old| Some(change(old)));
        old
    }

    pub(crate) fn try_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut current = self.load(failure);
        // A retry means that another thread wrote.
        while let Some(changed) = change(current) {
            match self.compare_exchange(current, changed, success, failure) {
                Ok(old) => return Ok(old),
                Err(newer) => current = newer,
            }
        }
        Err(current)
    }

    fn apply(
        &self,
        operand: T,
        ordering: Ordering,
        access: fn(&Raw, u64, Ordering) -> u64,
        new: fn(u64, u64) -> u64,
    ) -> T {
        let operand = operand.pack();
        let (Ok(old) | Err(old)) = self.0.modify(
            (ordering, ordering),
            |raw| Ok(access(raw, operand, ordering)),
            |old| new(old, operand),
        );
        T::unpack(old)
    }
}
