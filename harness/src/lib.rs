//! The parts of the `vcore` command. Embedders depend on the `vcore` crate instead.

pub mod cli;
pub mod report;
pub mod stress;
