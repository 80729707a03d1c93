//! Checks a history against the sequential model.
//!
//! The search is Wing and Gong's with Lowe's memoization, extended with internal transitions: the
//! grants and rejections that a concurrent call leaves to be done.

mod relaxation;
mod search;
mod step;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::config::QueuePolicy;
use crate::history::{Call, Event, History};
use crate::model::Model;
use relaxation::{JobLifetime, Relaxation};
use search::find_linearization;
use step::Step;

/// How closely a history follows the sequential model, strictest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consistency {
    /// Each call, with every grant that it causes, took effect at one instant.
    Linearizable,
    /// It is linearizable once overlapping calls are split into steps, and may be rejected for
    /// the cores and queue slots that other calls in flight hold. Under [`QueuePolicy::Fair`],
    /// tenants of one priority may be served in any order.
    Relaxed,
}

/// A history that the contract does not allow. It displays as a table of calls.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The history.
    pub history: History,
    /// The index of the first event that the longest valid linearization cannot include.
    pub event_index: usize,
    /// The model's state after that linearization.
    pub model: Model,
}

impl Violation {
    /// Returns the call at [`event_index`](Self::event_index).
    pub fn get_call(&self) -> Call {
        self.history.events[self.event_index].call
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.history.format_table(Some(self.event_index)))?;
        write!(
            f,
            "the contract does not allow the marked event; model state: {}",
            self.model
        )
    }
}

impl std::error::Error for Violation {}

/// Returns the strictest consistency that `history` has.
///
/// # Errors
/// It does not have `required`.
pub fn check_history(
    history: &History,
    required: Consistency,
) -> Result<Consistency, Box<Violation>> {
    let mut model = Model::new(history.config);
    let violation = match find_linearization(history, model.clone(), |event| {
        list_atomic_steps(history, event)
    }) {
        Ok(()) => return Ok(Consistency::Linearizable),
        Err(violation) => violation,
    };
    if required == Consistency::Linearizable || !history.has_overlap() {
        return Err(violation);
    }
    let lifetimes = JobLifetime::list_all(history);
    model.queue.disable_fair_tags();
    find_linearization(history, model, |event| {
        list_relaxed_steps(history, event, &lifetimes)
    })?;
    Ok(Consistency::Relaxed)
}

fn list_relaxed_steps(history: &History, event: &Event, lifetimes: &[JobLifetime]) -> Vec<Step> {
    if history.is_concurrent(event) {
        return Step::split_call(event.call, Relaxation::compute(event, history, lifetimes));
    }
    let is_read_only = matches!(event.call, Call::Poll { .. } | Call::Snapshot(_));
    if is_read_only || history.config.queue_policy == QueuePolicy::Fifo {
        return vec![Step::Atomic(event.call)];
    }
    // Several jobs may be next in order, so the search must try each as an internal transition.
    let steps = Step::split_call(event.call, Relaxation::default());
    [vec![Step::Quiesce], steps, vec![Step::Quiesce]].concat()
}

fn list_atomic_steps(history: &History, event: &Event) -> Vec<Step> {
    match event.call {
        // A snapshot reads its counters separately.
        Call::Snapshot(_) if history.is_concurrent(event) => {
            vec![Step::Partial(event.call, Relaxation::default())]
        }
        call => vec![Step::Atomic(call)],
    }
}
