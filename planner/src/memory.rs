//! Fallible growth for the vectors whose length follows the input.

use sysinfo::System;

/// Smaller allocations are not compared with the available memory.
const MIN_CHECKED_BYTES: usize = 64 << 20;

/// An allocation exceeds the memory that is available to the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the history exceeds the memory limit: cannot allocate {} MiB; use a shorter history",
    .byte_count >> 20
)]
pub struct OutOfMemory {
    /// The size of the allocation.
    pub byte_count: usize,
}

/// Like [`Vec::push`], but returns an error where that would abort.
#[inline]
pub(crate) fn try_push<T>(vector: &mut Vec<T>, value: T) -> Result<(), OutOfMemory> {
    try_reserve(vector, 1)?;
    vector.push(value);
    Ok(())
}

/// Like [`Vec::reserve`], but returns an error where that would abort.
#[inline]
pub(crate) fn try_reserve<T>(vector: &mut Vec<T>, additional: usize) -> Result<(), OutOfMemory> {
    if vector.capacity() - vector.len() >= additional {
        return Ok(());
    }
    grow_vector(vector, additional.max(vector.len()))
}

#[cold]
fn grow_vector<T>(vector: &mut Vec<T>, additional: usize) -> Result<(), OutOfMemory> {
    let byte_count = (vector.len().saturating_add(additional)).saturating_mul(size_of::<T>());
    // With overcommit the allocation succeeds, and the kernel kills the process on first use.
    if byte_count >= MIN_CHECKED_BYTES && byte_count as u64 > get_available_bytes() {
        return Err(OutOfMemory { byte_count });
    }
    let result = vector.try_reserve_exact(additional);
    result.map_err(|_| OutOfMemory { byte_count })
}

fn get_available_bytes() -> u64 {
    // Without statistics, only the allocator can report exhaustion.
    let Ok(mut system) = System::new() else {
        return u64::MAX;
    };
    system.refresh_memory();
    // A cgroup's `free_memory` excludes the page cache, which is reclaimable.
    let cgroup_bytes = system.cgroup_limits().map_or(u64::MAX, |limits| {
        limits.total_memory.saturating_sub(limits.rss)
    });
    system.available_memory().min(cgroup_bytes)
}
