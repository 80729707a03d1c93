//! One call's access to the queue: adding, finding and removing jobs.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use super::counter::QueueCounter;
use super::ring::{Cell, OverflowRings, get_ring_size};
use super::waiter::{OutcomeCode, TicketNumber, Waiter, WaiterAttributes};
use super::waiter_queue::{QueueStorage, QueueVersion, WaiterQueue};
use crate::gate::state_word::{AtomicStateWord, STAMP_BITS, StateWord};
use crate::sync::oneshot::{self, Receiver, Sender};
use crate::sync::{AtomicArcGuard, IS_MODEL};

/// How many grants ahead a job is prefetched: about the latency of main memory.
const PREFETCH_DISTANCE: u64 = 8;

/// The result of [`QueueView::push`].
pub(in crate::gate) struct PushedJob {
    pub(in crate::gate) ticket: TicketNumber,
    pub(in crate::gate) receiver: Receiver,
    /// Whether the job was briefly visible under an earlier ticket. It may have blocked other jobs
    /// there, so the caller must dispatch.
    pub(in crate::gate) was_withdrawn: bool,
}

/// Reaches every job that was queued before the last [`refresh`](Self::refresh), and keeps the
/// rings that hold them alive.
pub(in crate::gate) struct QueueView<'a> {
    queue: &'a WaiterQueue,
    tail: u64,
    counter: QueueCounter,
    storage: Option<&'a QueueStorage>,
    overflow: Option<AtomicArcGuard<OverflowRings>>,
}

impl<'a> QueueView<'a> {
    /// Creates a view that reaches no job yet.
    #[inline]
    pub(in crate::gate) fn new(queue: &'a WaiterQueue) -> Self {
        Self {
            queue,
            tail: 0,
            counter: QueueCounter::default(),
            storage: None,
            overflow: None,
        }
    }

    #[inline]
    pub(in crate::gate) fn load(queue: &'a WaiterQueue) -> Self {
        let mut view = Self::new(queue);
        view.refresh();
        view
    }

    /// Loads the tail first, so that the rest is at least as new as every job before it.
    #[inline(always)]
    pub(in crate::gate) fn refresh(&mut self) {
        let tail = self.queue.load_tail();
        self.counter = self.queue.load_counter();
        if tail != self.tail && !self.counter.is_empty() {
            self.storage = self.storage.or_else(|| self.queue.storage.get());
            if self.counter.get_ring_index() > 0 {
                self.overflow = self.storage.map(|storage| storage.overflow.load());
            }
        }
        self.tail = tail;
    }

    #[inline]
    pub(in crate::gate) fn get_counter(&self) -> QueueCounter {
        self.counter
    }

    /// Returns `None` if the view has never reached a job.
    #[inline]
    pub(in crate::gate) fn get_version(&self) -> Option<QueueVersion> {
        Some(QueueVersion {
            queue_id: self.storage?.queue_id,
            tail: self.tail,
            counter: self.counter,
        })
    }

    /// Returns `true` if no ticket has been issued since the last refresh.
    pub(in crate::gate) fn is_current(&self) -> bool {
        self.queue.load_tail() == self.tail
    }

    pub(in crate::gate) fn is_still_full(&self) -> bool {
        self.queue.load_counter().is_full()
    }

    pub(in crate::gate) fn get_tail(&self) -> u64 {
        self.tail
    }

    /// Queues a job in the slot that `reservation` was returned for. `waker` is woken when the job
    /// completes. No job is given a ticket whose low bits equal the granted stamp in `state`.
    #[inline(always)]
    pub(in crate::gate) fn push(
        &mut self,
        reservation: QueueCounter,
        attributes: WaiterAttributes,
        waker: Option<Waker>,
        state: &AtomicStateWord,
    ) -> PushedJob {
        let queue = self.queue;
        let storage = *self
            .storage
            .insert(queue.storage.get_or_init(QueueStorage::new));
        let ring_index = reservation.get_ring_index();
        if ring_index > 0 {
            self.overflow = Some(get_or_create_overflow(
                storage,
                reservation.get_generation(),
            ));
        }
        let overflow = self.get_overflow().filter(|_| ring_index > 0);
        let task_address = waker.as_ref().map_or(0, |waker| waker.data().addr());
        let (mut sender, receiver) = oneshot::create_channel(waker);
        let mut was_withdrawn = false;
        let mut sequence = queue.load_tail();
        // A retry means that the cell holds another job, or that another ticket was issued.
        let ticket = loop {
            let ticket = TicketNumber::new(sequence, ring_index);
            let cell = match overflow {
                Some(rings) => rings.get_or_create_cell(ticket),
                None => storage.first_ring.get_cell(sequence),
            };
            // Checking the tail while the cell is locked keeps a ticket from being used twice.
            if let Some(vacant) = cell.try_lock_vacant()
                && queue.load_tail() <= sequence
                && state.load().get_granted_stamp() != Some(ticket.0 % (1 << STAMP_BITS))
            {
                vacant.store_job(&Waiter { ticket, attributes }, task_address, sender);
                if queue.try_issue(sequence) {
                    break ticket;
                }
                // A dispatcher may have passed this cell while it was empty. So the job cannot
                // stay, unless another thread has granted or removed it.
                match cell.take_waiting(ticket) {
                    Some(taken) => (sender, was_withdrawn) = (taken, true),
                    None => break ticket,
                }
            }
            sequence = queue.load_tail().max(sequence + 1);
        };
        // The reservation keeps the generation from changing, so the rings held here stay current
        // up to this job's ticket. Without them, a tail of 0 makes the next refresh load them.
        self.tail = if ring_index > 0 { sequence + 1 } else { 0 };
        self.counter = reservation;
        PushedJob {
            ticket,
            receiver,
            was_withdrawn,
        }
    }

