//! Loading memory before it is needed. No result depends on it.

use std::ptr;

const CACHE_LINE_BYTES: usize = 64;

/// Starts to load `length` bytes from `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_range(address: usize, length: usize) {
    if address == 0 {
        return;
    }
    let start = ptr::without_provenance::<u8>(address);
    for offset in (0..length).step_by(CACHE_LINE_BYTES) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    }
}

/// Requests exclusive ownership of the cache line of `value`. Without this, a load and then a write
/// of a line that another CPU has modified take two transfers.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(value: &T) {
    branches::prefetch_write_data::<T, 0>(value);
}
