//! The series of one gate, with a bound on the number of workspace labels.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use metrics::{counter, describe_counter};
use once_cell::race::OnceBox;

use super::counts::Event;
use super::series::{JOBS_TOTAL, Series};
use crate::admission::Demand;
use crate::fabric::Capacity;

pub(super) const DEFAULT_MAX_WORKSPACE_LABELS: usize = 32;
/// The label of the workspaces that have none of their own.
const OTHER_WORKSPACES: &str = "_other";
const REFUSED_TOTAL: &str = "vcore_refused_total";

const DEFAULT_INDEX: usize = 0;
const OTHER_INDEX: usize = 1;
const FIRST_NAMED_INDEX: usize = 2;

pub(super) struct Registry {
    gate: Arc<str>,
    /// From `FIRST_NAMED_INDEX` on, an insert-only hash table with linear probing that is at most
    /// half full.
    slots: Box<[OnceBox<Series>]>,
    hasher: foldhash::fast::RandomState,
    unused_label_count: AtomicUsize,
}

impl Registry {
    pub fn new(gate: &Arc<str>, max_workspace_labels: usize) -> Self {
        let fixed_slots = [Capacity::DEFAULT_WORKSPACE, OTHER_WORKSPACES]
            .map(|label| OnceBox::with_value(Series::new(gate, label)));
        let table_length = (2 * max_workspace_labels).next_power_of_two();
        let table = (0..table_length).map(|_| OnceBox::new());
        Self {
            gate: Arc::clone(gate),
            slots: fixed_slots.into_iter().chain(table).collect(),
            hasher: foldhash::fast::RandomState::default(),
            unused_label_count: AtomicUsize::new(max_workspace_labels),
        }
    }

    /// Counts an event of a job, and returns the index of its series. A refused job gets no new
    /// label, so that invalid names use up none.
    #[inline(always)]
    pub fn count_event(&self, demand: &Demand<'_>, event: Event) -> usize {
        let is_accepted = matches!(event, Event::Admitted | Event::Queued);
        let index = self.find_series_index(demand, is_accepted);
        self.get_series(index)
            .counts
            .increment(demand.priority, event);
        index
    }

    #[inline]
    pub fn get_series(&self, index: usize) -> &Series {
        (self.slots[index].get()).expect("`find_series_index` returned `index`")
    }

    #[inline(always)]
    pub fn find_series_index(&self, demand: &Demand<'_>, may_insert: bool) -> usize {
        match demand.workspace.as_deref() {
            None | Some(Capacity::DEFAULT_WORKSPACE) => DEFAULT_INDEX,
            Some(name) => (self.find_named_index(name, may_insert)).unwrap_or(OTHER_INDEX),
        }
    }

    fn find_named_index(&self, name: &str, may_insert: bool) -> Option<usize> {
        let hash = self.hasher.hash_one(name) as usize;
        let mask = self.slots.len() - FIRST_NAMED_INDEX - 1;
        for probe_count in 0..=mask {
            let index = FIRST_NAMED_INDEX + (hash.wrapping_add(probe_count) & mask);
            let slot = &self.slots[index];
            if slot.get().is_none() {
                let is_valid = may_insert && name.chars().nth(Capacity::MAX_NAME_CHARS).is_none();
                if !is_valid || !self.try_reserve_label() {
                    return None;
                }
                if slot.set(Series::new(&self.gate, name)).is_err() {
                    self.unused_label_count.fetch_add(1, Ordering::Relaxed);
                }
            }
            if slot.get().is_some_and(|series| *series.workspace == *name) {
                return Some(index);
            }
        }
        None
    }

    fn try_reserve_label(&self) -> bool {
        // It retries only when another thread has changed the count.
        let decrement = |count: usize| count.checked_sub(1);
        self.unused_label_count
            .try_update(Ordering::Relaxed, Ordering::Relaxed, decrement)
            .is_ok()
    }

    pub fn iter_series(&self) -> impl Iterator<Item = &Series> {
        self.slots.iter().filter_map(OnceBox::get)
    }

    /// Adds the increases since the last call, so that a later registry of the same gate continues
    /// the same counters.
    pub fn publish_counters(&self) {
        describe_counter!(
            JOBS_TOTAL,
            "Jobs by outcome: admitted, or the cause of their refusal"
        );
        for event in Event::iter_all() {
            let increase = self
                .iter_series()
                .map(|series| series.publish_event(event))
                .sum();
            let (name, help, cause) = match event {
                Event::Admitted => ("vcore_admitted_total", "Jobs started", None),
                Event::Queued => ("vcore_queued_total", "Jobs that were queued", None),
                Event::Interrupted => (
                    "vcore_interrupted_total",
                    "Jobs cancelled while running",
                    None,
                ),
                Event::BadWorkspace | Event::Refused(_) => (
                    REFUSED_TOTAL,
                    "Jobs that never started",
                    event.get_outcome_label(),
                ),
            };
            describe_counter!(name, help);
            let gate = Arc::clone(&self.gate);
            match cause {
                Some(cause) => counter!(name, "gate" => gate, "cause" => cause).increment(increase),
                None => counter!(name, "gate" => gate).increment(increase),
            }
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // Otherwise the events since the last `publish` would be lost.
        self.publish_counters();
    }
}
