//! The built crate, with its real backend.

mod model;
mod threads;