    /// Marks the job that `word` has granted, so that its stamp can be replaced.
    #[inline(always)]
    pub(in crate::gate) fn mark_granted_job(&self, word: StateWord) {
        if !self.counter.is_empty()
            && let Some(stamp) = word.get_granted_stamp()
            && let Some(cell) = self.get_cell(TicketNumber(stamp))
        {
            cell.mark_granted(stamp);
        }
    }

    #[inline(always)]
    pub(in crate::gate) fn is_waiting(&self, ticket: TicketNumber) -> bool {
        self.get_cell(ticket).and_then(Cell::load_ticket) == Some(ticket)
    }

    /// Returns the job with `ticket` if it is waiting.
    #[inline(always)]
    pub(in crate::gate) fn load_waiter(&self, ticket: TicketNumber) -> Option<Waiter> {
        let cell = self.get_cell(ticket)?;
        (cell.load_ticket() == Some(ticket)).then(|| cell.load_waiter(ticket))?
    }

    /// Removes a waiting job and releases its slot. The one caller that succeeds decides the job.
    #[inline(always)]
    pub(in crate::gate) fn remove(&self, ticket: TicketNumber) -> Option<Sender> {
        let sender = self.get_cell(ticket)?.take_waiting(ticket)?;
        self.queue.release_slot();
        Some(sender)
    }

    /// Completes a waiting job with `outcome`. Returns `false` if it was not waiting.
    pub(in crate::gate) fn complete(&self, ticket: TicketNumber, outcome: OutcomeCode) -> bool {
        self.remove(ticket)
            .map(|sender| sender.send(outcome.0))
            .is_some()
    }

    /// Completes a job whose grant this thread has committed. Returns `false` if the job was
    /// cancelled or dropped first, in which case the caller still holds its cores.
    #[inline(always)]
    pub(in crate::gate) fn deliver_grant(&self, ticket: TicketNumber) -> bool {
        let Some(sender) = self
            .get_cell(ticket)
            .and_then(|cell| cell.take_granted(ticket))
        else {
            return false;
        };
        self.queue.release_slot();
        sender.send(OutcomeCode::GRANTED.0)
    }

    /// Evicts a waiting job, and returns its slot as a reservation for [`Self::push`].
    pub(in crate::gate) fn evict(&self, ticket: TicketNumber) -> Option<QueueCounter> {
        let sender = self.get_cell(ticket)?.take_waiting(ticket)?;
        sender.send(OutcomeCode::EVICTED.0);
        Some(self.queue.counter.enable_policy())
    }

    /// In a long queue, the memory of the jobs behind `ticket` has left the CPU's cache.
    #[inline]
    pub(in crate::gate) fn prefetch_behind(&self, ticket: TicketNumber) {
        let sequence = ticket.get_sequence() + PREFETCH_DISTANCE;
        if !IS_MODEL
            && sequence < self.tail
            && let Some(cell) = self.get_cell(TicketNumber::new(sequence, ticket.get_ring_index()))
        {
            cell.prefetch_job();
        }
    }

    /// Returns the waiting job that was queued first.
    #[inline(always)]
    pub(in crate::gate) fn find_oldest(&self) -> Option<Waiter> {
        if self.counter.is_empty() {
            return None;
        }
        let head = self.queue.load_head();
        // No job can precede one at the head, and most calls find it there.
        if head.get_sequence() < self.tail
            && let Some(waiter) = self.load_waiter(head)
        {
            return Some(waiter);
        }
        self.search_oldest(head)
    }

