//! The gate's source files with a thread frozen inside a call, and under random schedules.

include!("../support/kernel.rs");

#[path = "../support/freezer.rs"]
mod freezer;
#[path = "../support/states.rs"]
mod states;
#[path = "../support/stepped/mod.rs"]
mod sys;

mod costs;
mod fixtures;
mod frozen;
mod interleavings;
mod paths;
mod random;
mod timer;
