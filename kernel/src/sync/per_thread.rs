//! One value for each thread, on cache lines of its own.

use crossbeam_utils::CachePadded;

use crate::sys::{self, Lazy, MAX_THREAD_INDEXES};

/// Threads take the lowest free indexes, so most processes use only the inline slots.
const INLINE_SLOT_COUNT: usize = if sys::IS_MODEL { 2 } else { 8 };
const SLOTS_PER_PAGE: usize = MAX_THREAD_INDEXES.isqrt();

type Slot<T> = Lazy<CachePadded<T>>;
type Page<T> = [Slot<T>; SLOTS_PER_PAGE];

/// An index that no other live thread has. Its holder is the only writer of that index's values.
/// When a thread exits, its index and its values pass to a later thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadIndex(usize);

impl ThreadIndex {
    /// Returns `None` in a thread-local destructor that runs after the index was released, or if
    /// `MAX_THREAD_INDEXES` live threads have one.
    #[inline(always)]
    pub(crate) fn get_current() -> Option<Self> {
        sys::get_thread_index().map(Self)
    }

    pub(crate) fn to_usize(self) -> usize {
        self.0
    }
}

/// One `T` for each thread index, allocated on first use.
pub(crate) struct PerThread<T> {
    inline_slots: [Slot<T>; INLINE_SLOT_COUNT],
    pages: Lazy<[Lazy<Page<T>>; SLOTS_PER_PAGE]>,
}

impl<T> PerThread<T> {
    /// Returns the calling thread's value if it exists. It assigns no index and allocates nothing.
    #[inline(always)]
    pub(crate) fn get_current(&self) -> Option<&T> {
        self.get(sys::peek_thread_index())
    }

    /// Returns the value of any thread, by [`ThreadIndex::to_usize`].
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        match self.inline_slots.get(index) {
            Some(slot) => slot.get().map(|value| &**value),
            None => self.get_paged(index),
        }
    }

    #[cold]
    #[inline(never)]
    fn get_paged(&self, index: usize) -> Option<&T> {
        let page = self.pages.get()?.get(index / SLOTS_PER_PAGE)?;
        page.get()?[index % SLOTS_PER_PAGE]
            .get()
            .map(|value| &**value)
    }

    #[inline(always)]
    pub(crate) fn get_or_init(&self, index: ThreadIndex, create: impl FnOnce() -> T) -> &T {
        match self.inline_slots.get(index.0).and_then(Lazy::get) {
            Some(value) => value,
            None => self.get_or_init_slow(index.0, create),
        }
    }

    #[inline(never)]
    fn get_or_init_slow(&self, index: usize, create: impl FnOnce() -> T) -> &T {
        let slot = self.inline_slots.get(index).unwrap_or_else(|| {
            let page = &self.pages.get_or_init(new_lazy_array)[index / SLOTS_PER_PAGE];
            &page.get_or_init(new_lazy_array)[index % SLOTS_PER_PAGE]
        });
        slot.get_or_init(|| CachePadded::new(create()))
    }

    /// Iterates over the values that exist, those of exited threads included.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let pages = self.pages.get().into_iter().flatten().filter_map(Lazy::get);
        let slots = self.inline_slots.iter().chain(pages.flatten());
        slots.filter_map(Lazy::get).map(|value| &**value)
    }
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self {
            inline_slots: new_lazy_array(),
            pages: Lazy::new(),
        }
    }
}

fn new_lazy_array<T, const LENGTH: usize>() -> [Lazy<T>; LENGTH] {
    std::array::from_fn(|_| Lazy::new())
}
