//! Allocation of the job table's slots.
//!
//! Each thread caches a few free slots, so that allocating and freeing one needs no
//! read-modify-write. The rest are on one lock-free stack. Memory follows the peak number of jobs.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;

use crossbeam_utils::CachePadded;

use super::id::JobId;
use super::slot::Slot;
use crate::fabric::paged_array::{INDEX_BITS, PagedArray};
use crate::sync::{AtomicU64, AtomicUsize, IS_MODEL, PerThread, ThreadIndex};

const LOCAL_CAPACITY: usize = if IS_MODEL { 1 } else { 64 };
/// The slots that move between a thread's list and the global one at a time. A thread that only
/// releases jobs would otherwise contend with the admitting thread for every slot.
const BATCH_SIZE: usize = LOCAL_CAPACITY.div_ceil(2);

/// A link is a slot's index plus one, so that zero ends a list.
const LINK_MASK: u64 = (1 << INDEX_BITS) - 1;

/// The ids that one thread's free slots will give their next jobs. Only that thread accesses them.
struct LocalFreeList {
    length: AtomicUsize,
    ids: [AtomicU64; LOCAL_CAPACITY],
}

impl LocalFreeList {
    fn new() -> Self {
        Self {
            length: AtomicUsize::new(0),
            ids: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    #[inline(always)]
    fn pop(&self) -> Option<JobId> {
        let last_index = self.length.load(Ordering::Relaxed).wrapping_sub(1);
        let id = self.ids.get(last_index)?.load(Ordering::Relaxed);
        self.length.store(last_index, Ordering::Relaxed);
        Some(JobId(id))
    }

    /// Returns `false` if the list is full.
    #[inline(always)]
    fn try_push(&self, id: JobId) -> bool {
        let length = self.length.load(Ordering::Relaxed);
        let Some(entry) = self.ids.get(length) else {
            return false;
        };
        entry.store(id.0, Ordering::Relaxed);
        self.length.store(length + 1, Ordering::Relaxed);
        true
    }
}

pub(super) struct SlotAllocator {
    pub(super) slots: PagedArray<Slot>,
    local_lists: PerThread<LocalFreeList>,
    /// The link to the first free slot, below a version. A pop could go wrong only by stalling
    /// through exactly 2^40 changes.
    global_head: CachePadded<AtomicU64>,
    /// Random and below half the range, so that the ids of two capacities differ.
    first_generation: u64,
}

fn replace_link(head: u64, link: u32) -> u64 {
    (head | LINK_MASK).wrapping_add(1) | u64::from(link)
}

impl SlotAllocator {
    pub(super) fn new() -> Self {
        Self {
            slots: PagedArray::new(),
            local_lists: PerThread::default(),
            global_head: CachePadded::default(),
            first_generation: RandomState::new().hash_one(()) >> (INDEX_BITS + 1),
        }
    }

    fn get_or_create_local_list(&self) -> Option<&LocalFreeList> {
        Some((self.local_lists).get_or_init(ThreadIndex::get_current()?, LocalFreeList::new))
    }

    /// Allocates a slot, and returns the id of its next job.
    #[inline(always)]
    pub(super) fn allocate(&self) -> JobId {
        match self.local_lists.get_current().and_then(LocalFreeList::pop) {
            Some(id) => id,
            None => self.allocate_slow(),
        }
    }

    /// Frees the slot of the removed job `id`.
    #[inline(always)]
    pub(super) fn free(&self, id: JobId) {
        if let Some(next_id) = id.get_successor()
            && !(self.local_lists.get_current()).is_some_and(|list| list.try_push(next_id))
        {
            self.free_slow(next_id);
        }
    }

    /// Pops a batch from the global list into the thread's own, or creates a slot.
    #[cold]
    fn allocate_slow(&self) -> JobId {
        let local_list = self.get_or_create_local_list();
        // A thread that has just been assigned its index takes over that index's list.
        if let Some(id) = local_list.and_then(LocalFreeList::pop) {
            return id;
        }
        let max_count = local_list.map_or(1, |_| BATCH_SIZE);
        let mut indexes = [0; BATCH_SIZE];
        let mut head = self.global_head.load(Ordering::Acquire);
        // A retry means that another thread allocated or freed a slot.
        while head & LINK_MASK != 0 {
            let (mut link, mut count) = ((head & LINK_MASK) as u32, 0);
            // A link that another thread has changed since `head` was read fails the exchange.
            while let Some(slot) = self.slots.get(link.wrapping_sub(1))
                && count < max_count
            {
                indexes[count] = link - 1;
                (link, count) = (slot.next_free.load(Ordering::Relaxed), count + 1);
            }
            let new_head = replace_link(head, link);
            match self.global_head.compare_exchange(
                head,
                new_head,
                Ordering::Acquire,
                Ordering::Acquire,
            ) {
                Ok(_) => return self.cache_batch(local_list, &indexes[..count]),
                Err(actual) => head = actual,
            }
        }
        JobId::new(self.slots.push_default(), self.first_generation)
    }

    /// Returns the next id of the first slot, and caches those of the rest.
    fn cache_batch(&self, local_list: Option<&LocalFreeList>, indexes: &[u32]) -> JobId {
        let get_next_id =
            |index| JobId::new(index, self.slots[index].load_state().get_generation());
        if let Some(list) = local_list {
            for &index in &indexes[1..] {
                list.try_push(get_next_id(index));
            }
        }
        get_next_id(indexes[0])
    }

    /// If the thread's list is full, pushes the slot of `next_id` and a batch onto the global list.
    #[cold]
    fn free_slow(&self, next_id: JobId) {
        let local_list = self.get_or_create_local_list();
        if local_list.is_some_and(|list| list.try_push(next_id)) {
            return;
        }
        let last_index = next_id.get_slot_index();
        let mut first_index = last_index;
        for id in std::iter::from_fn(|| local_list?.pop()).take(BATCH_SIZE - 1) {
            let slot = &self.slots[id.get_slot_index()];
            slot.next_free.store(first_index + 1, Ordering::Relaxed);
            first_index = id.get_slot_index();
        }
        let mut head = self.global_head.load(Ordering::Relaxed);
        // A retry means that another thread allocated or freed a slot.
        loop {
            self.slots[last_index]
                .next_free
                .store((head & LINK_MASK) as u32, Ordering::Relaxed);
            // Publishes the slots' links and generations to the thread that allocates them.
            let new_head = replace_link(head, first_index + 1);
            match self.global_head.compare_exchange(
                head,
                new_head,
                Ordering::Release,
                Ordering::Relaxed,
            ) {
                Ok(_) => return,
                Err(actual) => head = actual,
            }
        }
    }
}
