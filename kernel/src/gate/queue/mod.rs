//! The queued jobs, in order of arrival.
//!
//! A job has a ticket number, which names a *ring* and a cell in it. A new job skips the numbers
//! whose cells are occupied, and a job that leaves frees its cell wherever it is. Numbers are never
//! reused, so a number without a job is simply a gap.
//!
//! Each ring is four times the size of the one before. New jobs go to the first ring that is large
//! enough for the longest queue since it was last empty. When the queue empties, all rings but the
//! first are freed.

mod counter;
mod ring;
mod view;
mod waiter;
mod waiter_queue;

pub(super) use self::counter::{MAX_LENGTH, QueueCounter};
pub(super) use self::view::{PushedJob, QueueView};
pub(super) use self::waiter::{OutcomeCode, TicketNumber, Waiter, WaiterAttributes};
pub(super) use self::waiter_queue::{QueueVersion, WaiterQueue};
