//! The gate's source files under loom.

include!("../support/kernel.rs");

#[path = "../../../kernel/src/sync/loom/mod.rs"]
mod backend;
#[path = "../support/states.rs"]
mod states;

mod activations;
mod handles;
mod litmus;
mod mutants;
mod oneshot;
mod pairs;
mod policies;
mod queue;
mod shards;
mod support;
mod sys;
mod visibility;

/// The embedder's example also runs here, which needs no second build.
mod embedder {
    use crate::gate as vcore;
    include!("../../embedder/tests/model.rs");
}
