//! Fixed bounds, which both the checks and their error messages use.

/// A [`PagedArray`](super::paged_array::PagedArray) holds slightly more.
pub(super) const MAX_WORKSPACES: u32 = 16_000_000;
pub(super) const MAX_NAME_CHARS: usize = 256;
pub(super) const MAX_POOL_NODES: u32 = 200;
