//! An append-only array whose elements never move. Appending and reading are lock-free.

use std::sync::atomic::Ordering;

use crate::sync::{AtomicU32, IS_MODEL, Lazy};

/// The number of bits in an index.
pub(super) const INDEX_BITS: u32 = 24;

/// An index is a page number followed by an offset of this many bits. Threads that race to allocate
/// a page each allocate one, so pages stay near a megabyte.
const OFFSET_BITS: u32 = 14;

const PAGE_COUNT: usize = if IS_MODEL {
    8
} else {
    1 << (INDEX_BITS - OFFSET_BITS)
};

/// Indexes start at 0 and increase with each [`push_default`](Self::push_default), with gaps.
pub(super) struct PagedArray<T> {
    pages: [Lazy<Box<[T]>>; PAGE_COUNT],
    length: AtomicU32,
}

/// Page lengths double from 1 up to the maximum.
fn get_page_length(page: u32) -> u32 {
    1 << page.min(OFFSET_BITS)
}

/// Returns the index of the element that has `position` elements before it.
fn compute_index(position: u32) -> u32 {
    let rank = position + 1;
    let page = rank.ilog2().min(OFFSET_BITS - 1) + (rank >> OFFSET_BITS);
    page << OFFSET_BITS | (rank % get_page_length(page))
}

impl<T: Default> PagedArray<T> {
    pub(super) fn new() -> Self {
        Self {
            pages: std::array::from_fn(|_| Lazy::new()),
            length: AtomicU32::new(0),
        }
    }

    /// Appends a default element and returns its index.
    pub(super) fn push_default(&self) -> u32 {
        let index = compute_index(self.length.fetch_add(1, Ordering::Relaxed));
        let page = index >> OFFSET_BITS;
        let allocate_page = || (0..get_page_length(page)).map(|_| T::default()).collect();
        self.pages[page as usize].get_or_init(allocate_page);
        index
    }
}

impl<T> PagedArray<T> {
    pub(super) fn len(&self) -> u32 {
        self.length.load(Ordering::Relaxed)
    }

    /// Accepts any index, including one that `push_default` never returned.
    #[inline(always)]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        let page = self.pages.get((index >> OFFSET_BITS) as usize)?.get()?;
        page.get(index as usize % (1 << OFFSET_BITS))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let indexes = (0..self.len()).map(compute_index);
        indexes.filter_map(|index| Some((index, self.get(index)?)))
    }
}

impl<T> std::ops::Index<u32> for PagedArray<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("`push_default` returned the index")
    }
}
