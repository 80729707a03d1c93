//! The middleware, polled manually. The tests with real servers are in `examples/tests`.
#![cfg(feature = "tower")]

mod lifetime;
mod refusals;
mod scheduling;
mod support;
