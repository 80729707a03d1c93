//! The lock-free parts of `vcore::fabric` under loom. A model's outcomes are asserted too, so one
//! that never reaches its race fails.
#![allow(unexpected_cfgs, reason = "the kernel's features are off here")]

include!("../fabric_support/kernel.rs");

#[path = "../../../kernel/src/sync/loom/mod.rs"]
mod sys;

mod accounts;
mod queue;
mod table;
mod tenants;

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;

use fabric::{Capacity, Limits};
use vcore_verify::{explore_model, spawn_thread};

fn create_custom_limits(ceiling: u32, queue_limit: u32) -> Limits {
    Limits::Custom {
        ceiling,
        queue_limit,
    }
}

#[track_caller]
fn check_model<T: Eq + Hash + Debug + Send + 'static>(
    outcomes: impl Into<HashSet<T>>,
    model: fn() -> T,
) {
    check_model_to_depth(2, outcomes, model);
}

/// For a model with too many schedules for two preemptions in the default run.
#[track_caller]
fn check_large_model<T: Eq + Hash + Debug + Send + 'static>(
    outcomes: impl Into<HashSet<T>>,
    model: fn() -> T,
) {
    check_model_to_depth(loom_tests::select_by_depth(1, 2), outcomes, model);
}

#[track_caller]
fn check_model_to_depth<T: Eq + Hash + Debug + Send + 'static>(
    preemptions: usize,
    outcomes: impl Into<HashSet<T>>,
    model: fn() -> T,
) {
    let explored = explore_model(preemptions, model);
    println!("{} executions", explored.execution_count);
    assert_eq!(explored.results, outcomes.into());
}

/// Runs both on threads of their own. The first goes on with the caller's thread index, and so with the
/// slots and meter cells that the set-up used.
fn run_concurrently<A: Send + 'static, B: Send + 'static>(
    capacity: &Capacity,
    first: impl FnOnce(&Capacity) -> A + Send + 'static,
    second: impl FnOnce(&Capacity) -> B + Send + 'static,
) -> (A, B) {
    let (first_capacity, second_capacity) = (capacity.clone(), capacity.clone());
    let context = sys::swap_thread_context(sys::ThreadContext::default());
    let first = spawn_thread(move || {
        sys::swap_thread_context(context);
        first(&first_capacity)
    });
    let second = spawn_thread(move || second(&second_capacity));
    (first.join().unwrap(), second.join().unwrap())
}
