//! The cells that hold queued jobs, and the rings that they form.

use std::sync::atomic::Ordering;

use super::waiter::{TicketNumber, Waiter, WaiterAttributes};
use crate::gate::state_word::STAMP_BITS;
use crate::sync::oneshot::{Sender, SenderSlot, SlotGuard};
use crate::sync::{AtomicU64, IS_MODEL, Lazy, prefetch};

/// Cells are allocated a page at a time. Ring 0 is one page.
const CELLS_PER_PAGE: usize = if IS_MODEL { 2 } else { 16 };
/// Enough for the maximum queue length.
pub(super) const RING_COUNT: usize = if IS_MODEL { 6 } else { 11 };
/// The size of an executor's task header and a small future.
const TASK_PREFETCH_BYTES: usize = 256;

/// Set in a cell's key once the job has been granted, until the granting thread removes it.
const GRANTED_FLAG: u64 = 1 << 63;

#[inline]
pub(super) fn get_ring_size(ring_index: usize) -> usize {
    CELLS_PER_PAGE << (2 * ring_index)
}

/// Returns how many jobs a ring may hold. The unused cells bound the average search for one.
#[inline]
pub(super) fn get_ring_capacity(ring_index: usize) -> u32 {
    let size = get_ring_size(ring_index) as u32;
    size - size.div_ceil(32)
}

/// Holds one queued job. The attributes are valid if the key is the same before and after reading.
pub(super) struct Cell {
    slot: SenderSlot,
    attributes: [AtomicU64; 3],
    /// The data pointer of the job's first waker, which for most executors is the task. It is only
    /// prefetched, so model checkers need not see it.
    task_address: std::sync::atomic::AtomicUsize,
}

/// An empty cell to which one thread has exclusive access.
pub(super) struct VacantCell<'a> {
    cell: &'a Cell,
    guard: SlotGuard<'a>,
}

impl Cell {
    fn new() -> Self {
        Self {
            slot: SenderSlot::new(),
            attributes: std::array::from_fn(|_| AtomicU64::new(0)),
            task_address: 0.into(),
        }
    }

    #[inline]
    pub(super) fn try_lock_vacant(&self) -> Option<VacantCell<'_>> {
        let guard = self.slot.try_lock_empty()?;
        Some(VacantCell { cell: self, guard })
    }

    /// Returns the ticket of the job here, unless it has been granted.
    #[inline]
    pub(super) fn load_ticket(&self) -> Option<TicketNumber> {
        let key = self.slot.load_key();
        (SenderSlot::MIN_KEY..GRANTED_FLAG)
            .contains(&key)
            .then_some(TicketNumber(key))
    }

    /// Returns `None` if `ticket`, which the caller loaded from this cell, is no longer here.
    #[inline]
    pub(super) fn load_waiter(&self, ticket: TicketNumber) -> Option<Waiter> {
        // `Acquire`: if these are a later job's, the load of the key below shows that.
        let load_word = |index: usize| self.attributes[index].load(Ordering::Acquire);
        let attributes = WaiterAttributes::decode(std::array::from_fn(load_word));
        (self.slot.load_key() == ticket.0).then_some(Waiter { ticket, attributes })
    }

    /// Hides the job from dispatchers if `stamp` is the low bits of its ticket.
    #[inline]
    pub(super) fn mark_granted(&self, stamp: u64) {
        if let Some(ticket) = self.load_ticket()
            && ticket.0 % (1 << STAMP_BITS) == stamp
        {
            self.slot.replace_key(ticket.0, ticket.0 | GRANTED_FLAG);
        }
    }

    /// Removes the job, unless it is marked as granted. The one caller that succeeds decides it.
    #[inline]
    pub(super) fn take_waiting(&self, ticket: TicketNumber) -> Option<Sender> {
        self.slot.take_sender(ticket.0)
    }

    /// Removes the job for the thread that granted it, whether or not it has been marked.
    #[inline]
    pub(super) fn take_granted(&self, ticket: TicketNumber) -> Option<Sender> {
        (self.take_waiting(ticket)).or_else(|| self.slot.take_sender(ticket.0 | GRANTED_FLAG))
    }

    /// Starts to load the memory that granting this job will access.
    #[inline]
    pub(super) fn prefetch_job(&self) {
        self.slot.prefetch_channel();
        let address = self.task_address.load(Ordering::Relaxed);
        prefetch::prefetch_range(address, TASK_PREFETCH_BYTES);
    }
}

impl VacantCell<'_> {
    #[inline]
    pub(super) fn store_job(self, waiter: &Waiter, task_address: usize, sender: Sender) {
        let cell = self.cell;
        for (word, value) in cell.attributes.iter().zip(waiter.attributes.encode()) {
            // `Release`: a reader that sees one of these also sees that the previous job has left.
            word.store(value, Ordering::Release);
        }
        cell.task_address.store(task_address, Ordering::Relaxed);
        self.guard.store_sender(waiter.ticket.0, sender);
    }
}

pub(super) struct Page([Cell; CELLS_PER_PAGE]);

impl Page {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Cell::new()))
    }

    #[inline]
    pub(super) fn get_cell(&self, sequence: u64) -> &Cell {
        &self.0[sequence as usize % CELLS_PER_PAGE]
    }
}

/// A power of two of pages, each allocated when a job first uses it.
pub(super) struct Ring(Box<[Lazy<Page>]>);

impl Ring {
    fn new(ring_index: usize) -> Self {
        let page_count = get_ring_size(ring_index) / CELLS_PER_PAGE;
        Self((0..page_count).map(|_| Lazy::new()).collect())
    }

    #[inline]
    fn get_page(&self, sequence: u64) -> &Lazy<Page> {
        &self.0[(sequence / CELLS_PER_PAGE as u64) as usize & (self.0.len() - 1)]
    }
}

/// The rings after the first. They last until the queue is next empty.
pub(super) struct OverflowRings {
    pub(super) generation: u64,
    rings: [Lazy<Ring>; RING_COUNT - 1],
}

impl OverflowRings {
    pub(super) fn new(generation: u64) -> Self {
        Self {
            generation,
            rings: std::array::from_fn(|_| Lazy::new()),
        }
    }

    #[inline]
    pub(super) fn get_cell(&self, ticket: TicketNumber) -> Option<&Cell> {
        let ring = self.rings.get(ticket.get_ring_index() - 1)?.get()?;
        let sequence = ticket.get_sequence();
        Some(ring.get_page(sequence).get()?.get_cell(sequence))
    }

    #[inline]
    pub(super) fn get_or_create_cell(&self, ticket: TicketNumber) -> &Cell {
        let (ring_index, sequence) = (ticket.get_ring_index(), ticket.get_sequence());
        let ring = self.rings[ring_index - 1].get_or_init(|| Ring::new(ring_index));
        (ring.get_page(sequence).get_or_init(Page::new)).get_cell(sequence)
    }
}