    /// Moves the head past the job that the caller has granted as the oldest.
    #[inline(always)]
    pub(in crate::gate) fn advance_head(&self, granted: TicketNumber) {
        // A job that lost `try_issue` and has not withdrawn yet may have the same sequence number as
        // the job that won, in another ring.
        let sequence = granted.get_sequence();
        let has_duplicate = (0..self.counter.get_ring_index() + 1)
            .map(|ring_index| TicketNumber::new(sequence, ring_index))
            .any(|ticket| ticket != granted && self.is_waiting(ticket));
        if !has_duplicate {
            (self.queue).store_head(TicketNumber::new(sequence + 1, granted.get_ring_index()));
        }
    }

    #[inline(never)]
    fn search_oldest(&self, head: TicketNumber) -> Option<Waiter> {
        let mut start = head.get_sequence();
        // A retry means that the job found has been decided since.
        let (new_head, oldest) = loop {
            let Some((ticket, cell)) = self.find_lowest_ticket(start..self.tail) else {
                break (TicketNumber::new(self.tail, 0), None);
            };
            if let Some(waiter) = cell.load_waiter(ticket) {
                break (ticket, Some(waiter));
            }
            start = ticket.get_sequence();
        };
        if new_head != head && new_head.get_sequence() >= head.get_sequence() {
            self.queue.store_head(new_head);
        }
        oldest
    }

    /// Visits each cell of the largest ring once at most, however long `sequences` is.
    fn find_lowest_ticket(&self, sequences: Range<u64>) -> Option<(TicketNumber, &Cell)> {
        let last_ring_index = self.counter.get_ring_index();
        let lap_end = sequences.start + get_ring_size(last_ring_index) as u64;
        let mut lowest: Option<(TicketNumber, &Cell)> = None;
        for sequence in sequences.start..sequences.end.min(lap_end) {
            for ring_index in (0..last_ring_index + 1).rev() {
                let position = TicketNumber::new(sequence, ring_index);
                match self.load_ticket_in(position, &sequences) {
                    Some(found) if found.0 == position => return Some(found),
                    Some(found) if lowest.is_none_or(|lowest| found.0 < lowest.0) => {
                        lowest = Some(found)
                    }
                    _ => {}
                }
            }
        }
        lowest
    }

    /// Iterates over the waiting jobs from sequence number `start` on, in no particular order.
    pub(in crate::gate) fn iter_waiters(&self, start: u64) -> impl Iterator<Item = Waiter> {
        let sequences = start.max(self.queue.load_head().get_sequence())..self.tail;
        (0..self.counter.get_ring_index() + 1).flat_map(move |ring_index| {
            let sequences = sequences.clone();
            let lap = sequences.clone().take(get_ring_size(ring_index));
            lap.filter_map(move |sequence| {
                let position = TicketNumber::new(sequence, ring_index);
                let (ticket, cell) = self.load_ticket_in(position, &sequences)?;
                cell.load_waiter(ticket)
            })
        })
    }

    /// Returns the job in the cell that `position` maps to, if its number is among `sequences`.
    #[inline]
    fn load_ticket_in(
        &self,
        position: TicketNumber,
        sequences: &Range<u64>,
    ) -> Option<(TicketNumber, &Cell)> {
        let cell = self.get_cell(position)?;
        let ticket = cell.load_ticket()?;
        sequences
            .contains(&ticket.get_sequence())
            .then_some((ticket, cell))
    }

    #[inline(always)]
    fn get_cell(&self, ticket: TicketNumber) -> Option<&Cell> {
        if ticket.get_ring_index() == 0 {
            Some(self.storage?.first_ring.get_cell(ticket.get_sequence()))
        } else {
            self.get_overflow()?.get_cell(ticket)
        }
    }

    #[inline]
    fn get_overflow(&self) -> Option<&OverflowRings> {
        self.overflow.as_ref()?.as_deref()
    }
}

/// The caller holds a slot, so `generation` is current and any other rings are from the past.
#[inline]
fn get_or_create_overflow(
    storage: &QueueStorage,
    generation: u64,
) -> AtomicArcGuard<OverflowRings> {
    // A retry means that some thread has installed or removed rings.
    loop {
        let current = storage.overflow.load();
        if current
            .as_ref()
            .is_some_and(|rings| rings.generation == generation)
        {
            return current;
        }
        std::hint::cold_path();
        let rings = Arc::new(OverflowRings::new(generation));
        storage.overflow.replace_if_current(&current, Some(rings));
    }
}
