//! Reading a gate's state.

use super::dispatch::Dispatcher;
use super::raw_gate::{RawGate, State};
use crate::gate::state_word::Mode;

/// A gate's state. Each value was true at some instant of the call that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// The cores of running jobs, and of granted tickets that have not been collected.
    pub in_use: u32,
    /// The number of queued jobs.
    pub queued: u32,
    /// The current ceiling.
    pub ceiling: u32,
    /// The current queue limit.
    pub queue_limit: u32,
    /// The part of the ceiling that this gate may use: all of it, unless a share was set.
    pub share: u32,
    /// Whether the gate is closed.
    pub closed: bool,
}

impl RawGate {
    pub(in crate::gate) fn take_snapshot(&self) -> Snapshot {
        let State { word, limits } = self.read_shards().unwrap_or_else(|| self.load_state());
        let counter = self.queue.load_counter();
        Snapshot {
            in_use: word.get_in_use(),
            queued: counter.get_length(),
            ceiling: limits.get_ceiling(),
            queue_limit: counter.get_limit(),
            share: limits.get_share(),
            closed: limits.is_closed(),
        }
    }

    /// Reads a sharded gate without merging it.
    fn read_shards(&self) -> Option<State> {
        let State { word, limits } = self.load_state_in(Mode::Sharded)?;
        let free_cores = self.shards.get()?.count_free_cores(self.get_epoch(word))?;
        Some(State {
            word: word.to_merged(free_cores),
            limits,
        })
    }

    pub(in crate::gate) fn is_closed(&self) -> bool {
        self.limits.load().is_closed() && self.load_state().limits.is_closed()
    }

    /// Returns the ticket numbers of the waiting jobs, in the order in which they would be granted
    /// if no other job arrived.
    pub(crate) fn list_in_grant_order(&self) -> Vec<u64> {
        let mut dispatcher = Dispatcher::new(self);
        self.refresh_view(&mut dispatcher.view);
        let mut tickets = Vec::new();
        if dispatcher.view.get_counter().needs_policy() {
            let mut index = dispatcher.synchronize_index().0.clone();
            dispatcher.return_index();
            while let Some(selection) = index.select_next(&dispatcher.view, &self.settings.clock) {
                tickets.push(selection.ticket.0);
                index.record_grant(selection);
            }
        } else {
            tickets.extend(
                dispatcher
                    .view
                    .iter_waiters(0)
                    .map(|waiter| waiter.ticket.0),
            );
            tickets.sort_unstable();
        }
        tickets
    }
}
