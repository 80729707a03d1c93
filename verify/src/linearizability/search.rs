//! The depth-first search for an order of steps that the model accepts.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Violation;
use super::step::{State, Step};
use crate::history::{Event, History};
use crate::model::Model;

/// Each thread's steps in program order, with the index of their event.
type Threads = Vec<Vec<(Step, usize)>>;

#[derive(PartialEq, Eq, Hash)]
struct Node {
    /// The index of each thread's next step.
    positions: Vec<u32>,
    state: State,
}

/// Searches for an interleaving of the steps of every event that keeps program order and
/// real-time order, and that the model accepts.
pub(super) fn find_linearization(
    history: &History,
    model: Model,
    list_steps: impl Fn(&Event) -> Vec<Step>,
) -> Result<(), Box<Violation>> {
    let threads = group_by_thread(history, list_steps);
    let root = Rc::new(Node {
        positions: vec![0; threads.len()],
        state: State::new(model),
    });
    let mut visited = foldhash::HashSet::default();
    let mut stack = vec![root];
    let mut deepest: Option<(u32, usize, Rc<Node>)> = None;
    while let Some(node) = stack.pop() {
        let pending = || {
            let threads = threads.iter().zip(&node.positions).enumerate();
            threads.filter_map(|(thread, (steps, &at))| Some((thread, steps.get(at as usize)?)))
        };
        let event_indexes = pending().map(|(_, &(_, index))| index);
        let Some(first_to_end) = event_indexes.min_by_key(|&it| history.events[it].end) else {
            return Ok(());
        };
        let depth = node.positions.iter().sum();
        if deepest.as_ref().is_none_or(|deepest| depth >= deepest.0) {
            deepest = Some((depth, first_to_end, Rc::clone(&node)));
        }
        let first_end = history.events[first_to_end].end;
        let eligible =
            pending().filter(|(_, (_, index))| history.events[*index].start <= first_end);
        let children = list_children(&node, eligible.map(|(thread, (step, _))| (thread, step)));
        let new_children = children
            .into_iter()
            .map(Rc::new)
            .filter(|it| visited.insert(Rc::clone(it)));
        stack.extend(new_children.rev());
    }
    let (_, event_index, node) = deepest.expect("the root has a pending step");
    Err(Box::new(Violation {
        history: history.clone(),
        event_index,
        model: node.state.model.clone(),
    }))
}

/// Returns the nodes that one of `steps` or an internal transition leads to, likeliest first.
fn list_children<'a>(node: &Node, steps: impl Iterator<Item = (usize, &'a Step)>) -> Vec<Node> {
    let mut children = Vec::new();
    node.state.apply_internal_transitions(|state| {
        let positions = node.positions.clone();
        children.push(Node { positions, state });
    });
    for (thread, step) in steps {
        let previous_count = children.len();
        node.state.apply_step(step, |state| {
            let mut positions = node.positions.clone();
            positions[thread] += 1;
            children.push(Node { positions, state });
        });
        // A read-only step can be moved to the front of any valid order, so no other is needed.
        if step.is_read_only() && children.len() > previous_count {
            return children.split_off(previous_count);
        }
    }
    children
}

fn group_by_thread(history: &History, list_steps: impl Fn(&Event) -> Vec<Step>) -> Threads {
    let mut threads = BTreeMap::<usize, Vec<_>>::new();
    for (index, event) in history.events.iter().enumerate() {
        let steps = list_steps(event).into_iter().map(|step| (step, index));
        threads.entry(event.thread).or_default().extend(steps);
    }
    threads.into_values().collect()
}
